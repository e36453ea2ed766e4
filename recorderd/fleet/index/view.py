"""The questions that an index answers. A session is named by its record's file, as `sessions` gives it."""

import json
import os
import sqlite3
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from itertools import islice
from typing import Any, Literal

from recorderd.audit.collection.placement import Placed, Placement
from recorderd.audit.collection.totals import Totals
from recorderd.audit.verify.demands import Demands
from recorderd.audit.verify.storage import Storage
from recorderd.audit.verify.timeline import Step
from recorderd.audit.verify.verdict import Verdict
from recorderd.fleet.index.filters import Blind, SessionFilter
from recorderd.fleet.index.places import Found
from recorderd.fleet.index.schema import PAGE_STEPS, as_text, from_text, plain_name, stored_name, unpacked
from recorderd.fleet.index.selection import Selection
from recorderd.fleet.index.totals import totals_of
from recorderd_format.errors import BadData
from recorderd_format.spans import Span

Order = Literal["started", "ended", "length", "lines", "calls", "outside", "tokens", "failed"]
EVERY_SESSION = SessionFilter()
ELSEWHERE = -1  # in place of a step: observations outside that stand in another session of the run

_ORDERS = {"length": "ended - started"}
_DAY = "date((started + :offset) / 1000, 'unixepoch')"


