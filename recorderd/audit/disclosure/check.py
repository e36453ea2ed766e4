"""Checks a disclosure: the record must pass, and the value must have its line's fingerprint."""

from typing import Any, NamedTuple

from recorderd.audit.disclosure.document import Disclosure
from recorderd.audit.verify.demands import Demands
from recorderd.audit.verify.storage import FOLDERS, Storage
from recorderd.audit.verify.timeline import Step
from recorderd.audit.verify.verdict import Verdict
from recorderd.audit.verify.verifier import verify_record
from recorderd_format.canonical import canonical
from recorderd_format.fingerprint import fingerprint


class RevealResult(NamedTuple):
    verdict: Verdict
    result: str  # match, no match, not checkable or failed
    why: str
    disclosure: Disclosure | None = None  # of a match
    key_is_shared: bool = False  # the disclosure's key is the fingerprint key itself
    event: str = ""  # of the line that a checked disclosure matches

    def as_json(self) -> dict[str, Any]:
        proven = self.disclosure
        value = {"seq": proven.seq, "field": proven.field, "value": proven.value} if proven else {}
        return {"ok": bool(proven), "result": self.result, "why": self.why, **value, "record": self.verdict.as_json()}


def check_disclosure(record: str, demands: Demands, disclosure: Disclosure, storage: Storage = FOLDERS) -> RevealResult:
    verdict, line = verified_line(record, demands, disclosure.seq, storage)
    if isinstance(line, RevealResult):
        return line
    if (disclosure.session, disclosure.hash) != (verdict.summary.session, line.hash):
        return RevealResult(verdict, "no match", f"the disclosure is about another record, of {disclosure.session}")
    if not proves(disclosure, line):
        return RevealResult(verdict, "no match", f"this is not {value_name(line, disclosure.field)}")
    return RevealResult(verdict, "match", f"this is {value_name(line, disclosure.field)}", disclosure, event=line.event)


def proves(disclosure: Disclosure, line: Step) -> bool:
    expected = line.fingerprints().get(disclosure.field)
    return line.seq == disclosure.seq and fingerprint(disclosure.key, canonical(disclosure.value)) == expected


def verified_line(record: str, demands: Demands, seq: int, storage: Storage) -> tuple[Verdict, Step | RevealResult]:
    found: dict[int, Step] = {}

    def keep(step: Step) -> None:
        found.update((seq, line) for line in step.lines() if line.seq == seq)

    verdict = verify_record(record, demands, storage, on_step=keep)
    if not verdict.ok:
        return verdict, RevealResult(verdict, "failed", "the record fails its check, so it proves no value")
    absent = RevealResult(verdict, "no match", f"the record has no line {seq}; its last is {verdict.entries - 1}")
    return verdict, found.get(seq, absent)


def value_name(line: Step, field: str) -> str:
    return f"the {field} of line {line.seq} ({f'{line.event} {line.tool}'.strip()})"
