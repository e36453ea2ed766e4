"""The records whose files this daemon holds. Opens them, notices if one is displaced, and releases idle ones."""

import asyncio
import os
import time
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import takewhile

import structlog

from recorderd.daemon.config import Config
from recorderd.daemon.signals import Signal
from recorderd.daemon.store import recovery, torn_tail
from recorderd.daemon.store.committer import Committer
from recorderd.daemon.store.marks import Marks
from recorderd.daemon.store.record import Record, WriteBatch
from recorderd.daemon.store.record_file import Displaced, RecordFile
from recorderd.daemon.store.recovery import UnusableRecord
from recorderd.daemon.tenant import Tenant
from recorderd.datadir.keys import Keyring
from recorderd_durable import files
from recorderd_format import names

log = structlog.get_logger()

IDLE_SECONDS = 10  # then the lock is given up, so that another daemon can resume the session


class OpenRecords:
    def __init__(self, config: Config, keyring: Keyring, committer: Committer, marks: Marks, most: int) -> None:
        self.on_opened = Signal[Record]()  # before anything is written to it
        self.on_released = Signal[Record]()
        self._config = config
        self._dir = str(config.folder.records)
        self._dir_status = os.stat(self._dir)
        self._marks = marks
        self.was_closed = marks.was_closed
        self._keyring = keyring
        self._committer = committer
        self._most = most
        self._uid = os.geteuid()
        self._open: OrderedDict[str, Record] = OrderedDict()  # by file name, the one idle longest first
        self._answered: dict[str, int] = {}  # the lines that each displaced record had
        self.vanished = 0  # open records that were moved, deleted or cut short
        committer.on_displaced.subscribe(self._displaced)

    def __len__(self) -> int:
        return len(self._open)

    def __contains__(self, name: str) -> bool:
        return name in self._open

    def get(self, name: str) -> Record | None:
        return self._open.get(name)

    def knows(self, name: str) -> bool:
        """It is open, or was until its file was displaced."""
        return bool(self._unbroken(name)) or name in self._answered

    def of(self, tenant: Tenant) -> Iterator[str]:
        """Its manifest's names, less those that a daemon for another run took between their listing and making."""
        for name in tenant.manifest or ():
            boundary: object = tenant.boundary
            if not name.startswith(names.BOUNDARY_PREFIX):
                with suppress(OSError, UnusableRecord):
                    boundary = recovery.first_label(f"{self._dir}/{name}", names.BOUNDARY)
            if boundary == tenant.boundary:
                yield name

    def touch(self, record: Record) -> None:
        record.used_at = time.monotonic()
        self._open.move_to_end(record.name)

    def create_file(self, name: str) -> RecordFile:
        """For a new record, which the caller must `register`."""
        self._make_room()
        create = partial(RecordFile, f"{self._dir}/{name}", mode=torn_tail.FILE_MODE, fresh=True)
        try:
            return create()
        except FileNotFoundError:
            self._restore_folder()
            return create()

    def named(self, name: str) -> Record:
        """Raises `UnusableRecord` or `OSError`."""
        if record := self._unbroken(name):
            return record
        self._make_room()
        record = recovery.reopen(self._config.folder, name, self._keyring, self._uid)
        try:
            if record.durable_count < self._answered.get(name, 0):  # a witness may know the lines that it lacks
                raise UnusableRecord("damaged")
            tails = torn_tail.unnoted(self._config.folder, name)
        except BaseException:
            record.file.close()
            raise
        self._answered.pop(name, None)
        self.register(record)
        self._record_torn_tails(record, tails)
        return record

    def _unbroken(self, name: str) -> Record | None:
        """The open record, unless a write to it failed: then only its file can say what it holds."""
        record = self._open.get(name)
        if record and record.broken:
            record.file.settle()
            self.release(record)
            return None
        return record

    def mark(self, record: Record, _: WriteBatch) -> None:
        """Once its lines are on disk. A closed record is released as well."""
        if record.closed_by and record.flushed:
            self._marks.mark_closed(record.name)
            self.release(record)
        elif not record.marked and record.tenant:
            record.marked = True
            self._marks.mark_open(record.name)

    def check_in_place(self, name: str) -> None:
        """Notice a displaced record that has no event to write."""
        record = self._open.get(name)
        if record and record.flushed and record.durable_count and not record.broken:
            try:
                record.file.confirm()
            except Displaced as displaced:
                self._displaced(record, displaced)
            except OSError:
                pass  # the next write finds out

    async def check_all_in_place(self) -> None:
        self._restore_folder()
        for number, name in enumerate(list(self._open)):
            self.check_in_place(name)
            if number % 256 == 255:
                await asyncio.sleep(0)

    def _displaced(self, record: Record, displaced: Displaced) -> None:
        """Only the file at its path can say how the session goes on."""
        record.broken, self._answered[record.name] = True, record.durable_count
        self.release(record)
        if not displaced.whole:
            self.vanished += 1
            self._committer.failed(displaced, record.name)

    def _restore_folder(self) -> None:
        """Make `records/` again if it was deleted, for the same readers. Never the data folder: its keys are gone."""
        with suppress(OSError):
            os.mkdir(self._dir, 0o700)
            files.sync_path(self._config.folder.root)
            log.error("the folder of records was deleted, and has been made again", path=self._dir)
            os.chown(self._dir, -1, self._dir_status.st_gid)
            os.chmod(self._dir, self._dir_status.st_mode)

    def _record_torn_tails(self, record: Record, tails: list[torn_tail.TornTail]) -> None:
        was_closed_by = record.closed_by
        for tail in tails:
            log.warning("a torn tail was set aside", record=record.name, file=tail.kind, bytes=tail.size)
            record.add({"event": names.TORN_TAIL}, {names.TORN_FILE: tail.kind, names.TORN_BYTES: tail.size})
        if tails and was_closed_by:
            record.close("stragglers")

        def on_disk(error: OSError | None) -> None:
            for tail in () if error else tails:
                with suppress(OSError):
                    torn_tail.noted(tail)

        if record.batch.lines:
            self._committer.commit(record, on_disk)

    def register(self, record: Record) -> None:
        self._open[record.name] = record
        record.used_at = time.monotonic()
        self.on_opened.emit(record)

    def _make_room(self) -> None:
        if len(self._open) >= self._most:
            idle = next((record for record in self._open.values() if record.flushed), None)
            if not idle:
                raise OSError("too many records are being written at once")
            self._release_in_place(idle)

    async def release_idle(self) -> None:
        since = time.monotonic() - IDLE_SECONDS
        for record in list(takewhile(lambda record: record.used_at < since, self._open.values())):
            if record.flushed and record.used_at < since:
                self._release_in_place(record)
                await asyncio.sleep(0)  # thousands may go idle at once
            elif record.batch.lines and not record.batch.waiters:  # an exception came before their commit
                self._committer.commit(record, lambda _: None)

    def release_all(self) -> None:
        for record in list(self._open.values()):
            self._release_in_place(record)

    def _release_in_place(self, record: Record) -> None:
        """The last chance to complete an older copy that has taken its place."""
        self.check_in_place(record.name)
        self.release(record)

    def release(self, record: Record) -> None:
        """Close the file of a record that is flushed."""
        if self._open.get(record.name) is not record:
            return
        del self._open[record.name]
        with suppress(OSError):
            record.file.settle()
        record.file.close()
        self.on_released.emit(record)
