"""Closes records that their runtime left open, and those that a straggler (an event after the end) reopened."""

import asyncio

import structlog

from recorderd.daemon.store.committer import Committer
from recorderd.daemon.store.marks import Marks
from recorderd.daemon.store.open_records import OpenRecords
from recorderd.daemon.store.record import Record
from recorderd.daemon.store.recovery import UnusableRecord
from recorderd.daemon.tenant import Sender, Tenant
from recorderd_format import names
from recorderd_format.errors import RecorderdError

log = structlog.get_logger()

_QUIET_SECONDS = 2  # after the last straggler, the record is closed again
_NO_STRAGGLERS = (names.SESSION_START, names.USER_PROMPT, names.SESSION_END)


class Closer:
    def __init__(self, records: OpenRecords, committer: Committer, marks: Marks) -> None:
        self._marks = marks
        self._records = records
        self._committer = committer
        self._timers: dict[str, asyncio.TimerHandle] = {}  # by file name

    def before_event(self, record: Record, event: str) -> None:
        if timer := self._timers.pop(record.name, None):
            timer.cancel()
        if (timer or record.closed_by in ("runtime", "stragglers")) and event not in _NO_STRAGGLERS:
            loop = asyncio.get_running_loop()
            self._timers[record.name] = loop.call_later(_QUIET_SECONDS, self._close_again, record.name)

    def close_stragglers(self) -> None:
        for name in list(self._timers):
            self._close_again(name)

    async def close_all(self, tenant: Tenant, closed_by: str) -> list[str]:
        """Returns the names of all the tenant's records."""
        written = []
        for name in tenant.manifest or ():
            try:
                await self._committer.durable(self._close(name, closed_by))
            except FileNotFoundError:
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
        record = self._records.for_session(sender, f"sandbox-{sender.tenant.sandbox_id}")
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
