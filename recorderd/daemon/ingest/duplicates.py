"""Recognises an event that is already in its record, when a hook sends it again because the answer was lost."""

from hashlib import sha256
from itertools import chain

import msgspec

from recorderd.daemon.ingest.messages import Message
from recorderd.daemon.store.record import Record
from recorderd.datadir.delivery_ids import delivery_ids
from recorderd.datadir.record_names import file_name
from recorderd_durable.linefile import LineReader
from recorderd_format import limits, names
from recorderd_format.canonical import parse
from recorderd_format.errors import BadData

_ENTRY = 8  # what a record's entry costs besides, in ids


class Deduplicator:
    """A record's ids are read from its end when its first late event comes, and kept up from then on."""

    def __init__(self, records_dir: str) -> None:
        self._records_dir = records_dir
        self._known: dict[str, dict[str, int]] = {}  # by file name, the least recently used first
        self._left_at: dict[str, str] = {}  # the head of each of those that is not open
        self._size = 0

    def seq_of(self, record: Record, message: Message) -> int | None:
        # A first try is looked up too: it can be read after its own repeat, from a connection that was waiting.
        known = self._known.pop(record.name, None)
        if known is not None:
            self._known[record.name] = known
        elif message.late:
            known = self._load(record)
        if not known or not message.id or message.id not in known:
            return None
        return known.get(message.id if message.late else _with_content(message))

    def add(self, record: Record, message: Message, seq: int) -> None:
        known = self._known.get(record.name)
        if known is not None and message.id:
            known[message.id] = known[_with_content(message)] = seq
            self._grown(2)

    def released(self, record: Record) -> None:
        if record.broken or not record.flushed:
            self._forget(record.name)
        elif record.name in self._known:
            self._left_at[record.name] = record.head

    def opened(self, record: Record) -> None:
        if self._left_at.pop(record.name, None) != record.head:  # another daemon has added to it
            self._forget(record.name)

    def _forget(self, name: str) -> None:
        self._left_at.pop(name, None)
        if name in self._known:
            self._size -= len(self._known.pop(name)) + _ENTRY

    def _load(self, record: Record) -> dict[str, int]:
        unwritten = [text for text, _ in record.batch.lines]
        known = delivery_ids(chain(reversed(unwritten), record.file.backwards()))
        # The first try may have gone into the record that this one follows.
        first = next(record.file.forwards(), None) or unwritten[0]
        while len(known) < limits.REMEMBERED_LINES and (earlier := parse(first).get("labels", {}).get(names.FOLLOWS)):
            try:
                with LineReader(f"{self._records_dir}/{file_name(earlier)}") as file:
                    known, first = delivery_ids(file.backwards()) | known, next(file.forwards(), b"")
                    parse(first)
            except (FileNotFoundError, PermissionError, BadData):
                break
        self._known[record.name] = known
        self._grown(len(known) + _ENTRY)
        return known

    def _grown(self, by: int) -> None:
        self._size += by
        while self._size > limits.REMEMBERED_IDS:
            self._forget(next(iter(self._known)))


def _with_content(message: Message) -> str:
    """The agent can read an id in the spool while its first try is still unread, and send something else under it."""
    content = [message.id, message.desc, message.touched, message.partial, message.lost, message.root]
    return sha256(msgspec.json.encode(content)).hexdigest()[:32]
