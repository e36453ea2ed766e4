"""What the witness's store needs of a database, and the tables that both kinds share."""

from collections.abc import Sequence
from typing import Any, Protocol

Row = Sequence[Any]

# The primary key of `recorderd_statements` is the whole guard against two heads at one count. It holds across
# replicas, where no lock of ours would.
TABLES = """
CREATE TABLE IF NOT EXISTS recorderd_witness (
    one integer PRIMARY KEY CHECK (one = 1), witness_key {text}, probed_ms bigint NOT NULL DEFAULT 0);
CREATE TABLE IF NOT EXISTS recorderd_statements (
    recorder_key {text}, session_fp {text}, lines bigint NOT NULL, head {text}, at_ms bigint NOT NULL,
    req_sig {text}, sig {text},
    PRIMARY KEY (recorder_key, session_fp, lines));
CREATE TABLE IF NOT EXISTS recorderd_conflicts (
    recorder_key {text}, session_fp {text}, lines bigint NOT NULL, head {text}, at_ms bigint NOT NULL,
    req_sig {text},
    PRIMARY KEY (recorder_key, session_fp, lines, head));
CREATE TABLE IF NOT EXISTS recorderd_sessions (
    recorder_key {text}, session_fp {text}, first_ms bigint NOT NULL, last_ms bigint NOT NULL, lines bigint NOT NULL,
    PRIMARY KEY (recorder_key, session_fp)) {layout};
CREATE TABLE IF NOT EXISTS recorderd_successions (
    old_key {text}, new_key {text}, at_ms bigint NOT NULL, entry {text},
    PRIMARY KEY (old_key, new_key), UNIQUE (new_key, old_key));
"""
NEWEST_TABLE = "recorderd_successions"  # all are made in one transaction, so with this one none is lacking


class Database(Protocol):
    """Queries number their parameters `$1`, `$2`. Every failure raises `Unreachable`."""

    batch: str  # a query that reads `$1`, a JSON list of rows of `recorderd_statements`

    async def add(self, batch: str) -> int:
        """Durably add those rows whose count is new, and bring their sessions up to date. Returns how many."""

    async def write(self, query: str, *values: object) -> None:
        """Durable when it returns. If it changed a row, so is all that could be read before it."""

    async def read(self, query: str, *values: object) -> list[Row]: ...

    async def close(self) -> None: ...
