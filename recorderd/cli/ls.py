"""`recorderd ls`."""

import atexit
import gc
import json
import os
import shutil
import sys
from collections import Counter
from itertools import islice
from pathlib import Path
from typing import Any

import click

from recorderd.audit import Demands
from recorderd.audit.collection.discovery import Within, searched
from recorderd.audit.collection.totals import Totals
from recorderd.audit.packs.storage import PackStorage
from recorderd.audit.packs.stores import is_url, location
from recorderd.audit.render import overview
from recorderd.cli import session_table
from recorderd.cli.audit_options import checker_options, data_folder_in, filter_options
from recorderd.cli.audit_output import print_missing, print_not_checked
from recorderd.cli.options import filled, path_setting
from recorderd.cli.printing import say, warn
from recorderd.cli.spool import SpooledRows
from recorderd.fleet.index.filters import SessionFilter
from recorderd.fleet.index.index import Index
from recorderd.fleet.index.owner import OwnerFiles
from recorderd.fleet.index.view import View
from recorderd_format import limits
from recorderd_format.errors import BadData
from recorderd_format.progress import with_progress
from recorderd_format.spans import Span
from recorderd_format.text import counted, some


@click.command()
@click.argument("folder", required=False, type=filled, metavar="[DIR]")
@filter_options
@click.option("--wide", is_flag=True, help="All columns and whole ids, as for a pipe.")
@path_setting("--journal", "HIVE_JOURNAL", "Has the first prompts. Default: journal/ in the data folder.", "DIR")
@checker_options
def ls(
    folder: str | None,
    span: Span,
    demands: Demands,
    data_dir: Within,
    as_json: bool,
    wanted: SessionFilter | None,
    wide: bool,
    journal: Path | None,
) -> None:
    """List the sessions in a folder, oldest first. Exits 1 if one fails its check, listed or not.

    Costs are estimates from list prices. Projects and prompts are the owner's notes, which no record proves.
    """
    named, folder = bool(folder), location(folder) if folder else searched(data_dir)
    if not PackStorage().is_folder(folder) and named:
        raise BadData(f"{folder} is no folder, pack or store")
    wanted = wanted or SessionFilter()

    fitted, sums = sys.stdout.isatty() and not (wide or as_json), dict[str, Any]()

    def ask(view: View) -> tuple[Totals, SpooledRows, str, Counter[str]]:
        def short(row: dict[str, Any]) -> session_table.Row:
            name = view.short_id(row["session"]) if row["session"] else os.path.basename(row["file"])
            return session_table.cells(row, name)

        rows = SpooledRows(
            map(json.dumps if as_json else short if fitted else session_table.cells, view.sessions(wanted))
        )
        sums.update(view.sums(wanted)[0] if fitted else {})
        hidden = view.failed_beside(wanted)
        first = list(islice(hidden, limits.SHOWN_PROBLEMS))
        return view.totals(span), rows, some(first, len(first) + sum(1 for _ in hidden)), view.unsearched(wanted)

    owner = OwnerFiles.of(folder, data_folder_in(data_dir), journal)
    if named or is_url(folder) or os.path.exists(folder):
        totals, rows, hidden, unsearched = Index(folder, demands, owner).read(ask, with_progress)
    else:  # nothing was recorded yet
        totals, rows, hidden, unsearched = Totals(), SpooledRows(()), "", Counter()

    if as_json:
        sys.stdout.writelines(f"{row}\n" for row in rows)
        sys.stdout.flush()
    elif rows and fitted:
        session_table.print_fitted(rows, shutil.get_terminal_size().columns)
        say(_in_all(sums))
    elif rows:
        session_table.print_whole(rows)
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


def _in_all(sums: dict[str, Any]) -> str:
    sessions = counted(sums["sessions"], "session")
    if sums["cost_usd"] is None:
        return f"{sessions}, of unknown cost."
    unknown = f", without {sums['without_cost']:,} of unknown cost" * bool(sums["without_cost"])
    return f"{sessions}: {session_table.dollars(sums['cost_usd'])} at list prices{unknown}."
