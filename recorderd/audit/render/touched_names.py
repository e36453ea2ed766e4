"""Counts what a record's calls named, to show it beside what the admission allowed."""

import sqlite3
from collections.abc import Iterator
from heapq import nsmallest
from typing import NamedTuple

from recorderd.audit.render import sentences
from recorderd.audit.verify.timeline import Step
from recorderd_format.admission import LISTS
from recorderd_format.exclusions import excluded_name

_SHOWN = 24  # of each kind; the table of steps has them all
_IN_MEMORY = 10_000  # names of one kind
_SCHEMA = "PRAGMA journal_mode = OFF; CREATE TABLE tally (name PRIMARY KEY, count, first, outside) WITHOUT ROWID"
_ADD = """INSERT INTO tally VALUES (?, ?, ?, ?) ON CONFLICT (name)
    DO UPDATE SET count = count + excluded.count, outside = outside OR excluded.outside"""


class ScopeRow(NamedTuple):
    """One of an admission's lists, beside what the calls named."""

    kind: str
    admitted: list[str]
    names: list[tuple[str, int, bool]]  # each with its count, and whether it was outside
    more: int


class TouchedNames:
    def __init__(self) -> None:
        self._tallies = {kind: _Tally() for kind in LISTS}

    def add(self, call: Step) -> None:
        for kind, entries in (*(call.touched or {}).items(), ("tools", [call.tool])):
            for name in entries if kind in self._tallies else ():
                self._tallies[kind].add(name, 1, outside=False)
        for kind, beyond in (call.outside or {}).items():
            kind, entries = (kind, beyond) if isinstance(beyond, list) else ("tools", [call.tool] * bool(beyond))
            for name in entries if kind in self._tallies else ():
                self._tallies[kind].add(name, 0, outside=True)

    def finish(self, admitted: object) -> list[ScopeRow]:
        """Those outside come first, and then the most frequent."""
        rows = []
        for kind, patterns in admitted.items() if isinstance(admitted, dict) else ():
            tally = self._tallies[kind]
            # What is excluded is listed once, by its reserved entry.
            excluded = {excluded_name(name) for name, count, _, _ in tally if count}
            first = nsmallest(_SHOWN, tally.without(excluded), key=lambda one: (not one[3], -one[1], one[2]))
            names = [(sentences.touched_name(name), count, outside) for name, count, _, outside in first]
            rows.append(ScopeRow(kind, patterns, names, sum(1 for _ in tally.without(excluded)) - len(first)))
        for tally in self._tallies.values():
            tally.close()
        return rows


class _Tally:
    """Each name with its count, its turn among the first mentions, and whether it was outside."""

    def __init__(self) -> None:
        self._recent: dict[str, list[int]] = {}
        self._earlier: sqlite3.Connection | None = None
        self._mentions = 0

    def add(self, name: str, count: int, *, outside: bool) -> None:
        self._mentions += 1
        known = self._recent.setdefault(name, [0, self._mentions, False])
        known[0] += count
        known[2] |= outside
        if len(self._recent) >= _IN_MEMORY:
            self._spill()

    def _spill(self) -> None:
        if not self._earlier:
            self._earlier = sqlite3.connect("")
            self._earlier.executescript(_SCHEMA)
        rows = sorted((name.encode(errors="surrogatepass"), *known) for name, known in self._recent.items())
        self._earlier.executemany(_ADD, rows)
        self._recent.clear()

    def __iter__(self) -> Iterator[tuple[str, int, int, bool]]:
        if not self._earlier:
            return ((name, count, first, bool(outside)) for name, (count, first, outside) in self._recent.items())
        self._spill()
        rows = self._earlier.execute("SELECT * FROM tally")
        return (
            (name.decode(errors="surrogatepass"), count, first, bool(outside)) for name, count, first, outside in rows
        )

    def without(self, names: set[str | None]) -> Iterator[tuple[str, int, int, bool]]:
        return (one for one in self if one[1] and one[0] not in names)

    def close(self) -> None:
        if self._earlier:
            self._earlier.close()
