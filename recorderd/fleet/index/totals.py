"""The `Totals` of an index, without a look at each record."""

import json
import sqlite3
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from recorderd.audit.collection.copies import Forks, RecordCopies
from recorderd.audit.collection.discovery import find_records
from recorderd.audit.collection.missing import MissingList, look_for_missing
from recorderd.audit.collection.survey import Survey
from recorderd.audit.collection.totals import BriefVerdict, Totals
from recorderd.audit.verify.demands import Demands
from recorderd.audit.verify.failure import FailureKind
from recorderd.audit.verify.storage import Storage
from recorderd.audit.verify.verdict import Verdict
from recorderd.fleet.index.places import Found
from recorderd.fleet.index.schema import stored_name, unpacked
from recorderd_format.spans import Span

# Copies with different heads, and successors that name another head than the last of the record that they follow
_MAY_DIVERGE = """
    WITH suspect (session) AS (
        SELECT session FROM session WHERE NOT failed GROUP BY session, key HAVING min(head) != max(head)
        UNION
        SELECT later.follows FROM session AS later JOIN session AS earlier ON earlier.session = later.follows
        WHERE later.follows_lines AND (earlier.lines != later.follows_lines OR earlier.head != later.follows_head)
    )
    SELECT verdict FROM detail JOIN record USING (id) WHERE id IN (
        SELECT id FROM session WHERE session IN suspect
        UNION
        SELECT id FROM session WHERE follows_lines AND follows IN suspect
    ) ORDER BY +name
"""


def totals_of(
    db: sqlite3.Connection,
    root: str,
    storage: Storage,
    demands: Demands,
    found: Sequence[Found],
    span: Span,
    as_given: Callable[[str], str],
) -> Totals:
    if demands.ask_witness or demands.statements or demands.timestamps or demands.proofs:
        survey = find_records([root], demands)
    else:
        survey = Survey(storage=storage)
        for place in found:
            survey.orphans += place.orphans
            survey.unread |= place.unread
            survey.others += place.others
            survey.own += place.own
    forks = {(as_given(one), as_given(other)): line for (one, other), line in forks_in(db, storage)}
    totals = _KnownTotals(survey, look_for_missing(survey, demands, span), known_forks=forks)
    counts = Counter(dict(db.execute("SELECT name, count FROM total WHERE count")))
    totals.records, totals.with_outside = counts.pop("records", 0), counts.pop("with_outside", 0)
    totals.kinds = Counter({kind: counts.pop(kind) for kind in FailureKind if kind in counts})
    totals.counts = counts
    totals.warnings = dict.fromkeys(as_given(text) for place in found for text in place.warnings)
    survey.unread = {as_given(name): as_given(why) for name, why in survey.unread.items()}
    survey.others, survey.own = [*map(as_given, sorted(survey.others, key=stored_name))], [*map(as_given, survey.own)]
    renamed = ({"file": as_given(one["file"])} if "file" in one else one for one in totals.missing)
    totals.completeness.missing = MissingList(renamed)
    return totals


@dataclass(kw_only=True)
class _KnownTotals(Totals):
    known_forks: Forks

    @property
    def forks(self) -> Forks:
        return self.known_forks


def forks_in(db: sqlite3.Connection, storage: Storage) -> list[tuple[tuple[str, str], int | None]]:
    if known := db.execute("SELECT value FROM meta WHERE name = 'forks'").fetchone():
        return list(json.loads(known[0]))
    copies = _RememberingCopies(storage, db)
    for (verdict,) in db.execute(_MAY_DIVERGE):
        brief = BriefVerdict.of(Verdict.load(unpacked(verdict)))
        if brief.kind:
            copies.add_failed(brief.file, brief.identity[1])
        else:
            copies.add(brief.file, *brief.identity, brief.counts["lines"], brief.head, brief.follows)
    db.execute("INSERT INTO meta VALUES ('forks', ?)", (json.dumps(found := list(copies.forks.items())),))
    return found


class _RememberingCopies(RecordCopies):
    def __init__(self, storage: Storage, index: sqlite3.Connection) -> None:
        super().__init__(storage)
        self._index = index

    def _head_at(self, record: str, count: int) -> object:
        (number,) = self._index.execute("SELECT id FROM record WHERE name = ?", (stored_name(record),)).fetchone()
        where = number, str(count)
        if known := self._index.execute("SELECT hash FROM head WHERE record = ? AND lines = ?", where).fetchone():
            return json.loads(known[0])
        head = super()._head_at(record, count)
        self._index.execute("INSERT INTO head VALUES (?, ?, ?)", (*where, json.dumps(head)))
        return head
