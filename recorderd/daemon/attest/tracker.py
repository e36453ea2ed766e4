"""Tracks which heads still need a witness statement or a timestamp. A head is sent only once its lines are on disk.

A record that may lack a statement or token has an empty file of its name under `unvouched/`, so a daemon that
starts finds its backlog without reading every record.
"""

import asyncio
import os
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from itertools import islice

import structlog

from recorderd.daemon.attest.attester import Attester
from recorderd.daemon.attest.submissions import Submission, TrackedRecord
from recorderd.daemon.config import Config
from recorderd.daemon.store.committer import Committer
from recorderd.daemon.store.open_records import OpenRecords
from recorderd.daemon.store.record import Record, WriteBatch
from recorderd.daemon.store.recovery import UnusableRecord, first_label
from recorderd.daemon.store.session_records import SessionRecords
from recorderd.daemon.tenant import Owner
from recorderd_durable import files
from recorderd_format import limits, names
from recorderd_format.errors import RecorderdError
from recorderd_format.lines import now_ms, session_fp
from recorderd_format.statements import Head

log = structlog.get_logger()

_CATCH_UP_AT_ONCE = 32  # records that share a round; one a round would fall behind on a busy daemon
_FEW = 8  # records of one owner; when the queues are full, those with more give way first


class AttestationTracker:
    def __init__(self, config: Config, records: OpenRecords, sessions: SessionRecords, committer: Committer) -> None:
        self._records = records
        self._committer = committer
        self._folder = config.folder
        self._marks = config.folder.unvouched
        self._config = config
        self._attesters_label = config.attesters
        self._wait = config.witness_wait_ms / 1000
        self._loop = asyncio.get_running_loop()
        self._tracked: dict[str, TrackedRecord] = {}  # by file name
        self._per_owner: Counter[Owner] = Counter()
        self.attesters: list[Attester] = []
        # Imported only if needed: the HTTP library is most of a daemon's start-up.
        if config.witnesses:
            from recorderd.daemon.attest.witness import WitnessAttester

            self.attesters += [WitnessAttester(url, config.folder, sessions.supersede) for url in config.witnesses]
        if config.authorities:
            from recorderd.daemon.attest.timestamp import TimestampAttester

            self.attesters += [TimestampAttester(url, config.folder, config.tsa_interval) for url in config.authorities]
        self.witnesses = self.attesters[: len(config.witnesses)]
        self._left_on_disk = bool(self.attesters)
        if self.attesters:
            files.make_dir(self._marks)
            records.on_opened.subscribe(self._track)
            committer.on_durable.subscribe(self._durable)
            records.on_released.subscribe(self._released)
        for attester in self.attesters:
            attester.on_progress.subscribe(self._progress)

    def _track(self, record: Record) -> None:
        """Mark the record before anything is written to it."""
        if record.attesters not in (None, self._attesters_label):
            return  # its head is not for these parties
        if tracked := self._tracked.get(record.name):
            tracked.released = False
            return
        head = Head(record.keys.key.public_key, session_fp(record.session), 0, "")
        tracked = self._tracked[record.name] = TrackedRecord(record.name, record.keys.key, head, record.owner)
        self._per_owner[record.owner] += 1
        tracked.submissions = [Submission(tracked) for _ in self.attesters]
        tracked.inherited = self._mark(record.name)

    def _mark(self, name: str) -> bool:
        """True if it was marked already."""
        try:
            os.close(os.open(f"{self._marks}/{name}", os.O_CREAT | os.O_EXCL, 0o600))
        except FileExistsError:
            return True
        except OSError:
            pass  # without its mark the record is still attested, unless we die first
        return False

    def _durable(self, record: Record, batch: WriteBatch) -> None:
        if not (tracked := self._tracked.get(record.name)):
            return
        tracked.head = Head(tracked.head.recorder_key, tracked.head.session_fp, batch.count, batch.head)
        tracked.tenant = record.tenant
        for attester, submission in self._submissions(tracked):
            if tracked.inherited:
                attester.inherit(
                    submission, closed=bool(record.closed_by), age=max(0, now_ms() - record.time_ms) / 1000
                )
            if batch.lines:
                attester.lines_durable(submission, batch)
        tracked.inherited = False

    def _released(self, record: Record) -> None:
        if not (tracked := self._tracked.get(record.name)):
            return
        tracked.released, tracked.size = True, record.file.size
        self._mark(record.name)  # a daemon that had the record before us may have taken its mark away since
        self._progress(tracked)
        full = len(self._tracked) > limits.AWAITED_RECORDS * (1 if self._per_owner[tracked.owner] > _FEW else 2)
        if record.name in self._tracked and (tracked.inherited or full):
            self._left_on_disk |= not tracked.inherited
            self._drop(tracked)

    def _submissions(self, tracked: TrackedRecord) -> Iterator[tuple[Attester, Submission]]:
        return zip(self.attesters, tracked.submissions, strict=True)

    def _drop(self, tracked: TrackedRecord) -> None:
        del self._tracked[tracked.name]
        self._per_owner[tracked.owner] -= 1
        if not self._per_owner[tracked.owner]:
            del self._per_owner[tracked.owner]
        for attester, submission in self._submissions(tracked):
            attester.cancel(submission)

    async def catch_up(self) -> None:
        """Send the heads that an earlier daemon left without a statement or token."""
        left = self._left_over()
        while some := list(islice(left, _CATCH_UP_AT_ONCE)):
            await asyncio.gather(*map(self._catch_up_on, some))
            await asyncio.sleep(0.001)

    async def _catch_up_on(self, name: str) -> None:
        was_open = name in self._records
        try:
            if self._may_catch_up(name):
                record = self._records.named(name)
                await self._committer.durable(record)
                if not was_open and record.flushed:
                    self._records.release(record)
        except FileNotFoundError:
            if any((marks / name).exists() for marks in (self._folder.open, self._folder.closed)):  # it had lines
                log.warning("a record was moved or deleted, and may lack its last statement or token", record=name)
            self._unmark(name)
        except (OSError, RecorderdError, UnusableRecord):
            pass  # it stays marked, for the next start

    def _may_catch_up(self, name: str) -> bool:
        label = first_label(f"{self._config.folder.records}/{name}", names.ATTESTERS)
        return label == self._attesters_label or (label is None and not self._config.per_session)

    def _left_over(self) -> Iterator[str]:
        """The marked records that are in no queue, while there is room for them."""
        if not self._left_on_disk or len(self._tracked) > limits.AWAITED_RECORDS / 2:
            return
        self._left_on_disk = False
        with os.scandir(self._marks) as marks:
            for mark in marks:
                if len(self._tracked) >= limits.AWAITED_RECORDS:
                    self._left_on_disk = True
                    return
                if mark.name not in self._tracked:
                    yield mark.name

    def _unmark(self, name: str) -> None:
        with suppress(OSError):
            os.unlink(f"{self._marks}/{name}")

    def when_witnessed(self, name: str, count: int, then: Callable[[], None]) -> None:
        """Call `then` once every witness has covered `count` lines, or the configured wait is up."""
        if not (tracked := self._tracked.get(name)):
            then()
            return

        def time_up() -> None:
            tracked.waiters.remove(waiter)
            then()

        waiter = count, then, self._loop.call_later(self._wait, time_up)
        tracked.waiters.append(waiter)
        for attester, submission in zip(self.witnesses, tracked.submissions, strict=False):
            attester.hurry(submission, first=True)
        self._progress(tracked)

    def _progress(self, tracked: TrackedRecord) -> None:
        if tracked.waiters:
            covered = min(submission.covered for submission in tracked.submissions[: len(self.witnesses)])
            ready = [waiter for waiter in tracked.waiters if waiter[0] <= covered]
            tracked.waiters = [waiter for waiter in tracked.waiters if waiter[0] > covered]
            for _, then, timer in ready:
                timer.cancel()
                then()
        finished = tracked.released and all(each.done and not each.refused for each in tracked.submissions)
        if finished and not tracked.inherited and self._tracked.get(tracked.name) is tracked:
            self._drop(tracked)
            if not self._went_on_elsewhere(tracked):
                self._unmark(tracked.name)

    def _went_on_elsewhere(self, tracked: TrackedRecord) -> bool:
        """A daemon that stops still waits for answers while its successor writes. The mark is then the successor's."""
        try:
            return os.stat(f"{self._folder.records}/{tracked.name}").st_size > tracked.size
        except OSError:
            return False

    def backlog(self, attester: Attester) -> int:
        """How many records wait for it."""
        index = self.attesters.index(attester)
        return sum(not tracked.submissions[index].done for tracked in self._tracked.values())

    async def flush(self, seconds: float, only: Collection[str] | None = None) -> list[str]:
        """Wait for outstanding statements and tokens. Returns a sentence for each that is still missing."""
        records = [self._tracked[name] for name in (self._tracked if only is None else only) if name in self._tracked]
        submissions = [pair for tracked in records for pair in self._submissions(tracked)]
        deadline = self._loop.time() + seconds
        for attester in self.attesters:
            attester.backoff.urgent += 1
        try:
            for attester, submission in submissions:
                attester.hurry(submission, first=only is not None)
            waiting = [submission for _, submission in submissions]
            while (waiting := [each for each in waiting if not each.done]) and self._loop.time() < deadline:
                await asyncio.sleep(0.005 + len(waiting) / 100_000)
        finally:
            for attester in self.attesters:
                attester.backoff.urgent -= 1
        return [_missing(attester, each) for attester, each in submissions if each.refused or not each.done]

    async def aclose(self) -> None:
        for attester in self.attesters:
            await attester.close()


def _missing(attester: Attester, submission: Submission) -> str:
    if submission.refused:
        return f"{submission.record.name}: the {attester.kind} {attester.url} knows another head of this record"
    lines = f"lines {submission.covered} to {submission.wanted - 1}" if submission.covered else "any line"
    cause = attester.last_error or "no answer yet"
    return f"{submission.record.name}: nothing from the {attester.kind} {attester.url} for {lines} ({cause})"
