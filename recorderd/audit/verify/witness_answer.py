"""What an asked witness said of one record. It may remember a statement for every line, so they wait on disk."""

import sqlite3
from collections.abc import Iterator

from recorderd.audit.verify.evidence import Attestation

_SCHEMA = """
    PRAGMA journal_mode = OFF;
    CREATE TABLE statement (lines, head, at_ms, countable, in_file DEFAULT 0);
    CREATE INDEX by_lines ON statement (lines, head);
"""


class WitnessAnswer:
    def __init__(self, url: str) -> None:
        self.url = url
        self.key: str | None = None
        self.error: str | None = None
        self.lines = 0  # the most that it saw
        self._db = sqlite3.connect("")
        self._db.executescript(_SCHEMA)

    def add(self, statement: Attestation) -> None:
        row = statement.lines, statement.head, statement.at_ms, statement.countable
        self._db.execute("INSERT INTO statement VALUES (?, ?, ?, ?, 0)", row)
        self.lines = max(self.lines, statement.lines)

    def fail(self, error: str) -> None:
        """What it had listed until then does not count."""
        self._db.execute("DELETE FROM statement")
        self.key, self.error, self.lines = None, error, 0

    def tick_off(self, statement: Attestation) -> bool:
        """Notes that the record's file has a statement of this head. False if the witness does not remember one."""
        query = "UPDATE statement SET in_file = 1 WHERE lines = ? AND head = ?"
        return bool(self._db.execute(query, (statement.lines, statement.head)).rowcount)

    def only_remembers(self, statement: Attestation) -> bool:
        """Whether it knows this head, and `tick_off` has not met it."""
        query = "SELECT 1 FROM statement WHERE lines = ? AND head = ? AND NOT in_file"
        return bool(self._db.execute(query, (statement.lines, statement.head)).fetchone())

    def __iter__(self) -> Iterator[Attestation]:
        rows = self._db.execute("SELECT lines, head, at_ms, countable FROM statement ORDER BY rowid")
        return (Attestation(self.key or "", lines, head, at_ms, bool(counts)) for lines, head, at_ms, counts in rows)

    def close(self) -> None:
        self._db.close()
