"""Find the journal that a user means, for the command line and the API alike."""

import os
import re
from pathlib import Path

from recorderd.datadir.layout import DataFolder
from recorderd_format.errors import BadData
from recorderd_journal.folder import DEFAULT_TRACE_DIR, SUFFIX, StrPath
from recorderd_journal.layout import find_run, trace_dir_of

LAST = "last"
_SESSION_START = re.compile("[0-9a-f][0-9a-f-]{3,}")  # of a runtime's id. `run_1` is not short for `run_10`


def trace_dirs(given: StrPath | None = None) -> list[Path]:
    """The folder given, else `HIVE_JOURNAL`, else the current folder's and that of `run` and `install --journal`."""
    if given := given or os.environ.get("HIVE_JOURNAL"):
        return [trace_dir_of(given).absolute()]
    return [Path(DEFAULT_TRACE_DIR).absolute(), DataFolder().journal]


def find_journal(run: StrPath, trace_dir: StrPath | None = None) -> Path:
    """The file of a run's id or a path."""
    run, folders = os.fspath(run), trace_dirs(trace_dir)
    if path := find_run(run, *folders):
        return path
    from recorderd_journal.index.index_log import pruned_at

    for folder in folders:
        if folder.is_dir() and (when := pruned_at(folder, run)):
            raise BadData(f"the journal of run '{run}' was pruned at {when}")
    if path := _abbreviated(run, folders):
        return path
    places = " or ".join(map(str, folders))
    raise BadData(f"'{run}' is no file, and no run in {places}; name its folder with --trace-dir")


def _abbreviated(run: str, folders: list[Path]) -> Path | None:
    """The journal that was written last, or the only one whose id starts so."""
    if run != LAST and not _SESSION_START.fullmatch(run):
        return None
    found = [path for folder in folders for path in folder.glob(f"{'' if run == LAST else run}*{SUFFIX}")]
    if len(found) > 1 and run != LAST:
        raise BadData(f"the ids of {len(found):,} runs start with '{run}'; give more of it")
    return max(found, key=lambda path: path.stat().st_mtime_ns, default=None)
