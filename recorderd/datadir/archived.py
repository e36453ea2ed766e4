"""What the data folder remembers of records that were archived and removed: one row for each, in the ledger."""

import errno
import os
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from recorderd.datadir.layout import DataFolder
from recorderd_format.errors import BadData

if TYPE_CHECKING:
    import sqlite3

T = TypeVar("T")

TABLES = """
    CREATE TABLE IF NOT EXISTS removed (
        name TEXT PRIMARY KEY, pack INTEGER NOT NULL,
        mode TEXT, uid INTEGER, sandbox_id TEXT, lines INTEGER, head BLOB, closed_by TEXT, time_ms INTEGER
    ) WITHOUT ROWID;
    -- For a while after the removal, since a spool may still repeat an event. Each is " ID:SEQ".
    CREATE TABLE IF NOT EXISTS delivered (name TEXT PRIMARY KEY, removed_ms INTEGER, ids TEXT);
    CREATE INDEX IF NOT EXISTS by_removal ON delivered (removed_ms)
"""
_DAMAGE = (1, 11, 26)  # SQLITE_ERROR, as for a missing table; SQLITE_CORRUPT; SQLITE_NOTADB


class Ending(NamedTuple):
    """All that a successor needs of a record: its owner, as line 0 has it, and how it ended."""

    mode: str | None
    uid: int | None
    sandbox_id: str | None
    lines: int
    head: bytes
    closed_by: str
    time_ms: int


def is_damage(error: Exception) -> bool:
    """Where stored text is not UTF-8, Python's error has no code, or is a `UnicodeDecodeError`."""
    return getattr(error, "sqlite_errorcode", 11) & 0xFF in _DAMAGE


def ending_of(database: "sqlite3.Connection", name: str) -> Ending | None:
    rows = database.execute(f"SELECT {', '.join(Ending._fields)} FROM removed WHERE name = ?", [name]).fetchall()
    return Ending(*rows[0]) if rows else None


def ids_text(ids: Mapping[str, int]) -> str:
    return "".join(f" {delivery}:{seq}" for delivery, seq in ids.items())


def _seq_of(database: "sqlite3.Connection", name: str, delivery: str) -> int | None:
    query = "SELECT CAST(substr(ids, instr(ids, ?2) + length(?2), 20) AS INTEGER) FROM delivered"
    rows = database.execute(f"{query} WHERE name = ?1 AND instr(ids, ?2)", [name, f" {delivery}:"]).fetchall()
    return int(rows[0][0]) if rows else None


class ArchivedRecords:
    """Only reads. Nothing is loaded ahead, so a daemon starts as fast beside a million as beside none.

    A lookup raises `BadData` if the ledger is damaged, and `OSError` if another try may read it.
    """

    def __init__(self, folder: DataFolder) -> None:
        self._path = str(folder.ledger_db)
        self._database: sqlite3.Connection | None = None
        self._inode = 0

    def ending(self, name: str) -> Ending | None:
        return self._read(lambda database: ending_of(database, name))

    def seq_of(self, name: str, delivery: str) -> int | None:
        """Of the line that the record has for this delivery id."""
        return self._read(lambda database: _seq_of(database, name, delivery))

    def _read(self, look_up: Callable[["sqlite3.Connection"], T]) -> T | None:
        try:
            inode = os.stat(self._path).st_ino
        except FileNotFoundError:
            return None
        import sqlite3

        try:
            if not self._database or inode != self._inode:
                self.close()
                self._database, self._inode = sqlite3.connect(self._path, timeout=2), inode
            return look_up(self._database)
        except (sqlite3.Error, UnicodeDecodeError) as error:
            self.close()
            if is_damage(error):
                raise BadData(f"{self._path}: {error}") from None
            raise OSError(errno.EIO, f"the ledger of archived records cannot be read ({error})") from None

    def close(self) -> None:
        if self._database:
            self._database.close()
            self._database = None