class View:
    """Valid until `Index.read` returns."""

    def __init__(
        self,
        db: sqlite3.Connection,
        root: str,
        storage: Storage,
        demands: Demands,
        found: list[Found],
        as_given: Callable[[str], str],
    ) -> None:
        self._db, self._root, self._demands, self._found, self._as_given = db, root, demands, found, as_given
        self.storage = storage
        self._selection = Selection(db)

    def totals(self, span: Span = (None, None)) -> Totals:
        """Of all records. They lack `failed`, for which there is `failed_beside`, and `absent_predecessors`."""
        return totals_of(self._db, self._root, self.storage, self._demands, self._found, span, self._as_given)

    def sessions(
        self,
        wanted: SessionFilter = EVERY_SESSION,
        *,
        order: Order = "started",
        descending: bool = False,
        offset: int = 0,
        limit: int = -1,
    ) -> Iterator[dict[str, Any]]:
        """The rows of `ls --json`."""
        way = "DESC" if descending else "ASC"
        keys = f"{_ORDERS.get(order, order)} {way}, name {way}"
        page = f"SELECT id, name FROM session JOIN record USING (id) WHERE {self._selection.fitting(wanted)}"
        for record, _ in self._db.execute(f"{page} ORDER BY {keys} LIMIT ? OFFSET ?", (limit, offset)):
            yield self._row(record)

    def count(self, wanted: SessionFilter = EVERY_SESSION) -> int:
        return int(
            self._db.execute(f"SELECT count(*) FROM session WHERE {self._selection.fitting(wanted)}").fetchone()[0]
        )

    def failed_beside(self, wanted: SessionFilter, *, annexes: bool = True) -> Iterator[str]:
        """The files that failed their check, and are not among the sessions that fit.

        `annexes` are the boundary records that have no row, since a session stands for them.
        """
        where = f"failed AND (listed OR {annexes}) AND NOT ({self._selection.fitting(wanted)})"
        rows = self._db.execute(f"SELECT name FROM session CROSS JOIN record USING (id) WHERE {where} ORDER BY +name")
        return (self._as_given(plain_name(name)) for (name,) in rows)

    def unsearched(self, wanted: SessionFilter) -> Counter[str]:
        """How many sessions might have fitted unseen, by why."""
        found = Counter[str]()
        if wanted.call:
            where = f"blind AND {self._selection.lacking_the_call(wanted)}"
            query = f"SELECT blind, count(*) FROM session INDEXED BY session_blind WHERE {where} GROUP BY blind"
            for blind, count in self._db.execute(query):
                if obstacle := wanted.obstacle(Blind(blind)):
                    found[obstacle] += count
        return found

    def by_day(self, wanted: SessionFilter = EVERY_SESSION, *, utc_offset_ms: int = 0) -> list[dict[str, Any]]:
        """Totals by the day on which sessions started. `tokens` are by model."""
        where, given = f"started AND {self._selection.fitting(wanted)}", {"offset": utc_offset_ms}
        sums = "count(*), sum(failed), sum(calls), ifnull(sum(outside), 0)"
        days: dict[str, dict[str, Any]] = {
            row[0]: dict(zip(("day", "sessions", "failed", "calls", "outside"), row, strict=True)) | {"tokens": {}}
            for row in self._db.execute(f"SELECT {_DAY}, {sums} FROM session WHERE {where} GROUP BY 1", given)
        }
        used = f"(SELECT {_DAY} AS day, id AS record FROM session WHERE {where}) JOIN usage USING (record)"
        query = (
            f"SELECT day, model, one.key, sum(one.value) FROM {used}, json_each(usage.tokens) AS one GROUP BY 1, 2, 3"
        )
        for day, model, kind, count in self._db.execute(query, given):
            days[day]["tokens"].setdefault(json.loads(model), {})[kind] = count
        return list(days.values())

    def records_of(self, session: str) -> list[dict[str, Any]]:
        """The rows of the records with this id. Two hosts may have used it."""
        rows = self._db.execute("SELECT id FROM session WHERE session = ? ORDER BY started", (as_text(session),))
        return [self._row(record) for (record,) in rows.fetchall()]

    def session(self, file: str) -> dict[str, Any]:
        return self._row(self._number(file))

    def verdict(self, file: str) -> Verdict:
        (verdict,) = self._db.execute("SELECT verdict FROM detail WHERE id = ?", (self._number(file),)).fetchone()
        return Verdict.load(unpacked(verdict))

    def steps(self, file: str, offset: int = 0, limit: int | None = None) -> Iterator[Step]:
        """In the record's order, each call with its outcome. The session's row has their number."""
        first, skipped = divmod(offset, PAGE_STEPS)
        query = "SELECT steps FROM page WHERE record = ? AND number >= ? ORDER BY number"
        pages = self._db.execute(query, (self._number(file), first))
        steps = (step for (page,) in pages for step in from_text(unpacked(page), list[Step]))
        return islice(steps, skipped, None if limit is None else skipped + limit)

    def observations(self, file: str, first_seq: int, last_seq: int) -> Iterator[tuple[int, Placed]]:
        """Each with the `seq` of the step that it stands under or after. A run is placed when it is first asked for."""
        record = self._number(file)
        if not self._db.execute("SELECT 1 FROM observation WHERE record = ?", (record,)).fetchone():
            self._db.executemany(f"INSERT INTO observation VALUES ({record}, ?, ?)", self._place(file))
        query = "SELECT seq, placed FROM observation WHERE record = ? AND seq BETWEEN ? AND ? ORDER BY seq, rowid"
        rows = self._db.execute(query, (record, first_seq, last_seq))
        return ((seq, from_text(placed, Placed)) for seq, placed in rows)

    def _place(self, file: str) -> Iterator[tuple[int | None, str | None]]:
        yield None, None  # says that it was done
        if boundary := (verdict := self.verdict(file)).boundary:
            session = verdict.summary.session
            with closing(Placement(verdict.file, boundary.record, self.storage)) as placement:
                under = partial(placement.in_line if verdict.is_boundary else placement.after, session)
                yield from ((step.seq, as_text(placed)) for step in self.steps(file) for placed in under(step))
                if not verdict.is_boundary:
                    yield from ((ELSEWHERE, as_text(placed)) for placed in placement.outside_elsewhere(session))

    def _row(self, record: int) -> dict[str, Any]:
        row: dict[str, Any] = json.loads(
            self._db.execute("SELECT row FROM detail WHERE id = ?", (record,)).fetchone()[0]
        )
        row["file"] = self._as_given(row["file"])
        if failure := row["first_failure"]:
            failure["why"] = self._as_given(failure["why"])
        return row

    def _number(self, file: str) -> int:
        given = self._as_given(root := os.path.join(self._root, ""))
        name = root + file.removeprefix(given) if file.startswith(given) else file
        if not (row := self._db.execute("SELECT id FROM record WHERE name = ?", (stored_name(name),)).fetchone()):
            raise BadData(f"{file} is not among the records")
        return int(row[0])
