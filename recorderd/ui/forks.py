"""A session's family, and one fork beside its parent from where they part."""

from pathlib import Path
from typing import Any, NamedTuple

from recorderd.audit.disclosure.journal_binding import session_of
from recorderd.audit.transcript.entries import Window
from recorderd.audit.transcript.transcript import Transcript
from recorderd.ui.session import Row, ShownSession, address_of, lineage_in
from recorderd.ui.urls import Address, NotFound
from recorderd_format import limits
from recorderd_journal.differences import Difference
from recorderd_journal.index.queries import RunIndex
from recorderd_journal.reader import run_id_of


class Side(NamedTuple):
    session: ShownSession
    transcript: Transcript
    window: Window
    parts_at: int | None  # the position of the first thing that the other side did not do


def forks_page(session: ShownSession, address: Address) -> dict[str, Any]:
    if not session.journal:
        return {"family": []}
    own, view = run_id_of(session.journal.path), session.view
    with RunIndex(session.settings.journal) as index:
        family = index.lineage(own, estimate=False)["tree"] if index.get_run(own) else []
        by_id = {node["run_id"]: node for node in family if node["run_id"]}
        for run_id, node in by_id.items():
            node["row"] = row = next(iter(view.records_of(session_of(run_id))), None)
            session.library.shows(view, *([row["file"]] if row else ()))
            node["link"] = row and address_of(view, row).link()
            node["journal"] = (index.get_run(run_id) or {}).get("trace_path")
    readable = {run_id for run_id, node in by_id.items() if node["row"] and node["journal"]}
    arms = [run_id for run_id, node in by_id.items() if {run_id, node["parent_run_id"]} <= readable]
    if (asked := address.get("arm")) and asked not in arms:
        raise NotFound(f"{asked} is no fork of this session that can be shown")
    nearest = sorted(arms, key=lambda run_id: (run_id != own, by_id[run_id]["parent_run_id"] != own))
    page = {"family": family if family[1:] else [], "own": own, "arms": arms, "arm": None}
    if not arms:
        return page
    arm = by_id[asked or nearest[0]]
    return page | {"arm": arm} | _side_by_side(session, by_id[arm["parent_run_id"]], arm, address.number("page") or 1)


def _side_by_side(session: ShownSession, parent: Row, arm: Row, page: int) -> dict[str, Any]:
    diverged, size = arm["diverged"] or {}, limits.CONSOLE_PAGE_ENTRIES
    after = lineage_in(Path(arm["journal"])).get("after_seq")

    def side(node: Row, from_seq: int, first_difference: Row | None) -> tuple[Side, int]:
        for file in session.view.generations_of(node["row"]["file"]):  # a resumed session has several records
            one = ShownSession(
                session.library, session.view, session.recent, session.view.session(file), Path(node["journal"])
            )
            if (start := (transcript := one.transcript()).position_in_journal(from_seq)) < len(transcript):
                break
        parts_at = transcript.position_in_journal(first_difference["seq"]) if first_difference else None
        return Side(one, transcript, one.window(transcript, start + (page - 1) * size, size), parts_at), start

    before, start = side(parent, after + 1 if type(after) is int else arm["forked_at_seq"] or 0, diverged.get("parent"))
    fork, _ = side(arm, 0, diverged.get("fork"))
    check = diverged.get("first_request", {})
    return {
        "sides": (before, fork),
        "shared": start,
        "diverged": diverged,
        "unchecked": check.get("unchecked"),
        "differences": [Difference(**difference).summary() for difference in check.get("differences", ())],
        "page": page,
        "pages": max(1, -(-max(len(before.transcript) - start, len(fork.transcript)) // size)),
    }
