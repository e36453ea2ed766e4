"""The witness's database in PostgreSQL, shared by any number of replicas."""

import asyncio
from contextlib import suppress
from typing import Self

from recorderd_format import limits
from recorderd_format.errors import BadData, RecorderdError, Unreachable
from recorderd_net.urls import without_password
from recorderd_witness.database import TABLES, Row

try:
    import asyncpg
except ImportError:
    raise RecorderdError("a witness on PostgreSQL needs asyncpg: pip install asyncpg") from None

_FAILURES = (asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError, OSError)

# Replicas that start together would otherwise race to make the same table.
_SETUP = "SELECT pg_advisory_xact_lock(hashtext('recorderd_witness'));" + TABLES.format(
    text='text COLLATE "C" NOT NULL', layout=""
)

# Whatever the server's defaults: a commit must be on disk, and a replica that loses a race must see the winner's row.
_SESSION = {
    "application_name": "recorderd witness",
    "synchronous_commit": "on",
    "default_transaction_isolation": "read committed",
}


class Postgres:
    batch = """
        SELECT value->>0 AS recorder_key, value->>1 AS session_fp, (value->>2)::bigint AS lines, value->>3 AS head,
            (value->>4)::bigint AS at_ms, value->>5 AS req_sig, value->>6 AS sig
        FROM jsonb_array_elements($1::text::jsonb)"""

    # Every replica takes its locks in one order, statements and then sessions, so none waits for another in a circle.
    _ADD = f"""
        WITH added AS (
            INSERT INTO recorderd_statements {batch} ORDER BY 1, 2, 3 ON CONFLICT DO NOTHING RETURNING *
        ), followed AS (
            INSERT INTO recorderd_sessions AS known
            SELECT recorder_key, session_fp, min(at_ms), max(at_ms), max(lines) FROM added GROUP BY 1, 2 ORDER BY 1, 2
            ON CONFLICT (recorder_key, session_fp) DO UPDATE SET first_ms = least(known.first_ms, excluded.first_ms),
                last_ms = greatest(known.last_ms, excluded.last_ms), lines = greatest(known.lines, excluded.lines)
        )
        SELECT count(*) FROM added"""

    def __init__(self, pool: asyncpg.Pool) -> None:
        self._pool = pool

    @classmethod
    async def open(cls, url: str, *, create: bool) -> Self:
        seconds = limits.WITNESS_DATABASE_SECONDS
        try:
            # With a minimum, the pool would log a traceback for each of its own attempts to reconnect.
            pool = await asyncpg.create_pool(url, min_size=0, max_size=4, timeout=seconds, server_settings=_SESSION)
            await pool.execute(_SETUP if create else "SELECT FROM recorderd_witness", timeout=seconds)
        except asyncpg.UndefinedTableError:
            raise BadData("that database holds no witness's memory") from None
        except ValueError:  # its message may quote the password
            raise BadData("the database's URL should be like postgresql://user:password@host:5432/name") from None
        except _FAILURES as error:
            raise _unreachable(error) from None
        return cls(pool)

    async def add(self, batch: str) -> int:
        [(added,)] = await self.read(self._ADD, batch)
        return int(added)

    async def write(self, query: str, *values: object) -> None:
        await self.read(query, *values)

    async def read(self, query: str, *values: object) -> list[Row]:
        seconds = limits.WITNESS_DATABASE_SECONDS
        try:
            async with self._pool.acquire(timeout=seconds) as connection:
                return list(await connection.fetch(query, *values, timeout=seconds))
        except _FAILURES as error:
            raise _unreachable(error) from None

    async def close(self) -> None:
        with suppress(*_FAILURES):  # a pool that is cut short drops its connections
            await asyncio.wait_for(self._pool.close(), 1)


def _unreachable(error: Exception) -> Unreachable:
    return Unreachable(f"PostgreSQL: {without_password(str(error)) or 'timed out'}")
