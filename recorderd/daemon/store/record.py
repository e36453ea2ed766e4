"""One open record: its chain, and the lines that wait for the disk."""

from collections.abc import Callable
from dataclasses import dataclass, field
from hashlib import sha256

from recorderd.daemon.store.line_body import canonical_body
from recorderd.daemon.store.record_file import RecordFile
from recorderd.daemon.tenant import Owner, Tenant
from recorderd.datadir.keys import Keys
from recorderd_format import names
from recorderd_format.admission import Labels
from recorderd_format.exclusions import Exclusions
from recorderd_format.lines import Line, format_time, now_ms, signed
from recorderd_format.scope import Scope, is_outside

Waiter = Callable[[OSError | None], None]

SEALED_AFTER = (names.STOP, names.SESSION_END)
_OUTCOMES = (names.POST_TOOL_USE, names.POST_TOOL_USE_FAILURE)
_ONE_SIGNATURE, _TWO_SIGNATURES = 170, 4594  # bytes that they add to a body, with its hash


class WriteBatch:
    """Lines that share one sync, and what subscribers need to know once they are on disk."""

    __slots__ = (
        "call",
        "closed",
        "count",
        "head",
        "lines",
        "losses",
        "outcome",
        "outside",
        "sealed",
        "size",
        "started",
        "waiters",
    )

    def __init__(self) -> None:
        self.lines: list[tuple[bytes, str]] = []  # each body and its hash, not yet signed
        self.size = 0
        self.waiters: list[Waiter] = []
        self.outside: list[Line] = []
        self.losses: tuple[Line, ...] = ()
        self.started = self.call = self.sealed = self.closed = False  # holds line 0, a call, a seal, a closing seal
        self.outcome = False  # holds the end of a call
        self.count, self.head = 0, names.GENESIS


@dataclass(eq=False, slots=True, repr=False)
class Record:
    file: RecordFile
    name: str
    session: str
    owner: Owner
    keys: Keys
    scope: Scope | None = None
    exclusions: Exclusions | None = None
    root: str | None = None  # that relative paths are under
    policy_sha256: str | None = None
    attesters: object = None  # as `Config.attesters`; None where it is for the daemon's operator to say
    boundary: str | None = None  # the boundary record that line 0 names
    count: int = 0
    durable_count: int = 0
    head: str = names.GENESIS
    time_ms: int = 0
    closed_by: str | None = None  # "runtime" or a CLOSED_BY value, while the last lines close the record
    earlier_end: tuple[str, int] | None = None  # until its first event: who closed the archived one before, and when
    model: str | None = None
    batch: WriteBatch = field(default_factory=WriteBatch)
    broken: bool = False  # a write failed, so the chain in memory is ahead of the file
    marked: bool = False  # as open, since its file was opened
    used_at: float = 0
    tenant: Tenant | None = None  # of its latest event

    @property
    def flushed(self) -> bool:
        return not (self.batch.lines or self.batch.waiters)

    def add(self, fields: Line, labels: Labels) -> int:
        """Add the next line, and a seal after it where the format has one. Returns the line's seq."""
        seq, event = self.count, fields["event"]
        self._chain(fields, labels)
        self.closed_by = None
        if event == names.PRE_TOOL_USE:
            self.batch.call = True
            if self.scope and is_outside(fields["scope"]["outside"]):
                self.batch.outside.append(fields)
        elif event in _OUTCOMES:
            self.batch.outcome = True
        elif event in SEALED_AFTER:
            self.seal(closed_by(fields))
        elif event == names.LOST_EVENTS:
            self.batch.losses += (fields,)
        return seq

    def close(self, closed_by: str) -> None:
        """End and seal the record in its runtime's place, unless it is closed."""
        if not self.closed_by:
            self.add({"event": names.SESSION_END}, {names.CLOSED_BY: closed_by})

    def seal(self, closed_by: str | None) -> None:
        self._chain({"event": names.SEAL, "count": self.count, "head": self.head}, {})
        self.closed_by = closed_by
        self.batch.sealed = True
        self.batch.closed |= bool(closed_by)

    def _chain(self, body: Line, labels: Labels) -> None:
        now = now_ms()
        if now < self.time_ms:
            labels[names.CLOCK_BACK_MS] = self.time_ms - now
        if labels:
            body["labels"] = labels
        body["v"], body["key"], body["session"] = names.LINE_VERSION, self.keys.key.key_id, self.session
        body["seq"], body["prev"], body["t"] = self.count, self.head, format_time(now)
        text = canonical_body(body)
        self.head = sha256(text).hexdigest()
        self.batch.lines.append((text, self.head))
        self.batch.size += len(text) + (_TWO_SIGNATURES if self.keys.pq_key else _ONE_SIGNATURE)
        self.batch.started |= not self.count
        self.count += 1
        self.time_ms = now

    def write(self, batch: WriteBatch) -> None:
        self.file.append_unconfirmed(b"".join([signed(text, digest, *self.keys) for text, digest in batch.lines]))

    def take_batch(self) -> WriteBatch:
        batch, self.batch = self.batch, WriteBatch()
        batch.count, batch.head = self.count, self.head
        return batch


def closed_by(line: Line) -> str | None:
    """Who ended the session with this line, if it does."""
    if line["event"] != names.SESSION_END:
        return None
    return str(line.get("labels", {}).get(names.CLOSED_BY, "runtime"))
