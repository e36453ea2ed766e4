"""What the data folder remembers of records that were archived and removed: one row for each, in the ledger."""

import errno
import os
from typing import TYPE_CHECKING, NamedTuple

from recorderd.datadir.layout import DataFolder
from recorderd_format.errors import BadData

if TYPE_CHECKING:
    import sqlite3

TABLE = """
    CREATE TABLE IF NOT EXISTS removed (
        name TEXT PRIMARY KEY, pack INTEGER NOT NULL,
        mode TEXT, uid INTEGER, sandbox_id TEXT, lines INTEGER, head BLOB, closed_by TEXT, time_ms INTEGER
    ) WITHOUT ROWID
"""
DAMAGE = (1, 11, 26)  # SQLITE_ERROR, as for a missing table; SQLITE_CORRUPT; SQLITE_NOTADB


class Ending(NamedTuple):
    """All that a successor needs of a record: its owner, as line 0 has it, and how it ended."""

    mode: str | None
    uid: int | None
    sandbox_id: str | None
    lines: int
    head: bytes
    closed_by: str
    time_ms: int


def ending_of(database: "sqlite3.Connection", name: str) -> Ending | None:
    rows = database.execute(f"SELECT {', '.join(Ending._fields)} FROM removed WHERE name = ?", [name]).fetchall()
    return Ending(*rows[0]) if rows else None


class ArchivedRecords:
    """Only reads. Nothing is loaded ahead, so a daemon starts as fast beside a million as beside none."""

    def __init__(self, folder: DataFolder) -> None:
        self._path = str(folder.ledger_db)
        self._database: sqlite3.Connection | None = None
        self._inode = 0

    def ending(self, name: str) -> Ending | None:
        """Raises `BadData` if the ledger is damaged, and `OSError` if another try may read it."""
        try:
            inode = os.stat(self._path).st_ino
        except FileNotFoundError:
            return None
        import sqlite3

        try:
            if not self._database or inode != self._inode:
                self.close()
                self._database, self._inode = sqlite3.connect(self._path, timeout=2), inode
            return ending_of(self._database, name)
        except sqlite3.Error as error:
            self.close()
            if error.sqlite_errorcode & 0xFF in DAMAGE:
                raise BadData(f"{self._path}: {error}") from None
            raise OSError(errno.EIO, f"the ledger of archived records cannot be read ({error})") from None

    def close(self) -> None:
        if self._database:
            self._database.close()
            self._database = None
