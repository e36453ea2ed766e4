"""The gates FORMAT to ADMISSION, in the format's order. Each takes one line, and says why it fails, if it does."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from hashlib import sha256
from itertools import chain, islice
from typing import Any, NamedTuple

import msgspec

from recorderd.audit.verify.demands import Demands
from recorderd.audit.verify.failure import Failure, FailureKind, Gate
from recorderd.audit.verify.line import AnyLine, Unsupported, decode_line
from recorderd.audit.verify.timeline import Step
from recorderd.datadir.record_names import is_boundary
from recorderd_format import names
from recorderd_format.admission import boundary_policy, policy_sha256, scope_lists, with_section
from recorderd_format.boundary import section_of
from recorderd_format.canonical import canonical
from recorderd_format.errors import BadData
from recorderd_format.lines import parse_time
from recorderd_format.scope import Scope
from recorderd_format.signing import PQ_ALGORITHM, PqPublicKey, PublicKey, key_id

_OTHERWISE = "Otherwise do not rely on this record."
_OTHER_KEY = f"If the recorder's key was rotated, pin this key too or add --follow-successions. {_OTHERWISE}"
_OTHER_POLICY = f"If the session was meant to run under another policy, give that as --admission. {_OTHERWISE}"


class RecordHeader:
    """What lines 0 and 1 fix for the whole record: its session, its keys and its admission."""

    def __init__(self, raws: list[bytes]) -> None:
        first, second = (_line_or_none(raw) for raw in [*raws[:2], b"", b""][:2])
        self.line = first or AnyLine(v="", seq=0, prev="", t="", key="", event="", session="")
        self.key = _usable(PublicKey, self.line.public_key)
        self.pq_key = _usable(PqPublicKey, self.line.pq_public_key)
        self.admission = second if second and second.event == names.ADMISSION else None
        self.is_boundary = is_boundary(self.line.session, self.line.labels or {})
        self.lists = _scope_lists(self.admission)
        self.scope = Scope(self.lists) if self.lists else None


class LineBatch(NamedTuple):
    """Lines that can be checked apart from the rest."""

    start: int
    before: bytes  # the line before them
    raws: list[bytes]


def split_record(blocks: Iterable[list[bytes]]) -> tuple[RecordHeader, Iterator[LineBatch]]:
    blocks = iter(blocks)
    first: list[bytes] = []
    while len(first) < 2 and (block := next(blocks, None)):
        first += block

    def batches() -> Iterator[LineBatch]:
        start, before = 0, b""
        for raws in filter(None, chain([first], blocks)):
            yield LineBatch(start, before, raws)
            start, before = start + len(raws), raws[-1]

    return RecordHeader(first), batches()


class LineContext(msgspec.Struct, gc=False):
    """Where a line stands, and what it is checked against."""

    header: RecordHeader
    demands: Demands
    number: int
    before: str  # the hash of the line before
    text: bytes  # the line's canonical body


class UnmetDemand(NamedTuple):
    """Why a line is not what the checker's flags ask for. An honest owner's record may fail so."""

    why: str
    advice: str


Why = str | UnmetDemand | None


def format_(line: AnyLine, at: LineContext) -> str | None:
    """With `decode_line`, which refuses what is no line at all."""
    if (line.event == names.RECORDER_KEY) != (at.number == 0):
        return "is a second RecorderKey" if at.number else "is no RecorderKey: the record's start is missing"
    if line.session != at.header.line.session:
        return "belongs to another session than line 0"
    if at.number == 0 and not at.header.key:
        return "has no Ed25519 public key"
    return None


def key_pin(line: AnyLine, at: LineContext) -> Why:
    if line.key != at.header.line.key_id:
        return "names another key than the record's key_id"
    if at.number:
        return None
    if line.key_id != key_id(line.public_key or ""):
        return "has a key_id that is not its key's"
    if at.demands.keys and all(pin.public_key != line.public_key for pin in at.demands.keys):
        return UnmetDemand(f"has the key {line.public_key}, which is not pinned", _OTHER_KEY)
    return None


def chain_order(line: AnyLine, at: LineContext) -> str | None:
    if line.seq != at.number:
        return f"is numbered {line.seq}: a line was removed, added or moved"
    return None if line.prev == at.before else "does not follow from the line before it"


def entry_hash(line: AnyLine, at: LineContext) -> str | None:
    return None if line.hash == sha256(at.text).hexdigest() else "does not match its hash: it was changed"


def signature(line: AnyLine, at: LineContext) -> str | None:
    key = at.header.key
    return None if key and key.signed(at.text, line.sig) else "is not signed by the record's key"


def pq_signature(line: AnyLine, at: LineContext) -> Why:
    if at.number == 0 and (why := _pq_key(line, at)):
        return why
    if not (key := at.header.pq_key):
        return "has a sig_pq, but the record names no key for it" if line.sig_pq else None
    if not line.sig_pq:
        return "has lost its sig_pq"
    return None if key.signed(at.text, line.sig_pq) else f"is not signed by the record's {PQ_ALGORITHM} key"


def _pq_key(line: AnyLine, at: LineContext) -> Why:
    """A key may be pinned twice, with and without its ML-DSA key. The record must fit one of the pins."""
    pinned = {pin.pq_public_key for pin in at.demands.keys if pin.public_key == line.public_key}
    if line.pq_public_key is None:
        if at.demands.require_pq:
            advice = "This is no sign of tampering. Ask the owner to record with HIVE_PQ=1."
            return UnmetDemand(f"names no {PQ_ALGORITHM} key, though --require-pq asks for one", advice)
        if pinned and None not in pinned:
            earlier = f"keys/by-id/{line.key_id}/key-before-ml-dsa.json"
            advice = f"If the owner turned ML-DSA on after this record, also pin their {earlier}. {_OTHERWISE}"
            return UnmetDemand(f"names no {PQ_ALGORITHM} key, though the pinned key has one", advice)
        return None
    if not at.header.pq_key or line.pq_alg not in (None, PQ_ALGORITHM):
        return f"has a pq_public_key that is no {PQ_ALGORITHM} key"
    if any(pinned) and line.pq_public_key not in pinned:
        return f"names another {PQ_ALGORITHM} key than the pinned one"
    return None


def seal(line: AnyLine, at: LineContext) -> str | None:
    if line.event == names.SEAL and (line.count != at.number or line.head != at.before):
        return "is a Seal over other lines than those before it"
    return None


def admission(line: AnyLine, at: LineContext) -> Why:
    if line.event == names.PRE_TOOL_USE and (scope := at.header.scope):
        if not line.scope or line.scope.touched is None or line.scope.outside is None:
            return "is a call without a scope check"
        if line.scope.outside != scope.outside(line.tool.name if line.tool else "", line.scope.touched):
            return "misstates what fell outside the admission"
    elif line.event == names.ADMISSION:
        return _admission_line(line, at)
    elif at.number == 0 and at.demands.admission is not None and not at.header.admission:
        return UnmetDemand("is followed by no Admission, so the given policy did not apply", _OTHER_POLICY)
    elif line.scope and line.event == names.PRE_TOOL_USE:
        return "has a scope check, but the record has no Admission"
    return None


def _admission_line(line: AnyLine, at: LineContext) -> Why:
    if at.number != 1:
        return "is an Admission, which may only be line 1"
    if not at.header.lists:
        return "is an Admission without its lists of tools, paths and hosts"
    policies = at.demands.policies
    if at.demands.admission is not None and not any(_admits_under(line, at.header, one) for one in policies):
        given = "the given one" if len(policies) == 1 else f"any of the {len(policies)} given"
        return UnmetDemand(f"admits the session under another policy than {given}", _OTHER_POLICY)
    return None


def _admits_under(line: AnyLine, header: RecordHeader, policy: Mapping[str, Any]) -> bool:
    if header.is_boundary:
        signed = tuple(map((line.labels or {}).get, (names.SESSIONS_POLICY, names.BOUNDARY_SECTION)))
        if signed != (policy_sha256(policy), canonical(section_of(with_section(policy))).decode()):
            return False
        policy = boundary_policy(with_section(policy))
    return (line.policy_sha256, header.lists) == (policy_sha256(policy), scope_lists(policy))


LINE_GATES: tuple[tuple[Gate, Callable[[AnyLine, LineContext], Why]], ...] = (
    (Gate.FORMAT, format_),
    (Gate.KEY_PIN, key_pin),
    (Gate.CHAIN_ORDER, chain_order),
    (Gate.ENTRY_HASH, entry_hash),
    (Gate.SIGNATURE, signature),
    (Gate.PQ_SIGNATURE, pq_signature),
    (Gate.SEAL, seal),
    (Gate.ADMISSION, admission),
)


def check_lines(
    header: RecordHeader, demands: Demands, batch: LineBatch, *, detailed: bool = True
) -> tuple[Failure | None, list[Step]]:
    """The earliest failure among the lines, and what each readable one says: all of it, or what a verdict needs."""
    earlier = _line_or_none(batch.before)
    before = earlier.hash if earlier else names.GENESIS
    failures: list[Failure] = []
    placed, steps = [], []
    for number, raw in enumerate(batch.raws, batch.start):
        try:
            line, text = decode_line(raw)
            steps.append(_step(line, number, len(text), detailed))
        except BadData as error:
            kind = FailureKind.UNSUPPORTED if isinstance(error, Unsupported) else FailureKind.UNREADABLE
            failures = failures or [Failure(Gate.FORMAT, kind, f"line {number}: {error}", number)]
            continue
        placed.append((line, LineContext(header, demands, number, before, text)))
        before = line.hash
    failures += islice(_failures(placed), 1)
    return min(failures, key=Failure.rank, default=None), steps


def steps_of(batch: LineBatch) -> Iterator[Step]:
    """What each readable line says, unchecked."""
    for number, raw in enumerate(batch.raws, batch.start):
        with suppress(BadData):
            line, text = decode_line(raw)
            yield _step(line, number, len(text), detailed=True)


def _failures(placed: list[tuple[AnyLine, LineContext]]) -> Iterator[Failure]:
    """A gate at a time, which is also faster: the processor's caches then hold one piece of code."""
    for gate, why_not in LINE_GATES:
        for line, at in placed:
            if found := why_not(line, at):
                why, advice = (found, None) if isinstance(found, str) else found
                yield Failure(gate, FailureKind.CONTRADICTION, f"line {at.number} {why}", at.number, advice)


