"""A filter as an SQL condition on the table of sessions."""

import json
import sqlite3

from recorderd.fleet.index.filters import Search, SessionFilter


class Selection:
    """Runs each search once, and keeps the records that it found in a temporary table."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        self._found: list[Search] = []

    def fitting(self, wanted: SessionFilter) -> str:
        return " AND ".join(["listed", *self._of_session(wanted), *([self._has(wanted.call)] if wanted.call else [])])

    def lacking_the_call(self, wanted: SessionFilter) -> str:
        return " AND ".join([*self._of_session(wanted), f"NOT {self._has(wanted.call) if wanted.call else 'true'}"])

    def _of_session(self, wanted: SessionFilter) -> list[str]:
        times = (("ended >=", wanted.since), ("started <=", wanted.until))
        return [*(f"{test} {at_ms:d}" for test, at_ms in times if at_ms is not None), *map(self._has, wanted.labels)]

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
