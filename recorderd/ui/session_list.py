"""The list of sessions."""

from contextlib import suppress
from datetime import date
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

from recorderd.audit.disclosure.journal_binding import journal_of
from recorderd.audit.render import overview
from recorderd.datadir.record_names import base_session
from recorderd.fleet.index.filters import project_name
from recorderd.fleet.index.view import Order, View
from recorderd.ui import filters, words
from recorderd.ui.library import Library
from recorderd.ui.session import Row, address_of, is_live, lineage_in
from recorderd.ui.urls import Address
from recorderd_format import limits, names
from recorderd_format.errors import BadData

_ORDERS: dict[str, Order] = {
    name: name for name in ("project", "started", "length", "calls", "cost", "outcome", "verdict")
}


def session_list(library: Library, view: View, address: Address) -> dict[str, Any]:
    wanted, shared = filters.filter_of(address), filter_bar(library, view, address)
    order = _ORDERS[address.choice("sort", _ORDERS, "started")]
    descending = address.choice("way", ("up", "down"), "up" if order == "project" else "down") == "down"
    size, count = limits.CONSOLE_PAGE_SESSIONS, shared["sums"]["sessions"]
    pages = max(1, -(-count // size))
    page = min(max(address.number("page") or 1, 1), pages)
    rows = list(view.sessions(wanted, order=order, descending=descending, offset=(page - 1) * size, limit=size))
    library.shows(view, *(row["file"] for row in rows))
    for row in rows:
        row |= {"link": address_of(view, row).link(), "at": words.local(row["started"]), "live": is_live(row)}
        row["origin"] = library.remember(("origin", row["file"]), partial(_origin, library.settings.journal, row))
    days = [(day, list(group)) for day, group in groupby(rows, _day)] if order == "started" else [(None, rows)]
    paging = {"page": page, "pages": pages}
    return shared | paging | {"days": days, "order": order, "descending": descending}


def filter_bar(library: Library, view: View, address: Address) -> dict[str, Any]:
    """What the list and the charts have in common: the choices, the sums, and what no filter may hide."""
    wanted, chosen = filters.filter_of(address), address.only(*filters.NAMES)
    key = chosen.link(""), date.today()
    return library.remember("folder", lambda: _of_folder(library, view)) | {
        "chosen": chosen,
        "sums": library.remember(("sums", key), lambda: view.sums(wanted)[0]),
        "unsearched": library.remember(("unsearched", key), lambda: view.unsearched(wanted)),
    }


def _of_folder(library: Library, view: View) -> dict[str, Any]:
    totals, demands = view.totals(), library.settings.demands
    by_name: dict[str, list[str]] = {}
    for folder in sorted(view.projects(), key=lambda folder: (project_name(folder).casefold(), folder)):
        by_name.setdefault(project_name(folder), []).append(folder)
    return {
        "totals": totals,
        "problems": [
            *(f"Missing: {what}." for what in overview.missing(totals)),
            *(f"Not read: {what}." for what in overview.unread(totals)),
        ],
        "notes": [*overview.notes(totals), *totals.warnings],
        "not_checked": [*overview.not_checked(totals, demands, (None, None))],
        # Folders that share a name are told apart by their paths.
        "projects": {one: one if same[1:] else name for name, same in by_name.items() for one in same},
    }


def _origin(journals: Path, row: Row) -> str:
    """Without it, a session's later record and a fork would have titles that mislead."""
    session = row["session"] or ""
    if session.startswith(names.BOUNDARY_PREFIX):
        return "a run or sandbox, seen from outside"
    if part := session.removeprefix(base_session(session)):
        return f"part {part.removeprefix('~')}"
    with suppress(BadData, OSError):
        if row["first_prompt"] and (parent := lineage_in(journal_of(journals, session)).get("parent_run_id")):
            return f"fork of {str(parent)[:8]}"
    return ""


def _day(row: Row) -> str:
    return words.day_name(row["at"].date()) if row["at"] else "No date"
