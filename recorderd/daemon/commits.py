"""Puts records' batches on disk. All that arrives for a record during one sync shares the next."""

import asyncio
import threading
import time
from collections import deque
from collections.abc import Callable
from queue import SimpleQueue

import structlog

from recorderd.daemon.record import Batch, Record, Waiter
from recorderd.daemon.tally import Tally

log = structlog.get_logger()

_THREADS = 8  # a disk takes several syncs at once; more threads than this gained nothing

_Outcome = tuple[Record, Batch, OSError | None, float]


class Committer:
    def __init__(self, tally: Tally, on_durable: Callable[[Record, Batch], None]) -> None:
        self._tally = tally
        self._on_durable = on_durable
        self._loop = asyncio.get_running_loop()
        self._ready: dict[Record, None] = {}
        self._writing = 0
        self._work: SimpleQueue[tuple[Record, Batch]] = SimpleQueue()
        self._finished: deque[_Outcome] = deque()
        self._collecting = False
        self._threads = 0
        self.failed_at = float("-inf")

    def commit(self, record: Record, waiter: Waiter) -> None:
        """Call `waiter` once all that the record holds now is on disk, or has failed to get there."""
        record.batch.waiters.append(waiter)
        if not record.writing:
            self._schedule(record)

    async def durable(self, record: Record) -> None:
        outcome: asyncio.Future[OSError | None] = self._loop.create_future()
        self.commit(record, lambda error: None if outcome.done() else outcome.set_result(error))
        if error := await outcome:
            raise error

    @property
    def busy(self) -> bool:
        return bool(self._ready or self._writing)

    def _schedule(self, record: Record) -> None:
        if not self._ready:
            self._loop.call_soon(self._start)
        self._ready[record] = None

    def _start(self) -> None:
        ready, self._ready = self._ready, {}
        # With nothing else to do, handing the one sync to a thread would only add two wake-ups.
        alone = len(ready) == 1 and not self._writing
        for record in ready:
            batch = record.writing = record.take_batch()
            self._writing += 1
            if alone:
                self._finish(*_write(record, batch))
                continue
            self._work.put((record, batch))
            if self._threads < min(self._writing, _THREADS):
                self._threads += 1
                threading.Thread(target=self._write_for_ever, name="commit", daemon=True).start()

    def _write_for_ever(self) -> None:
        while True:
            self._finished.append(_write(*self._work.get()))
            if not self._collecting:
                self._collecting = True
                self._loop.call_soon_threadsafe(self._collect)

    def _collect(self) -> None:
        self._collecting = False
        while self._finished:
            self._finish(*self._finished.popleft())

    def _finish(self, record: Record, batch: Batch, error: OSError | None, seconds: float) -> None:
        self._writing -= 1
        record.writing = None
        waiters = batch.waiters
        if error:
            record.broken = True
            waiters += record.take_batch().waiters  # their lines chain onto ones that are gone
            self.failed(error, record.name)
        else:
            self._tally.synced(seconds)
            self._on_durable(record, batch)
            if record.batch.waiters:
                self._schedule(record)
        for waiter in waiters:
            waiter(error)

    def failed(self, error: OSError, name: str) -> None:
        self._tally.write_failures += 1
        if time.monotonic() > self.failed_at + 1:  # a full disk would otherwise flood the log
            log.error("cannot write a record; its hook will spool", record=name, cause=error.strerror or str(error))
            self.failed_at = time.monotonic()


def _write(record: Record, batch: Batch) -> _Outcome:
    started = time.perf_counter()
    try:
        record.file.append(b"".join(batch.lines))
        record.file.sync()
    except OSError as error:
        return record, batch, error, 0
    return record, batch, None, time.perf_counter() - started
