"""Delivers the lines that a cursor has not seen. The cursor moves only once the sink has them, so none is skipped."""

import os
import time
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from typing import NoReturn, Protocol

from recorderd.audit.collection.rotations import rotations_in
from recorderd.audit.packs.storage import PackStorage, marked
from recorderd.audit.packs.stores import is_url
from recorderd.audit.verify.gates import LineBatch, steps_of
from recorderd.audit.verify.storage import FOLDERS, Entry, EntryKind, Subfolder, contents
from recorderd.audit.verify.summary import Summary
from recorderd.audit.verify.timeline import Step
from recorderd.datadir.layout import DataFolder, is_record
from recorderd.fleet.feed.changes import Changes
from recorderd.fleet.feed.cursor import Cursor, Position
from recorderd.fleet.feed.tail import FeedLine, Tail
from recorderd_format import limits
from recorderd_format.errors import Unreachable
from recorderd_format.signing import key_id

_COMMIT_LINES = 512
_PAUSE_SECONDS = 0.05  # lets a busy daemon's lines gather
_UNWATCHED_SECONDS = 1


class RecordSink(Protocol):
    recall: Callable[[Iterable[Step]], None] | None  # takes the lines that were delivered earlier, if it needs them

    def add(self, line: FeedLine) -> None: ...


class FeedSink(Protocol):
    def start(self, record: Summary) -> RecordSink: ...

    def deliver(self) -> None:
        """Returns once the other side has all that was added."""


