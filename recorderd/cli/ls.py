"""`recorderd ls`."""

import atexit
import gc
import json
import os
import sys
from collections import Counter
from itertools import chain, islice
from typing import Any

import click

from recorderd.audit import Demands
from recorderd.audit.collection.discovery import Within, searched
from recorderd.audit.collection.totals import Totals
from recorderd.audit.packs.storage import PackStorage
from recorderd.audit.packs.stores import is_url, location
from recorderd.audit.render import overview, sentences
from recorderd.cli.audit_options import checker_options, filter_options
from recorderd.cli.audit_output import print_missing, print_not_checked, with_progress
from recorderd.cli.options import filled
from recorderd.cli.printing import column_widths, print_rows, say, warn
from recorderd.cli.spool import SpooledRows
from recorderd.fleet.index.filters import SessionFilter
from recorderd.fleet.index.index import Index
from recorderd.fleet.index.view import View
from recorderd_format import limits
from recorderd_format.errors import BadData
from recorderd_format.spans import Span
from recorderd_format.text import counted, printable, some

_HEADINGS = ("STARTED (UTC)", *"SESSION CALLS OUTSIDE CLOSED WITNESSED INTACT RECORDER COST LABELS".split())
_WIDEST = 64  # a longer cell does not widen its column


@click.command()
@click.argument("folder", required=False, type=filled, metavar="[DIR]")
@filter_options
@checker_options
def ls(
    folder: str | None, span: Span, demands: Demands, data_dir: Within, as_json: bool, wanted: SessionFilter | None
) -> None:
    """List the sessions in a folder, oldest first. Exits 1 if one fails its check, listed or not."""
    named, folder = bool(folder), location(folder) if folder else searched(data_dir)
    if not PackStorage().is_folder(folder) and named:
        raise BadData(f"{folder} is no folder, pack or store")
    wanted = wanted or SessionFilter()

    def ask(view: View) -> tuple[Totals, SpooledRows, str, Counter[str]]:
        rows = SpooledRows(map(json.dumps if as_json else _cells, view.sessions(wanted)))
        hidden = view.failed_beside(wanted)
        first = list(islice(hidden, limits.SHOWN_PROBLEMS))
        return view.totals(span), rows, some(first, len(first) + sum(1 for _ in hidden)), view.unsearched(wanted)

    if named or is_url(folder) or os.path.exists(folder):
        totals, rows, hidden, unsearched = Index(folder, demands).read(ask, with_progress)
    else:  # nothing was recorded yet
        totals, rows, hidden, unsearched = Totals(), SpooledRows(()), "", Counter()

    if as_json:
        sys.stdout.writelines(f"{row}\n" for row in rows)
        sys.stdout.flush()
    elif rows:
        _print_rows(rows)
    else:
        say(f"No session in {folder}{' that could be searched' * bool(unsearched)}{' fits' * bool(totals.records)}.")
    print_missing(totals, err=True)
    if lost := totals.counts["lost_events"]:
        say(f"{counted(lost, 'event')} lost: counts with + may be too low, and a filter may miss a call.", err=True)
    if hidden:  # what such a record says of itself is no reason to overlook it
        say(f"Not listed, and FAILED: {hidden}", "red", err=True)
    if failed := totals.kinds.total():
        say(f"{counted(failed, 'record')} failed the check; `recorderd verify` says why.", "red", err=True)
    for obstacle, count in unsearched.items():
        say(f"{counted(count, 'session')} could not be searched {obstacle}.", "yellow", err=True)
    print_not_checked(overview.unpinned(totals, demands) if rows and not as_json else ())
    print_not_checked([*overview.other_keys(totals), *(overview.passed_over(totals) if named else ())])
    warn(*totals.warnings)
    atexit.register(gc.freeze)  # or a tenth of the time would go on collecting garbage at the exit
    sys.exit(int(totals.exit_code == 1))


def _print_rows(rows: SpooledRows) -> None:
    widths = column_widths(_HEADINGS, (cells for _, cells in rows), _WIDEST)
    print_rows(chain([(None, _HEADINGS)], rows), widths, right=(2, 3, 8))


def _cells(row: dict[str, Any]) -> tuple[str | None, tuple[str, ...]]:
    """With the row's colour."""
    more = "+" if row["lost"] else ""
    return "red" if not row["intact"] else "yellow" if row["outside"] else None, (
        (row["started"] or "-")[:19].replace("T", " "),
        printable(row["session"] or row["file"]),
        f"{row['calls']:,}{more}",
        "-" if row["outside"] is None else f"{row['outside']:,}{more}",
        "yes" if row["closed"] else "no",
        row["witnessed"],
        "yes" if row["intact"] else f"NO ({row['first_failure']['gate']})",
        row["recorder"] or "-",
        "unknown" if row["cost_usd"] is None else f"${row['cost_usd']:,.{2 if row['cost_usd'] >= 0.1 else 4}f}",
        " ".join(sentences.label_words(row["labels"])),
    )
