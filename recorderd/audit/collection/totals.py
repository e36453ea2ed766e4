"""Adds up many verdicts, and finds the records that contradict each other."""

import os
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from recorderd.audit.collection.missing import Completeness, look_for_missing
from recorderd.audit.collection.survey import Survey
from recorderd.audit.verify.demands import Demands
from recorderd.audit.verify.failure import Failure, FailureKind
from recorderd.audit.verify.reading import read_lines
from recorderd.audit.verify.verdict import Verdict
from recorderd_format import names
from recorderd_format.observations import COVERAGE
from recorderd_format.spans import Span


class BriefVerdict(NamedTuple):
    """As much of a verdict as a folder's totals need."""

    file: str
    exit_code: int
    kind: FailureKind | None
    failures: list[Failure]
    counts: dict[str, int]
    warnings: list[str]
    identity: tuple[str | None, str]  # the key and the session
    head: str | None
    follows: tuple[str, int, str] | None
    observed: tuple[str, int, int] | None  # its boundary record, that one's observations, and how many were outside
    annex: bool  # a boundary record that a session, or the record that it succeeds, already stands for

    @classmethod
    def of(cls, verdict: Verdict) -> "BriefVerdict":
        summary, boundary = verdict.summary, verdict.boundary
        counts = {
            "lines": verdict.entries,
            "calls": verdict.calls[0],
            "calls_outside": verdict.calls[1],
            **summary.anomalies(),
            "outcomes_without_call": summary.without_call.count,
            "inputs_changed": summary.input_changed.count,
            "nothing_sent": summary.nothing_sent,
            "without_admission": not summary.admission,
            "with_statements": bool(verdict.witnesses.counted),
            "not_remembered": not verdict.remembered,
            "excused_by_outage": bool(verdict.witnesses.excused or verdict.timestamps.excused),
            "not_closed": not summary.closed,
            "not_witnessed": verdict.witnesses.lines_covered < verdict.entries,
            "keys_in_reach": summary.labels.get(names.MODE) != names.MODE_SERVICE,
        }
        if verdict.is_boundary:
            counts |= {"boundary_records": 1, "closed_by_recorder": 0}  # nobody else closes one
        elif verdict.unobserved:
            counts["unobserved"] = 1
        if boundary and not verdict.is_boundary:
            counts["observed"] = 1
        if boundary and not (verdict.is_boundary and boundary.sessions):
            counts |= {f"{kind}_uncovered": 1 for kind in COVERAGE if kind not in boundary.covered}
        counts = {name: int(count) for name, count in counts.items()}
        found = verdict.exit_code, verdict.kind, verdict.failures, counts, verdict.warnings
        head = summary.last.hash if summary.last else None
        observed = (boundary.record, boundary.count, boundary.outside_count) if boundary else None
        annex = verdict.is_boundary and bool(
            boundary and boundary.files and (any(boundary.sessions.values()) or summary.session != boundary.record)
        )
        identity = summary.public_key, summary.session
        return cls(verdict.file, *found, identity, head, summary.follows, observed, annex)


