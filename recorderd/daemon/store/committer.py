"""Signs records' batches and puts them on disk, in rounds. All that arrives during one round shares the next.

The event loop waits while a round's files are synced, side by side. One system call does that for most. Threads do it
for new records, whose folder needs a sync too, and for all where the kernel refuses that call.
"""

import asyncio
import os
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import structlog

from recorderd.daemon.signals import Signal
from recorderd.daemon.store.record import Record, Waiter, WriteBatch
from recorderd.daemon.store.record_file import Displaced, folder_stamp
from recorderd_durable.batch_sync import BatchSync
from recorderd_durable.linefile import LineFile

log = structlog.get_logger()

_THREADS = 8  # a disk takes several syncs at once, and more than this gained nothing


class Committer:
    def __init__(self) -> None:
        self.on_durable = Signal[Record, WriteBatch]()  # before the batch's waiters are called
        self.on_displaced = Signal[Record, Displaced]()  # likewise
        self.on_round = Signal[float]()  # with the seconds that it took
        self.on_failure = Signal[()]()
        self._loop = asyncio.get_running_loop()
        self._ready: dict[Record, None] = {}
        self._threads = ThreadPoolExecutor(_THREADS - 1, "commit")
        self._cores = min(len(os.sched_getaffinity(0)), _THREADS)
        self._batch_sync = BatchSync()
        self.failed_at = float("-inf")

    def commit(self, record: Record, waiter: Waiter) -> None:
        """Call `waiter` once all that the record holds now is on disk, or has failed to get there."""
        record.batch.waiters.append(waiter)
        if not self._ready:
            self._loop.call_soon(self.round)
        self._ready[record] = None

    async def durable(self, record: Record) -> None:
        outcome: asyncio.Future[OSError | None] = self._loop.create_future()
        self.commit(record, lambda error: None if outcome.done() else outcome.set_result(error))
        if error := await outcome:
            raise error

    def commit_now(self, record: Record) -> None:
        """Put this record on disk ahead of the next round, or raise."""
        self._ready.pop(record, None)
        if error := self._commit({record: record.take_batch()}).get(record):
            raise error

    def round(self) -> None:
        batches = {record: record.take_batch() for record in self._ready}
        self._ready = {}
        if batches:
            self._commit(batches)

    def _commit(self, batches: dict[Record, WriteBatch]) -> dict[Record, OSError]:
        started = time.perf_counter()
        errors = self._write(batches)
        self.on_round.emit(time.perf_counter() - started)
        for record, error in errors.items():
            record.broken = True
            if isinstance(error, Displaced):
                self.on_displaced.emit(record, error)
            elif not isinstance(error, FileExistsError):  # or another daemon has made it, and the session goes on
                self.failed(error, record.name)
        for record, batch in batches.items():
            if not record.broken:
                record.durable_count = batch.count
                self.on_durable.emit(record, batch)
        for record, batch in batches.items():  # only now, since a waiter may write again
            for waiter in batch.waiters:
                try:
                    waiter(errors.get(record))
                except Exception:
                    log.exception("cannot answer an event", record=record.name)
        return errors

    def _write(self, batches: dict[Record, WriteBatch]) -> dict[Record, OSError]:
        errors: dict[Record, OSError] = {}

        def each(step: Callable[[Record], None], records: Iterator[Record]) -> None:
            for record in records:
                try:
                    step(record)
                except OSError as error:
                    errors[record] = error
                except Exception as error:
                    log.exception("cannot sign or write a record", record=record.name)
                    errors[record] = OSError(type(error).__name__)

        def side_by_side(step: Callable[[Record], None], records: list[Record], threads: int) -> None:
            shared = iter(records)
            helpers = [self._threads.submit(each, step, shared) for _ in records[1:threads]]
            each(step, shared)
            for helper in helpers:
                helper.result()

        # ML-DSA takes long enough to gain from more cores, where Ed25519 does not.
        signers = self._cores if any(record.keys.pq_key for record in batches) else 1
        side_by_side(lambda record: record.write(batches[record]), list(batches), signers)
        written: dict[LineFile, Record] = {record.file: record for record in batches if record not in errors}
        for file, error in self._batch_sync.sync(list(written)).items() if len(written) > 1 else ():
            record = written.pop(file)
            if error:
                errors[record] = error
        side_by_side(lambda record: record.file.sync(), list(written.values()), _THREADS)
        sound = [record for record in batches if record not in errors]
        # One look at their folder spares a look at each file, which is 5% of an event's work. That holds for a single
        # file too: once its times have been read, Linux stores finer ones with the next write.
        stamp = folder_stamp(os.path.dirname(sound[0].file.path)) if sound else None
        each(lambda record: record.file.confirm(stamp), iter(sound))
        return errors

    def failed(self, error: OSError, name: str) -> None:
        self.on_failure.emit()
        if time.monotonic() > self.failed_at + 1:  # a full disk would otherwise flood the log
            log.error("cannot write a record", record=name, cause=error.strerror or str(error))
            self.failed_at = time.monotonic()
