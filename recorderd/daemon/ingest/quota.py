"""Sandboxes' quotas of messages a second and of bytes on disk. Every charge is made here."""

import asyncio
import os
import time
from collections import Counter
from functools import partial
from pathlib import Path

from recorderd.daemon.ingest.messages import Message
from recorderd.daemon.ingest.sequencer import Answer, FutureReply, Sequencer
from recorderd.daemon.tenant import Sender, Tenant
from recorderd.datadir import record_names
from recorderd.datadir.layout import companion
from recorderd_format import names
from recorderd_net.rate_limit import TokenBucket

_RECORD_BYTES = 3 * 4096  # each of a record's three files takes a block at least
_RECORD_MESSAGES = 25  # a new record's four syncs keep everyone waiting
_LOSS_INTERVAL_SECONDS = 10  # so that the lines which count refusals cannot themselves fill the disk


class Quota:
    def __init__(self, tenant: Tenant, rate: float, max_bytes: int, sequencer: Sequencer) -> None:
        self.used_bytes = 0
        self._tenant = tenant
        self._max_bytes = max_bytes
        self._messages = TokenBucket(rate, burst=max(rate / 50, 1))  # small: the others wait while it is spent
        self._sequencer = sequencer
        self._losses: Counter[tuple[Sender, str]] = Counter()  # by sender and session id; in no line yet
        self._losses_written_at = float("-inf")
        self._without_loss: set[str] | None = None  # the names of its records, once the quota is used up

    @property
    def exhausted(self) -> bool:
        """Never before the first record, in which the losses are counted."""
        return self.used_bytes >= self._max_bytes and self._tenant.last_session is not None

    def throttled(self, now: float) -> bool:
        return self._messages.tokens(now) <= 0

    def charge_message(self, size: int, seconds: float, now: float) -> None:
        """A message that is long, or keeps the daemon busy, counts as several."""
        self._messages.charge(1 + size // 4096 + seconds // 0.0002, now)

    def charge_bytes(self, size: int) -> None:
        self.used_bytes += size

    def charge_new_record(self) -> None:
        self.used_bytes += _RECORD_BYTES
        self._messages.charge(_RECORD_MESSAGES, time.monotonic())

    def charge_stored_records(self, records: Path) -> None:
        """After a restart."""
        for name in self._tenant.manifest or ():
            paths = (companion(records / name, suffix) for suffix in (names.RECORD_SUFFIX, *names.COMPANION_SUFFIXES))
            self.used_bytes += _RECORD_BYTES + sum(os.path.getsize(path) for path in paths if os.path.exists(path))

    def count_as_lost(self, message: Message, sender: Sender) -> None:
        assert self._tenant.last_session
        session = sender, message.session_id
        own = self._first_loss_of(*session) or self._sequencer.is_open(*session)
        # A new session must not cost a new record, nor old ones a line each, again and again.
        self._count(session if own else self._tenant.last_session, message.lost or 1)

    def _first_loss_of(self, sender: Sender, session_id: str) -> bool:
        """Of a session that has a record, which must not pass for whole."""
        if self._without_loss is None:
            self._without_loss = set(self._tenant.manifest or ())
        session = record_names.record_session(session_id)
        stems = session, record_names.owners_session(session, list(sender.owner))
        found = self._without_loss.intersection(map(record_names.file_name, stems))
        self._without_loss -= found
        return bool(found)

    def _count(self, session: tuple[Sender, str], count: int) -> None:
        if not self._losses:
            wait = max(0, self._losses_written_at + _LOSS_INTERVAL_SECONDS - time.monotonic())
            asyncio.get_running_loop().call_later(wait, self.write_losses)
        self._losses[session] += count

    def write_losses(self) -> list[FutureReply]:
        losses, self._losses, self._losses_written_at = self._losses, Counter(), time.monotonic()
        replies = []
        for (sender, session_id), count in losses.items():
            replies.append(FutureReply())
            replies[-1].add_done_callback(partial(self._count_again, (sender, session_id), count))
            self.charge_bytes(self._sequencer.append(Message(session_id, lost=count), sender, replies[-1]))
        return replies

    def _count_again(self, session: tuple[Sender, str], count: int, reply: asyncio.Future[Answer]) -> None:
        if not reply.cancelled() and not reply.result()["ok"]:
            self._count(session, count)


class Quotas(dict[Tenant, Quota]):
    """Of the tenants that have one."""

    def charge_new_record(self, tenant: Tenant) -> None:
        if quota := self.get(tenant):
            quota.charge_new_record()

    def charge_bytes(self, tenant: Tenant, size: int) -> None:
        if quota := self.get(tenant):
            quota.charge_bytes(size)

    async def write_losses(self, *tenants: Tenant) -> None:
        """Raises `OSError` if a count cannot be written: its record must not be closed as if it were whole."""
        replies = (reply for tenant in tenants if tenant in self for reply in self[tenant].write_losses())
        for answer in await asyncio.gather(*replies):
            if not answer["ok"]:
                raise OSError(answer["error"])
