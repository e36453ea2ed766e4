"""Makes a valid message the next line of its record, once, and answers when that line is on disk."""

import asyncio
from typing import Any, Protocol

from recorderd.daemon.attest.tracker import AttestationTracker
from recorderd.daemon.config import Config
from recorderd.daemon.ingest.closing import Closer
from recorderd.daemon.ingest.copies import Copies
from recorderd.daemon.ingest.duplicates import Deduplicator
from recorderd.daemon.ingest.messages import Message, line_fields
from recorderd.daemon.ingest.work_limit import bounded
from recorderd.daemon.signals import Signal
from recorderd.daemon.store.committer import Committer
from recorderd.daemon.store.open_records import OpenRecords
from recorderd.daemon.store.record import Record
from recorderd.daemon.store.record_file import Displaced
from recorderd.daemon.store.session_records import SessionRecords
from recorderd.daemon.tenant import Sender
from recorderd_format import limits, names
from recorderd_format.admission import Labels
from recorderd_format.errors import RecorderdError
from recorderd_format.lines import Line, now_ms

Answer = dict[str, Any]


class Reply(Protocol):
    def answer(self, answer: Answer) -> None: ...

    def waiting(self, wait_ms: int) -> None:
        """The line is on disk, and the answer waits for witnesses."""


class FutureReply(asyncio.Future[Answer]):
    def answer(self, answer: Answer) -> None:
        if not self.done():
            self.set_result(answer)

    def waiting(self, wait_ms: int) -> None:
        pass


class Sequencer:
    def __init__(
        self,
        config: Config,
        records: OpenRecords,
        sessions: SessionRecords,
        committer: Committer,
        closer: Closer,
        tracker: AttestationTracker,
    ) -> None:
        self.on_recorded = Signal[Message]()
        self.is_open = sessions.is_open
        self._sessions = sessions
        self._committer = committer
        self._closer = closer
        self._tracker = tracker
        self._witness_wait_ms = config.witness_wait_ms if config.witnesses else 0
        self._duplicates = Deduplicator(str(config.folder.records))
        self._copies = Copies()
        self._up_since_ms = now_ms()
        self._unwritten = 0
        records.on_opened.subscribe(self._duplicates.opened)
        records.on_released.subscribe(self._duplicates.released)
        records.on_released.subscribe(self._copies.released)

    @property
    def congested(self) -> bool:
        return self._unwritten > limits.UNWRITTEN_BYTES

    def append(self, message: Message, sender: Sender, reply: Reply, *, again: bool = False) -> int:
        """Returns the bytes that the record grows by."""
        desc = message.desc
        starts = bool(desc and desc.event == names.SESSION_START and desc.source != "compact")
        ends = bool(desc and (desc.event == names.SESSION_END or desc.event in names.AFTER_THE_END))
        try:
            if message.late and message.id:
                if (departed := self._sessions.departed_seq(sender, message.session_id, message.id)) is not None:
                    reply.answer({"ok": True, "seq": departed})
                    return 0
            record = self._sessions.for_session(sender, message.session_id, message.policy, starts, message.root, ends)
            duplicate = self._duplicates.seq_of(record, message) if message.id else None
            fields, labels = self._line(record, message)
            at_ms = (message.tried_ms or 0) if message.late else now_ms()
            if duplicate is None and names.VIA in labels:
                duplicate = self._copies.seq_of(record, fields, labels, at_ms)
        except (OSError, RecorderdError) as error:
            self._committer.failed(error if isinstance(error, OSError) else OSError(str(error)), "")
            reply.answer(_try_again(error))
            return 0
        sender.tenant.last_session = sender, message.session_id
        before = record.batch.size if record.batch.waiters else 0
        seq = self._add(record, message, fields, labels, at_ms) if duplicate is None else duplicate
        size = record.batch.size - before
        self._unwritten += size

        def on_disk(error: OSError | None) -> None:
            self._unwritten -= size
            if isinstance(error, Displaced | FileExistsError) and not again:  # the second: another daemon was first
                self.append(message, sender, reply, again=True)
                return
            if error:
                reply.answer(_try_again(error))
                return
            if duplicate is None:
                self.on_recorded.emit(message)
            if self._witness_wait_ms and desc and desc.event == names.PRE_TOOL_USE and not message.late:
                if message.progress:
                    reply.waiting(self._witness_wait_ms)
                self._tracker.when_witnessed(record.name, seq + 1, lambda: reply.answer({"ok": True, "seq": seq}))
            else:
                reply.answer({"ok": True, "seq": seq})

        self._committer.commit(record, on_disk)
        return size

    def _line(self, record: Record, message: Message) -> tuple[Line, Labels]:
        fields, labels = bounded(line_fields, message, record)
        # The format has `model` on SessionStart alone, where some runtimes do not yet know it.
        if fields["event"] != names.SESSION_START and (model := fields.pop("model", None)) and model != record.model:
            labels[names.MODEL] = model
        if message.late and (message.tried_ms or 0) > self._up_since_ms:
            labels[names.LATE_WHILE_UP] = True
        return fields, labels

    def _add(self, record: Record, message: Message, fields: Line, labels: Labels, at_ms: int) -> int:
        record.model = fields.get("model") or labels.get(names.MODEL) or record.model  # type: ignore[assignment]
        seq = self._closer.add_event(record, fields, labels, at_ms)
        self._duplicates.add(record, message, seq)
        return seq


def _try_again(error: Exception) -> Answer:
    cause = error.strerror if isinstance(error, OSError) else None  # no path: the client is not to learn of any
    return {"ok": False, "error": f"the recorder cannot write: {cause or 'see its log'}", "retry": True}
