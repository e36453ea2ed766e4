"""Deletes old journals, with what is kept beside them. Run as a module, it applies a folder's `rules.json`."""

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
from recorderd_journal.appender import timestamp
from recorderd_journal.folder import StrPath
from recorderd_journal.index.index_log import IndexLog
from recorderd_journal.index.run_rows import RunRows, rows_of_run
from recorderd_journal.rules import Retention, read_rules

_DAY = 86_400


@dataclass
class _JournalFile:
    path: Path
    size: int
    modified: float
    reasons: list[str] = field(default_factory=list)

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
    """The journals, oldest first, and the files that only look like one."""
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
    return sorted(runs, key=lambda run: (run.modified, run.path.stem)), ignored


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
        with run.path.open(encoding="utf-8-sig", errors="replace", newline="\n") as lines:
            if rows := rows_of_run(filter(None, map(_event, lines))):
                rows["runs"][0]["trace_pruned_at"] = timestamp()
                yield rows


def _delete(run: _JournalFile) -> bool:
    """The journal goes last, so that what a crash leaves is found again."""
    try:
        journal = LineFile(run.path)
    except lock.Busy:
        return False
    with journal:
        if journal.size not in (0, run.size):  # it was resumed just now
            return False
        store = Path(folder.run_store(run.path.parent, run.path.stem))
        if store.is_symlink():
            store.unlink()
        elif store.exists():
            shutil.rmtree(store)
        files.remove(run.path)
    return True


def prune(
    trace_dir: StrPath, retention: Retention, *, dry_run: bool = False, keep: Collection[str] = ()
) -> dict[str, Any]:
    """Returns what was found and done. The runs in `keep`, and those still being written, stay whatever the limits."""
    root = Path(trace_dir).absolute()
    runs, ignored = _scan(root)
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
    if selected and not dry_run:
        with IndexLog(root) as log:
            log.add("pruned", _index_rows(selected))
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
        "deleted": [run.path.stem for run in selected if not dry_run and _delete(run)],
    }


if __name__ == "__main__":
    if policy := read_rules(sys.argv[1])[1]:
        prune(sys.argv[1], policy, keep=sys.argv[2:])
