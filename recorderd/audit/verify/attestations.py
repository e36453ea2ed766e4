"""The gates WITNESS and TIMESTAMP: what others say of the record, held against its lines."""

import base64
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import msgspec

from recorderd.audit.verify.coverage import Cover, Ledger, Stretch
from recorderd.audit.verify.demands import Demands
from recorderd.audit.verify.evidence import Evidence, Tally, Voucher
from recorderd.audit.verify.failure import Gate, Kind
from recorderd.audit.verify.reading import parse_line
from recorderd.audit.verify.summary import Summary
from recorderd_format import limits, names
from recorderd_format.errors import BadData
from recorderd_format.statements import Statement, is_sha256
from recorderd_format.text import counted

_STATEMENT_QUOTES = 2 * (8 + 7)  # eight names, and every value but `count`
_FORGOTTEN = "it was asked for without the recorder's signature, or the witness has lost some of its memory"
_ASK_ITS_KEEPER = "Unless the witness was restored from a backup, do not rely on this record."


class Memory(NamedTuple):
    """What an asked witness said of this record."""

    url: str
    key: str | None
    statements: list[Voucher | str]
    trouble: str | None = None

    @property
    def lines(self) -> int:
        return max((statement[1] for statement in self.statements if isinstance(statement, tuple)), default=0)


def statement_voucher(statement: Statement, summary: Summary, demands: Demands) -> Voucher | str:
    head, key = statement.head, statement.witness_key
    if head.recorder_key != summary.public_key:
        return "is about another recorder's key"
    if head.session_fp != summary.session_fp:
        return "is about another session"
    a_recorder = key == summary.public_key or any(key == pin.public_key for pin in demands.keys)
    pinned = key in demands.witness_keys or not demands.witness_keys
    return key, head.lines, head.head, statement.at_ms, pinned and not a_recorder


def read_statement(raw: bytes, summary: Summary, demands: Demands) -> Voucher | str:
    try:
        return statement_voucher(Statement.checked(_statement_fields(raw)), summary, demands)
    except BadData as error:
        return f"does not hold: {error}"


def _statement_fields(raw: bytes) -> object:
    """msgspec is faster, but would let a key stand twice. A statement's own quotes leave no room for that."""
    if raw.count(b'"') == _STATEMENT_QUOTES and len(raw) <= limits.LINE_BYTES:
        try:
            return msgspec.json.decode(raw)
        except (ValueError, RecursionError):
            pass
    return parse_line(raw)


def read_token(raw: bytes, check: Callable[[bytes, bytes], tuple[str, int, bool]]) -> Voucher | str:
    """`check` takes a token and a digest, and gives its signer, its time and whether its root is trusted."""
    try:
        line = parse_line(raw)
        count, head = line.get("count"), line.get("head")
        if line.get("v") != names.TIMESTAMP_VERSION or type(count) is not int or count < 1 or not is_sha256(head):
            raise BadData(f"not a {names.TIMESTAMP_VERSION} line")
        signer, at_ms, trusted = check(
            base64.b64decode(str(line.get("token")), validate=True), bytes.fromhex(line["head"])
        )
    except ValueError as error:
        return f"does not hold: {error}"
    return signer, count, line["head"], at_ms, trusted


