"""The way of one message into the daemon: validate it, hold it against the quota, and hand it to the sequencer."""

import os
import time
from weakref import WeakKeyDictionary

import structlog

from recorderd.daemon.config import Config
from recorderd.daemon.ingest.coverage import Coverage, Peer
from recorderd.daemon.ingest.disk_guard import DiskGuard
from recorderd.daemon.ingest.fair_share import FairShares
from recorderd.daemon.ingest.messages import Message, read_message
from recorderd.daemon.ingest.quota import Quotas
from recorderd.daemon.ingest.refusals import NO_SESSION, Refusals, loss_of
from recorderd.daemon.ingest.sequencer import Answer, Reply, Sequencer
from recorderd.daemon.signals import Signal
from recorderd.daemon.store.session_records import RECORDER
from recorderd.daemon.tenant import Sender, Tenant
from recorderd_format.errors import BadData
from recorderd_format.lines import now_ms

log = structlog.get_logger()


def _failed(reply: Reply, error: Exception, *, retry: bool) -> None:
    log.exception("cannot take a message")
    answer = {"ok": False, "error": f"the recorder failed with {type(error).__name__}"}
    reply.answer(answer | {"retry": True} if retry else answer)


class Pipeline:
    def __init__(self, config: Config, quotas: Quotas, sequencer: Sequencer) -> None:
        self.on_refused = Signal[()]()
        self.shares = FairShares()  # whoever hands in a message waits for its client's turn
        self.disk = DiskGuard(config.folder.records)
        self.coverage = WeakKeyDictionary[Tenant, Coverage]()  # of those that have a boundary record
        self._config = config
        self._quotas = quotas
        self._sequencer = sequencer
        self._invalid = 0
        self.refusals = Refusals(self.submit, sequencer.is_open)

    def accept(self, data: bytes, sender: Sender, reply: Reply, peer: Peer | None = None) -> None:
        """`reply` gets exactly one answer, now or later."""
        try:
            message = read_message(data, role=sender.role)
        except BadData as error:
            self.refuse(data, sender, reply, str(error))
            return
        except Exception as error:
            _failed(reply, error, retry=False)
            return
        if message.ping:
            reply.answer(self._pong(sender))
        elif self.disk.refused and sender.owner.client in self.disk.refused:  # not in `submit`: closing must work
            why = "the recorder's disk is nearly full, and this client has written more than is left"
            reply.answer({"ok": False, "error": why, "retry": True})
        else:
            self.submit(message, sender, reply, peer)

    def submit(self, message: Message, sender: Sender, reply: Reply, peer: Peer | None = None) -> None:
        try:
            if sender.tenant.boundary and (coverage := self.coverage.get(sender.tenant)):
                coverage.heard(message, peer)
            self._submit(message, sender, reply)
        except Exception as error:
            # One that fails twice is refused for good, and so counted as lost: it would hold up its spool for ever.
            _failed(reply, error, retry=not message.late)

    def _submit(self, message: Message, sender: Sender, reply: Reply) -> None:
        sender.tenant.last_event_at = time.time()
        if self.refusals.accounts:
            self.refusals.before(message, sender)
        if not (quota := self._quotas.get(sender.tenant)):
            self._sequencer.append(message, sender, reply)
        elif quota.exhausted:
            quota.count_as_lost(message, sender)
            self.on_refused.emit()
            reply.answer({"ok": False, "error": "the sandbox has used up its quota of bytes", "counted": True})
        else:
            quota.charge_bytes(self._sequencer.append(message, sender, reply))

    def refuse(self, data: bytes, sender: Sender, reply: Reply, why: str) -> None:
        self._invalid += 1
        if self._invalid.bit_count() == 1:  # ever more rarely; and never why, which quotes the client
            log.warning("refused a message", so_far=self._invalid)
        self.on_refused.emit()
        loss, last = loss_of(data), sender.tenant.last_session
        if not loss and b'"desc"' in data:  # an event all the same
            loss = Message(last[1] if last and last[0] == sender else NO_SESSION, lost=1)
        if loss:
            self.refusals.count(loss, sender, reply, why)
        else:
            reply.answer({"ok": False, "error": why})

    def _pong(self, sender: Sender) -> Answer:
        answer: Answer = {"ok": True, "recorder": RECORDER, "mode": sender.owner.mode, "time_ms": now_ms()}
        if sender.owner.uid == os.geteuid() and not sender.tenant.sandbox:
            answer |= {"witnesses": self._config.witnesses, "authorities": self._config.authorities}
        return answer
