"""Values to show beside a record's steps, each compared with its fingerprint first."""

import json
from collections.abc import Iterable, Sequence
from enum import StrEnum
from pathlib import Path
from typing import Any, NamedTuple

from recorderd.audit.disclosure.check import proves
from recorderd.audit.disclosure.document import Disclosure
from recorderd.audit.verify.summary import CappedList
from recorderd.audit.verify.timeline import Step
from recorderd_format import limits, names
from recorderd_format.canonical import canonical
from recorderd_format.text import some


class ProofStatus(StrEnum):
    PROVEN = "proven"
    NOT_CHECKABLE = "not checkable"  # redacted in the journal, or of a record that fails
    MISMATCH = "mismatch"


class ShownValue(NamedTuple):
    seq: int
    field: str
    proof: ProofStatus
    value: Any  # None for a mismatch: what is not the value is not shown

    def unproven(self) -> "ShownValue":
        """In a record that fails its check, a fingerprint proves nothing."""
        return self._replace(proof=ProofStatus.NOT_CHECKABLE) if self.proof is ProofStatus.PROVEN else self

    @property
    def text(self) -> str:
        if self.proof is ProofStatus.MISMATCH:
            return "(does not match its fingerprint)"
        if self.proof is ProofStatus.NOT_CHECKABLE and self.value is None:
            return "(redacted)"
        text = self.value if isinstance(self.value, str) else canonical(self.value).decode()
        more = len(text) - limits.SHOWN_VALUE_CHARS
        return text if more <= 0 else f"{text[: limits.SHOWN_VALUE_CHARS]}… ({more:,} more characters)"

    @property
    def parts(self) -> list[tuple[str, str]]:
        """All of it, laid out for a page: an object's members by name, and text as it was written."""
        if self.value is None:
            return [("", self.text)]
        members = self.value.items() if isinstance(self.value, dict) and self.value else [("", self.value)]
        return [
            (name, value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, indent=2))
            for name, value in members
        ]


class ValuesFromDisclosures:
    """Disclosures, waiting for their lines. A line's hash names it among any number of records."""

    def __init__(self, disclosures: Iterable[Disclosure]) -> None:
        self._by_line: dict[str, list[Disclosure]] = {}
        for disclosure in disclosures:
            self._by_line.setdefault(disclosure.hash, []).append(disclosure)
        self._seen: set[str] = set()
        self._mismatches: list[str] = []

    def values(self, step: Step) -> list[ShownValue]:
        found = []
        for line in step.lines() if self._by_line else ():
            for disclosure in self._by_line.get(line.hash, ()):
                self._seen.add(line.hash)
                if proves(disclosure, line):
                    found.append(ShownValue(line.seq, disclosure.field, ProofStatus.PROVEN, disclosure.value))
                else:
                    found.append(ShownValue(line.seq, disclosure.field, ProofStatus.MISMATCH, None))
                    self._mismatches.append(f"{_named(disclosure)} does not match the record's fingerprint.")
        return found

    def faults(self) -> list[str]:
        """Once every step has been seen."""
        strays = [waiting[0] for line, waiting in self._by_line.items() if line not in self._seen]
        unseen = [f"{_named(stray)} is about another record, of the session {stray.session}." for stray in strays]
        return [*dict.fromkeys(self._mismatches), *unseen]


class ValuesFromJournal:
    """The content that the owner's journal has for a record."""

    def __init__(self, journal: Path, session: str, keys: Sequence[bytes]) -> None:
        from recorderd.audit.disclosure.journal_binding import journal_values
        from recorderd.audit.disclosure.model_values import ModelValues

        is_boundary = session.startswith(names.BOUNDARY_PREFIX)
        self._journal = ModelValues(journal) if is_boundary else journal_values(journal, session)
        self._keys = keys
        self._mismatches: CappedList[str] = CappedList()

    def value(self, line: Step, field: str) -> ShownValue | None:
        """None if the journal has nothing for it."""
        fields: dict[str, Any] = {"event": line.event, "tool": {"use_id": line.use_id}, "fp": line.fp or {}}
        fields |= {"fp_cwd": line.fp_cwd, "at_ms": line.at_ms, "labels": line.labels or {}}
        found = dict(self._journal.find(fields, field, key) for key in self._keys)
        for verdict, proof in (("checked", ProofStatus.PROVEN), ("redacted", ProofStatus.NOT_CHECKABLE)):
            if verdict in found:
                return ShownValue(line.seq, field, proof, found[verdict])
        return ShownValue(line.seq, field, ProofStatus.MISMATCH, None) if "mismatch" in found else None

    def values(self, step: Step) -> list[ShownValue]:
        found = []
        for line in step.lines():
            for field in line.fp or ():
                repeated = line is not step and field == "input" and not step.input_changed
                if not repeated and (value := self.value(line, field)):
                    found.append(value)
                    if value.proof is ProofStatus.MISMATCH:
                        self._mismatches.add(f"line {line.seq}'s {field}")
        return found

    def faults(self) -> list[str]:
        if not self._mismatches.count:
            return []
        which = some(self._mismatches.first, self._mismatches.count)
        return [f"The journal does not match the record at {which}: it was changed, or the fingerprint key is another."]


def _named(disclosure: Disclosure) -> str:
    return f"The disclosure of line {disclosure.seq}'s {disclosure.field}"
