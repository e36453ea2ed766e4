"""`recorderd ls`."""

import os
import sys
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
from recorderd.cli.audit_output import print_missing, with_progress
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
@click.option("--host", "hosts", multiple=True, metavar="GLOB", help="Only those that named this host.")
@click.option("--path", "paths", multiple=True, metavar="GLOB", help="Only those that touched this file or folder.")
@click.option("--outside", is_flag=True, help="Only those with a call outside the admission.")
@checker_options
def ls(folder: str | None, span: Span, demands: Demands, data_dir: Path | None, as_json: bool, **filters: Any) -> None:
    """List the sessions in a folder, oldest first. Exits 1 if one fails its check, listed or not."""
    folder = folder or os.fspath(DataFolder(data_dir).root)
    records, totals = find_records([folder], demands) if os.path.isdir(folder) else [], Totals()
    if os.path.isdir(folder):
        totals.look_for_missing([folder], records, demands, span)
    rows, hidden = [], []
    for brief, row in with_progress(verify_each(records, demands, SessionFilter(span, **filters).row), len(records)):
        totals.add(brief)
        if row:
            rows.append(row)
        elif brief.kind:
            hidden.append(brief.file)
    rows.sort(key=lambda row: row["started"] or "")

    if as_json:
        for row in rows:
            print_json(row)
    elif rows:
        colours = ["red" if not row["intact"] else "yellow" if row["outside"] else None for row in rows]
        print_table(_HEADINGS, list(map(_cells, rows)), colours, right=(2, 3), widest=_WIDEST)
    else:
        say(f"No session in {folder}{' fits' if records else ''}.")
    print_missing(totals, err=True)
    if hidden:  # what such a record says of itself is no reason to overlook it
        say(f"Not listed, and FAILED: {some(hidden, len(hidden))}", "red", err=True)
    if failed := totals.kinds.total():
        say(f"{counted(failed, 'record')} failed the check; `recorderd verify` says why.", "red", err=True)
    for doubt in overview.unpinned(totals, demands) if rows and not as_json else ():
        say(f"Not checked: {doubt}", err=True)
    warn(*totals.warnings)
    sys.exit(int(totals.exit_code == 1))


def _cells(row: dict[str, Any]) -> tuple[str, ...]:
    return (
        (row["started"] or "-")[:19].replace("T", " "),
        printable(row["session"] or row["file"]),
        f"{row['calls']:,}",
        "-" if row["outside"] is None else f"{row['outside']:,}",
        "yes" if row["closed"] else "no",
        row["witnessed"],
        "yes" if row["intact"] else f"NO ({row['first_failure']['gate']})",
        " ".join(sentences.label_words(row["labels"])),
    )
