"""The gates by name, and the ways to fail one."""

from enum import StrEnum
from typing import Any, NamedTuple


class Gate(StrEnum):
    FORMAT = "FORMAT"
    KEY_PIN = "KEY_PIN"
    CHAIN_ORDER = "CHAIN_ORDER"
    ENTRY_HASH = "ENTRY_HASH"
    SIGNATURE = "SIGNATURE"
    PQ_SIGNATURE = "PQ_SIGNATURE"
    SEAL = "SEAL"
    ADMISSION = "ADMISSION"
    WITNESS = "WITNESS"
    TIMESTAMP = "TIMESTAMP"
    BOUNDARY = "BOUNDARY"  # ours, and only where a policy asks for a boundary record


GATES = tuple(gate for gate in Gate if gate is not Gate.BOUNDARY)  # the format's


class FailureKind(StrEnum):
    """The most severe first."""

    CONTRADICTION = "contradiction"  # the evidence disagrees with itself or with a pin
    UNREADABLE = "unreadable"
    UNSUPPORTED = "unsupported"
    CLOCK = "clock"  # the recorder's clock disagrees with those who vouch for it
    GAP = "gap"  # evidence is missing or came late


_ADVICE = {
    FailureKind.CONTRADICTION: "Do not rely on this record. Keep this copy, and ask its owner for the original files.",
    FailureKind.UNREADABLE: "Make sure that this file is a record. If it is, it was damaged: "
    "ask its owner for the original.",
    FailureKind.UNSUPPORTED: "This is no sign of tampering. Check the record with the tool that wrote it.",
    FailureKind.CLOCK: "Do not rely on this record's times. Ask the owner for the machine's time log.",
    FailureKind.GAP: "Ask the owner for the missing evidence, or for the recorder's log of that time.",
}


class Failure(NamedTuple):
    gate: Gate
    kind: FailureKind
    why: str
    line: int | None = None
    advice: str | None = None  # where the kind's own would mislead

    def rank(self) -> tuple[int, int]:
        return tuple(Gate).index(self.gate), self.line or 0

    def severity(self) -> int:
        return -tuple(FailureKind).index(self.kind)

    @property
    def next_step(self) -> str:
        return self.advice or _ADVICE[self.kind]

    def as_json(self) -> dict[str, Any]:
        return {"gate": self.gate, "why": self.why, "kind": self.kind, "line": self.line, "next": self.next_step}
