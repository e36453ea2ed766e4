"""A run as a person names it: by its id, the start of its id, or `last`."""

import os
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

from recorderd.cli.printing import say
from recorderd.datadir.projects import is_last, this_project
from recorderd.datadir.record_names import first_generation
from recorderd_format.errors import BadData
from recorderd_format.text import some
from recorderd_journal.folder import SUFFIX, is_run_id
from recorderd_journal.layout import find_run, with_forks


def whole_id(run: str, trace_dirs: Sequence[Path], *, prefix: bool = True) -> str:
    """`run` as it is unless it stands for another, so that the caller can say why there is no such run."""
    if is_run_id(first_generation(run)):  # a session's records share one journal
        run = first_generation(run)
    if not is_run_id(run) or find_run(run, *trace_dirs):
        return run
    from recorderd_journal.index.index_log import pruned_at

    folders = [folder for trace_dir in trace_dirs for folder in with_forks(trace_dir) if folder.is_dir()]
    journals = [path for folder in folders for path in folder.glob(f"*{SUFFIX}") if is_run_id(path.stem)]
    if is_last(run):
        if not journals:
            raise BadData(f"there is no run in {' or '.join(map(str, trace_dirs))}, so none is the last")
        return _latest(journals)
    close = sorted({path.stem for path in journals if prefix and path.stem.lower().startswith(run.lower())})
    if not close or any(pruned_at(folder, run) for folder in folders):
        return run
    if close[1:]:
        raise BadData(f"{len(close):,} runs start with {run}: {some(close, len(close), 5)}. Give more of the id")
    return close[0]


def _latest(journals: list[Path]) -> str:
    """The run of this project that was written to last, or else of any. One that names no project is of each."""
    newest, is_here = sorted(journals, key=_written, reverse=True), this_project()
    own = next((path for path in newest if not (project := _project_of(path)) or is_here(project)), None)
    run = (own or newest[0]).stem
    say(f"The last run is {run}." + " This folder's project has none." * (not own), err=True)
    return run


def _written(path: Path) -> int:
    with suppress(FileNotFoundError):  # pruned this instant
        return os.stat(path).st_mtime_ns
    return 0


def _project_of(path: Path) -> str | None:
    from recorderd_journal.index.run_rows import OPENING_EVENTS, indexed_events, rows_of_run
    from recorderd_journal.reader import JournalReader

    with suppress(OSError, BadData, RecursionError):
        rows = rows_of_run(islice(indexed_events(JournalReader(path)), OPENING_EVENTS))
        return str(rows["projects"][0]["project"]) if rows and rows["projects"] else None
    return None
