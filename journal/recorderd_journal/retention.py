"""Deletes old journals, with what is kept beside them. Run as a module, it applies a folder's `rules.json`."""

import hashlib
import json
import shutil
import sys
import time
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from recorderd_durable import files, lock
from recorderd_durable.linefile import LineFile, LineReader
from recorderd_format import limits
from recorderd_format.errors import BadData
from recorderd_journal import folder
from recorderd_journal.appender import GAP, timestamp
from recorderd_journal.folder import StrPath
from recorderd_journal.fork_folders import ForkFolder, forks_below
from recorderd_journal.index import index_log
from recorderd_journal.index.run_rows import RunRows, rows_of_run
from recorderd_journal.rules import Retention, read_rules
from recorderd_journal.snapshots.pruning import sweep
from recorderd_journal.snapshots.sizes import bytes_by_run

_DAY = 86_400
_VOUCHED = ("turn_finished", "run_finished", GAP)  # the lines that a hook's `JournalHead` can end at


@dataclass
class _JournalFile:
    path: Path
    journal_bytes: int
    modified: float
    snapshot_bytes: int = 0
    reasons: list[str] = field(default_factory=list)

    @property
    def size(self) -> int:
        return self.journal_bytes + self.snapshot_bytes

    def as_json(self) -> dict[str, Any]:
        when = datetime.fromtimestamp(self.modified, UTC).isoformat()
        return {"path": str(self.path), "run_id": self.path.stem, "size": self.size, "modified_at": when}


def _event(line: bytes | str) -> dict[str, Any]:
    """`reader` needs msgspec, which a hook may lack."""
    try:
        event = json.loads(line)
    except (ValueError, RecursionError):
        return {}
    return event if isinstance(event, dict) else {}


def _first_event(path: Path) -> dict[str, Any]:
    with path.open("rb") as file:
        return _event(file.readline(limits.JOURNAL_FIRST_LINE_BYTES))


def _scan(root: Path) -> tuple[list[_JournalFile], list[dict[str, str]]]:
    """The journals, and the files that only look like one."""
    marker = root / folder.ROOT_MARKER
    if marker.is_symlink() or not marker.is_file() or marker.read_bytes().strip() != folder.ROOT_MARKER_TEXT.strip():
        raise BadData(f"{root} has no {folder.ROOT_MARKER}, so it is not known to be a trace folder; nothing is pruned")
    runs, ignored = [], []
    for path in (root / folder.SPILL, *root.glob(f"*{folder.SUFFIX}")):
        if path.is_symlink():
            raise BadData(f"{path} is a symbolic link; nothing is pruned until it is removed")
        if path.suffix == folder.SUFFIX:
            with suppress(FileNotFoundError):  # another run is pruning too
                if path.is_file() and folder.is_run_id(path.stem) and _first_event(path).get("run_id") == path.stem:
                    status = path.stat()
                    runs.append(_JournalFile(path, status.st_size, status.st_mtime))
                else:
                    ignored.append({"path": str(path), "reason": "its first event does not name this run"})
    return runs, ignored


def _is_live(run: _JournalFile) -> bool:
    """Our writer holds a lock. Hooks and hiveloom hold none, so their runs are live until they finish or go quiet."""
    if folder.is_being_written(run.path):
        return True
    payload = _first_event(run.path).get("payload")
    if isinstance(payload, dict) and payload.get("locked"):
        return False
    with LineReader(run.path) as reader:
        finished = _event(next(reader.backwards(), b"")).get("type") == "run_finished"
    return not finished and time.time() - run.modified < limits.JOURNAL_IDLE_DAYS * _DAY


def _index_rows(runs: list[_JournalFile]) -> Iterator[RunRows]:
    """What the index keeps of journals that are about to be deleted. While one still exists, it goes by the file."""
    for run in runs:
        heads: list[dict[str, Any]] = []
        if rows := rows_of_run(_events(run.path, heads)):
            rows["runs"][0]["trace_pruned_at"] = timestamp()
            yield {**rows, "prompts": [], "heads": heads}


