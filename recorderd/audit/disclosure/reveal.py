"""Makes a disclosure, from a value or a journal and the owner's fingerprint key."""

from itertools import product
from pathlib import Path

from recorderd.audit.disclosure.check import RevealResult, value_name, verified_line
from recorderd.audit.disclosure.document import Disclosure
from recorderd.audit.disclosure.values import ProofStatus, ValuesFromJournal
from recorderd.audit.verify.demands import Demands
from recorderd.audit.verify.storage import FOLDERS, Storage
from recorderd_format import names
from recorderd_format.errors import BadData
from recorderd_format.fingerprint import key_that_proves


def reveal_value(
    record: str,
    demands: Demands,
    seq: int,
    field: str | None,
    source: list[object] | Path | None,
    keys: list[bytes],
    storage: Storage = FOLDERS,
) -> RevealResult:
    """`source` is the readings of a value, or a journal. A line with one value needs no `field`."""
    verdict, line = verified_line(record, demands, seq, storage)
    if isinstance(line, RevealResult):
        return line
    fields = line.fingerprints()
    if field is None and len(line.fp or ()) != 1:
        raise BadData(f"name the value with --field; line {seq} has {', '.join(fields) or 'none'}")
    field = next(iter(fields)) if field is None else field.strip().lower()
    if field not in fields:
        return RevealResult(verdict, "no match", f"line {seq} has no {field}; it has {', '.join(fields) or 'no value'}")
    what = value_name(line, field)
    if isinstance(source, Path):
        value = ValuesFromJournal(source, verdict.summary.session, keys).value(line, field)
        if not value or value.proof is ProofStatus.NOT_CHECKABLE:
            why = f"the journal has {'redacted' if value else 'nothing for'} {what}"
            linked = verdict.summary.labels.get(names.BOUNDARY)
            if linked and not value and line.event == names.POST_TOOL_USE:
                why += f". Behind a gateway, {linked} has a line for what the model was given"
            return RevealResult(verdict, "not checkable", why)
        source = [value.value] if value.proof is ProofStatus.PROVEN else []
    for reading, key in product(source or (), keys):
        if value_key := key_that_proves(fields[field], key, reading):
            disclosure = Disclosure(verdict.summary.session, seq, line.hash, field, reading, value_key)
            return RevealResult(verdict, "match", f"this is {what}", disclosure, key_is_shared=value_key in keys)
    return RevealResult(verdict, "no match", f"this is not {what}, or the fingerprint key is another")
