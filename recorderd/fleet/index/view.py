"""The questions that an index answers. A session is named by its record's file, as `sessions` gives it."""

import json
import os
import sqlite3
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import cache, cached_property, partial
from itertools import compress, islice
from typing import Any, Literal

from recorderd.audit.collection.placement import Placed, Placement
from recorderd.audit.collection.totals import Totals
from recorderd.audit.verify.demands import Demands
from recorderd.audit.verify.storage import Storage
from recorderd.audit.verify.timeline import Step
from recorderd.audit.verify.verdict import Verdict
from recorderd.datadir.record_names import base_session
from recorderd.fleet.index.filters import Blind, SessionFilter, project_name
from recorderd.fleet.index.places import Found
from recorderd.fleet.index.schema import (
    PAGE_STEPS,
    as_text,
    from_text,
    plain_name,
    stored_name,
    unpacked,
    unpacked_steps,
)
from recorderd.fleet.index.selection import VERDICTS, Selection
from recorderd.fleet.index.totals import forks_in, totals_of
from recorderd_format.errors import BadData
from recorderd_format.spans import Span

Order = Literal[
    "started",
    "ended",
    "length",
    "lines",
    "calls",
    "outside",
    "tokens",
    "failed",
    "active",
    "cost",
    "project",
    "outcome",
    "verdict",
]
Group = Literal["day", "project", "model"]
EVERY_SESSION = SessionFilter()
ELSEWHERE = -1  # in place of a step: observations outside that stand in another session of the run

_ORDERS = {"length": "active - started", "project": "project_name(project)"}
_GROUPS = {"day": "date(started / 1000, 'unixepoch', 'localtime')", "project": "project", "model": "model"}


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
        self._selection = Selection(db, lambda: self._contradicted)
        name = cache(lambda stored: stored and project_name(json.loads(stored)).casefold().encode(errors="replace"))
        db.create_function("project_name", 1, name, deterministic=True)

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
        key = self._selection.verdict_rank() if order == "verdict" else _ORDERS.get(order, order)
        keys = f"{key} {way} NULLS LAST, started {way}, name {way}"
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

    def sums(self, wanted: SessionFilter = EVERY_SESSION, *by: Group) -> list[dict[str, Any]]:
        """Totals by any of local day, project and model, or of all. `cost_usd` sums the costs that are known.

        By model, a cost is split among a session's models, and all else counts under the dearest.
        """
        table, share, cost = "session", "1", "cost"
        if "model" in by:
            table, share, cost = "session JOIN spent ON record = id", "main", "spent.cost"
        counts = {"sessions": "1", "failed": "failed", "calls": "calls", "outside": "ifnull(outside, 0)"}
        counts["without_cost"] = "(session.cost IS NULL)"
        columns = [*(_GROUPS[one] for one in by), *(f"ifnull(sum({share} * {n}), 0)" for n in counts.values())]
        where = self._selection.fitting(wanted) + " AND started" * ("day" in by)
        grouped = f"GROUP BY {', '.join(str(n + 1) for n in range(len(by)))}" * bool(by)
        found = self._db.execute(f"SELECT {', '.join(columns)}, sum({cost}) FROM {table} WHERE {where} {grouped}")
        rows = [dict(zip((*by, *counts, "cost_usd"), row, strict=True)) for row in found]
        for row in rows:
            row |= _project(row["project"]) if "project" in by else {}
            row |= {"model": json.loads(row["model"])} if "model" in by else {}
        return rows

    def projects(self) -> list[str]:
        """The folders of all that there are."""
        rows = self._db.execute("SELECT DISTINCT project FROM session WHERE project IS NOT NULL")
        return [json.loads(project) for (project,) in rows]

    def short_id(self, session: str) -> str:
        """The shortest start of the id, of eight characters or more, that no other session's has."""
        base = base_session(session)
        stored, query = as_text(base), "SELECT session FROM session WHERE session {} ? ORDER BY session {} LIMIT 1"
        # Past the id's own successors, which have a "~" where it has its closing quote
        others = [
            *self._db.execute(query.format("<", "DESC"), (stored,)),
            *self._db.execute(query.format(">", "ASC"), (stored,)),
            *self._db.execute(query.format(">", "ASC"), (stored[:-1] + "\x7f",)),
        ]
        bases = {base_session(json.loads(other)) for (other,) in others} - {base}
        length = max([8, *(len(os.path.commonprefix([base, other])) + 1 for other in bases)])  # noqa: RUF071
        return session if len(base) <= max(12, length) else base[:length] + session[len(base) :]

    def records_of(self, session: str) -> list[dict[str, Any]]:
        """The rows of the records with this id. Two hosts may have used it."""
        rows = self._db.execute("SELECT id FROM session WHERE session = ? ORDER BY started", (as_text(session),))
        return [self._row(record) for (record,) in rows.fetchall()]

    def copies_of(self, session: str) -> int:
        query = "SELECT count(*) FROM session WHERE session = ?"
        return int(self._db.execute(query, (as_text(session),)).fetchone()[0])

    def generations_of(self, file: str) -> list[str]:
        """The record, with those that it follows and that follow it, from the first on."""
        own = self.session(file)
        base, found = base_session(own["session"] or ""), []
        query = "SELECT id FROM session WHERE session = ? OR session BETWEEN ? AND ? ORDER BY started"
        stem = as_text(base)[:-1]
        for (record,) in self._db.execute(query, (as_text(base), f"{stem}~", f"{stem}~~")).fetchall():
            if (row := self._row(record))["file"] == file or (base and row["session"] != own["session"]):
                found.append(row["file"])
        return found

    def folders(self) -> list[str]:
        """Those in which a change may change the index."""
        places = (plain_name(name) for (name,) in self._db.execute("SELECT name FROM place"))
        return [*{os.path.dirname(pack) if (pack := self.storage.pack_of(name)) else name for name in places}]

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
        steps = (step for (page,) in pages for step in unpacked_steps(page))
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
        query = "SELECT row, owned, project, cost, prompt FROM session JOIN detail USING (id)"
        stored, owned, project, cost, prompt = self._db.execute(
            f"{query} LEFT JOIN journaled USING (id) WHERE id = ?", (record,)
        ).fetchone()
        row: dict[str, Any] = json.loads(stored)
        row |= _project(project) | {"first_prompt": prompt and json.loads(prompt)}
        row["cost_usd"] = cost if owned else row["cost_usd"]
        row["contradicted_by"] = others = self._contradicted.get(record, [])
        holds = not row["intact"], others, row["outside"], not row["closed"], True
        row["verdict"] = next(compress(VERDICTS, holds))
        row["file"] = self._as_given(row["file"])
        if failure := row["first_failure"]:
            failure["why"] = self._as_given(failure["why"])
        return row

    @cached_property
    def _contradicted(self) -> dict[int, list[str]]:
        """Of two records that diverge, either may be the forged one."""
        found: dict[int, list[str]] = {}
        for pair, _ in forks_in(self._db, self.storage):
            for one, other in (pair, pair[::-1]):
                found.setdefault(self._number(self._as_given(one)), []).append(self._as_given(other))
        return found

    def _number(self, file: str) -> int:
        given = self._as_given(root := os.path.join(self._root, ""))
        name = root + file.removeprefix(given) if file.startswith(given) else file
        if not (row := self._db.execute("SELECT id FROM record WHERE name = ?", (stored_name(name),)).fetchone()):
            raise BadData(f"{file} is not among the records")
        return int(row[0])


def _project(stored: str | None) -> dict[str, str | None]:
    folder = stored and json.loads(stored)
    return {"project": folder and project_name(folder), "project_dir": folder}