def witness(
    statements: Iterable[Voucher | str], memories: Sequence[Memory], ledger: Ledger, summary: Summary, demands: Demands
) -> Evidence:
    tally = Tally(Gate.WITNESS, ledger, summary, limits.UNPINNED_WITNESSES + len(demands.witness_keys))
    remembered = {m.key: {s[1:3] for s in m.statements if isinstance(s, tuple)} for m in memories if not m.trouble}
    unseen = {key: set(heads) for key, heads in remembered.items()}
    for number, statement in enumerate(statements, 1):
        tally.add(statement, f"statement {number}")
        if isinstance(statement, tuple) and statement[0] in remembered:
            unseen[statement[0]].discard(statement[1:3])
            if statement[1:3] not in remembered[statement[0]]:
                why = f"the witness does not remember statement {number}: {_FORGOTTEN}"
                tally.fail(Kind.CONTRADICTION, why, statement[1] - 1, _ASK_ITS_KEEPER)
    for memory in memories:
        if memory.trouble:
            tally.fail(Kind.GAP, memory.trouble, advice="Check the URL, and ask again.")
        elif memory.key not in demands.witness_keys:
            why = f"the witness at {memory.url} has the key {memory.key}, which is not pinned"
            tally.fail(Kind.GAP, why, advice="Get the witness's key from whoever runs it, and give --witness-key.")
        for statement in memory.statements:
            new = isinstance(statement, str) or statement[1:3] in unseen[memory.key]
            if isinstance(statement, str) or statement[1] <= ledger.lines:
                tally.add(statement, f"a statement that {memory.url} remembers", new=new)
    for memory in memories:  # last, so that a line that was changed is what gets named
        if memory.lines > ledger.lines:
            why = f"the witness {memory.url} saw {memory.lines} lines, but the record has {ledger.lines}"
            why += ": it was cut short or rebuilt, or the session went on after this copy was made"
            advice = "Ask the owner for a new copy. If that fails too, do not rely on this record."
            tally.fail(Kind.CONTRADICTION, why, ledger.lines - 1, advice)

    found, needed = tally.evidence, max(demands.witnesses_needed, 1)
    parties, every_line = list(tally.parties.values()), summary.by_recorderd

    def shortfalls(witnesses: int) -> list[Stretch]:
        return ledger.shortfalls(parties, witnesses, demands.lag_ms, lambda _, milestone: milestone or every_line)

    found.shortfalls = shortfalls(needed)
    who = ("pinned " if demands.witness_keys else "") + "witness"
    if not parties and (demands.witnesses_needed or found.uncounted or found.early):
        others = (
            f"; {counted(found.uncounted.total(), 'statement')} of other keys not counted" if found.uncounted else ""
        )
        tally.fall_short(f"no statement of a {who}{others}")
    elif len(parties) < demands.witnesses_needed:
        tally.fall_short(f"statements of {len(parties)} {who} only, where {needed} different ones are required")
    # Lines that too few saw need not be covered, but the lag holds for those who did see them.
    fewer = range(1, min(needed, len(parties) + 1)) if demands.max_lag is not None else ()
    for count in (needed, *fewer) if parties else ():
        whom = f"a {who}" if count == 1 else f"{count} {who}es"
        for stretch in found.shortfalls if count == needed else shortfalls(count) if found.shortfalls else ():
            if stretch.cover is Cover.LATE:
                why = f"{stretch}: not seen by {whom} within {demands.max_lag:g} s"
                tally.fall_short(why, stretch.first, late=True)
            elif demands.full_coverage:
                tally.fall_short(f"{stretch}: not seen by {whom}", stretch.first)
    return found


def timestamp(tokens: Iterable[Voucher | str], ledger: Ledger, summary: Summary, demands: Demands) -> Evidence:
    tally = Tally(Gate.TIMESTAMP, ledger, summary, None)
    for number, token in enumerate(tokens, 1):
        tally.add(token, f"token {number}")

    found, ends = tally.evidence, {0: "the start"}
    if summary.last_seal:
        ends[summary.last_seal] = "the final seal"
    lag_ms = demands.lag_ms if demands.lag_ms is None else demands.lag_ms + limits.TOKEN_ROUNDING_MS
    parties = list(tally.parties.values())
    found.shortfalls = ledger.shortfalls(parties, 1, lag_ms, lambda seq, _: seq in ends)
    if not parties and found.uncounted and (demands.require_timestamp or demands.ca_file):
        advice = "If you trust that authority, give its root certificate as --ca-file."
        tally.fail(Kind.GAP, f"no token from a trusted authority; {min(found.uncounted)} is not one", advice=advice)
    elif not parties and (demands.require_timestamp or found.early):
        tally.fall_short("no timestamp")
    for stretch in found.shortfalls if parties and lag_ms is not None else ():
        for seq in (seq for seq in ends if stretch.first <= seq <= stretch.last):
            if stretch.cover is Cover.LATE:
                why = f"line {seq}, {ends[seq]}, has no timestamp within {demands.max_lag:g} s"
                tally.fall_short(why, seq, late=True)
            elif demands.require_timestamp:
                tally.fall_short(f"line {seq}, {ends[seq]}, has no timestamp", seq)
    return found
