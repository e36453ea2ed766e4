"""What the checker found."""

import json
from collections import Counter
from typing import Any, Self

import msgspec

from recorderd.audit.verify.evidence import Evidence
from recorderd.audit.verify.failure import GATES, Failure, FailureKind, Gate
from recorderd.audit.verify.observed import Observed
from recorderd.audit.verify.summary import Summary
from recorderd.datadir.record_names import is_boundary


class Verdict(msgspec.Struct):
    file: str
    summary: Summary
    entries: int = 0
    failures: list[Failure] = []  # one at most for each gate, in the gates' order
    skipped: dict[Gate, str] = {}  # the gates that had nothing to check or were not run, and why
    witnesses: Evidence = msgspec.field(default_factory=Evidence)
    timestamps: Evidence = msgspec.field(default_factory=Evidence)
    boundary: Observed | None = None  # of the record's run or sandbox, if it names one or is one
    unobserved: bool = False  # its policy asks for a boundary record, and it has none
    pinned: bool = False  # whether a recorder's key was
    remembered: bool = False  # whether an asked witness remembers the last line
    unfinished_bytes: int = 0  # of a last line that is still being written
    failed_line: str | None = None  # the start of the first failure's line, as it is in the file
    notes: list[str] = []  # this and the next are prose, which `render.sentences.with_remarks` adds
    not_checked: list[str] = []
    warnings: list[str] = []

    def dump(self) -> str:
        """All of it, for `load` of the same version. `json` writes it, since msgspec refuses a lone surrogate."""
        return json.dumps(msgspec.to_builtins(self))

    @classmethod
    def load(cls, dumped: str) -> Self:
        """Raises `ValueError` if it is no dumped verdict."""
        return msgspec.convert(json.loads(dumped), cls, dec_hook=lambda _, counts: Counter(counts))

    @property
    def ok(self) -> bool:
        return not self.failures

    @property
    def exit_code(self) -> int:
        return 1 if self.failures else 3 if self.summary.outside.count or self.outside else 0

    @property
    def observed_outside(self) -> int:
        return self.boundary.outside_count if self.boundary else 0

    @property
    def unreported(self) -> int:
        """Calls that passed the gateway and ran, and that no hook reported."""
        return self.boundary.unreported if self.boundary else 0

    @property
    def outside(self) -> int | None:
        """All that counts as outside. None if nothing does because there is no admission."""
        count = self.calls[1] + self.observed_outside + self.unreported
        return count if count or self.summary.admission else None

    @property
    def is_boundary(self) -> bool:
        return is_boundary(self.summary.session, self.summary.labels)

    @property
    def calls(self) -> tuple[int, int]:
        """How many the agent asked for, and how many of those were outside. An observation is none."""
        return (0, 0) if self.is_boundary else (self.summary.asked, self.summary.outside.count)

    @property
    def first_failure(self) -> Failure | None:
        return self.failures[0] if self.failures else None

    @property
    def kind(self) -> FailureKind | None:
        """Of the most severe failure."""
        return max(self.failures, key=Failure.severity).kind if self.failures else None

    @property
    def gates(self) -> dict[Gate, str]:
        failed = {failure.gate for failure in self.failures}
        gates = tuple(Gate) if self.boundary or self.unobserved else GATES
        return {gate: "FAIL" if gate in failed else "NONE" if gate in self.skipped else "PASS" for gate in gates}

    def as_json(self) -> dict[str, Any]:
        return {
            "file": self.file,
            "ok": self.ok,
            "gates": self.gates,
            "first_failure": self.first_failure and self.first_failure.as_json(),
            "entries": self.entries,
            "summary": self.summary.as_json(),
            # The reference's shape ends here.
            "exit_code": self.exit_code,
            "kind": self.kind,
            "failures": [failure.as_json() for failure in self.failures],
            "key_pinned": self.pinned,
            "gates_none": self.skipped,
            "witnesses": self.witnesses.as_json(),
            "timestamps": self.timestamps.as_json(),
            "boundary": self.boundary and self.boundary.as_json(),
            "unobserved": self.unobserved,
            "unfinished_bytes": self.unfinished_bytes,
            "notes": self.notes,
            "not_checked": self.not_checked,
            "warnings": self.warnings,
        }
