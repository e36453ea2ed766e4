"""Which of a data folder's records are in which pack, and which have been removed.

Each row is on disk before the step that it announces, so the next run knows what a killed one may have done.
"""

import sqlite3
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from recorderd.datadir import archived
from recorderd.datadir.archived import Ending
from recorderd.datadir.layout import DataFolder
from recorderd_durable import files
from recorderd_format import limits
from recorderd_format.errors import RecorderdError
from recorderd_format.lines import now_ms

_SCHEMA = f"""
    CREATE TABLE packs (
        id INTEGER PRIMARY KEY, destination TEXT NOT NULL, name TEXT NOT NULL, size INTEGER NOT NULL,
        sha256 TEXT NOT NULL, read_back INTEGER NOT NULL DEFAULT 0
    );
    -- Only while a file of the record is in the data folder. `size` is that of all its files, which only grow.
    CREATE TABLE packed (
        name TEXT, pack INTEGER REFERENCES packs, size INTEGER NOT NULL, PRIMARY KEY (name, pack)
    ) WITHOUT ROWID;
    CREATE INDEX by_pack ON packed (pack);
    {archived.TABLES};
    PRAGMA user_version = 1;
"""


class Pack(NamedTuple):
    id: int
    name: str
    size: int
    sha256: str
    read_back: bool


class ArchiveLedger:
    """As far as it concerns one destination."""

    def __init__(self, database: sqlite3.Connection, destination: str) -> None:
        self._database, self._destination = database, destination

    def packs(self) -> list[Pack]:
        """Those that hold a record which is still here."""
        query = "SELECT id, name, size, sha256, read_back FROM packs WHERE destination = ?"
        query += " AND EXISTS (SELECT 1 FROM packed WHERE pack = id) ORDER BY id"
        return [Pack(*row) for row in self._database.execute(query, [self._destination])]

    def records_in(self, pack: Pack) -> list[str]:
        return [name for (name,) in self._database.execute("SELECT name FROM packed WHERE pack = ?", [pack.id])]

    def is_packed(self, name: str, size: int) -> bool:
        query = "SELECT 1 FROM packed JOIN packs ON pack = id WHERE packed.name = ? AND packed.size = ?"
        return bool(self._database.execute(f"{query} AND destination = ?", [name, size, self._destination]).fetchall())

    def removed(self, name: str) -> Ending | None:
        return archived.ending_of(self._database, name)

    def add_pack(self, name: str, size: int, sha256: str, sizes: Mapping[str, int]) -> None:
        """Before it is sent. It takes the place of earlier packs for the records that have grown since."""
        with self._database as database:
            insert = "INSERT INTO packs (destination, name, size, sha256) VALUES (?, ?, ?, ?)"
            pack = database.execute(insert, [self._destination, name, size, sha256]).lastrowid
            delete = "DELETE FROM packed WHERE name = ? AND (SELECT destination FROM packs WHERE id = pack) = ?"
            database.executemany(delete, ((record, self._destination) for record in sizes))
            database.executemany("INSERT INTO packed VALUES (?, ?, ?)", ((r, pack, s) for r, s in sizes.items()))

    def note_read_back(self, pack: Pack) -> None:
        with self._database as database:
            database.execute("UPDATE packs SET read_back = 1 WHERE id = ?", [pack.id])

    def forget_pack(self, pack: Pack) -> None:
        """Its records that are still here count as new again."""
        with self._database as database:
            database.execute("DELETE FROM packed WHERE pack = ?", [pack.id])
            database.execute("DELETE FROM packs WHERE id = ? AND NOT read_back", [pack.id])

    def forget_records(self, names: Iterable[str]) -> None:
        """For every destination."""
        with self._database as database:
            database.executemany("DELETE FROM packed WHERE name = ?", ([name] for name in names))

    def note_removal(self, pack: Pack, endings: Mapping[str, Ending], ids: Mapping[str, str]) -> None:
        """Before any file goes. A daemon heeds these rows only for records that are not there."""
        with self._database as database:
            rows = ((name, pack.id, *ending) for name, ending in endings.items())
            database.executemany("INSERT OR REPLACE INTO removed VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", rows)
            expired = (now := now_ms()) - limits.ARCHIVED_IDS_DAYS * 86_400_000
            database.execute("DELETE FROM delivered WHERE removed_ms < ?", [expired])
            insert = "INSERT OR REPLACE INTO delivered VALUES (?, ?, ?)"
            database.executemany(insert, ((name, now, text) for name, text in ids.items() if text))

    def retract_removal(self, names: Collection[str]) -> None:
        with self._database as database:
            database.executemany("DELETE FROM removed WHERE name = ?", ([name] for name in names))


@contextmanager
def open_ledger(folder: DataFolder, destination: str) -> Iterator[ArchiveLedger]:
    """The caller holds the archiver's lock."""
    try:
        if not files.is_there(folder.ledger_db):
            _create(folder.ledger_db)
        with closing(sqlite3.connect(folder.ledger_db, timeout=30)) as database:
            # With a write-ahead log, a daemon's lookup waits for no commit.
            database.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL")
            yield ArchiveLedger(database, destination)
    except (sqlite3.Error, UnicodeDecodeError) as error:
        damaged = archived.is_damage(error)
        advice = "; restore it from a backup, or move it away and have a new one begun" if damaged else ""
        raise RecorderdError(f"{folder.ledger_db}: {error}{advice}") from None


def _create(path: Path) -> None:
    """Whole, so that no daemon finds it without its tables."""
    for suffix in ("-wal", "-shm"):  # of one that was deleted
        Path(f"{path}{suffix}").unlink(missing_ok=True)
    with closing(sqlite3.connect(":memory:")) as empty:
        empty.executescript(_SCHEMA)
        files.create(path, empty.serialize())
