"""Stores the first head that a recorder signed at each count, and every later head that conflicts, and successions."""

import json
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from recorderd_format import limits
from recorderd_format.lines import format_time, now_ms
from recorderd_format.statements import Head, statement_body
from recorderd_witness.database import Database
from recorderd_witness.protocol import WitnessedSession
from recorderd_witness.sqlite import Sqlite

_AFTER_ALL = "~"  # sorts after every key
_NEVER_MS = 2**62


class StatementRow(NamedTuple):
    """A row of `recorderd_statements`: a request with the recorder's signature, and when the witness signed it."""

    recorder_key: str
    session_fp: str
    lines: int
    head: str
    at_ms: int
    req_sig: str
    sig: str

    def statement(self, witness_key: str) -> dict[str, Any]:
        head = Head(self.recorder_key, self.session_fp, self.lines, self.head)
        return {**statement_body(head, witness_key, self.at_ms), "sig": self.sig}


class ConflictRow(NamedTuple):
    """The recorder's own signatures over two heads at one count. Anyone can check both."""

    first: StatementRow
    head: str
    at_ms: int
    req_sig: str

    def fields(self) -> dict[str, Any]:
        first = self.first
        return {
            "recorder_key": first.recorder_key,
            "session_fp": first.session_fp,
            "count": first.lines,
            "first": {"head": first.head, "at": format_time(first.at_ms), "req_sig": first.req_sig},
            "refused": {"head": self.head, "at": format_time(self.at_ms), "req_sig": self.req_sig},
        }


class WitnessStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def witness_key(self) -> str | None:
        rows = await self._database.read("SELECT witness_key FROM recorderd_witness")
        return rows[0][0] if rows else None

    async def claim(self, witness_key: str) -> bool:
        """Binds the store for good to the first key that claims it. True if that is this one."""
        await self._database.write(
            "INSERT INTO recorderd_witness VALUES (1, $1, 0) ON CONFLICT DO NOTHING", witness_key
        )
        return await self.witness_key() == witness_key

    async def probe(self) -> None:
        """Raises `Unreachable` unless a write becomes durable, and with it every row that has been read so far.

        A commit that gave up waiting for a synchronous standby is visible, though a failover would lose it.
        """
        await self._database.write("UPDATE recorderd_witness SET probed_ms = $1", now_ms())

    async def remember(self, rows: Sequence[StatementRow]) -> Sequence[StatementRow]:
        """For each row, the one that is durably stored at its count: itself, or one that came first."""
        database, batch = self._database, msgspec.json.encode(rows).decode()
        if await database.add(batch) == len(rows):
            return rows
        joined = f"({database.batch}) AS asked CROSS JOIN recorderd_statements AS known"
        same_count = (
            "(known.recorder_key, known.session_fp, known.lines) = (asked.recorder_key, asked.session_fp, asked.lines)"
        )
        stored = await database.read(f"SELECT known.* FROM {joined} WHERE {same_count}", batch)
        known = {row[:3]: row for row in map(StatementRow._make, stored)}
        firsts = [known[row[:3]] for row in rows]
        if refused := [row for row, first in zip(rows, firsts, strict=True) if row.head != first.head]:
            await database.write(
                f"""INSERT INTO recorderd_conflicts
                SELECT recorder_key, session_fp, lines, head, at_ms, req_sig FROM ({database.batch}) AS refused
                WHERE true ORDER BY 1, 2, 3, 4 ON CONFLICT DO NOTHING""",
                msgspec.json.encode([row._replace(sig="") for row in refused]).decode(),
            )
        await self.probe()
        return firsts

    async def remember_successions(self, entries: Sequence[Mapping[str, str]]) -> None:
        for entry in entries:
            await self._database.write(
                "INSERT INTO recorderd_successions VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING",
                *(entry["from"], entry["to"], now_ms(), json.dumps(entry)),
            )
        await self.probe()

    async def successions(self, old_key: str, after: str, most: int) -> list[dict[str, str]]:
        """Those that one key signed, by their new key."""
        rows = await self._database.read(
            "SELECT entry FROM recorderd_successions WHERE old_key = $1 AND new_key > $2 ORDER BY new_key LIMIT $3",
            *(old_key, after, most),
        )
        return [json.loads(entry) for (entry,) in rows]

    async def predecessors(self, recorder_key: str) -> set[str]:
        """The keys from which successions lead to this one."""
        rows = await self._database.read(
            """WITH RECURSIVE earlier (old_key) AS (
                SELECT old_key FROM recorderd_successions WHERE new_key = $1
                UNION SELECT s.old_key FROM recorderd_successions AS s JOIN earlier ON s.new_key = earlier.old_key)
            SELECT old_key FROM earlier""",
            recorder_key,
        )
        return {key for (key,) in rows}

    async def session_count(self, since_ms: int | None, until_ms: int | None) -> int:
        [(count,)] = await self._database.read(
            "SELECT count(*) FROM recorderd_sessions WHERE last_ms >= $1 AND first_ms <= $2",
            *(since_ms or 0, _NEVER_MS if until_ms is None else until_ms),
        )
        return int(count)

    async def statements(self, recorder_key: str, session_fp: str, after: int, most: int) -> list[StatementRow]:
        rows = await self._database.read(
            """SELECT * FROM recorderd_statements WHERE recorder_key = $1 AND session_fp = $2 AND lines > $3
            ORDER BY lines LIMIT $4""",
            *(recorder_key, session_fp, after, most),
        )
        return list(map(StatementRow._make, rows))

    async def sessions(
        self, recorder_key: str | None, since_ms: int | None, until_ms: int | None, after: tuple[str, str], most: int
    ) -> list[tuple[str, WitnessedSession]]:
        """One page of the sessions that overlap the span, each with its key. `after` is a key and a session_fp."""
        rows = await self._database.read(
            """SELECT recorder_key, session_fp, first_ms, last_ms, lines, (
                SELECT head FROM recorderd_statements AS known
                WHERE (known.recorder_key, known.session_fp, known.lines) = (s.recorder_key, s.session_fp, s.lines))
            FROM recorderd_sessions AS s
            WHERE (recorder_key, session_fp) > ($1, $2) AND recorder_key <= $3 AND last_ms >= $4 AND first_ms <= $5
            ORDER BY recorder_key, session_fp LIMIT $6""",
            *(*after, recorder_key or _AFTER_ALL, since_ms or 0, _NEVER_MS if until_ms is None else until_ms, most),
        )
        return [(key, WitnessedSession(*rest)) for key, *rest in rows]

    async def all_sessions(
        self, recorder_key: str | None, since_ms: int | None, until_ms: int | None
    ) -> AsyncIterator[tuple[str, WitnessedSession]]:
        after = (recorder_key or "", "")
        while page := await self.sessions(recorder_key, since_ms, until_ms, after, limits.WITNESS_PAGE_ENTRIES):
            for key, session in page:
                yield key, session
                after = (key, session.session_fp)

    async def all_conflicts(
        self, recorder_key: str | None, since_ms: int | None, until_ms: int | None
    ) -> AsyncIterator[ConflictRow]:
        after = (recorder_key or "", "", 0, "")
        span = (since_ms or 0, _NEVER_MS if until_ms is None else until_ms)
        while rows := await self._database.read(
            """SELECT known.*, c.head, c.at_ms, c.req_sig
            FROM recorderd_conflicts AS c JOIN recorderd_statements AS known USING (recorder_key, session_fp, lines)
            WHERE (c.recorder_key, c.session_fp, c.lines, c.head) > ($1, $2, $3, $4) AND c.recorder_key <= $5
                AND c.at_ms BETWEEN $6 AND $7
            ORDER BY c.recorder_key, c.session_fp, c.lines, c.head LIMIT $8""",
            *(*after, recorder_key or _AFTER_ALL, *span, limits.WITNESS_PAGE_ENTRIES),
        ):
            for *first, head, at_ms, req_sig in rows:
                yield ConflictRow(StatementRow._make(first), head, at_ms, req_sig)
                after = (first[0], first[1], first[2], head)


@asynccontextmanager
async def open_store(folder: Path, database_url: str | None, *, create: bool = False) -> AsyncIterator[WitnessStore]:
    database: Database
    if database_url:
        from recorderd_witness.postgres import Postgres

        database = await Postgres.open(database_url, create=create)
    else:
        database = Sqlite.open(folder / "witness.sqlite", create=create)
    try:
        yield WitnessStore(database)
    finally:
        await database.close()
