"""Periods in which the auditor accepts that a witness or the timestamp authorities were out of reach."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Self

from recorderd_format.errors import BadData
from recorderd_format.lines import format_time
from recorderd_format.spans import span

WITNESSES, AUTHORITIES = "witness", "authority"


@dataclass(frozen=True)
class Outage:
    start_ms: int
    end_ms: int
    party: str = WITNESSES  # or AUTHORITIES, or one witness's key

    @classmethod
    def parse(cls, text: str, witness_key: Callable[[str], str] = str) -> Self:
        """`[PARTY=]FROM/TO`, where `witness_key` gives the key of a witness that PARTY names."""
        party, _, period = (part.strip() for part in text.rpartition("="))
        if period.count("/") != 1:
            raise BadData("--accept-outage takes FROM/TO, such as 2027-01-02T07:30:00Z/2027-01-02T07:45:00Z")
        since, _, until = period.partition("/")
        start_ms, end_ms = span(since, until, ("the start of --accept-outage", "the end of --accept-outage"))
        assert start_ms is not None and end_ms is not None
        kind = party.lower() or WITNESSES
        return cls(start_ms, end_ms, kind if kind in (WITNESSES, AUTHORITIES) else witness_key(party))

    def __str__(self) -> str:
        whose = {WITNESSES: "the witnesses", AUTHORITIES: "the authorities"}.get(self.party)
        period = f"from {format_time(self.start_ms)} to {format_time(self.end_ms)}"
        return f"outage of {whose or f'the witness {self.party}'} {period}"

    def as_json(self) -> dict[str, str]:
        return {"party": self.party, "from": format_time(self.start_ms), "to": format_time(self.end_ms)}


def counted_time(at_ms: int, outages: Iterable[Outage], lag_ms: float) -> int:
    """An attestation that came in an outage, or within the lag of its end, counts as if it had come at its start.

    That excuses the lines which were still within their lag when the outage began, and no earlier one.
    """
    for outage in sorted(outages, key=lambda outage: -outage.start_ms):  # one may begin before the last is made up for
        if outage.start_ms < at_ms <= outage.end_ms + lag_ms:
            at_ms = outage.start_ms
    return at_ms
