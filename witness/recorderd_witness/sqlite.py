"""The witness's database in one SQLite file."""

import asyncio
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Self

from recorderd_durable import files
from recorderd_format import limits
from recorderd_format.errors import BadData, Prefixed, Unreachable
from recorderd_witness.database import TABLES, Row

_SETUP = f"""
-- Each statement changes a page or two of its own, so small pages halve what a commit writes.
PRAGMA page_size = 2048;
PRAGMA journal_mode = WAL;
PRAGMA synchronous = FULL;
PRAGMA wal_autocheckpoint = 16000;
PRAGMA cache_size = -65536;
BEGIN IMMEDIATE;
{TABLES.format(text="text NOT NULL", layout="WITHOUT ROWID")}
CREATE TRIGGER IF NOT EXISTS recorderd_follow_session AFTER INSERT ON recorderd_statements BEGIN
    INSERT INTO recorderd_sessions VALUES (new.recorder_key, new.session_fp, new.at_ms, new.at_ms, new.lines)
    ON CONFLICT (recorder_key, session_fp) DO UPDATE
    SET first_ms = min(first_ms, new.at_ms), last_ms = max(last_ms, new.at_ms), lines = max(lines, new.lines);
END;
COMMIT;
-- A killed witness may have left a commit written but not synced, which a repeat would now be answered from.
PRAGMA wal_checkpoint(FULL);
"""


class _ThreadedConnection:
    """A connection with a thread of its own, so that the event loop never waits for the disk."""

    def __init__(self, path: Path, mode: str) -> None:
        self._path = path
        self.raw = sqlite3.connect(
            f"{path.absolute().as_uri()}?mode={mode}",
            uri=True,
            timeout=limits.WITNESS_DATABASE_SECONDS,
            isolation_level=None,
            check_same_thread=False,
        )
        self._thread = ThreadPoolExecutor(1, "witness-sqlite")

    async def run(self, query: str, *values: object) -> tuple[list[Row], int]:
        """The rows read, and how many were changed."""

        def run() -> tuple[list[Row], int]:
            cursor = self.raw.execute(query, {str(number): value for number, value in enumerate(values, 1)})
            return cursor.fetchall(), cursor.rowcount

        try:
            return await asyncio.get_running_loop().run_in_executor(self._thread, run)
        except sqlite3.Error as error:
            raise Unreachable(f"{self._path}: {error}") from None

    async def close(self) -> None:
        await asyncio.get_running_loop().run_in_executor(self._thread, self.raw.close)
        self._thread.shutdown()


class Sqlite:
    batch = """
        SELECT json_extract(value, '$[0]') AS recorder_key, json_extract(value, '$[1]') AS session_fp,
            json_extract(value, '$[2]') AS lines, json_extract(value, '$[3]') AS head,
            json_extract(value, '$[4]') AS at_ms, json_extract(value, '$[5]') AS req_sig,
            json_extract(value, '$[6]') AS sig
        FROM json_each($1)"""

    def __init__(self, writer: _ThreadedConnection, reader: _ThreadedConnection) -> None:
        self._writer = writer
        self._reader = reader

    @classmethod
    def open(cls, path: Path, *, create: bool) -> Self:
        if not path.exists():
            if not create:
                raise BadData(f"{path.parent} holds no witness's memory; name its --dir or --database")
            files.create(path, b"")
        with Prefixed(f"cannot open the witness's memory, {path}: ", sqlite3.Error):
            writer = _ThreadedConnection(path, "rw" if create else "ro")
            if create:
                writer.raw.executescript(_SETUP)
            return cls(writer, _ThreadedConnection(path, "ro"))

    async def add(self, batch: str) -> int:
        # One statement for the whole batch: with one for each row, the thread would queue for the GIL at each.
        query = f"INSERT INTO recorderd_statements {self.batch} WHERE true ON CONFLICT DO NOTHING"
        return (await self._writer.run(query, batch))[1]

    async def write(self, query: str, *values: object) -> None:
        await self._writer.run(query, *values)

    async def read(self, query: str, *values: object) -> list[Row]:
        return (await self._reader.run(query, *values))[0]

    async def close(self) -> None:
        await self._reader.close()
        await self._writer.close()
