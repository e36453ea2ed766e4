"""What the index knows and no journal does: metrics, pruned runs, and forks made elsewhere.

Each trace folder has one append-only file of it. A line is one whole entry, so a crash leaves all of an entry or none,
and the database is nothing but a cache.
"""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from recorderd_durable.linefile import LineFile, LineReader
from recorderd_format import limits
from recorderd_format.errors import BadData
from recorderd_journal.index.coerce import text
from recorderd_journal.index.run_rows import digest

StrPath = str | os.PathLike[str]
LEDGER = "kept.ndjson"


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="microseconds")


class Ledger(LineFile):
    """Open for adding. Other writers wait until it is closed."""

    def __init__(self, trace_dir: StrPath) -> None:
        super().__init__(os.path.join(trace_dir, LEDGER), wait=limits.INDEX_WAIT_SECONDS)

    def add(self, kind: str, values: Iterable[object]) -> None:
        if torn := self.torn_tail():
            self.cut(self.size - len(torn))
        for value in values:
            self.append(json.dumps([kind, value], separators=(",", ":")).encode() + b"\n")
        self.sync()


def damaged(trace_dir: StrPath, offset: int) -> BadData:
    return BadData(f"{os.path.join(trace_dir, LEDGER)} is damaged at byte {offset}; mend or remove that line")


def entries(trace_dir: StrPath, start: int = 0) -> Iterator[tuple[str, Any, int]]:
    """Each entry from the offset `start`: its kind, its value and where it ends."""
    path = os.path.join(trace_dir, LEDGER)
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


def mark_pruned(trace_dir: StrPath, paths: Iterable[StrPath]) -> None:
    """Keep the rows of journals that are about to be deleted. While one still exists, the index goes by the file."""

    def remains() -> Iterator[object]:
        for path in paths:
            if rows := digest(_events(path)):
                rows["runs"][0]["trace_pruned_at"] = now()
                yield rows

    with Ledger(trace_dir) as ledger:
        ledger.add("pruned", remains())


def _events(path: StrPath) -> Iterator[dict[str, Any]]:
    """`reading` needs msgspec, which a hook may lack."""
    with open(path, encoding="utf-8-sig", errors="replace", newline="\n") as lines:
        for line in lines:
            with suppress(ValueError, RecursionError):
                if type(event := json.loads(line)) is dict:
                    yield event


def pruned_at(trace_dir: StrPath, run_id: str) -> str | None:
    """When the run's journal was pruned, from this trace folder or a fork's."""
    from recorderd_journal.layout import with_forks

    pruned = (
        rows["runs"][0] for folder in with_forks(trace_dir) for kind, rows, _ in entries(folder) if kind == "pruned"
    )
    return max((text(run["trace_pruned_at"]) for run in pruned if run["run_id"] == run_id), default=None)
