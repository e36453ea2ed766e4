"""`recorderd ls`."""

import sys
from collections import Counter
from typing import Any

import click

from recorderd.audit import Demands
from recorderd.audit.collection.discovery import Within, find_records, searched
from recorderd.audit.collection.listing import SessionFilter
from recorderd.audit.collection.totals import Totals
from recorderd.audit.collection.verifier import verify_each
from recorderd.audit.packs.storage import PackStorage
from recorderd.audit.packs.stores import location
from recorderd.audit.render import overview, sentences
from recorderd.cli.audit_options import checker_options, filter_options
from recorderd.cli.audit_output import print_missing, print_not_checked, with_progress
from recorderd.cli.options import filled
from recorderd.cli.printing import print_json, print_table, say, warn
from recorderd_format.errors import BadData
from recorderd_format.spans import Span
from recorderd_format.text import counted, printable, some

_HEADINGS = ("STARTED (UTC)", "SESSION", "CALLS", "OUTSIDE", "CLOSED", "WITNESSED", "INTACT", "LABELS")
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
    if not (found := PackStorage().is_folder(folder)) and named:
        raise BadData(f"{folder} is no folder, pack or store")
    totals = Totals.before_checking(find_records([folder] * found, demands), demands, span)
    records, wanted = totals.survey.records, wanted or SessionFilter()
    rows, hidden, unsearched = [], [], Counter[str]()
    for brief, row, obstacle in with_progress(
        verify_each(records, demands, wanted.row, totals.survey.storage), len(records)
    ):
        totals.add(brief)
        if row:
            rows.append(row)
        elif brief.kind:
            hidden.append(brief.file)
        elif obstacle:
            unsearched[obstacle] += 1
    rows.sort(key=lambda row: row["started"] or "")

    if as_json:
        for row in rows:
            print_json(row)
    elif rows:
        colours = ["red" if not row["intact"] else "yellow" if row["outside"] else None for row in rows]
        print_table(_HEADINGS, list(map(_cells, rows)), colours, right=(2, 3), widest=_WIDEST)
    else:
        say(f"No session in {folder}{' that could be searched' * bool(unsearched)}{' fits' * bool(records)}.")
    print_missing(totals, err=True)
    if lost := totals.counts["lost_events"]:
        say(f"{counted(lost, 'event')} lost: counts with + may be too low, and a filter may miss a call.", err=True)
    if hidden:  # what such a record says of itself is no reason to overlook it
        say(f"Not listed, and FAILED: {some(hidden, len(hidden))}", "red", err=True)
    if failed := totals.kinds.total():
        say(f"{counted(failed, 'record')} failed the check; `recorderd verify` says why.", "red", err=True)
    for obstacle, count in unsearched.items():
        say(f"{counted(count, 'session')} could not be searched {obstacle}.", "yellow", err=True)
    print_not_checked(overview.unpinned(totals, demands) if rows and not as_json else ())
    print_not_checked([*overview.other_keys(totals), *(overview.passed_over(totals) if named else ())])
    warn(*totals.warnings)
    sys.exit(int(totals.exit_code == 1))


def _cells(row: dict[str, Any]) -> tuple[str, ...]:
    more = "+" if row["lost"] else ""
    return (
        (row["started"] or "-")[:19].replace("T", " "),
        printable(row["session"] or row["file"]),
        f"{row['calls']:,}{more}",
        "-" if row["outside"] is None else f"{row['outside']:,}{more}",
        "yes" if row["closed"] else "no",
        row["witnessed"],
        "yes" if row["intact"] else f"NO ({row['first_failure']['gate']})",
        " ".join(sentences.label_words(row["labels"])),
    )
