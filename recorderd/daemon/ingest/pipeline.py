"""The way of one message through the daemon: validate, check the scope, sign, append, sync, acknowledge."""

import asyncio
import os
import time
from collections.abc import Callable
from typing import Any, Protocol

import structlog

from recorderd.daemon.attest.attestations import Vouching
from recorderd.daemon.config import Config
from recorderd.daemon.ingest.duplicates import Repeats
from recorderd.daemon.ingest.messages import Message, line_fields, read_message
from recorderd.daemon.store.committer import Committer
from recorderd.daemon.store.open_records import RECORDER, Records
from recorderd.daemon.store.record import Batch, Owner, Record
from recorderd.daemon.store.recovery import Unusable
from recorderd.daemon.tally import Tally
from recorderd.daemon.tenant import Source
from recorderd.datadir.keys import Keyring
from recorderd_format import limits, names
from recorderd_format.admission import Labels
from recorderd_format.errors import BadData, RecorderdError
from recorderd_format.lines import Line, now_ms

log = structlog.get_logger()

Answer = dict[str, Any]

QUIET_SECONDS = 2  # after the last straggler, the record is closed again
_COUNT_EVERY_SECONDS = 10  # so that the lines which count refusals over a quota cannot themselves fill the disk
_REOPENERS = (names.SESSION_START, names.USER_PROMPT)


class Reply(Protocol):
    def answer(self, answer: Answer) -> None: ...

    def waiting(self, wait_ms: int) -> None:
        """The line is on disk, and the answer waits for witnesses."""


class Awaited:
    """A reply for a caller that awaits it."""

    def __init__(self) -> None:
        self.future: asyncio.Future[Answer] = asyncio.get_running_loop().create_future()

    def answer(self, answer: Answer) -> None:
        if not self.future.done():
            self.future.set_result(answer)

    def waiting(self, wait_ms: int) -> None:
        pass