class Feed:
    """`sources` are read in order, so an archive comes after the folder that it takes records from.

    `only` chooses among the records, by their files' names.
    """

    def __init__(
        self,
        sources: Sequence[str],
        cursor: Cursor,
        sink: FeedSink,
        warn: Callable[[str], None],
        only: Callable[[str], bool] = bool,
    ) -> None:
        self._only = only
        self._sources = [source if is_url(source) else os.path.realpath(source) for source in sources]
        self._cursor, self._sink, self._warn = cursor, sink, warn
        self._live: OrderedDict[str, tuple[Tail, RecordSink]] = OrderedDict()
        self._uncommitted = 0
        self._changes: Changes | None = None
        self._watching = True
        self.problems: set[str] = set()

    def sweep(self) -> None:
        """Looks at every file, and reads those that changed."""
        gone = []
        self._sources += self._under_other_keys()
        for source in self._sources:
            storage, known = PackStorage(), self._cursor.stamps(source)
            for entry in self._walk(source, storage):
                name = entry.name[len(source) :]
                if (stamp := storage.stamp(entry.name)) and stamp != known.pop(name, None):
                    self._read(source, entry, stamp, storage)
            gone += [(source, name) for name in known]
            self._commit()  # the next source may be a store that is down
        for source, name in gone:
            self._live.pop(source + name, None)
            if (position := self._cursor.forget(source, name)) and not position.closed:
                self._report(
                    f"{source}{name} is gone, and was read only to line {position.lines - 1}, before its end."
                    " Name the place that records go to with --archive"
                )
        self._commit()

    def _under_other_keys(self) -> list[str]:
        """A host's part of an archive is named after its key, and so changes with each rotation."""
        folder, *archives = self._sources
        key_files = [str(DataFolder(root).key_json) for root in (folder, os.path.dirname(folder))]
        ids = {key_id(key) for pair in rotations_in(key_files, FOLDERS) for key in pair}
        parts = {f"{os.path.dirname(one)}/{other}" for one in archives if os.path.basename(one) in ids for other in ids}
        return sorted(part for part in parts.difference(archives) if is_url(part) or os.path.isdir(part))

    def follow(self) -> NoReturn:
        with closing(changes := Changes()):
            self._changes = changes
            while True:
                self._watching, started = True, time.monotonic()
                try:
                    self.sweep()
                except Unreachable as error:
                    self._warn(f"{error}. Trying again")
                    self._live.clear()
                pause = limits.FEED_SWEEP_SECONDS if self._watching else _UNWATCHED_SECONDS
                due = time.monotonic() + max(pause, 20 * min(time.monotonic() - started, 3))
                while (left := due - time.monotonic()) > 0 and (changed := changes.wait(left)) is not None:
                    self._read_changed(changed)
                    time.sleep(_PAUSE_SECONDS)

    def _read_changed(self, paths: Sequence[str]) -> None:
        storage = PackStorage()
        for path in paths:
            entry = marked(Entry(path, aside=os.path.basename(path).startswith(".")))
            if _is_read(entry) and (stamp := storage.stamp(path)):
                source = next(source for source in self._sources if path.startswith(os.path.join(source, "")))
                self._read(source, entry, stamp, storage)
        self._commit()

    def _walk(self, source: str, storage: PackStorage) -> Iterator[Entry]:
        if storage.split(source)[0]:
            yield Entry(source, EntryKind.PACK)
        elif is_url(source):
            yield from filter(_is_read, list(storage.walk(source)))
        else:
            yield from self._walk_folder(Subfolder(source, aside=False), storage)

    def _walk_folder(self, folder: Subfolder, storage: PackStorage) -> Iterator[Entry]:
        # Before it is listed, so that nothing is missed. Readers can pass through a data folder, and not list it.
        if self._changes and not self._changes.watch(folder.name) and not os.path.isdir(f"{folder.name}/records"):
            self._watching = False
        for found in contents(folder):
            if isinstance(found, Subfolder):
                yield from () if found.aside else self._walk_folder(found, storage)
            elif found.kind is EntryKind.UNLISTED and os.path.basename(found.name) != "lost+found":
                self._report(f"{found.name} cannot be read ({found.error})")
            elif _is_read(entry := marked(found)):
                yield entry

    def _read(self, source: str, entry: Entry, stamp: str, storage: PackStorage) -> None:
        record = None
        try:
            if entry.kind is EntryKind.PACK:
                for member in filter(_is_read, storage.walk(entry.name)):
                    self._deliver(member.name, storage, live=False)
            else:
                record = self._deliver(entry.name, storage, live=not is_url(entry.name))
        except _SinkFailed as failed:
            raise failed.error from None
        except FileNotFoundError:
            return  # just archived
        except OSError as error:
            self._live.pop(entry.name, None)
            self._report(f"{entry.name} cannot be read ({error.strerror})")
            return
        self._cursor.note(source, entry.name[len(source) :], stamp, record)

    def _deliver(self, name: str, storage: PackStorage, *, live: bool) -> bytes | None:
        """Returns the record's id."""
        if not self._only(name):
            return None
        if live and (kept := self._live.pop(name, None)):
            with storage.open(name) as file:
                if kept[0].resumes(file, position := self._cursor.position(kept[0].record)):
                    return self._send(name, *kept, kept[0].read(file), position, live=live)
        with storage.open(name) as file:
            if not (tail := Tail.of(file)):
                self._report(f"{name} does not start as a record, and is passed over")
                return None
        position = self._cursor.position(tail.record)
        while True:
            with storage.open(name) as file:
                sink, batches = self._sink.start(tail.summary), tail.read(file, position.lines)
                for batch in batches if position.lines else ():
                    if sink.recall:
                        sink.recall(steps_of(batch))
                    if tail.lines == position.lines:
                        break
                if not position.lines or tail.last == position.last:
                    return self._send(name, tail, sink, batches, position, live=live)
            if tail.lines < position.lines and tail.last in position.ends:
                return tail.record  # a copy from before the session went on
            # A crash took back lines that were not yet synced, or this is another copy. Those that are the same
            # have the same ids.
            position = Position(ends=position.ends)
            tail.rewind()

    def _send(
        self, name: str, tail: Tail, sink: RecordSink, batches: Iterator[LineBatch], position: Position, *, live: bool
    ) -> bytes:
        for batch in batches:
            try:
                for line in tail.checked(batch, position):
                    sink.add(line)
                self._cursor.advance(tail.record, position)
                self._uncommitted += len(batch.raws)
                if self._uncommitted >= _COMMIT_LINES:
                    self._commit()
            except OSError as error:
                raise _SinkFailed(error) from None
        if live and self._changes and not position.closed:
            self._live[name] = tail, sink
            if len(self._live) > limits.FEED_LIVE_RECORDS:
                self._live.popitem(last=False)
        return tail.record

    def _commit(self) -> None:
        if self._uncommitted:
            self._sink.deliver()
        self._cursor.commit()
        self._uncommitted = 0

    def _report(self, problem: str) -> None:
        if problem not in self.problems:
            self.problems.add(problem)
            self._warn(problem)


class _SinkFailed(Exception):
    """Keeps the sink's error from passing for a file's."""

    def __init__(self, error: OSError) -> None:
        self.error = error


def _is_read(entry: Entry) -> bool:
    return not entry.aside and (
        entry.kind is EntryKind.PACK or (entry.kind is EntryKind.FILE and is_record(entry.name))
    )