def _step(line: AnyLine, number: int, size: int, detailed: bool) -> Step:
    tool, agent, scope, labels = line.tool, line.agent, line.scope, line.labels
    if labels:
        labels.pop(names.DELIVERY_ID, None)
        labels.pop(names.VIA, None)
    step = Step(number, parse_time(line.t), line.hash, line.event, size, labels or None, line.model)
    if tool:
        step.tool, step.use_id = tool.name, tool.use_id
    if line.fp:
        step.input = line.fp.get("input")
    if scope and scope.outside and any(scope.outside.values()):
        step.outside = scope.outside
    if detailed:
        step.agent = (agent.id or "", agent.type or "") if agent else None
        step.fp, step.fp_cwd = {"purpose": line.fp_purpose} if line.fp_purpose else line.fp, line.fp_cwd
        step.touched = scope.touched if scope else None
        step.duration_ms, step.cause = line.duration_ms, line.reason or line.source
    return step


def _line_or_none(raw: bytes) -> AnyLine | None:
    try:
        return decode_line(raw)[0] if raw else None
    except BadData:
        return None


def _usable(kind: Callable[[object], PublicKey | PqPublicKey], text: str | None) -> PublicKey | PqPublicKey | None:
    try:
        return kind(text) if text else None
    except BadData:
        return None


def _scope_lists(line: AnyLine | None) -> dict[str, list[str]] | None:
    scope = line and line.scope
    if not scope or scope.tools is None or scope.paths is None or scope.hosts is None:
        return None
    lists = {"tools": scope.tools, "paths": scope.paths, "hosts": scope.hosts}
    return lists if scope.datasets is None else {**lists, "datasets": scope.datasets}
