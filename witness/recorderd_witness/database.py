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
"""


class Database(Protocol):
    """Queries number their parameters `$1`, `$2`. Every failure raises `Unreachable`."""

    batch: str  # a query that reads `$1`, a JSON list of rows of `recorderd_statements`

    async def add(self, batch: str) -> int:
        """Durably add those rows whose count is new, and bring their sessions up to date. Returns how many."""

    async def write(self, query: str, *values: object) -> None:
        """On disk when it returns."""

    async def read(self, query: str, *values: object) -> list[Row]: ...

    async def close(self) -> None: ...
