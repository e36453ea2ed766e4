"""Adds up many verdicts."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from recorderd.audit.collection.copies import Forks, RecordCopies
from recorderd.audit.collection.missing import Completeness, MissingList, look_for_missing
from recorderd.audit.collection.survey import Survey
from recorderd.audit.verify.demands import Demands
from recorderd.audit.verify.failure import Failure, FailureKind
from recorderd.audit.verify.observed import Observed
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
    observed: tuple[str, dict[str, int]] | None  # its boundary record's key and id, and what the totals count once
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
        if boundary and boundary.covered:
            counts["with_unrecorded_lists"] = 1
        if boundary and not verdict.is_boundary:
            counts["observed"] = 1
        if boundary and not (verdict.is_boundary and boundary.sessions):
            counts |= {f"{kind}_uncovered": 1 for kind in COVERAGE if kind not in boundary.covered}
        counts = {name: int(count) for name, count in counts.items()}
        found = verdict.exit_code, verdict.kind, verdict.failures, counts, verdict.warnings
        head = summary.last.hash if summary.last else None
        observed = (f"{boundary.key} {boundary.record}", _counts_of(boundary)) if boundary else None
        annex = verdict.is_boundary and bool(
            boundary and boundary.files and (any(boundary.sessions.values()) or summary.session != boundary.record)
        )
        identity = summary.public_key, summary.session
        return cls(verdict.file, *found, identity, head, summary.follows, observed, annex)


def _counts_of(boundary: Observed) -> dict[str, int]:
    counts = {"observations": boundary.count, "observations_outside": boundary.outside_count}
    if relayed := boundary.gateway:
        counts |= {"gateways": 1, "gateways_complete": int(relayed.complete), "model_calls": relayed.model_calls}
        counts |= {"issued_calls": relayed.issued, "reported_calls": relayed.reported}
        counts |= {"unreported_calls": relayed.unreported.count, "other_inputs": relayed.other_input.count}
    return counts


@dataclass
class Totals:
    survey: Survey = field(default_factory=Survey)
    completeness: Completeness = field(default_factory=Completeness)
    records: int = 0
    kinds: Counter[FailureKind] = field(default_factory=Counter)
    failed: list[tuple[str, FailureKind, list[Failure]]] = field(default_factory=list)  # each record's file first
    with_outside: int = 0
    counts: Counter[str] = field(default_factory=Counter)
    warnings: dict[str, None] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._copies = RecordCopies(self.survey.storage)

    @classmethod
    def before_checking(cls, survey: Survey, demands: Demands, span: Span = (None, None)) -> "Totals":
        """They already know what the surveyed folders lack."""
        return cls(survey, look_for_missing(survey, demands, span))

    @property
    def missing(self) -> MissingList:
        return self.completeness.missing

    @property
    def unanswered(self) -> list[str]:
        return self.completeness.unanswered

    def add(self, brief: BriefVerdict) -> None:
        self.records += 1
        self.with_outside += brief.exit_code == 3 and not brief.annex
        self.counts.update(brief.counts)
        if brief.observed and self._copies.is_new_boundary(brief.observed[0]):
            self.counts.update(brief.observed[1])
        self.warnings |= dict.fromkeys(brief.warnings)
        if brief.kind:
            self.kinds[brief.kind] += 1
            self.failed.append((brief.file, brief.kind, brief.failures))
        if not brief.kind and self.survey.storage.size(brief.file) is not None:
            self._copies.add(brief.file, *brief.identity, brief.counts["lines"], brief.head, brief.follows)
        else:
            self._copies.add_failed(brief.file, brief.identity[1])

    @property
    def forks(self) -> Forks:
        return self._copies.forks

    @property
    def absent_predecessors(self) -> int:
        return self._copies.absent_predecessors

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
            if self.with_outside or self.counts["observations_outside"] or self.counts["unreported_calls"]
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
            "missing": list(self.missing),
            "forks": list(self.forks),
            "unanswered": self.unanswered,
            "unread": [{"file": file, "why": why} for file, why in self.survey.unread.items()],
            "passed_over": [*self.survey.own, *self.survey.others],
            "successors": self.completeness.successors,
            "under_other_keys": self.completeness.under_other_keys,
        }
        return {"ok": self.exit_code != 1, "exit_code": self.exit_code, **found}
