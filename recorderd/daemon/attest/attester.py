"""The queue of one witness or authority. Each has its own, so a slow or dead one delays no other."""

import asyncio
import time
from abc import ABC, abstractmethod

import structlog

from recorderd.daemon.attest.retry import Backoff
from recorderd.daemon.attest.submissions import FairQueue, Submission, TrackedRecord
from recorderd.daemon.signals import Signal
from recorderd.daemon.store import torn_tail
from recorderd.daemon.store.record import WriteBatch
from recorderd.daemon.tenant import Tenant
from recorderd.datadir.layout import DataFolder
from recorderd_format.errors import BadData, Unreachable
from recorderd_format.statements import Head

log = structlog.get_logger()


class Attester(ABC):
    kind: str
    suffix: str
    concurrency: int
    max_retry_delay: float

    def __init__(self, url: str, folder: DataFolder) -> None:
        from recorderd_net.http_client import http_session  # slow to import, and many daemons have no attester

        self.url = url
        self._http = http_session()
        self.last_error = ""  # until the next success
        self.backoff = Backoff(self.max_retry_delay, self._dispatch)
        self.on_progress = Signal[TrackedRecord]()
        self.on_stored = Signal[Tenant, int]()  # with the bytes that it took
        self.on_attested = Signal[float]()  # with the lag in seconds
        self.on_failure = Signal[()]()
        self._folder = folder
        self._loop = asyncio.get_running_loop()
        self._priority, self._normal = FairQueue(), FairQueue()
        self._requests: set[asyncio.Task[None]] = set()

    @abstractmethod
    def lines_durable(self, submission: Submission, batch: WriteBatch) -> None:
        """Lines have reached the disk: `schedule` them, or not."""

    @abstractmethod
    def resume(self, submission: Submission, *, closed: bool) -> None:
        """An earlier daemon may have left this record's last lines uncovered."""

    @abstractmethod
    async def attest(self, submission: Submission, head: Head) -> bytes | None:
        """One try. The checked line for the companion file, or None to give up on this head."""

    def still_useful(self, submission: Submission) -> bool:
        return True

    async def close(self) -> None:
        for request in self._requests:
            request.cancel()
        self._priority, self._normal = FairQueue(), FairQueue()
        await asyncio.gather(*self._requests, return_exceptions=True)
        await self._http.close()

    def schedule(self, submission: Submission, delay: float = 0, *, priority: bool = False) -> None:
        now = time.monotonic()
        if submission.done:
            submission.wanted_since = now
        submission.wanted, submission.wanted_at = submission.record.head.lines, now
        submission.priority |= priority
        if not submission.failures:
            self._queue(submission, delay)

    def prioritize(self, submission: Submission) -> None:
        self.backoff.cut_short()
        if not submission.done:
            submission.priority = True
            self._queue(submission, 0)

    def cancel(self, submission: Submission) -> None:
        submission.wanted = 0
        self._unqueue(submission)

    def _unqueue(self, submission: Submission) -> None:
        if submission.timer:
            submission.timer.cancel()
            submission.timer = None
        self._priority.discard(submission)
        self._normal.discard(submission)

    def _queue(self, submission: Submission, delay: float) -> None:
        """Never later than it is queued for already."""
        due = time.monotonic() + delay
        if submission.in_flight:
            submission.due = min(submission.due, due)
        elif submission in self._priority or (submission in self._normal and not submission.priority):
            pass
        elif delay <= 0 or submission in self._normal:
            self._unqueue(submission)
            (self._priority if submission.priority else self._normal).add(submission)
            self._dispatch()
        elif not submission.timer or due < submission.due:
            self._unqueue(submission)
            submission.timer, submission.due = self._loop.call_later(delay, self._queue, submission, 0), due

    def _dispatch(self) -> None:
        # While it fails, one request at a time finds out whether it is back.
        while not self.backoff.pause and len(self._requests) < (1 if self.backoff.failures else self.concurrency):
            queue = self._priority or self._normal
            if not queue:
                return
            submission = queue.take()
            if not self.still_useful(submission):
                submission.wanted = submission.covered
                self._loop.call_soon(self.on_progress.emit, submission.record)
                continue
            submission.in_flight, submission.due = True, float("inf")
            request = self._loop.create_task(self._submit(submission))
            self._requests.add(request)
            request.add_done_callback(self._request_done)

    def _request_done(self, request: asyncio.Task[None]) -> None:
        self._requests.discard(request)
        if not request.cancelled():
            self._dispatch()

    async def _submit(self, submission: Submission) -> None:
        """The head is taken now, so all the lines that came while the submission waited share one request."""
        head, started = submission.record.head, time.monotonic()
        priority, submission.priority = submission.priority, False
        try:
            if line := await self.attest(submission, head):
                await asyncio.to_thread(self._store, submission.record.name, line)
                if submission.record.tenant:
                    self.on_stored.emit(submission.record.tenant, len(line) + 1)
        except Exception as error:  # whatever a server sends, the queue goes on
            submission.priority |= priority
            submission.due = time.monotonic() + self._failed(submission, error)
        else:
            if self.backoff.failures and line:
                log.info(f"the {self.kind} answers again", url=self.url)
            self.on_attested.emit(time.monotonic() - submission.wanted_since)
            submission.covered, submission.wanted_since, submission.failures = head.lines, started, 0
            submission.refused = not line
            self.backoff.failures, self.last_error = 0, ""
        submission.in_flight = False
        if not submission.done:
            self._queue(submission, min(submission.due - time.monotonic(), self.max_retry_delay))
        self.on_progress.emit(submission.record)

    def _failed(self, submission: Submission, error: Exception) -> float:
        """Returns how long this submission waits, besides any pause of the whole attester."""
        self.on_failure.emit()
        self.last_error = str(error) if isinstance(error, BadData | Unreachable | OSError) else repr(error)
        if self.backoff.failed(error):
            log.warning(f"the {self.kind} failed; will try again", url=self.url, cause=self.last_error)
        if isinstance(error, Unreachable):
            return 0
        submission.failures += 1
        return self.backoff.delay(submission.failures)

    def _store(self, name: str, line: bytes) -> None:
        with torn_tail.open_companion(self._folder, name, self.suffix) as file:
            if line not in file.read(max(0, file.size - 4096), 4096):  # a witness answers a repeat as before
                file.append(line + b"\n")
            file.sync()
