"""Recognises the copies of one event that several registrations of the hook send, since a runtime starts them all.

A copy would give the very same line at nearly the same time, and comes from a registration that has not yet reported
that line. So a line is written as often as any one registration reports it, and none stands in for a different one.
"""

from hashlib import sha256
from itertools import chain, islice
from typing import NamedTuple

import msgspec

from recorderd.daemon.store.record import Record
from recorderd_format import limits, names
from recorderd_format.admission import Labels
from recorderd_format.errors import BadData
from recorderd_format.lines import Line, parse_time

_WINDOW_MS = 1000 * limits.COPY_SECONDS
_GENERATION = limits.REMEMBERED_LINES // 2  # events that are added before the older half is forgotten
_MOST_ALIKE = 256
_NOT_OF_THE_EVENT = ("v", "key", "session", "seq", "prev", "t", "hash", "sig", "sig_pq", "labels")
_encode = msgspec.json.Encoder(order="deterministic").encode


class _Written(NamedTuple):
    seq: int
    at_ms: int
    reports: dict[str, str | None]  # the delivery id of each registration that has sent it


class _Generation:
    def __init__(self) -> None:
        self.events: dict[str, dict[bytes, list[_Written]]] = {}  # by file name and digest
        self.read_since: dict[str, int] = {}  # how far back each record has been read
        self.barriers: dict[tuple[str, str], tuple[int, int]] = {}  # time and seq of each record's last start and end
        self.added = self.size = 0

    def add(self, name: str, digest: bytes, written: _Written) -> None:
        alike = self.events.setdefault(name, {}).setdefault(digest, [])
        alike.append(written)
        del alike[:-_MOST_ALIKE]
        self.size += 1


def _digest_of(fields: Line, labels: Labels) -> bytes:
    return sha256(_encode([fields, names.PARTIAL in labels])).digest()


class Copies:
    def __init__(self) -> None:
        self._older, self._newer = _Generation(), _Generation()

    def seq_of(self, record: Record, fields: Line, labels: Labels, at_ms: int) -> int | None:
        """The line of which this is a copy. Without one, the caller must add it as the record's next line."""
        via, delivery_id = str(labels[names.VIA]), str(labels.get(names.DELIVERY_ID, "")) or None
        if self._newer.added >= _GENERATION or self._newer.size >= limits.REMEMBERED_IDS // 2:
            self._older, self._newer = self._newer, _Generation()
        if names.LATE in labels:
            self._read_back(record, at_ms - _WINDOW_MS)
        alike = self._alike(record.name, digest := _digest_of(fields, labels))
        for written in alike:
            if delivery_id and written.reports.get(via) == delivery_id:  # a copy whose answer was lost
                return written.seq
        key = record.name, names.copy_barrier(event := fields["event"])
        barrier = self._newer.barriers.get(key) or self._older.barriers.get(key, (0, 0))
        for written in alike:
            is_barred = (written.at_ms, written.seq) < barrier < (at_ms, record.count)
            if via not in written.reports and abs(at_ms - written.at_ms) <= _WINDOW_MS and not is_barred:
                written.reports[via] = delivery_id
                return written.seq
        if event in (names.SESSION_START, names.SESSION_END):
            self._newer.barriers[record.name, event] = at_ms, record.count
        self._newer.add(record.name, digest, _Written(record.count, at_ms, {via: delivery_id}))
        self._newer.added += 1
        return None

    def released(self, record: Record) -> None:
        if record.broken or not record.flushed:  # some of its lines never reached the disk
            for generation in (self._older, self._newer):
                generation.events.pop(record.name, None)
                generation.read_since.pop(record.name, None)

    def _alike(self, name: str, digest: bytes) -> list[_Written]:
        older, newer = self._older.events.get(name), self._newer.events.get(name)
        return (older.get(digest, []) if older else []) + (newer.get(digest, []) if newer else [])

    def _read_back(self, record: Record, since_ms: int) -> None:
        """The first copy may have been written long ago, or by another daemon."""
        known = [one.read_since[record.name] for one in (self._older, self._newer) if record.name in one.read_since]
        if known and min(known) <= since_ms:
            return
        # A spool is not quite in order. One that goes back further than this has the rest read, once and for all.
        since_ms = self._newer.read_since[record.name] = -_WINDOW_MS if known else since_ms - _WINDOW_MS
        found = []
        unwritten = (text for text, _ in reversed(record.batch.lines))
        for text in islice(chain(unwritten, record.file.backwards()), limits.REMEMBERED_LINES):
            try:
                line = msgspec.json.decode(text)
                if (at_ms := parse_time(line["t"])) < since_ms:
                    break
                if names.VIA in (labels := line.get("labels", {})):
                    reports = {labels[names.VIA]: labels.get(names.DELIVERY_ID)}
                    fields = {name: value for name, value in line.items() if name not in _NOT_OF_THE_EVENT}
                    written = _Written(line["seq"], int(labels.get(names.TRIED_MS, at_ms)), reports)
                    found.append((_digest_of(fields, labels), written))
            except (BadData, ValueError, LookupError, TypeError, RecursionError):
                continue  # a damaged line stands for nothing
        for digest, written in reversed(found):
            if all(other.seq != written.seq for other in self._alike(record.name, digest)):
                self._newer.add(record.name, digest, written)