class Recorder:
    def __init__(self, config: Config, keyring: Keyring, most_records: int) -> None:
        self.config = config
        self.tally = Tally()
        self.committer = Committer(self.tally, self._durable)
        self.vouching = Vouching(config, lambda name: self.records.supersede(name))
        self.records = Records(config, keyring, self.committer, most_records, self._opened, self._released)
        self.on_outside: Callable[[Record, Line], None] | None = None
        self._repeats = Repeats(str(config.folder.records))
        self._loop = asyncio.get_running_loop()
        self._straggling: dict[str, asyncio.TimerHandle] = {}  # by file name
        self._unwritten = 0

    @property
    def congested(self) -> bool:
        return self._unwritten > limits.UNWRITTEN_BYTES

    def accept(self, data: bytes, source: Source, owner: Owner, reply: Reply) -> None:
        """`reply` gets exactly one answer, now or later."""
        try:
            message = read_message(data)
        except BadData as error:
            self.refuse(reply, str(error))
            return
        if message.ping:
            told: Answer = {"ok": True, "recorder": RECORDER, "mode": owner.mode, "time_ms": now_ms()}
            if owner.uid == os.geteuid() and not source.sandbox:
                told |= {"witnesses": self.config.witnesses, "authorities": self.config.authorities}
            reply.answer(told)
        else:
            self.write(message, source, owner, reply)

    def refuse(self, reply: Reply, why: str) -> None:
        self.tally.refused += 1
        if self.tally.refused.bit_count() == 1:  # ever more rarely; and never why, which quotes the client
            log.warning("refused a message", so_far=self.tally.refused)
        reply.answer({"ok": False, "error": why})

    def write(self, message: Message, source: Source, owner: Owner, reply: Reply) -> None:
        source.last_event_at = time.time()
        if source.used_bytes >= source.max_bytes and source.last_sender:
            self._over_quota(message, source, owner, reply)
        else:
            self._write(message, source, owner, reply)

    def _write(self, message: Message, source: Source, owner: Owner, reply: Reply) -> None:
        try:
            record = self.records.of(source, owner, message)
            repeated = self._repeats.seq_of(record, message.id, late=message.late) if message.id else None
        except (OSError, RecorderdError) as error:
            self.committer.failed(error if isinstance(error, OSError) else OSError(str(error)), "")
            reply.answer(_try_again(error))
            return
        source.last_sender = owner, message.session_id
        before = record.batch.size if record.batch.waiters else 0
        seq = self._add(record, message) if repeated is None else repeated
        size = record.batch.size - before
        source.used_bytes += size
        self._unwritten += size

        def on_disk(error: OSError | None) -> None:
            self._unwritten -= size
            if error:
                reply.answer(_try_again(error))
                return
            if repeated is None:
                self._count(message)
            if self.config.witness_wait_ms and self.config.witnesses and _holds_a_call(message):
                if message.progress:
                    reply.waiting(self.config.witness_wait_ms)
                self.vouching.when_witnessed(record.name, seq + 1, lambda: reply.answer({"ok": True, "seq": seq}))
            else:
                reply.answer({"ok": True, "seq": seq})

        self.committer.commit(record, on_disk)

    def _add(self, record: Record, message: Message) -> int:
        fields, labels = line_fields(message, record.scope)
        event = fields["event"]
        # The format has `model` on SessionStart alone, where some runtimes do not yet know it.
        model = fields.get("model") if event == names.SESSION_START else fields.pop("model", None)
        if model and model != record.model and event != names.SESSION_START:
            labels[names.MODEL] = model
        record.model = model or record.model
        if record.closed_by in ("runtime", "stragglers") or record.name in self._straggling:
            self._watch_stragglers(record.name, event)
        seq = record.add(fields, labels)
        if message.id:
            self._repeats.add(record, message.id, seq)
        return seq

    def _count(self, message: Message) -> None:
        if message.lost:
            self.tally.lost += message.lost
        else:
            self.tally.events += 1
            self.tally.late += message.late
            self.tally.partial += message.partial

    def _over_quota(self, message: Message, source: Source, owner: Owner, reply: Reply) -> None:
        assert source.last_sender
        sender = owner, message.session_id
        if not self.records.is_open(*sender):  # a new session must not cost a new record
            sender = source.last_sender
        first = not source.uncounted
        source.uncounted[sender] = source.uncounted.get(sender, 0) + (message.lost or 1)
        self.tally.refused += 1
        if first:
            wait = max(0, source.counted_at + _COUNT_EVERY_SECONDS - time.monotonic())
            self._loop.call_later(wait, self.count_refused, source)
        reply.answer({"ok": False, "error": "the sandbox has used up its quota of bytes", "counted": True})

    def count_refused(self, source: Source) -> list[asyncio.Future[Answer]]:
        """Write down what the source's quota has refused since the last time."""
        uncounted, source.uncounted, source.counted_at = source.uncounted, {}, time.monotonic()
        replies = []
        for (owner, session_id), count in uncounted.items():
            replies.append(Awaited())
            self._write(Message(session_id, lost=count), source, owner, replies[-1])
        return [reply.future for reply in replies]

    def _watch_stragglers(self, name: str, event: str) -> None:
        if timer := self._straggling.pop(name, None):
            timer.cancel()
        if event != names.SESSION_END and event not in _REOPENERS:
            self._straggling[name] = self._loop.call_later(QUIET_SECONDS, self._close_again, name)

    def _close_again(self, name: str) -> None:
        try:
            self.committer.commit(self.end(name, "stragglers"), lambda _: None)
        except (OSError, RecorderdError, Unusable) as error:
            log.warning("cannot close a record again", record=name, cause=str(error))

    def close_stragglers(self) -> None:
        for name in list(self._straggling):
            self._close_again(name)

    def end(self, name: str, closed_by: str) -> Record:
        """End and seal the record unless it is closed. The caller must commit it."""
        if timer := self._straggling.pop(name, None):
            timer.cancel()
            closed_by = "stragglers"
        record = self.records.named(name)
        if not record.closed_by:
            labels: Labels = {names.CLOSED_BY: closed_by}
            record.add({"event": names.SESSION_END}, labels)
        return record

    def _durable(self, record: Record, batch: Batch) -> None:
        self.vouching.durable(record, batch)
        for line in batch.outside:
            self.tally.outside += 1
            if self.on_outside:
                self.on_outside(record, line)
        if record.closed_by and record.at_rest:
            self.records.closed(record)

    def _opened(self, record: Record) -> None:
        self._repeats.opened(record)
        self.vouching.expect(record)

    def _released(self, record: Record) -> None:
        self._repeats.released(record)
        self.vouching.released(record.name)

    async def catch_up(self) -> None:
        """Send the heads that an earlier daemon left without a statement or token."""
        for name in self.vouching.left_over():
            was_open = name in self.records.open
            try:
                record = self.records.named(name)
                await self.committer.durable(record)
                if not was_open and record.at_rest:
                    self.records.release(record)
            except FileNotFoundError:
                self.vouching.unmark(name)
            except (OSError, RecorderdError, Unusable):
                pass  # it stays marked, for the next start
            await asyncio.sleep(0.001)

    async def note(self, source: Source, owner: Owner, session_id: str, event: str) -> None:
        """Write an event of the daemon's own."""
        record = self.records.of(source, owner, Message(session_id))
        record.add({"event": event}, {})
        await self.committer.durable(record)

    async def end_all(self, source: Source, closed_by: str) -> list[str]:
        """Close each record on the source's roster that its runtime left open. Returns all their names."""
        await asyncio.gather(*self.count_refused(source))
        written = []
        for name in source.roster or ():
            try:
                await self.committer.durable(self.end(name, closed_by))
            except FileNotFoundError:
                continue
            except Unusable as why:
                log.warning("left a record as it is", record=name, why=why.reason)
            written.append(name)
        return written


def _holds_a_call(message: Message) -> bool:
    return bool(message.desc and message.desc.event == names.PRE_TOOL_USE and not message.late)


def _try_again(error: Exception) -> Answer:
    cause = error.strerror if isinstance(error, OSError) else None  # no path: the client is not to learn of any
    return {"ok": False, "error": f"the recorder cannot write: {cause or 'see its log'}", "retry": True}
