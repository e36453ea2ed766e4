"""The witness's database in PostgreSQL, shared by any number of replicas."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Self

from recorderd_format import limits
from recorderd_format.errors import BadData, RecorderdError, Unreachable
from recorderd_net.urls import without_password
from recorderd_witness.database import NEWEST_TABLE, TABLES, Row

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
# Said in each transaction, since behind a pooler nothing outlives one: no setting, and no prepared statement.
_BEGIN = (
    "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL synchronous_commit = on; SET LOCAL client_min_messages = warning"
)
_ROLLBACK_SECONDS = 2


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
        try:
            pool = await asyncpg.create_pool(
                url,
                min_size=0,  # or the pool would log a traceback for each of its own attempts to reconnect
                max_size=4,
                timeout=limits.WITNESS_DATABASE_SECONDS,
                command_timeout=limits.WITNESS_DATABASE_SECONDS,
                statement_cache_size=0,
                reset=_nothing_to_reset,
                server_settings={"application_name": "recorderd witness"},
            )
            async with _transaction(pool) as connection:
                if not create:
                    await connection.execute("SELECT FROM recorderd_witness")
                elif not await connection.fetchval("SELECT to_regclass($1) IS NOT NULL", NEWEST_TABLE):
                    await connection.execute(_SETUP)  # even IF NOT EXISTS takes the right to create
        except asyncpg.UndefinedTableError:
            raise BadData("that database holds no witness's memory") from None
        except ValueError:  # its message may quote the password
            raise BadData("the database's URL should be like postgresql://user:password@host:5432/name") from None
        except _FAILURES as error:
            if create and isinstance(error, asyncpg.InsufficientPrivilegeError):
                raise BadData(
                    f"this role cannot make the witness's tables ({error.message}): run `recorderd witness migrate`"
                    " as one that can, and grant this one SELECT, INSERT and UPDATE on them"
                ) from None
            raise _unreachable(error) from None
        return cls(pool)

    async def add(self, batch: str) -> int:
        [(added,)] = await self.read(self._ADD, batch)
        return int(added)

    async def write(self, query: str, *values: object) -> None:
        await self.read(query, *values)

    async def read(self, query: str, *values: object) -> list[Row]:
        try:
            async with _transaction(self._pool) as connection:
                return list(await connection.fetch(query, *values))
        except _FAILURES as error:
            raise _unreachable(error) from None

    async def close(self) -> None:
        with suppress(*_FAILURES):  # a pool that is cut short drops its connections
            await asyncio.wait_for(self._pool.close(), 1)


@asynccontextmanager
async def _transaction(pool: asyncpg.Pool) -> AsyncIterator[asyncpg.Connection]:
    warned_by = []

    def listen(_: object, message: asyncpg.PostgresLogMessage) -> None:
        warned_by.append(message.server_source_function)

    async with pool.acquire(timeout=limits.WITNESS_DATABASE_SECONDS) as connection:
        connection.add_log_listener(listen)
        try:
            await connection.execute(_BEGIN)
            yield connection
            await connection.execute("COMMIT")
        except BaseException:
            with suppress(*_FAILURES):
                await _roll_back(connection)
            raise
        finally:
            with suppress(asyncpg.InterfaceError):  # a lost connection has left the pool already
                connection.remove_log_listener(listen)
    # A commit whose wait for the standby is cancelled succeeds, with a warning in the server's own language.
    if "SyncRepWaitForLSN" in warned_by:
        raise Unreachable("PostgreSQL: no synchronous standby has confirmed the commit")


async def _roll_back(connection: asyncpg.Connection) -> None:
    try:
        await asyncio.wait_for(connection.execute("ROLLBACK"), _ROLLBACK_SECONDS)
    except TimeoutError:
        connection.terminate()


async def _nothing_to_reset(_: asyncpg.Connection) -> None:
    """In place of the pool's query after each use."""


def _unreachable(error: Exception) -> Unreachable:
    return Unreachable(f"PostgreSQL: {without_password(str(error)) or 'timed out'}")
