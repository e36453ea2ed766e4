"""What a witness remembers: the first head that a recorder signed for at each count, and every later contradiction."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from recorderd_format import limits
from recorderd_format.lines import format_time, now_ms
from recorderd_format.names import STATEMENT_VERSION
from recorderd_witness.database import Database
from recorderd_witness.sqlite import Sqlite
from recorderd_witness.wire import Session

_AFTER_ALL = "~"  # sorts after every key
_NEVER_MS = 2**62


class Entry(NamedTuple):
    """A row of `recorderd_statements`: a request with the recorder's signature, and when the witness signed it."""

    recorder_key: str
    session_fp: str
    lines: int
    head: str
    at_ms: int
    req_sig: str
    sig: str

    def statement(self, witness_key: str) -> dict[str, Any]:
        return {
            "v": STATEMENT_VERSION,
            "recorder_key": self.recorder_key,
            "session_fp": self.session_fp,
            "count": self.lines,
            "head": self.head,
            "witnessed_at": format_time(self.at_ms),
            "witness_key": witness_key,
            "sig": self.sig,
        }


class Contradiction(NamedTuple):
    """The recorder's own signatures over two heads at one count. Anyone can check both."""

    first: Entry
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


class Memory:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def witness_key(self) -> str | None:
        rows = await self._database.read("SELECT witness_key FROM recorderd_witness")
        return rows[0][0] if rows else None

    async def claim(self, witness_key: str) -> bool:
        """A memory belongs for good to the first key that claims it."""
        await self._database.write(
            "INSERT INTO recorderd_witness VALUES (1, $1, 0) ON CONFLICT DO NOTHING", witness_key
        )
        return await self.witness_key() == witness_key

    async def probe(self) -> None:
        """Raises `Unreachable` unless a write reaches the disk."""
        await self._database.write("UPDATE recorderd_witness SET probed_ms = $1", now_ms())

    async def remember(self, entries: Sequence[Entry]) -> Sequence[Entry]:
        """For each entry, the one that is durably remembered at its count: itself, or one that came first."""
        database, batch = self._database, msgspec.json.encode(entries).decode()
        if await database.add(batch) == len(entries):
            return entries
        joined = f"({database.batch}) AS asked CROSS JOIN recorderd_statements AS known"
        same_count = (
            "(known.recorder_key, known.session_fp, known.lines) = (asked.recorder_key, asked.session_fp, asked.lines)"
        )
        rows = await database.read(f"SELECT known.* FROM {joined} WHERE {same_count}", batch)
        known = {entry[:3]: entry for entry in map(Entry._make, rows)}
        firsts = [known[entry[:3]] for entry in entries]
        if refused := [entry for entry, first in zip(entries, firsts, strict=True) if entry.head != first.head]:
            await database.write(
                f"""INSERT INTO recorderd_conflicts
                SELECT recorder_key, session_fp, lines, head, at_ms, req_sig FROM ({database.batch}) AS refused
                WHERE true ORDER BY 1, 2, 3, 4 ON CONFLICT DO NOTHING""",
                msgspec.json.encode([entry._replace(sig="") for entry in refused]).decode(),
            )
        return firsts

    async def statements(self, recorder_key: str, session_fp: str, after: int, most: int) -> list[Entry]:
        rows = await self._database.read(
            """SELECT * FROM recorderd_statements WHERE recorder_key = $1 AND session_fp = $2 AND lines > $3
            ORDER BY lines LIMIT $4""",
            *(recorder_key, session_fp, after, most),
        )
        return list(map(Entry._make, rows))

    async def sessions(
        self, recorder_key: str | None, since_ms: int | None, until_ms: int | None, after: tuple[str, str], most: int
    ) -> list[tuple[str, Session]]:
        """With their keys, those sessions that overlap the span, from after a key and session_fp."""
        rows = await self._database.read(
            """SELECT recorder_key, session_fp, first_ms, last_ms, lines, (
                SELECT head FROM recorderd_statements AS known
                WHERE (known.recorder_key, known.session_fp, known.lines) = (s.recorder_key, s.session_fp, s.lines))
            FROM recorderd_sessions AS s
            WHERE (recorder_key, session_fp) > ($1, $2) AND recorder_key <= $3 AND last_ms >= $4 AND first_ms <= $5
            ORDER BY recorder_key, session_fp LIMIT $6""",
            *(*after, recorder_key or _AFTER_ALL, since_ms or 0, _NEVER_MS if until_ms is None else until_ms, most),
        )
        return [(key, Session(*rest)) for key, *rest in rows]

    async def all_sessions(
        self, recorder_key: str | None, since_ms: int | None, until_ms: int | None
    ) -> AsyncIterator[tuple[str, Session]]:
        after = (recorder_key or "", "")
        while page := await self.sessions(recorder_key, since_ms, until_ms, after, limits.WITNESS_PAGE_ENTRIES):
            for key, session in page:
                yield key, session
                after = (key, session.session_fp)

    async def all_conflicts(
        self, recorder_key: str | None, since_ms: int | None, until_ms: int | None
    ) -> AsyncIterator[Contradiction]:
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
                yield Contradiction(Entry._make(first), head, at_ms, req_sig)
                after = (first[0], first[1], first[2], head)


@asynccontextmanager
async def open_memory(folder: Path, database_url: str | None, *, create: bool = False) -> AsyncIterator[Memory]:
    database: Database
    if database_url:
        from recorderd_witness.postgres import Postgres

        database = await Postgres.open(database_url, create=create)
    else:
        database = Sqlite.open(folder / "witness.sqlite", create=create)
    try:
        yield Memory(database)
    finally:
        await database.close()
