"""The gates WITNESS and TIMESTAMP: do the statements and tokens meet the auditor's demands?"""

from collections.abc import Iterable

from recorderd.audit.verify.coverage import Cover, HeadIndex, Shortfall
from recorderd.audit.verify.demands import Demands
from recorderd.audit.verify.evidence import Attestation, AttestationCounter, Evidence
from recorderd.audit.verify.failure import FailureKind, Gate
from recorderd.audit.verify.reading import parse_line
from recorderd.audit.verify.summary import Summary
from recorderd.audit.verify.witness_answer import WitnessAnswer
from recorderd_format import limits
from recorderd_format.errors import BadData
from recorderd_format.statements import Statement
from recorderd_format.text import counted

Parsed = Attestation | str  # a statement or token, or why it is not sound
_FORGOTTEN = "it was asked for without the recorder's signature, or the witness has lost some of its memory"
_UNLESS_RESTORED = "Unless the witness was restored from a backup, do not rely on this record."


def statement_attestation(statement: Statement, summary: Summary, demands: Demands) -> Attestation:
    """Of a statement about this record."""
    head, key = statement.head, statement.witness_key
    a_recorder = key == summary.public_key or any(key == pin.public_key for pin in demands.keys)
    pinned = key in demands.witness_keys or not demands.witness_keys
    return Attestation(key, head.lines, head.head, statement.at_ms, countable=pinned and not a_recorder)


def read_statement(raw: bytes, summary: Summary, demands: Demands) -> Parsed:
    try:
        statement = Statement.checked(parse_line(raw))
    except BadData as error:
        return f"does not hold: {error}"
    if statement.head.recorder_key != summary.public_key:
        return "is about another recorder's key"
    if statement.head.session_fp != summary.session_fp:
        return "is about another session"
    return statement_attestation(statement, summary, demands)


def witness_gate(
    statements: Iterable[Parsed], answers: list[WitnessAnswer], heads: HeadIndex, summary: Summary, demands: Demands
) -> Evidence:
    most = limits.UNPINNED_WITNESSES + len(demands.witness_keys)
    counter = AttestationCounter(Gate.WITNESS, heads, summary, most, demands.outages, demands.lag_ms)
    remembered = {answer.key: answer for answer in answers if not answer.error}
    for number, statement in enumerate(statements, 1):
        counter.add(statement, f"statement {number}")
        if isinstance(statement, str) or statement.attester not in remembered:
            continue
        if not remembered[statement.attester].tick_off(statement):
            why = f"the witness does not remember statement {number}: {_FORGOTTEN}"
            counter.fail(FailureKind.CONTRADICTION, why, statement.lines - 1, _UNLESS_RESTORED)
    for answer in answers:
        if answer.error:
            counter.fail(FailureKind.GAP, answer.error, advice="Check the URL, and ask again.")
        elif answer.key not in demands.witness_keys:
            why = f"the witness at {answer.url} has the key {answer.key}, which is not pinned"
            advice = "Get the witness's key from whoever runs it, and give --witness-key."
            counter.fail(FailureKind.GAP, why, advice=advice)
        for statement in answer:
            if statement.lines <= heads.lines:
                new = remembered[answer.key].only_remembers(statement)
                counter.add(statement, f"a statement that {answer.url} remembers", new=new)
    for answer in answers:  # last, so that a line that was changed is what gets named
        if answer.lines > heads.lines:
            why = f"the witness {answer.url} saw {answer.lines} lines, but the record has {heads.lines}"
            why += ": it was cut short or rebuilt, or the session went on after this copy was made"
            advice = "Ask the owner for a new copy. If that fails too, do not rely on this record."
            counter.fail(FailureKind.CONTRADICTION, why, heads.lines - 1, advice)

    found, needed = counter.evidence, max(demands.witnesses_needed, 1)
    attesters, every_line = counter.attesters, summary.by_recorderd

    def shortfalls(witnesses: int) -> list[Shortfall]:
        return counter.shortfalls(witnesses, lambda _, milestone: milestone or every_line)

    found.shortfalls = shortfalls(needed)
    who = ("pinned " if demands.witness_keys else "") + "witness"
    if not attesters and (demands.witnesses_needed or found.uncounted or found.early):
        others = f"; {counted(found.uncounted.total(), 'statement')} of other keys not counted"
        counter.fall_short(f"no statement of a {who}{others if found.uncounted else ''}")
    elif len(attesters) < demands.witnesses_needed:
        counter.fall_short(f"statements of {len(attesters)} {who} only, where {needed} different ones are required")
    # Lines that too few saw need not be covered, but the lag holds for those who did see them.
    fewer = range(1, min(needed, len(attesters) + 1)) if demands.max_lag is not None else ()
    for count in (needed, *fewer) if attesters else ():
        whom = f"a {who}" if count == 1 else f"{count} {who}es"
        for shortfall in found.shortfalls if count == needed else shortfalls(count) if found.shortfalls else ():
            if shortfall.cover is Cover.LATE:
                why = f"{shortfall}: not seen by {whom} within {demands.max_lag:g} s"
                counter.fall_short(why, shortfall.first, late=True)
            elif demands.full_coverage:
                counter.fall_short(f"{shortfall}: not seen by {whom}", shortfall.first)
    return found


def timestamp_gate(
    tokens: Iterable[Parsed], proofs: Iterable[Parsed], heads: HeadIndex, summary: Summary, demands: Demands
) -> Evidence:
    lag_ms = demands.lag_ms if demands.lag_ms is None else demands.lag_ms + limits.TOKEN_ROUNDING_MS
    counter = AttestationCounter(Gate.TIMESTAMP, heads, summary, None, demands.outages, lag_ms)
    for number, token in enumerate(tokens, 1):
        counter.add(token, f"token {number}")
    plain = counter.evidence.counted.total()
    for number, proof in enumerate(proofs, 1):
        counter.add(proof, f"proof {number}")
    counter.evidence.batched = counter.evidence.counted.total() - plain

    found, ends = counter.evidence, {0: "the start"}
    if summary.last_seal:
        ends[summary.last_seal] = "the final seal"
    attesters = counter.attesters
    found.shortfalls = counter.shortfalls(1, lambda seq, _: seq in ends)
    if not attesters and found.uncounted and (demands.require_timestamp or demands.ca_file):
        advice = "If you trust that authority, give its root certificate as --ca-file."
        why = f"no token from a trusted authority; {min(found.uncounted)} is not one"
        counter.fail(FailureKind.GAP, why, advice=advice)
    elif not attesters and (demands.require_timestamp or found.early):
        counter.fall_short("no timestamp")
    for shortfall in found.shortfalls if attesters and lag_ms is not None else ():
        for seq in (seq for seq in ends if shortfall.first <= seq <= shortfall.last):
            if shortfall.cover is Cover.LATE:
                why = f"line {seq}, {ends[seq]}, has no timestamp within {demands.max_lag:g} s"
                counter.fall_short(why, seq, late=True)
            elif demands.require_timestamp:
                counter.fall_short(f"line {seq}, {ends[seq]}, has no timestamp", seq)
    return found
