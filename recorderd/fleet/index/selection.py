"""A filter as an SQL condition on the table of sessions."""

import json
import sqlite3
from collections.abc import Callable, Iterable, Iterator

from recorderd.fleet.index.filters import Search, SessionFilter
from recorderd.fleet.index.schema import as_text

VERDICTS = ("failed", "contradicted", "outside", "not_closed", "intact")  # the worst first
_WORDS = 100  # SQLite limits an expression's depth


class Selection:
    """Runs each search once, and keeps the records that it found in a temporary table."""

    def __init__(self, db: sqlite3.Connection, contradicted: Callable[[], Iterable[int]]) -> None:
        self._db, self._contradicted = db, contradicted
        self._found: list[Search] = []

    def fitting(self, wanted: SessionFilter) -> str:
        return " AND ".join(["listed", *self._of_session(wanted), *([self._has(wanted.call)] if wanted.call else [])])

    def lacking_the_call(self, wanted: SessionFilter) -> str:
        return " AND ".join([*self._of_session(wanted), f"NOT {self._has(wanted.call) if wanted.call else 'true'}"])

    def _of_session(self, wanted: SessionFilter) -> list[str]:
        times = (("ended >=", wanted.since), ("started <=", wanted.until))
        bounds = (f"{test} {at_ms:d}" for test, at_ms in times if at_ms is not None)
        return [*bounds, *map(self._has, wanted.labels), *self._of_facts(wanted)]

    def _of_facts(self, wanted: SessionFilter) -> Iterator[str]:
        if wanted.projects:
            known = self._db.execute("SELECT DISTINCT project FROM session WHERE project IS NOT NULL")
            fitting = (project for (project,) in known if wanted.fits_project(json.loads(project)))
            yield f"ifnull(project IN {_listed(fitting)}, 0)"
        if wanted.models:
            yield f"id IN (SELECT record FROM spent WHERE model IN {_listed(map(as_text, wanted.models))})"
        if wanted.outcomes:
            yield f"outcome IN {_listed(name for name in wanted.outcomes if name.isidentifier())}"
        if wanted.verdicts:
            yield f"({' OR '.join(self._verdict_tests().get(name, 'false') for name in wanted.verdicts)})"
        if wanted.words:
            tests = (f"instr(folded, x'{word.encode(errors='replace').hex()}')" for word in wanted.words[:_WORDS])
            yield f"id IN (SELECT id FROM journaled WHERE {' AND '.join(tests)})"
        if not wanted.boundaries:
            yield "NOT is_boundary"

    def _verdict_tests(self) -> dict[str, str]:
        """A session may pass several, but an intact one passes no other."""
        contradicted = f"id IN ({', '.join(map(str, self._contradicted()))})"
        tests = dict(zip(VERDICTS, ("failed", contradicted, "ifnull(outside, 0)", "NOT closed"), strict=False))
        return tests | {"intact": f"NOT ({' OR '.join(tests.values())})"}

    def verdict_rank(self) -> str:
        """The worst has the highest."""
        tests = reversed(self._verdict_tests().values())
        return f"CASE {' '.join(reversed([f'WHEN {test} THEN {rank}' for rank, test in enumerate(tests)]))} END"

    def _has(self, search: Search) -> str:
        if search not in self._found:
            self._run(search, f"found{len(self._found)}")
            self._found.append(search)
        return f"id IN found{self._found.index(search)}"

    def _run(self, search: Search, table: str) -> None:
        db = self._db
        db.execute(f"CREATE TEMP TABLE IF NOT EXISTS {table} (record INTEGER PRIMARY KEY)")
        db.execute(f"DELETE FROM {table}")
        hinted = (
            "EXISTS (SELECT 1 FROM json_each(?) WHERE instr(text, value))" if search.hints[1:] else "instr(text, ?)"
        )
        hints = json.dumps(search.hints) if search.hints[1:] else search.hints[0]
        terms = db.execute(f"SELECT id, text FROM term WHERE kind = {search.kind:d} AND {hinted}", (hints,))
        fitting = ((term,) for term, text in terms if search.fits(*json.loads(text)))
        db.executemany(f"INSERT OR IGNORE INTO {table} SELECT record FROM use WHERE term = ?", fitting)
        if search.kind:  # what a run was seen to do counts for each of its sessions
            boundaries = f"SELECT name FROM record WHERE id IN {table}"
            db.execute(f"INSERT OR IGNORE INTO {table} SELECT record FROM observed_in WHERE boundary IN ({boundaries})")


def _listed(texts: Iterable[str]) -> str:
    return "(" + ", ".join("'" + text.replace("'", "''") + "'" for text in texts) + ")"
