"""The database of one trace folder and its forks."""

import json
import os
import sqlite3
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TypeVar

import msgspec

from recorderd_durable import files
from recorderd_format import limits, spans
from recorderd_format.errors import BadData, RecorderdError
from recorderd_journal.folder import ROOT_MARKER, SUFFIX, StrPath
from recorderd_journal.index.indexer import Indexer
from recorderd_journal.index.run_rows import Row
from recorderd_journal.layout import original_trace_dir

DATABASE = "index.sqlite"

Answer = TypeVar("Answer")

# A damaged page shows in many ways: as SQLITE_CORRUPT, a missing table, a failed constraint, or text that is not what
# was stored. So every error counts as damage, but for those that are about the file's surroundings.
_DAMAGE = (sqlite3.DatabaseError, json.JSONDecodeError, msgspec.DecodeError, UnicodeDecodeError)
_SURROUNDINGS = tuple(f"SQLITE_{name}" for name in "BUSY LOCKED FULL IOERR CANTOPEN PERM NOMEM".split())


class IndexDatabase:
    """In a folder that cannot be written, or is no trace folder, the tables live in memory."""

    def __init__(self, trace_dir: StrPath) -> None:
        self.trace_dir = original_trace_dir(Path(trace_dir).resolve())
        if not self.trace_dir.is_dir():
            raise BadData(f"there is no trace folder {trace_dir}; run an agent with a journal first, or name another")
        self._path = self.trace_dir / DATABASE
        self._db = self._connect()

    def _connect(self) -> sqlite3.Connection:
        has_journals = (self.trace_dir / ROOT_MARKER).exists() or any(self.trace_dir.glob(f"*{SUFFIX}"))
        on_disk = has_journals and os.access(self.trace_dir, os.W_OK)
        if on_disk and not os.path.lexists(self._path):
            files.create(self._path, b"")  # private, as the journals are
        on_disk = on_disk and os.access(self._path, os.W_OK) and not self._path.is_symlink()
        return sqlite3.connect(
            self._path if on_disk else ":memory:", timeout=limits.INDEX_WAIT_SECONDS, isolation_level=None
        )

    def close(self) -> None:
        self._db.close()

    def ask(self, query: Callable[[], Answer], *, costs: bool = False, afresh: bool = False) -> Answer:
        """Take in what changed, and run `query` on tables that hold still. On damage, rebuild and run it again."""
        try:
            try:
                return self._ask(query, costs, afresh)
            except _DAMAGE as error:
                if getattr(error, "sqlite_errorname", "").startswith(_SURROUNDINGS):
                    raise
                self.close()
                self._path.unlink(missing_ok=True)
                self._db = self._connect()
                return self._ask(query, costs, afresh)
        except sqlite3.Error as error:
            raise RecorderdError(f"{self._path}: {error}; the file is only a cache, and can be deleted") from error
        except UnicodeEncodeError as error:
            raise BadData(f"{error.object!r} is not UTF-8 text") from None

    def _ask(self, query: Callable[[], Answer], costs: bool, afresh: bool) -> Answer:
        indexer = Indexer(self._db, self.trace_dir)
        if afresh or indexer.is_stale():
            indexer.update(afresh=afresh)
        if costs:
            indexer.estimate_costs()
        with self._db:
            self._db.execute("BEGIN")
            return query()

    def rows(self, query: str, /, **values: object) -> list[Row]:
        cursor = self._db.execute(query, values)
        names = [column[0] for column in cursor.description]
        return [dict(zip(names, row, strict=True)) for row in cursor]

    def harness_key(self, harness: str | None) -> str:
        """The key of the harness that has this id or name, or of the only one that there is."""
        known = self.rows("SELECT DISTINCT harness_key AS key, harness_name AS name FROM runs")
        keys = {row["key"] for row in known if row["key"] == harness}
        keys = keys or {row["key"] for row in known if harness in (None, row["name"])}
        if len(keys) == 1:
            return str(keys.pop())
        if not known:
            raise BadData(f"{self.trace_dir} holds no runs")
        choices = sorted({row["key"] if keys and harness else row["name"] for row in known})
        problem = "runs of several harnesses" if keys else f"no run of the harness '{harness}'"
        raise BadData(f"{self.trace_dir} holds {problem}; name one of: {', '.join(choices)}")


def conditions(tests: Mapping[str, str], values: Mapping[str, object]) -> str:
    """The SQL of the tests whose value was given."""
    return " AND ".join(test for name, test in tests.items() if values[name] is not None) or "1"


def period(since: str | None, until: str | None) -> dict[str, str | None]:
    """Both ends as journals spell times."""
    start, end = (at.isoformat() if at else None for at in spans.period(since, until))
    return {"since": start, "until": end}
