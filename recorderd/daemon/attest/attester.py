"""The requests to one witness or authority. Each has its own queue, so a slow or dead one delays no other."""

import asyncio
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from math import inf

import structlog

from recorderd.daemon.attest.companions import CompanionLine, CompanionWriter
from recorderd.daemon.attest.retry import MOST_REQUESTS, SHORT_DELAY, Backoff, Latency
from recorderd.daemon.attest.submissions import Submission, SubmissionQueue, TrackedRecord
from recorderd.daemon.signals import Signal
from recorderd.daemon.store.record import WriteBatch
from recorderd.daemon.tenant import Tenant
from recorderd.datadir.layout import DataFolder
from recorderd_format import limits
from recorderd_format.errors import BadData, Unreachable
from recorderd_format.statements import Head

log = structlog.get_logger()

_SOON = 1.0  # seconds; the longest that a new head waits because of its record's earlier requests
_BEHIND_SECONDS = 1.0  # a head has waited this long for its turn, though the party answers
_CATCH_UP_SECONDS = 0.5  # from the last such answer, all connections are used


@dataclass(eq=False, slots=True)
class _Request:
    submissions: list[Submission]
    heads: list[Head]  # as of its sending, so all the lines that came while a submission waited share it
    sent_at: float


class Attester(ABC):
    kind: str

    def __init__(self, url: str, folder: DataFolder) -> None:
        from recorderd_net.http_client import http_session  # slow to import, and many daemons have no attester

        self.url = url
        self._http = http_session()
        self.last_error = ""  # until the next success
        self.backoff = Backoff(self._dispatch)
        self.on_progress = Signal[TrackedRecord]()
        self.on_stored = Signal[Tenant, int]()  # with the bytes that it took
        self.on_attested = Signal[float]()  # with the lag in seconds
        self.on_failure = Signal[()]()
        self.on_behind = Signal[()]()  # for each answer that comes while heads wait too long for their turn
        self._folder = folder
        self._loop = asyncio.get_running_loop()
        self._ready = SubmissionQueue()
        self._latency = Latency()
        self._writer = CompanionWriter(folder, self._stored)
        self._active: dict[_Request, asyncio.Task[None]] = {}
        self._stalled: dict[_Request, asyncio.Task[None]] = {}  # sent again, though an answer would still count
        self._closed = False
        self._answered_at = self._store_failed_at = self._behind_until = -inf

    @abstractmethod
    def lines_durable(self, submission: Submission, batch: WriteBatch) -> None:
        """Lines have reached the disk: `schedule` them, or not."""

    @abstractmethod
    def resume(self, submission: Submission, *, closed: bool) -> None:
        """An earlier daemon may have left this record's last lines uncovered."""

    @abstractmethod
    async def attest(self, submissions: Sequence[Submission], heads: Sequence[Head]) -> Sequence[CompanionLine | None]:
        """One try. For each head its line, or None to give up on it."""

    def request_size(self) -> int:
        """How many of the ready submissions the next request takes. With 0, see to a later `_dispatch`."""
        return 1

    def sending(self, submission: Submission, now: float) -> None:
        """Its head has been taken for a request. Lines that come from now on are for the next."""
        submission.in_flight, submission.due = True, inf

    async def close(self) -> None:
        self._closed = True
        requests = [*self._active.values(), *self._stalled.values()]
        for request in requests:
            request.cancel()
        await asyncio.gather(*requests, return_exceptions=True)
        await self._writer.finish()
        await self._http.close()

    def schedule(self, submission: Submission, delay: float = 0) -> None:
        if not submission.unanswered:
            submission.wanted_since = time.monotonic()
        submission.wanted = submission.record.head.lines
        self.backoff.head_wanted()
        self._queue(submission, max(delay, _SOON) if submission.failures else delay)

    def inherit(self, submission: Submission, *, closed: bool, age: float) -> None:
        """`resume` a record whose last line is `age` seconds old. An old backlog gives way to new heads."""
        self.resume(submission, closed=closed)
        if submission.unanswered:
            submission.wanted_since = time.monotonic() - age
            self.backoff.head_inherited(submission.wanted_since)

    def hurry(self, submission: Submission, *, first: bool) -> None:
        """Somebody waits for it. With `first`, it goes before the others."""
        if submission.unanswered:
            self.backoff.head_wanted(urgent=True)
            submission.priority |= first
            self._queue(submission, 0)

    def cancel(self, submission: Submission) -> None:
        submission.wanted = 0
        self._unqueue(submission)

    def _unqueue(self, submission: Submission) -> None:
        if submission.timer:
            submission.timer.cancel()
            submission.timer = None
        self._ready.discard(submission)

    def _queue(self, submission: Submission, delay: float) -> None:
        """Never later than it is queued for already."""
        due = time.monotonic() + delay
        if submission.in_flight:
            submission.due = min(submission.due, due)
        elif submission in self._ready:
            self._ready.add(submission)  # its priority may have risen
        elif delay <= 0:
            self._unqueue(submission)
            self._ready.add(submission, failed=bool(submission.failures))
            self._dispatch()
        elif not submission.timer or due < submission.due:
            self._unqueue(submission)
            submission.timer, submission.due = self._loop.call_later(delay, self._queue, submission, 0), due

    def _dispatch(self) -> None:
        failing = bool(self.backoff.failures)  # then one request at a time finds out whether it is back
        at_once = MOST_REQUESTS if time.monotonic() < self._behind_until else self._latency.requests_at_once
        while self._ready and len(self._active) < (1 if failing else at_once):
            if self.backoff.pause or self._closed or self._writer.congested or not (size := self.request_size()):
                return
            now = time.monotonic()
            taken = [self._ready.take(now, probing=failing) for _ in range(size)]
            for submission in taken:
                self.sending(submission, now)
            request = _Request(taken, [submission.record.head for submission in taken], now)
            self._active[request] = self._loop.create_task(self._submit(request))

    async def _submit(self, request: _Request) -> None:
        patience = SHORT_DELAY if self.backoff.failures else self._latency.patience
        timer = self._loop.call_later(patience, self._stall, request)
        try:
            attestations = await self.attest(request.submissions, request.heads)
        except Exception as error:  # whatever a server sends, the queue goes on
            if request in self._active:
                self._failed(request, error)
        else:
            self._answered(request, attestations)
        finally:
            timer.cancel()
            self._stalled.pop(request, None)
        self._dispatch()

    def _stall(self, request: _Request) -> None:
        """Its heads are sent again, but it goes on: the party may only be slow."""
        self._stalled[request] = self._active[request]
        if len(self._stalled) > limits.STALLED_REQUESTS:
            self._stalled.pop(next(iter(self._stalled))).cancel()
        if self._answered_at < request.sent_at:
            self._failed(request, Unreachable(f"the {self.kind} {self.url} has not answered yet"))
        else:  # it answers others, which need not wait
            self._hand_back(request, alone=False)
            self._dispatch()

    def _failed(self, request: _Request, error: Exception) -> None:
        self._note(error)
        if self.backoff.failed(error, min(each.wanted_since for each in request.submissions), request.sent_at):
            log.warning(f"the {self.kind} failed; will try again", url=self.url, cause=self.last_error)
        self._hand_back(request, alone=not isinstance(error, Unreachable))

    def _hand_back(self, request: _Request, *, alone: bool) -> None:
        del self._active[request]
        for submission in request.submissions:
            submission.in_flight = False
            if submission.unanswered and alone:
                self._retry_alone(submission)
            elif submission.unanswered:
                self._ready.add(submission, failed=True)

    def _note(self, error: Exception) -> None:
        self.on_failure.emit()
        self.last_error = str(error) if isinstance(error, BadData | Unreachable | OSError) else repr(error)

    def _retry_alone(self, submission: Submission) -> None:
        submission.failures += 1
        self._queue(submission, self.backoff.delay(submission.failures, submission.wanted_since))

    def _answered(self, request: _Request, attestations: Sequence[CompanionLine | None]) -> None:
        now, ours = time.monotonic(), self._active.pop(request, None)  # a stalled request has handed its heads on
        if self.backoff.failures and any(attestations):
            log.info(f"the {self.kind} answers again", url=self.url)
        self._answered_at = now
        self.backoff.answered()
        self._latency.answered(now - request.sent_at)
        if self._ready and now > self._ready.first().wanted_since + _BEHIND_SECONDS:
            self._behind_until = now + _CATCH_UP_SECONDS
            self.on_behind.emit()
        for submission, head, attestation in zip(request.submissions, request.heads, attestations, strict=True):
            if not ours and submission.done and submission.record.released:
                continue  # the record may have been moved since
            if head.lines > submission.answered:
                self.on_attested.emit(now - submission.wanted_since)
                submission.answered, submission.wanted_since = head.lines, request.sent_at
                submission.refused = not attestation
            if ours:
                submission.in_flight = False
            if not submission.unanswered:
                submission.priority = False
                self._unqueue(submission)
            elif ours:  # as a timer, so that a batch's records are all back before the next request is made up
                self._queue(submission, max(0.001, min(submission.due - now, _SOON)))
            submission.unstored += 1
            if attestation:
                self._writer.add(submission, attestation)
            else:
                self._stored(submission, head.lines, 0)

    def _stored(self, submission: Submission, lines: int, size: int | Exception) -> None:
        submission.unstored -= 1
        if isinstance(size, Exception):
            self._note(size)
            if time.monotonic() > self._store_failed_at + 60:
                self._store_failed_at = time.monotonic()
                log.error(
                    f"cannot store what the {self.kind} sent; will ask again", url=self.url, cause=self.last_error
                )
            submission.answered = submission.covered
            if submission.unanswered:
                self._retry_alone(submission)
        else:
            submission.covered, submission.failures = max(submission.covered, lines), 0
            if not self.backoff.failures:
                self.last_error = ""
            if submission.record.tenant:
                self.on_stored.emit(submission.record.tenant, size)
        self.on_progress.emit(submission.record)
        self._dispatch()
