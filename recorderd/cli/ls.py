"""`recorderd ls`."""

import os
import sys
from collections import Counter
from pathlib import Path
from typing import Any

import click

from recorderd.audit import Demands
from recorderd.audit.collection.discovery import find_records
from recorderd.audit.collection.listing import SessionFilter
from recorderd.audit.collection.totals import Totals
from recorderd.audit.collection.verifier import verify_each
from recorderd.audit.render import overview, sentences
from recorderd.cli.audit_options import checker_options
from recorderd.cli.audit_output import print_missing, print_not_checked, with_progress
from recorderd.cli.options import span_options
from recorderd.cli.printing import print_json, print_table, say, warn
from recorderd.datadir.layout import DataFolder
from recorderd_format.spans import Span
from recorderd_format.text import counted, printable, some

_HEADINGS = ("STARTED (UTC)", "SESSION", "CALLS", "OUTSIDE", "CLOSED", "WITNESSED", "INTACT", "LABELS")
_WIDEST = 64  # a longer cell does not widen its column


@click.command()
@click.argument("folder", required=False, type=click.Path(exists=True, file_okay=False), metavar="[DIR]")
@span_options
@click.option("--label", "labels", multiple=True, metavar="NAME[=VALUE]", help="Only sessions with this label.")
@click.option("--tool", "tools", multiple=True, metavar="GLOB", help="Only those that called this tool.")
@click.option("--host", "hosts", multiple=True, metavar="GLOB", help="Only those that named or reached this host.")
@click.option("--path", "paths", multiple=True, metavar="GLOB", help="Only those that touched this file or folder.")
@click.option("--outside", is_flag=True, help="Only those with a call or observation outside the admission.")
@checker_options
def ls(folder: str | None, span: Span, demands: Demands, data_dir: Path | None, as_json: bool, **filters: Any) -> None:
    """List the sessions in a folder, oldest first. Exits 1 if one fails its check, listed or not."""
    named, folder = bool(folder), folder or os.fspath(DataFolder(data_dir).root)
    totals = Totals.before_checking(find_records([folder] if os.path.isdir(folder) else [], demands), demands, span)
    records, wanted = totals.survey.records, SessionFilter(span, **filters)
    rows, hidden, unsearched = [], [], Counter[str]()
    for brief, row, obstacle in with_progress(verify_each(records, demands, wanted.row), len(records)):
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
