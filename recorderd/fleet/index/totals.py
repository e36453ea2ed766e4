"""The `Totals` of an index, without a look at each record."""

import json
import sqlite3
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from recorderd.audit.collection.discovery import find_records
from recorderd.audit.collection.missing import look_for_missing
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
            survey.companions += place.orphans
            survey.unread |= place.unread
            survey.others += place.others
            survey.own += place.own
    totals = Totals(survey, look_for_missing(survey, demands, span))
    counts = Counter(dict(db.execute("SELECT name, count FROM total WHERE count")))
    totals.records, totals.with_outside = counts.pop("records", 0), counts.pop("with_outside", 0)
    totals.kinds = Counter({kind: counts.pop(kind) for kind in FailureKind if kind in counts})
    totals.counts = counts
    totals.forks = [(as_given(one), as_given(other)) for one, other in _forks(db, storage)]
    totals.warnings = dict.fromkeys(as_given(text) for place in found for text in place.warnings)
    survey.unread = {as_given(name): as_given(why) for name, why in survey.unread.items()}
    survey.others, survey.own = [*map(as_given, sorted(survey.others, key=stored_name))], [*map(as_given, survey.own)]
    for missing in totals.missing:
        missing |= {"file": as_given(missing["file"])} if "file" in missing else {}
    return totals


def _forks(db: sqlite3.Connection, storage: Storage) -> list[tuple[str, str]]:
    if known := db.execute("SELECT value FROM meta WHERE name = 'forks'").fetchone():
        return list(json.loads(known[0]))
    compared = _RememberingHeads(Survey(storage=storage), db=db)
    for (verdict,) in db.execute(_MAY_DIVERGE):
        compared.add(BriefVerdict.of(Verdict.load(unpacked(verdict))))
    db.execute("INSERT INTO meta VALUES ('forks', ?)", (json.dumps(compared.forks),))
    return compared.forks


@dataclass(kw_only=True)
class _RememberingHeads(Totals):
    db: sqlite3.Connection

    def _head_at(self, record: str, count: int) -> object:
        (number,) = self.db.execute("SELECT id FROM record WHERE name = ?", (stored_name(record),)).fetchone()
        where = number, str(count)
        if known := self.db.execute("SELECT hash FROM head WHERE record = ? AND lines = ?", where).fetchone():
            return json.loads(known[0])
        head = super()._head_at(record, count)
        self.db.execute("INSERT INTO head VALUES (?, ?, ?)", (*where, json.dumps(head)))
        return head
