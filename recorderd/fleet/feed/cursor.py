"""How far each record was delivered. A record is known by its first line, so it may be renamed, moved or packed."""

import json
import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from msgspec import Struct, convert, to_builtins

from recorderd_format.errors import BadData, RecorderdError

_APPLICATION = int.from_bytes(b"rdfd")
_SCHEMA = f"""
    BEGIN;
    PRAGMA application_id = {_APPLICATION};
    CREATE TABLE feed (form);
    CREATE TABLE record (id BLOB PRIMARY KEY, position) WITHOUT ROWID;
    CREATE TABLE file (folder BLOB, name BLOB, stamp, record BLOB, PRIMARY KEY (folder, name)) WITHOUT ROWID;
    CREATE INDEX file_by_record ON file (record);
"""


class Position(Struct, array_like=True):
    session: str = ""
    lines: int = 0
    last: str = ""  # the digest of the last of those
    ends: list[str] = []  # those of the lines that closed the record, which may have gone on since

    @property
    def closed(self) -> bool:
        return self.last in self.ends


class Cursor:
    """Nothing counts until `commit`."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        self.commit = db.commit

    def position(self, record: bytes) -> Position:
        row = self._db.execute("SELECT position FROM record WHERE id = ?", (record,)).fetchone()
        try:
            return convert(json.loads(row[0]), Position) if row else Position()
        except (ValueError, TypeError):
            raise sqlite3.DataError("a position in it is damaged") from None

    def advance(self, record: bytes, position: Position) -> None:
        self._db.execute("REPLACE INTO record VALUES (?, ?)", (record, json.dumps(to_builtins(position))))

    def stamps(self, folder: str) -> dict[str, str]:
        """Of the files and packs that were read to their end, by their names within the folder."""
        rows = self._db.execute("SELECT name, stamp FROM file WHERE folder = ?", (os.fsencode(folder),))
        return {os.fsdecode(name): stamp for name, stamp in rows if isinstance(name, bytes)}

    def note(self, folder: str, name: str, stamp: str, record: bytes | None) -> None:
        self._db.execute(
            "REPLACE INTO file VALUES (?, ?, ?, ?)", (os.fsencode(folder), os.fsencode(name), stamp, record)
        )

    def forget(self, folder: str, name: str) -> Position | None:
        """For a file that is gone. Returns how far its record was read, unless that lies elsewhere now."""
        where = os.fsencode(folder), os.fsencode(name)
        (record,) = self._db.execute("SELECT max(record) FROM file WHERE folder = ? AND name = ?", where).fetchone()
        self._db.execute("DELETE FROM file WHERE folder = ? AND name = ?", where)
        elsewhere = self._db.execute("SELECT 1 FROM file WHERE record = ?", (record,)).fetchone()
        return self.position(record) if record and not elsewhere else None


@contextmanager
def open_cursor(file: Path | None, form: str) -> Iterator[Cursor]:
    """With no file it lasts as long as the process. `form` names what is delivered, which one cursor cannot mix."""
    try:
        with closing(sqlite3.connect(file or "", timeout=2)) as db:
            db.execute("PRAGMA locking_mode = EXCLUSIVE")
            if not db.execute("SELECT 1 FROM sqlite_master").fetchone():
                db.execute("PRAGMA journal_mode = WAL")
                db.executescript(_SCHEMA)
                db.execute("INSERT INTO feed VALUES (?)", (form,))
                db.commit()
            if db.execute("PRAGMA application_id").fetchone() != (_APPLICATION,):
                raise BadData(f"{file} is not a cursor; name a new file")
            if (other := db.execute("SELECT max(form) FROM feed").fetchone()[0]) != form:
                raise BadData(f"{file} is the cursor of a feed of {other}; give each feed its own")
            db.execute("PRAGMA synchronous = NORMAL")  # no sync beside the daemon's: a power cut only repeats events
            yield Cursor(db)
    except (sqlite3.Error, UnicodeDecodeError) as error:
        if getattr(error, "sqlite_errorname", "") == "SQLITE_BUSY":
            raise RecorderdError(f"another `recorderd events` is using {file}; give each feed its own") from None
        raise RecorderdError(f"{file or 'a temporary file'} cannot be used as the cursor: {error}") from None
