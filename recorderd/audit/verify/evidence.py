"""Statements or tokens, compared with a record's lines and counted."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from msgspec import Struct, field

from recorderd.audit.verify.coverage import AttestedTimes, Cover, HeadIndex, Shortfall
from recorderd.audit.verify.failure import Failure, FailureKind, Gate
from recorderd.audit.verify.outages import AUTHORITIES, WITNESSES, Outage, counted_time
from recorderd.audit.verify.summary import Summary
from recorderd_format import limits, names
from recorderd_format.text import counted

_TERMS = {
    Gate.WITNESS: ("statement", "A witness", limits.WITNESS_SKEW_MS, WITNESSES),
    Gate.TIMESTAMP: ("token", "The authority", limits.TOKEN_SKEW_MS, AUTHORITIES),
}
_LATER = "the record was written later than it says"


class Attestation(Struct, gc=False):
    """A soundly signed statement or token. Where one is not sound, a `str` with the reason takes its place."""

    attester: str  # a witness's key, or an authority's name
    lines: int
    head: str
    at_ms: int
    countable: bool  # whether the auditor trusts the attester


class Evidence(Struct):
    """What one of the two gates found."""

    counted: Counter[str] = field(default_factory=Counter)  # by witness key, or by authority
    uncounted: Counter[str] = field(default_factory=Counter)
    batched: int = 0  # of the counted tokens, those that came with a proof
    early: int = 0  # dated before their lines, and so not counted
    early_ms: int = 0
    lines_covered: int = 0  # by any that was counted
    shortfalls: list[Shortfall] = []
    outages: list[Outage] = []  # that the auditor accepted, and that an attestation was held up by
    excused: list[Shortfall] = []  # lines that would be late without those
    failure: Failure | None = None

    def as_json(self) -> dict[str, Any]:
        return {
            "counted": dict(self.counted),
            "not_counted": dict(self.uncounted),
            "batched": self.batched,
            "dated_early": self.early,
            "lines_covered": self.lines_covered,
            "shortfalls": [shortfall._asdict() for shortfall in self.shortfalls],
            "accepted_outages": [outage.as_json() for outage in self.outages],
            "excused": [{"first": lines.first, "last": lines.last} for lines in self.excused],
        }


class AttestationCounter:
    """Compares attestations with a record's heads. With no limit on attesters, all count as one."""

    def __init__(
        self,
        gate: Gate,
        heads: HeadIndex,
        summary: Summary,
        max_attesters: int | None,
        outages: Sequence[Outage],
        lag_ms: float | None,
    ) -> None:
        self._gate = gate
        self._heads = heads
        self._noun, self._attester_name, self._skew_ms, self._party = _TERMS[gate]
        self._outages, self._lag_ms = outages, lag_ms
        self._clock_stepped = bool(summary.marks(names.CLOCK_BACK_MS).count)
        self._delays = math.inf, -math.inf  # the shortest and longest from a head to its attestation
        self._fewest_lines = math.inf  # that a counted attestation covers
        self._max_attesters = max_attesters
        self.attesters: dict[str, AttestedTimes] = {}
        self._as_dated: dict[str, AttestedTimes] = {}  # the same with no outage accepted, if any is
        self.evidence = Evidence()

    def add(self, attestation: Attestation | str, name: str, *, new: bool = True) -> None:
        if isinstance(attestation, str):
            return self.fail(FailureKind.CONTRADICTION, f"{name} {attestation}")
        attester, count, at_ms = attestation.attester, attestation.lines, attestation.at_ms
        found, lines = self.evidence, self._heads.lines
        if count > lines:
            why = f"{name} covers {count} lines, but the record has {lines}: it was cut short or rebuilt"
            return self.fail(FailureKind.CONTRADICTION, why, lines - 1)
        digest, latest_ms = self._heads.head(count)
        if digest != attestation.head:
            why = f"{name} knows another line {count - 1}: the record was changed there or before"
            return self.fail(FailureKind.CONTRADICTION, why, count - 1)
        group = attester if self._max_attesters else ""
        if not attestation.countable or (group not in self.attesters and len(self.attesters) == self._max_attesters):
            _count(found.uncounted, attester, new)
        elif at_ms < latest_ms - self._skew_ms:
            found.early += new
            found.early_ms = max(found.early_ms, latest_ms - at_ms)
        else:
            if group not in self.attesters:
                self.attesters[group] = self._heads.new_attester()
            self.attesters[group].add(count, self._counted_time(group, count, at_ms) if self._outages else at_ms)
            _count(found.counted, attester, new)
            if count > found.lines_covered:
                found.lines_covered = count
            if count < self._fewest_lines:
                self._fewest_lines = count
            if not self._delays[0] <= (delay := at_ms - latest_ms) <= self._delays[1]:
                self._delays = min(self._delays[0], delay), max(self._delays[1], delay)
        return None

    def _counted_time(self, group: str, count: int, at_ms: int) -> int:
        if group not in self._as_dated:
            self._as_dated[group] = self._heads.new_attester()
        self._as_dated[group].add(count, at_ms)
        outages = [outage for outage in self._outages if outage.party in (self._party, group)]
        counted_ms, used = counted_time(at_ms, outages, self._lag_ms or 0), self.evidence.outages
        used += [outage for outage in outages if counted_ms <= outage.start_ms < at_ms and outage not in used]
        return counted_ms

    def shortfalls(self, needed: int, urgent: Callable[[int, bool], bool]) -> list[Shortfall]:
        """Also notes which lines are in time only because of an accepted outage."""
        found = self._heads.shortfalls(list(self.attesters.values()), needed, self._lag_ms, urgent)
        if self.evidence.outages and not self.evidence.excused and all(one.cover is Cover.NONE for one in found):
            as_dated = self._heads.shortfalls(list(self._as_dated.values()), needed, self._lag_ms, urgent)
            self.evidence.excused = [one for one in as_dated if one.cover is Cover.LATE]
        return found

    def fail(self, kind: FailureKind, why: str, line: int | None = None, advice: str | None = None) -> None:
        """The first of the most severe is kept."""
        failure, known = Failure(self._gate, kind, why, line, advice), self.evidence.failure
        if not known or failure.severity() > known.severity():
            self.evidence.failure = failure

    def fall_short(self, why: str, line: int | None = None, *, late: bool = False) -> None:
        """Fail for want of attestations: as a clock fault where one would explain it, else as a gap."""
        found, (shortest, longest) = self.evidence, self._delays
        steadily_late = self._fewest_lines < found.lines_covered and shortest > self._skew_ms > longest - shortest
        kind = FailureKind.CLOCK
        if found.early:
            ahead = f"lines are dated up to {found.early_ms / 1000:,.1f} s after them"
            why += f"; {counted(found.early, self._noun)} not counted, since {ahead}"
        elif late and steadily_late:
            delay = f"Each {self._noun} is about {shortest / 1000:,.0f} s after its line"
            why += f". {delay}: the recorder's clock was behind, or {_LATER}"
        elif late and self._clock_stepped:
            why += f". The recorder's clock stepped back, as the record says, or {_LATER}"
        else:
            kind = FailureKind.GAP
            why += f". {self._attester_name} was out of reach, or {_LATER}" if late else ""
        self.fail(kind, why, line)


def _count(attesters: Counter[str], attester: str, new: bool) -> None:
    attesters[attester if attester in attesters or len(attesters) < limits.LISTED else "others"] += new