def _events(path: Path, heads: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """`heads` gathers those that a record may hold, so that it still fits if the session is resumed."""
    with path.open("rb") as file:
        for count, line in enumerate(filter(bytes.strip, file), 1):
            if event := _event(line.decode("utf-8-sig", "replace")):
                if event.get("type") in _VOUCHED:
                    heads.append({"lines": count, "head": hashlib.sha256(line.rstrip(b"\r\n")).hexdigest()})
                yield event


def _delete(run: _JournalFile) -> bool:
    """The journal goes last, so that what a crash leaves is found again."""
    try:
        journal = LineFile(run.path)
    except lock.Busy:
        return False
    with journal:
        if journal.size not in (0, run.journal_bytes):  # it was resumed just now
            return False
        store = Path(folder.run_store(run.path.parent, run.path.stem))
        if store.is_symlink():
            store.unlink()
        elif store.exists():
            shutil.rmtree(store)
        files.remove(run.path)
    return True


def _count_snapshots(runs: list[_JournalFile], max_bytes: int) -> None:
    """`runs` are oldest first. The newest's do not count, or one large project would cost every other journal."""
    for exact in (False, True):
        for trace_dir in {run.path.parent for run in runs}:
            own = [run for run in reversed(runs) if run.path.parent == trace_dir]
            sizes = bytes_by_run(trace_dir, [run.path.stem for run in own], exact)
            for run in own:
                run.snapshot_bytes = sizes[run.path.stem]
        if sum(run.size for run in runs) <= max_bytes:
            break
    for run in runs[-1:]:
        run.snapshot_bytes = 0


def _family(root: Path) -> tuple[list[ForkFolder], set[str]]:
    """The forks that descend from the runs of `root`, and those runs of the family that were pruned earlier."""
    if not (forks := forks_below(root)):
        return [], set()
    folders = [root, *(fork.trace_dir for fork in forks)]
    pruned = {rows["runs"][0]["run_id"] for own in folders for rows in index_log.values(own, "pruned")}
    known = pruned | {path.stem for own in folders for path in own.glob(f"*{folder.SUFFIX}")}
    # A folder elsewhere may since have been given to another harness's fork.
    beside = root.resolve().parent
    return [fork for fork in forks if fork.parent_run_id in known or fork.folder.is_relative_to(beside)], pruned


def _spent_prefixes(
    forks: list[ForkFolder], staying: list[_JournalFile], pruned: set[str], days: float | None
) -> Iterator[ForkFolder]:
    """A prefix stays while its parent's journal or one of the fork's does, since those hold it too.

    Where the parent's was removed by hand, the prefix goes by its own age.
    """
    ids, folders = {run.path.stem for run in staying}, {run.path.parent for run in staying}
    for fork in forks:
        with suppress(FileNotFoundError):
            if fork.parent_run_id not in ids and fork.trace_dir not in folders and (copies := fork.copied_prefix()):
                if fork.parent_run_id in pruned or (days and time.time() - copies[-1].stat().st_mtime > days * _DAY):
                    yield fork


def _delete_prefix(fork: ForkFolder) -> None:
    for path in fork.copied_prefix():
        with suppress(FileNotFoundError):
            (shutil.rmtree if path.is_dir() else files.remove)(path)


def prune(
    trace_dir: StrPath, retention: Retention, *, dry_run: bool = False, keep: Collection[str] = ()
) -> dict[str, Any]:
    """Returns what was found and done. The runs in `keep`, and those still being written, stay whatever the limits.

    The limits count the journals of the folder and of its forks together.
    """
    root = Path(trace_dir).absolute()
    runs, ignored = _scan(root)
    forks, pruned = _family(root)
    for fork in forks:
        if (fork.trace_dir / folder.ROOT_MARKER).is_file():  # hiveloom makes none until the fork has run
            more, others = _scan(fork.trace_dir)
            runs, ignored = runs + more, ignored + others
    runs.sort(key=lambda run: (run.modified, run.path.stem))
    if retention.max_bytes:
        _count_snapshots(runs, retention.max_bytes)
    count, size = len(runs), sum(run.size for run in runs)

    def exceeded(run: _JournalFile | None) -> list[str]:
        over = {
            "days": retention.days and run and time.time() - run.modified > retention.days * _DAY,
            "max_runs": retention.max_runs and count > retention.max_runs,
            "max_bytes": retention.max_bytes and size > retention.max_bytes,
        }
        return [name for name, is_over in over.items() if is_over]

    preserved = []
    for run in runs:
        with suppress(FileNotFoundError):
            if reasons := exceeded(run):
                if run.path.stem in keep or _is_live(run):
                    preserved.append(run)
                else:
                    run.reasons, count, size = reasons, count - 1, size - run.size
    selected = [run for run in runs if run.reasons]
    gone = selected
    if not dry_run:
        for own in {run.path.parent for run in selected}:
            with index_log.IndexLog(own) as log:
                log.add("pruned", _index_rows([run for run in selected if run.path.parent == own]))
        gone = [run for run in selected if _delete(run)]
    paths = {run.path for run in gone}
    staying = [run for run in runs if run.path not in paths]
    prefixes = list(_spent_prefixes(forks, staying, pruned | {path.stem for path in paths}, retention.days))
    for fork in () if dry_run else prefixes:
        _delete_prefix(fork)
    for own in () if dry_run else {root, *(run.path.parent for run in gone)}:
        sweep(own)
    return {
        "root": str(root),
        "policy": vars(retention),
        "scanned_runs": len(runs),
        "scanned_bytes": sum(run.size for run in runs),
        "selected_runs": len(selected),
        "selected_bytes": sum(run.size for run in selected),
        "remaining_runs": count,
        "remaining_bytes": size,
        "limits_satisfied": not any(map(exceeded, [None, *preserved])),
        "selected": [{**run.as_json(), "reasons": run.reasons} for run in selected],
        "preserved": [str(run.path) for run in preserved],
        "ignored": ignored,
        "applied": not dry_run,
        "deleted": [] if dry_run else [run.path.stem for run in gone],
        "prefixes": [str(fork.folder) for fork in prefixes],
    }


if __name__ == "__main__":
    if policy := read_rules(sys.argv[1])[1]:
        prune(sys.argv[1], policy, keep=sys.argv[2:])
