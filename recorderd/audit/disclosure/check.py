"""Proving one value against one line, once the record has passed its check."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from recorderd.audit.disclosure.document import Disclosure
from recorderd.audit.disclosure.values import ProofStatus, ValuesFromJournal
from recorderd.audit.verify.demands import Demands
from recorderd.audit.verify.timeline import Step
from recorderd.audit.verify.verdict import Verdict
from recorderd.audit.verify.verifier import check_record
from recorderd_format.errors import BadData


class RevealResult(NamedTuple):
    verdict: Verdict
    result: str  # match, no match, not checkable or failed
    why: str
    disclosure: Disclosure | None = None  # of a match
    key_is_shared: bool = False  # the disclosure's key is the fingerprint key itself

    def as_json(self) -> dict[str, Any]:
        proven = self.disclosure
        value = {"seq": proven.seq, "field": proven.field, "value": proven.value} if proven else {}
        return {"ok": bool(proven), "result": self.result, "why": self.why, **value, "record": self.verdict.as_json()}


def reveal_value(
    record: str,
    demands: Demands,
    seq: int,
    field: str | None,
    source: list[object] | Path | None,
    keys: Sequence[bytes],
) -> RevealResult:
    """`source` is the readings of a value, or a journal. A line with one value needs no `field`."""
    verdict, line = _checked_line(record, demands, seq)
    if isinstance(line, RevealResult):
        return line
    fields = line.fingerprints()
    if field is None and len(line.fp or ()) != 1:
        raise BadData(f"name the value with --field; line {seq} has {', '.join(fields) or 'none'}")
    field = next(iter(fields)) if field is None else field.strip().lower()
    if field not in fields:
        return RevealResult(verdict, "no match", f"line {seq} has no {field}; it has {', '.join(fields) or 'no value'}")
    what = _named(line, field)
    if isinstance(source, Path):
        value = ValuesFromJournal(source, verdict.summary.session, keys).value(line, field)
        if not value or value.proof is ProofStatus.NOT_CHECKABLE:
            return RevealResult(
                verdict, "not checkable", f"the journal has {'redacted' if value else 'nothing for'} {what}"
            )
        source = [value.value] if value.proof is ProofStatus.PROVEN else []
    if disclosure := Disclosure.make(verdict.summary.session, line, field, source or (), keys):
        return RevealResult(verdict, "match", f"this is {what}", disclosure, disclosure.key in keys)
    return RevealResult(verdict, "no match", f"this is not {what}, or the fingerprint key is another")


def check_disclosure(record: str, demands: Demands, disclosure: Disclosure) -> RevealResult:
    verdict, line = _checked_line(record, demands, disclosure.seq)
    if isinstance(line, RevealResult):
        return line
    if not disclosure.is_about(verdict.summary.session, line):
        return RevealResult(verdict, "no match", f"the disclosure is about another record, of {disclosure.session}")
    if not disclosure.proves(line):
        return RevealResult(verdict, "no match", f"this is not {_named(line, disclosure.field)}")
    return RevealResult(verdict, "match", f"this is {_named(line, disclosure.field)}", disclosure)


def _checked_line(record: str, demands: Demands, seq: int) -> tuple[Verdict, Step | RevealResult]:
    found: list[Step] = []
    verdict = check_record(record, demands, on_step=lambda step: found.extend(s for s in step.lines() if s.seq == seq))
    if not verdict.ok:
        return verdict, RevealResult(verdict, "failed", "the record fails its check, so it proves no value")
    if not found:
        return verdict, RevealResult(
            verdict, "no match", f"the record has no line {seq}; its last is {verdict.entries - 1}"
        )
    return verdict, found[0]


def _named(line: Step, field: str) -> str:
    return f"the {field} of line {line.seq} ({f'{line.event} {line.tool}'.strip()})"
