"""The index log holds what no journal does: metrics, pruned runs, and forks made elsewhere.

Each trace folder has one, append-only. A line is one whole entry, so a crash leaves all of an entry or none,
and the database is only a cache. Retention imports this from a hook, so it needs the standard library alone.
"""

import json
import os
from collections.abc import Iterable, Iterator
from typing import Any

from recorderd_durable.linefile import LineFile, LineReader
from recorderd_format import limits
from recorderd_format.errors import BadData
from recorderd_journal.folder import StrPath
from recorderd_journal.index.coerce import text
from recorderd_journal.layout import with_forks

FILE_NAME = "kept.ndjson"


class IndexLog(LineFile):
    """Open for adding. Other writers wait until it is closed."""

    def __init__(self, trace_dir: StrPath) -> None:
        super().__init__(os.path.join(trace_dir, FILE_NAME), wait=limits.INDEX_WAIT_SECONDS)

    def add(self, kind: str, values: Iterable[object]) -> None:
        self.cut_torn_tail()
        for value in values:
            self.append(json.dumps([kind, value], separators=(",", ":")).encode() + b"\n")
        self.sync()


def damaged(trace_dir: StrPath, offset: int) -> BadData:
    return BadData(f"{os.path.join(trace_dir, FILE_NAME)} is damaged at byte {offset}; mend or remove that line")


def entries(trace_dir: StrPath, start: int = 0) -> Iterator[tuple[str, Any, int]]:
    """Each entry from the offset `start`: its kind, its value and where it ends."""
    path = os.path.join(trace_dir, FILE_NAME)
    if not os.path.exists(path):
        return
    with LineReader(path) as reader:
        for line in reader.forwards(start):
            try:
                kind, value = json.loads(line)
            except (ValueError, TypeError):
                raise damaged(trace_dir, start) from None
            start += len(line) + 1
            yield kind, value, start


def values(trace_dir: StrPath, kind: str) -> Iterator[Any]:
    """Those of one kind, without the cost of parsing the others."""
    path, opening, start = os.path.join(trace_dir, FILE_NAME), f'["{kind}",'.encode(), 0
    if not os.path.exists(path):
        return
    with LineReader(path) as reader:
        for line in reader.forwards():
            if line.startswith(opening):
                try:
                    yield json.loads(line)[1]
                except ValueError:
                    raise damaged(trace_dir, start) from None
            start += len(line) + 1


def pruned_at(trace_dir: StrPath, run_id: str) -> str | None:
    """When the run's journal was pruned, from this trace folder or a fork's."""
    pruned = (rows["runs"][0] for folder in with_forks(trace_dir) for rows in values(folder, "pruned"))
    return max((text(run["trace_pruned_at"]) for run in pruned if run["run_id"] == run_id), default=None)
