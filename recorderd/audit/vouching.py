"""The gates WITNESS and TIMESTAMP: what others say of the record, held against its lines."""

import base64
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from recorderd.audit.coverage import Cover, Ledger, Party, Stretch
from recorderd.audit.demands import Demands
from recorderd.audit.failure import Failure, Gate, Kind
from recorderd.audit.reading import parse_line
from recorderd.audit.summary import Summary
from recorderd_format import limits_audit as limits
from recorderd_format import names
from recorderd_format.errors import BadData
from recorderd_format.lines import session_fp
from recorderd_format.statements import Statement, is_sha256
from recorderd_format.text import counted

# A statement or token that stands up by itself: who made it, the count and head, its time, and whether its maker is
# one that can be counted. In place of one that does not stands the reason.
Voucher = tuple[str, int, str, int, bool]


class Memory(NamedTuple):
    """What an asked witness said of this record."""

    url: str
    key: str | None
    statements: list[Voucher | str]
    trouble: str | None = None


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


def statement_voucher(statement: Statement, summary: Summary, demands: Demands) -> Voucher | str:
    head, key = statement.head, statement.witness_key
    if head.recorder_key != summary.public_key:
        return "is about another recorder's key"
    if head.session_fp != session_fp(summary.session):
        return "is about another session"
    a_recorder = key == summary.public_key or any(key == pin.public_key for pin in demands.keys)
    pinned = key in demands.witness_keys or not demands.witness_keys
    return key, head.lines, head.head, statement.at_ms, pinned and not a_recorder


def read_statement(raw: bytes, summary: Summary, demands: Demands) -> Voucher | str:
    try:
        return statement_voucher(Statement.checked(parse_line(raw)), summary, demands)
    except BadData as error:
        return f"does not hold: {error}"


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
    tally = _Tally(Gate.WITNESS, ledger, limits.WITNESS_SKEW_MS, limits.UNPINNED_WITNESSES + len(demands.witness_keys))
    remembered = {m.key: {s[1:3] for s in m.statements if isinstance(s, tuple)} for m in memories if not m.trouble}
    unseen = {key: set(heads) for key, heads in remembered.items()}
    for number, statement in enumerate(statements, 1):
        tally.add(statement, f"statement {number}")
        if isinstance(statement, tuple) and statement[0] in remembered:
            unseen[statement[0]].discard(statement[1:3])
            if statement[1:3] not in remembered[statement[0]]:
                why = f"the witness does not remember statement {number}, which it signed: anyone can get such a one"
                tally.fail(Kind.CONTRADICTION, why, statement[1] - 1)
    for memory in memories:
        if memory.trouble:
            tally.fail(Kind.GAP, memory.trouble, advice="Check the URL, and ask again.")
        elif memory.key not in demands.witness_keys:
            why = f"the witness at {memory.url} has the key {memory.key}, which is not pinned"
            tally.fail(Kind.GAP, why, advice="Get the witness's key from whoever runs it, and give --witness-key.")
        for statement in memory.statements:
            new = isinstance(statement, str) or statement[1:3] in unseen[memory.key]
            tally.add(statement, f"a statement that {memory.url} remembers", new=new)

    found, needed = tally.evidence, max(demands.witnesses_needed, 1)
    every_line = (summary.recorder or "").startswith("recorderd")
    parties = list(tally.parties.values())
    found.shortfalls = ledger.shortfalls(parties, needed, demands.lag_ms, lambda _, milestone: milestone or every_line)
    who = ("pinned " if demands.witness_keys else "") + "witness"
    if not parties and (demands.witnesses_needed or found.uncounted or found.early):
        others = (
            f"; {counted(found.uncounted.total(), 'statement')} of other keys not counted" if found.uncounted else ""
        )
        tally.fall_short(f"no statement of a {who}{others}")
    elif len(parties) < demands.witnesses_needed:
        tally.fall_short(f"statements of {len(parties)} {who} only, where {needed} different ones are required")
    who = f"a {who}" if needed == 1 else f"{needed} {who}es"
    for stretch in found.shortfalls if parties else ():
        if stretch.cover is Cover.LATE:
            why = f"{stretch}: not seen by {who} within {demands.max_lag:g} s. A witness was out of reach, or {_LATER}"
            tally.fall_short(why, stretch.first)
        elif demands.full_coverage:
            tally.fall_short(f"{stretch}: not seen by {who}", stretch.first)
    return found


def timestamp(tokens: Iterable[Voucher | str], ledger: Ledger, summary: Summary, demands: Demands) -> Evidence:
    tally = _Tally(Gate.TIMESTAMP, ledger, limits.TOKEN_SKEW_MS, None)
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
                why = f"has no timestamp within {demands.max_lag:g} s. The authority was out of reach, or {_LATER}"
                tally.fall_short(f"line {seq}, {ends[seq]}, {why}", seq)
            elif demands.require_timestamp:
                tally.fall_short(f"line {seq}, {ends[seq]}, has no timestamp", seq)
    return found


_LATER = "the record was written later than it says"


class _Tally:
    """Holds vouchers against the ledger. With no limit on parties, all count as one."""

    def __init__(self, gate: Gate, ledger: Ledger, skew_ms: int, most_parties: int | None) -> None:
        self._gate = gate
        self._ledger = ledger
        self._skew_ms = skew_ms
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
            found.furthest = max(found.furthest, count)
        return None

    def fail(self, kind: Kind, why: str, line: int | None = None, advice: str | None = None) -> None:
        """The first of the gravest is kept."""
        failure, known = Failure(self._gate, kind, why, line, advice), self.evidence.failure
        if not known or failure.gravity() > known.gravity():
            self.evidence.failure = failure

    def fall_short(self, why: str, line: int | None = None) -> None:
        found = self.evidence
        if not found.early:
            return self.fail(Kind.GAP, why, line)
        early = counted(found.early, "statement" if self._gate == Gate.WITNESS else "token")
        ahead = f"{early} not counted, since lines are dated up to {found.early_ms / 1000:,.1f} s after them"
        return self.fail(Kind.CLOCK, f"{why.partition('. ')[0]}; {ahead}", line)


def _count(makers: Counter[str], maker: str, new: bool) -> None:
    makers[maker if maker in makers or len(makers) < limits.LISTED else "others"] += new
