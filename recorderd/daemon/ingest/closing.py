"""Closes records that their runtime left open, and those that a straggler (an event after the end) reopened."""

import asyncio

import structlog

from recorderd.daemon.store.committer import Committer
from recorderd.daemon.store.marks import Marks
from recorderd.daemon.store.open_records import OpenRecords
from recorderd.daemon.store.record import Record
from recorderd.daemon.store.recovery import UnusableRecord
from recorderd.daemon.store.session_records import SessionRecords
from recorderd.daemon.tenant import Sender, Tenant
from recorderd_format import limits, names
from recorderd_format.admission import Labels
from recorderd_format.errors import RecorderdError
from recorderd_format.lines import Line

log = structlog.get_logger()

_QUIET_SECONDS = 2  # after the last straggler, the record is closed again
_RESUMING = (names.SESSION_START, names.USER_PROMPT)
_ENDED = ("runtime", "stragglers", *names.AFTER_THE_END.values())


class Closer:
    def __init__(self, records: OpenRecords, sessions: SessionRecords, committer: Committer, marks: Marks) -> None:
        self._marks = marks
        self._records, self._sessions = records, sessions
        self._committer = committer
        self._timers: dict[str, asyncio.TimerHandle] = {}  # by file name
        self._ended_at: dict[str, int] = {}  # when each of the latest sessions to end did so

    def add_event(self, record: Record, fields: Line, labels: Labels, at_ms: int) -> int:
        """Add a client's event, which happened at `at_ms`, so that a session that has ended is closed again."""
        event, timer = fields["event"], self._timers.pop(record.name, None)
        if timer:
            timer.cancel()
        closed_by, closed_ms = record.earlier_end or (record.closed_by, record.time_ms)
        record.earlier_end = None
        ended, was_closed = timer or closed_by in _ENDED, closed_by in _ENDED
        if was_closed and record.name not in self._ended_at:
            self._note_end(record.name, closed_ms)
        if ended and event in _RESUMING:  # unless it waited in a spool, and is from before the end
            ended = names.LATE in labels and at_ms < self._ended_at.get(record.name, record.time_ms)
        seq = record.add(fields, labels)
        if event == names.SESSION_END:
            self._note_end(record.name, at_ms)
        elif was_closed and event in names.AFTER_THE_END:
            record.add({"event": names.SESSION_END}, {names.CLOSED_BY: names.AFTER_THE_END[event]})
        elif ended:
            loop = asyncio.get_running_loop()
            self._timers[record.name] = loop.call_later(_QUIET_SECONDS, self._close_again, record.name)
        return seq

    def _note_end(self, name: str, at_ms: int) -> None:
        self._ended_at[name] = max(at_ms, self._ended_at.pop(name, 0))
        if len(self._ended_at) > limits.REMEMBERED_SESSIONS:
            del self._ended_at[next(iter(self._ended_at))]

    def close_stragglers(self) -> None:
        for name in list(self._timers):
            self._close_again(name)

    async def close_all(self, tenant: Tenant, closed_by: str) -> list[str]:
        """Returns the names of all the tenant's records."""
        written = []
        for name in self._records.of(tenant):
            try:
                await self._committer.durable(self._close(name, closed_by))
            except FileNotFoundError:
                if self._marks.is_open(name):  # it was written, and has been moved or deleted
                    self._marks.mark_closed(name)
                continue
            except UnusableRecord as why:
                log.warning("left a record as it is", record=name, why=why.reason)
            written.append(name)
        return written

    async def close_held(self, closed_by: str) -> None:
        """Close the records that this daemon, or one that was killed in its place, was the last to write to."""
        for name in self._marks.held():
            try:
                await self._committer.durable(self._close(name, closed_by))
            except FileNotFoundError:
                self._marks.mark_closed(name)
            except UnusableRecord as why:
                log.warning("left a record as it is", record=name, why=why.reason)
            except (OSError, RecorderdError) as error:  # it stays marked, for the next daemon
                log.warning("cannot close a record", record=name, cause=str(error))

    async def record_nothing_sent(self, sender: Sender) -> None:
        record = self._sessions.for_session(sender, f"sandbox-{sender.tenant.sandbox_id}")
        record.add({"event": names.NOTHING_SENT}, {})
        await self._committer.durable(record)

    def _close_again(self, name: str) -> None:
        try:
            self._committer.commit(self._close(name, "stragglers"), lambda _: None)
        except (OSError, RecorderdError, UnusableRecord) as error:
            log.warning("cannot close a record again", record=name, cause=str(error))

    def _close(self, name: str, closed_by: str) -> Record:
        """End and seal the record unless it is closed. The caller must commit it."""
        if timer := self._timers.pop(name, None):
            timer.cancel()
            closed_by = "stragglers"
        self._records.check_in_place(name)
        record = self._records.named(name)
        record.close(closed_by)
        return record