@dataclass
class Totals:
    survey: Survey = field(default_factory=Survey)
    completeness: Completeness = field(default_factory=Completeness)
    records: int = 0
    kinds: Counter[FailureKind] = field(default_factory=Counter)
    failed: list[tuple[str, FailureKind, list[Failure]]] = field(default_factory=list)  # each record's file first
    with_outside: int = 0
    counts: Counter[str] = field(default_factory=Counter)
    # Two files that tell one session differently, and the first line that differs if both are copies of one record
    forks: dict[tuple[str, str], int | None] = field(default_factory=dict)
    warnings: dict[str, None] = field(default_factory=dict)
    _boundaries: set[str] = field(default_factory=set)
    _longest: dict[object, tuple[int, str, str | None]] = field(default_factory=dict)
    # By folder and session: the file unless it failed, and what successors say of it (their file, a count, a head)
    _sessions: dict[tuple[str, str], str | None] = field(default_factory=dict)
    _awaited: dict[tuple[str, str], list[tuple[str, int, str]]] = field(default_factory=dict)

    @classmethod
    def before_checking(cls, survey: Survey, demands: Demands, span: Span = (None, None)) -> "Totals":
        """They already know what the surveyed folders lack."""
        return cls(survey, look_for_missing(survey, demands, span))

    @property
    def missing(self) -> list[dict[str, Any]]:
        return self.completeness.missing

    @property
    def unanswered(self) -> list[str]:
        return self.completeness.unanswered

    def add(self, brief: BriefVerdict) -> None:
        self.records += 1
        self.with_outside += brief.exit_code == 3 and not brief.annex
        self.counts.update(brief.counts)
        if brief.observed and brief.observed[0] not in self._boundaries:
            self._boundaries.add(brief.observed[0])
            self.counts.update(observations=brief.observed[1], observations_outside=brief.observed[2])
        self.warnings |= dict.fromkeys(brief.warnings)
        if brief.kind:
            self.kinds[brief.kind] += 1
            self.failed.append((brief.file, brief.kind, brief.failures))
        comparable = not brief.kind and self.survey.storage.size(brief.file) is not None
        if comparable:
            self._compare(brief)
        self._link(brief, comparable)

    def _link(self, brief: BriefVerdict, comparable: bool) -> None:
        """A successor names the head of the record that it follows, which shows offline if that was cut short."""
        folder = os.path.dirname(brief.file)
        places = [(folder, brief.identity[1])]
        self._sessions[places[0]] = brief.file if comparable else None
        if comparable and brief.follows:
            session, count, head = brief.follows
            places.append((folder, session))
            self._awaited.setdefault(places[1], []).append((brief.file, count, head))
        for place in filter(self._sessions.__contains__, places):
            for successor, count, head in self._awaited.pop(place, ()):
                if (earlier := self._sessions[place]) and count and self._head_at(earlier, count) != head:
                    self.forks[earlier, successor] = None

    @property
    def absent_predecessors(self) -> int:
        """One in another folder, as `move` leaves it, counts only if it fits: it may be another owner's."""
        files = defaultdict[str, list[str]](list)
        for (_, session), file in self._sessions.items() if self._awaited else ():
            files[session] += [file] if file else []

        def is_here(session: str, count: int, head: str) -> bool:
            return any(not count or self._head_at(file, count) == head for file in files[session])

        return sum(
            not all(is_here(session, count, head) for _, count, head in successors)
            for (_, session), successors in self._awaited.items()
        )

    def _compare(self, brief: BriefVerdict) -> None:
        """Of two copies of one record, the shorter must be the start of the longer."""
        copy = brief.counts["lines"], brief.file, brief.head
        if (other := self._longest.setdefault(brief.identity, copy)) is not copy:
            (lines, shorter, head), longer = sorted((other, copy))
            self._longest[brief.identity] = longer
            if self._head_at(longer[1], lines) != head:
                self.forks[shorter, longer[1]] = self._first_difference(shorter, longer[1])

    @property
    def intact(self) -> int:
        return self.records - self.kinds.total()

    @property
    def exit_code(self) -> int:
        incomplete = self.missing or self.unanswered or self.survey.unread
        return (
            1
            if self.kinds or self.forks or incomplete
            else 3
            if self.with_outside or self.counts["observations_outside"]
            else 0
        )

    def as_json(self) -> dict[str, Any]:
        totals = {
            "records": self.records,
            "intact": self.intact,
            "with_calls_outside": self.with_outside,
            "contradictions": self.kinds[FailureKind.CONTRADICTION] + len(self.forks),
            "gaps": self.kinds[FailureKind.GAP],
            "clock_faults": self.kinds[FailureKind.CLOCK],
            "unreadable": self.kinds[FailureKind.UNREADABLE],
            "unsupported": self.kinds[FailureKind.UNSUPPORTED],
            "missing": len(self.missing),
            "unread": len(self.survey.unread),
            **self.counts,
        }
        found = {
            "totals": totals,
            "missing": self.missing,
            "forks": list(self.forks),
            "unanswered": self.unanswered,
            "unread": [{"file": file, "why": why} for file, why in self.survey.unread.items()],
            "passed_over": [*self.survey.own, *self.survey.others],
            "successors": self.completeness.successors,
            "under_other_keys": self.completeness.under_other_keys,
        }
        return {"ok": self.exit_code != 1, "exit_code": self.exit_code, **found}

    def _first_difference(self, *copies: str) -> int | None:
        pairs = enumerate(zip(*(read_lines(copy, self.survey.storage) for copy in copies), strict=False))
        return next((seq for seq, (one, other) in pairs if one.get("hash") != other.get("hash")), None)

    def _head_at(self, record: str, count: int) -> object:
        lines = enumerate(read_lines(record, self.survey.storage), 1)
        return next((line.get("hash") for number, line in lines if number == count), None)
