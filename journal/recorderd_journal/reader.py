"""Reads a journal a line at a time, and checks its chain on the way."""

import json
from codecs import BOM_UTF8
from collections.abc import Iterator
from functools import partial
from hashlib import sha256
from io import BufferedReader, FileIO
from pathlib import Path
from typing import Any

import msgspec

from recorderd_format import limits
from recorderd_format.errors import BadData
from recorderd_format.text import counted
from recorderd_journal.folder import StrPath

Event = dict[str, Any]

_any_value = msgspec.json.Decoder().decode


def loads(text: bytes | msgspec.Raw) -> Any:
    try:
        return _any_value(text)
    except msgspec.DecodeError:  # it refuses half a surrogate pair, which a JavaScript runtime sends when it cuts text
        return json.loads(bytes(text).decode())


class LazyEvent(msgspec.Struct, gc=False):
    """What every reader needs of an event. The payload is parsed each time that it is asked for, and only then."""

    seq: int = -1
    type: str = ""
    prev: str | None = None
    raw_payload: msgspec.Raw = msgspec.field(default=msgspec.Raw(b"{}"), name="payload")

    @property
    def payload(self) -> dict[str, Any]:
        payload = loads(self.raw_payload)
        return payload if type(payload) is dict else {}


_decode_event = msgspec.json.Decoder(LazyEvent).decode


def _decode_leniently(line: bytes) -> LazyEvent:
    """Read a line that msgspec refused, or raise the reason why nobody can."""
    fields = json.loads(line.decode())
    if type(fields) is not dict:
        raise ValueError("not an object")
    payload = json.dumps(fields.pop("payload", {})).encode()
    event = msgspec.convert(fields, LazyEvent)
    event.raw_payload = msgspec.Raw(payload)
    return event


class Chain(msgspec.Struct):
    """The verdict on a journal's chain. Lines are counted from 0, without blank ones."""

    ok: bool = True
    chained: bool = True
    checked: int = 0
    broken_at: int | None = None
    reason: str = ""
    torn_bytes: int = 0  # of a last line that a crash cut short, which is no break

    def summary(self) -> str:
        if not self.ok:
            return f"BROKEN at line {self.broken_at}: {self.reason}"
        events = counted(self.checked, "event")
        verdict = f"intact: {events}, chain unbroken" if self.chained else f"unchained: {events}, none with `prev`"
        return f"{verdict}; {self.reason}" if self.torn_bytes else verdict


class JournalReader:
    """One pass over a journal: `for event in reader` gives each readable event, in flat memory.

    Meanwhile `line` is that event's bytes, `head` their SHA-256, and `lines` the count so far. `chain` is the verdict
    on what has been read, and on the whole file once the loop has run out. Reading goes on past a break.
    """

    def __init__(self, path: StrPath) -> None:
        self.path = path
        self.line = b""
        self.head = ""
        self.lines = 0
        self.unreadable = 0
        self.chain = Chain()

    @property
    def offset(self) -> int:
        """Where in the file the current line ends."""
        return self._tell()

    def __iter__(self) -> Iterator[LazyEvent]:
        chain, head = self.chain, ""
        with BufferedReader(FileIO(self.path), 1 << 18) as file:
            self._tell = file.tell
            start = file.peek(3)[:3]
            if start == BOM_UTF8:
                file.read(3)
            elif start[:2] in (b"\xff\xfe", b"\xfe\xff"):
                raise BadData(f"{self.path} was saved as UTF-16; a journal is UTF-8")
            for whole in iter(partial(file.readline, limits.JOURNAL_LINE_BYTES), b""):
                line = whole.rstrip(b"\r\n")
                try:
                    if not line.isascii():
                        line.decode()  # msgspec does not look into the strings that it skips
                    event: LazyEvent | None = _decode_event(line)
                except (ValueError, RecursionError):
                    if not line.strip():
                        continue
                    event = self._decode_again(line, whole)
                    if chain.torn_bytes:
                        break
                if event is not None and chain.ok and (event.prev != head or not chain.chained):
                    self._report_bad_link(event)
                self.line = line
                self.head = head = sha256(line).hexdigest()
                self.lines += 1
                if event is not None:
                    yield event
        if not self.lines:
            self._break("the file holds no whole event")
        if chain.ok:
            chain.checked = self.lines

    def _decode_again(self, line: bytes, whole: bytes) -> LazyEvent | None:
        try:
            return _decode_leniently(line)
        except (ValueError, RecursionError) as error:
            if whole.endswith(b"\n") or len(whole) == limits.JOURNAL_LINE_BYTES:
                self.unreadable += 1
                self._break(f"unparseable line: {error}")
            else:
                self.chain.torn_bytes = len(whole)
                self.chain.reason = self.chain.reason or f"a torn last line of {counted(len(whole), 'byte')} follows"
            return None

    def _report_bad_link(self, event: LazyEvent) -> None:
        if event.prev is None and (not self.lines or not self.chain.chained):
            self.chain.chained = False
        elif event.prev is None or not self.chain.chained:
            self._break(f"only some events have `prev`; it changes at seq {event.seq}")
        elif event.prev == sha256(self.line.strip()).hexdigest():
            self._break(f"spaces were added around the line before event seq {event.seq}")
        else:
            expected, found = self.head[:12] or "<genesis>", event.prev[:12] or "<empty>"
            self._break(f"event seq {event.seq} expected prev {expected}, found {found}")

    def _break(self, reason: str) -> None:
        chain = self.chain
        if chain.ok:
            chain.ok, chain.chained, chain.reason = False, True, reason
            chain.broken_at = chain.checked = self.lines

    def fields(self) -> Event:
        """Every field of the current event."""
        event: Event = loads(self.line)
        return event


def iter_events(path: StrPath) -> Iterator[Event]:
    """Each readable event. `verify_chain` tells whether any line was not."""
    reader = JournalReader(path)
    return (reader.fields() for _ in reader)


def read_events(path: StrPath) -> list[Event]:
    return list(iter_events(path))


def verify_chain(path: StrPath) -> Chain:
    reader = JournalReader(path)
    for _ in reader:
        if not reader.chain.ok:
            break
    return reader.chain


def run_id_of(path: StrPath) -> str:
    """The run that a journal says it is, else its file's name."""
    run_id = next(iter_events(path), {}).get("run_id")
    return run_id if isinstance(run_id, str) else Path(path).stem
