"""Finds the records that contradict each other: two copies of one session, or a record and its successor."""

import os
import sqlite3
from collections import defaultdict
from functools import cached_property
from typing import Any

from recorderd.audit.collection.rotations import keys_until
from recorderd.audit.packs.layout import archived_by
from recorderd.audit.verify.reading import read_lines
from recorderd.audit.verify.storage import Storage

# Two files that tell one session differently, and the first line that differs if both are copies of one record
Forks = dict[tuple[str, str], int | None]
Place = tuple[str, str]  # a folder, and a session in it
Claim = tuple[str, str | None, int, str]  # a successor's file and key, and the count and head that it names

_SCHEMA = """
PRAGMA journal_mode = OFF;
CREATE TABLE longest (session, key, lines, file, head, PRIMARY KEY (session, key)) WITHOUT ROWID;
CREATE TABLE placed (session, folder, file, PRIMARY KEY (session, folder)) WITHOUT ROWID;
CREATE TABLE boundaries (name PRIMARY KEY) WITHOUT ROWID;
"""


class RecordCopies:
    """What it knows of each record is in a temporary database, so memory grows only with what is wrong or awaited."""

    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._forks: Forks = {}
        self._awaited: dict[Place, list[Claim]] = {}
        self._settled = True

    @cached_property
    def _db(self) -> sqlite3.Connection:
        db = sqlite3.connect("", check_same_thread=False)
        db.executescript(_SCHEMA)
        return db

    def is_new_boundary(self, name: str) -> bool:
        """True only the first time, as each of a run's records brings the same observations."""
        if new := not self._run("SELECT 1 FROM boundaries WHERE name = ?", name):
            self._run("INSERT INTO boundaries VALUES (?)", name)
        return new

    def add_failed(self, file: str, session: str) -> None:
        self._place(file, session, "")

    def add(
        self,
        file: str,
        key: str | None,
        session: str,
        lines: int,
        head: str | None,
        follows: tuple[str, int, str] | None,
    ) -> None:
        """Of two copies of one record, the shorter must be the start of the longer.

        A successor names the head of the record that it follows, which shows offline if that was cut short.
        """
        longer = copy = lines, file, head or ""
        if other := self._longest(session, key):
            (count, shorter, shorter_head), longer = sorted((other, copy))
            if self._head_at(longer[1], count) != shorter_head:
                self._forks[shorter, longer[1]] = self._first_difference(shorter, longer[1])
        self._run("REPLACE INTO longest VALUES (?, ?, ?, ?, ?)", session, key or "", *longer)
        self._place(file, session, file)
        if follows:
            place = os.path.dirname(file), follows[0]
            self._awaited.setdefault(place, []).append((file, key, *follows[1:]))
            for (earlier,) in self._run("SELECT file FROM placed WHERE folder = ? AND session = ?", *place):
                self._hold_to_claims(place, earlier)

    @property
    def forks(self) -> Forks:
        self._settle_across_folders()
        return self._forks

    @property
    def absent_predecessors(self) -> int:
        """One elsewhere and under an unrelated key counts only if it fits: it may be another owner's."""
        self._settle_across_folders()
        claims = defaultdict[Place, bool](bool)
        for place, successors in self._awaited.items():
            files = [file for (file,) in self._run("SELECT file FROM placed WHERE session = ?", place[1]) if file]
            for _, _, count, head in successors:
                claims[place] |= not any(not count or self._head_at(file, count) == head for file in files)
        return sum(claims.values())

    def _place(self, file: str, session: str, comparable: str) -> None:
        self._settled = False
        self._run("REPLACE INTO placed VALUES (?, ?, ?)", session, folder := os.path.dirname(file), comparable)
        self._hold_to_claims((folder, session), comparable)

    def _hold_to_claims(self, place: Place, earlier: str) -> None:
        for successor, _, count, head in self._awaited.pop(place, ()):
            if earlier and count and self._head_at(earlier, count) != head:
                self._forks[earlier, successor] = None

    def _settle_across_folders(self) -> None:
        """Packs, `move` and `export` part a recorder's folder anywhere, so its keys say which record is followed."""
        for place, claims in [] if self._settled else list(self._awaited.items()):
            for claim in list(claims):
                successor, key, count, head = claim
                if earlier := self._followed(place[1], successor, key or ""):
                    claims.remove(claim)
                    if count and all(self._head_at(file, count) != head for file in earlier):
                        self._forks[earlier[0], successor] = None
        self._settled = True

    def _followed(self, session: str, successor: str, key: str) -> list[str]:
        """The session's records that are of the successor's recorder, which may have rotated its key since."""
        found = dict(self._run("SELECT key, file FROM longest WHERE session = ?", session))
        keys = keys_until(key, successor, self._storage) if found.keys() - {key} else {key}
        recorder = archived_by(successor)
        return [file for its, file in found.items() if its in keys or (recorder and archived_by(file) == recorder)]

    def _longest(self, session: str, key: str | None) -> tuple[int, str, str] | None:
        found = self._run("SELECT lines, file, head FROM longest WHERE session = ? AND key = ?", session, key or "")
        return found[0] if found else None

    def _run(self, statement: str, *values: str | int) -> list[Any]:
        """Texts are kept as bytes, since a file's name need not be Unicode."""
        bound = [value.encode(errors="surrogatepass") if isinstance(value, str) else value for value in values]
        rows = self._db.execute(statement, bound)
        return [tuple(v.decode(errors="surrogatepass") if isinstance(v, bytes) else v for v in row) for row in rows]

    def _first_difference(self, *copies: str) -> int | None:
        pairs = enumerate(zip(*(read_lines(copy, self._storage) for copy in copies), strict=False))
        return next((seq for seq, (one, other) in pairs if one.get("hash") != other.get("hash")), None)

    def _head_at(self, record: str, count: int) -> object:
        lines = enumerate(read_lines(record, self._storage), 1)
        return next((line.get("hash") for number, line in lines if number == count), None)
