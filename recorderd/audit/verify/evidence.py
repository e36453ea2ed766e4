"""Statements or tokens, held against a record's lines and counted."""

import math
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from recorderd.audit.verify.coverage import Ledger, Party, Stretch
from recorderd.audit.verify.failure import Failure, Gate, Kind
from recorderd.audit.verify.summary import Summary
from recorderd_format import limits, names
from recorderd_format.text import counted

# A statement or token that stands up by itself: who made it, the count and head, its time, and whether its maker is
# one that can be counted. In place of one that does not stands the reason.
Voucher = tuple[str, int, str, int, bool]

_TERMS = {
    Gate.WITNESS: ("statement", "A witness", limits.WITNESS_SKEW_MS),
    Gate.TIMESTAMP: ("token", "The authority", limits.TOKEN_SKEW_MS),
}
_LATER = "the record was written later than it says"


@dataclass
class Evidence:
    """What one of the two gates found."""

    counted: Counter[str] = field(default_factory=Counter)  # by witness key, or by authority
    uncounted: Counter[str] = field(default_factory=Counter)
    early: int = 0  # dated before their lines, and so not counted
    early_ms: int = 0
    furthest: int = 0  # the lines that some counted one covers
    shortfalls: list[Stretch] = field(default_factory=list)
    failure: Failure | None = None

    def as_json(self) -> dict[str, Any]:
        return {
            "counted": dict(self.counted),
            "not_counted": dict(self.uncounted),
            "dated_early": self.early,
            "lines_covered": self.furthest,
            "shortfalls": [stretch._asdict() for stretch in self.shortfalls],
        }


class Tally:
    """Holds vouchers against the ledger. With no limit on parties, all count as one."""

    def __init__(self, gate: Gate, ledger: Ledger, summary: Summary, most_parties: int | None) -> None:
        self._gate = gate
        self._ledger = ledger
        self._noun, self._maker, self._skew_ms = _TERMS[gate]
        self._clock_stepped = bool(summary.marks(names.CLOCK_BACK_MS).count)
        self._delays = math.inf, -math.inf  # the shortest and longest from a head to its voucher
        self._nearest = math.inf  # the fewest lines that a counted voucher covers
        self._most_parties = most_parties
        self.parties: dict[str, Party] = {}
        self.evidence = Evidence()

    def add(self, voucher: Voucher | str, name: str, *, new: bool = True) -> None:
        if isinstance(voucher, str):
            return self.fail(Kind.CONTRADICTION, f"{name} {voucher}")
        maker, count, head, at_ms, countable = voucher
        found, lines = self.evidence, self._ledger.lines
        if count > lines:
            why = f"{name} covers {count} lines, but the record has {lines}: it was cut short or rebuilt"
            return self.fail(Kind.CONTRADICTION, why, lines - 1)
        digest, latest_ms = self._ledger.head(count)
        if digest != head:
            why = f"{name} knows another line {count - 1}: the record was changed there or before"
            return self.fail(Kind.CONTRADICTION, why, count - 1)
        party = maker if self._most_parties else ""
        if not countable or (party not in self.parties and len(self.parties) == self._most_parties):
            _count(found.uncounted, maker, new)
        elif at_ms < latest_ms - self._skew_ms:
            found.early += new
            found.early_ms = max(found.early_ms, latest_ms - at_ms)
        else:
            if party not in self.parties:
                self.parties[party] = self._ledger.party()
            self.parties[party].vouch(count, at_ms)
            _count(found.counted, maker, new)
            if count > found.furthest:
                found.furthest = count
            if count < self._nearest:
                self._nearest = count
            if not self._delays[0] <= (delay := at_ms - latest_ms) <= self._delays[1]:
                self._delays = min(self._delays[0], delay), max(self._delays[1], delay)
        return None

    def fail(self, kind: Kind, why: str, line: int | None = None, advice: str | None = None) -> None:
        """The first of the gravest is kept."""
        failure, known = Failure(self._gate, kind, why, line, advice), self.evidence.failure
        if not known or failure.gravity() > known.gravity():
            self.evidence.failure = failure

    def fall_short(self, why: str, line: int | None = None, *, late: bool = False) -> None:
        """Fail for want of vouchers: as a clock fault where one would explain it, else as a gap."""
        found, (shortest, longest) = self.evidence, self._delays
        steadily_late = self._nearest < found.furthest and shortest > self._skew_ms > longest - shortest
        if found.early:
            ahead = f"lines are dated up to {found.early_ms / 1000:,.1f} s after them"
            self.fail(Kind.CLOCK, f"{why}; {counted(found.early, self._noun)} not counted, since {ahead}", line)
        elif late and steadily_late:
            behind = (
                f"Each {self._noun} is about {shortest / 1000:,.0f} s after its line: the recorder's clock was behind"
            )
            self.fail(Kind.CLOCK, f"{why}. {behind}, or {_LATER}", line)
        elif late and self._clock_stepped:
            self.fail(Kind.CLOCK, f"{why}. The recorder's clock stepped back, as the record says, or {_LATER}", line)
        else:
            self.fail(Kind.GAP, f"{why}. {self._maker} was out of reach, or {_LATER}" if late else why, line)


def _count(makers: Counter[str], maker: str, new: bool) -> None:
    makers[maker if maker in makers or len(makers) < limits.LISTED else "others"] += new
