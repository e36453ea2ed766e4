"""The event socket's connections. Whatever one client does costs bounded memory, and leaves the others their turn."""

import asyncio
import random
import time
from collections import deque
from collections.abc import Callable
from typing import cast

import msgspec

from recorderd.daemon.ingest.coverage import Peer
from recorderd.daemon.ingest.fair_share import Share
from recorderd.daemon.ingest.pipeline import Pipeline
from recorderd.daemon.ingest.quota import Quotas
from recorderd.daemon.ingest.sequencer import Answer, Sequencer
from recorderd.daemon.tenant import Client, Role, Sender, Tenant
from recorderd_durable.unix_socket import peer_credentials
from recorderd_format import limits
from recorderd_net.connection_limit import ConnectionLimit

_TURN_MESSAGES = 16  # messages of one connection before the others get theirs
_GRACE_SECONDS = 0.25  # at the end, for a hook that has connected and not yet sent
_encode = msgspec.json.Encoder().encode


class EventConnections:
    """All of a daemon's connections, grouped by sandbox or user, so that the greediest is the one that loses."""

    def __init__(self, pipeline: Pipeline, quotas: Quotas, sequencer: Sequencer, most: int) -> None:
        self.pipeline, self.quotas, self.sequencer = pipeline, quotas, sequencer
        self.limit = ConnectionLimit(most, EventConnection.drop)
        self.buffered = 0

    def shed(self) -> None:
        for connection in sorted(self.of(None), key=lambda connection: -connection.buffered):
            if self.buffered <= limits.BUFFERED_BYTES * 3 // 4:
                return
            connection.drop()

    def of(self, tenant: Tenant | None) -> list["EventConnection"]:
        return [connection for connection in self.limit if tenant is None or connection.tenant is tenant]

    async def finish(self, tenant: Tenant | None = None) -> None:
        """Take no more messages, and answer those that are under way."""
        await self._until_none(tenant, lambda connection: connection.expects_data, _GRACE_SECONDS)
        for connection in self.of(tenant):
            connection.finish()
        await self._until_none(tenant, lambda connection: connection.unanswered, limits.WITNESS_WAIT_MS / 1000 + 1)
        for connection in self.of(tenant):
            connection.drop()

    async def _until_none(
        self, tenant: Tenant | None, holds: Callable[["EventConnection"], bool], seconds: float
    ) -> None:
        deadline = time.monotonic() + seconds
        await asyncio.sleep(0.001)
        while any(map(holds, self.of(tenant))) and time.monotonic() < deadline:
            await asyncio.sleep(0.002)


class _Slot:
    """A message's place in the order of answers."""

    __slots__ = ("_connection", "final", "text")

    def __init__(self, connection: "EventConnection") -> None:
        self._connection = connection
        self.text = b""
        self.final = False

    def answer(self, answer: Answer) -> None:
        self.text += _encode(answer) + b"\n"
        self.final = True
        if "retry" in answer:  # nothing sent after this message may be written before it
            self._connection.finish()
        self._connection.flush()

    def waiting(self, wait_ms: int) -> None:
        self.text = _encode({"wait_ms": wait_ms}) + b"\n"
        self._connection.flush()


class EventConnection(asyncio.Protocol):
    _transport: asyncio.Transport
    _sender: Sender
    _peer: Peer
    _group: Client
    _share: Share

    def __init__(self, connections: EventConnections, tenant: Tenant) -> None:
        self.tenant = tenant
        self.buffered = 0
        self._connections = connections
        self._pipeline, self._sequencer = connections.pipeline, connections.sequencer
        self._quota = connections.quotas.get(tenant)
        self._limit = connections.limit
        self._data = bytearray()
        self._searched = 0  # no line feed is in the data before here
        self._slots: deque[_Slot] = deque()
        self._next_turn = False  # is arranged
        self._reading = True
        self._open = self._heard = self._skipping = self._unread = self._ended = self._taking = False

    @property
    def expects_data(self) -> bool:
        return bool(self._data) or not self._heard

    @property
    def unanswered(self) -> bool:
        return bool(self._slots)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._transport.set_write_buffer_limits(high=4096)
        process, uid = peer_credentials(transport.get_extra_info("socket"))
        self._peer = Peer(process)
        if self.tenant.only_uid not in (None, uid):
            self._pipeline.on_refused.emit()
            self._transport.write(_encode({"ok": False, "error": "this sandbox's socket is another user's"}) + b"\n")
            self._transport.close()
            return
        self._sender = self.tenant.sender(Role.HOOK, uid)
        self._group, self._open = self._sender.owner.client, True
        self._share = self._pipeline.shares.of(self._group)
        self._limit.add(
            self, self._group, limits.SANDBOX_CONNECTIONS if self.tenant.sandbox else limits.USER_CONNECTIONS
        )

    def data_received(self, data: bytes) -> None:
        if not self._open:
            return
        self._limit.touch(self)
        self._data += data
        self._heard = True
        if not self._next_turn:
            self._take()

    def eof_received(self) -> bool:
        self._ended = True
        self.data_received(b"\n")
        return True  # the client may still read

    def pause_writing(self) -> None:
        self._unread = True

    def resume_writing(self) -> None:
        self._unread = False
        self._take_later(0)

    def connection_lost(self, error: Exception | None) -> None:
        if self._open:
            self._open = False
            self._limit.remove(self)
            self._discard()

    def finish(self) -> None:
        self._ended = True
        self._discard()
        self._read(False)
        self.flush()

    def drop(self) -> None:
        """A hook that loses its connection sends again."""
        self.connection_lost(None)
        self._transport.abort()

    def flush(self) -> None:
        if not self._open or self._taking:
            return
        slots, texts = self._slots, []
        full = len(slots) >= limits.UNANSWERED_MESSAGES
        while slots and slots[0].final:
            texts.append(slots.popleft().text)
        if slots and slots[0].text:
            texts.append(slots[0].text)
            slots[0].text = b""
        if self._transport.is_closing():
            return
        if texts:
            self._transport.write(b"".join(texts))
        if self._ended and not slots and not self._data:
            self._transport.close()
        elif full and texts:
            self._take_later(0)

    def _take_later(self, seconds: float) -> None:
        if not self._next_turn:
            self._next_turn = True
            asyncio.get_running_loop().call_later(seconds, self._take)

    def _take(self) -> None:
        self._next_turn = False
        if not self._open:
            return
        self._taking = True  # refusals of one turn share one write
        try:
            wants_more = self._take_turn()
        finally:
            self._taking = False
        self._read(wants_more and not self._ended)
        self._account()
        if self._ended or (self._slots and self._slots[0].text):
            self.flush()
        if self._connections.buffered > limits.BUFFERED_BYTES:
            self._connections.shed()

    def _take_turn(self) -> bool:
        """True if the messages ran out, rather than the turn."""
        data, quota, share = self._data, self._quota, self._share
        now = time.monotonic()
        for _ in range(_TURN_MESSAGES):
            if not data:
                return True
            if share.resting:
                if not self._next_turn:
                    self._next_turn = True
                    share.when_rested(self._take)
                return False
            if self._unread or len(self._slots) >= limits.UNANSWERED_MESSAGES:
                return False
            end = data.find(b"\n", self._searched)
            if end < 0 and len(data) <= limits.MESSAGE_BYTES:
                self._searched = len(data)
                return True
            size = len(data) if end < 0 else end + 1
            if self._sequencer.congested or (quota and quota.throttled(now)):
                # The more connections a client holds, the more rarely each wakes, and never all together.
                self._take_later(min(0.5, 0.005 * self._limit.group_size(self._group)) * random.uniform(0.5, 1.5))
                return False
            message = bytes(data[: size - (end >= 0)])
            del data[:size]
            self._searched = 0
            skipped, self._skipping = self._skipping, end < 0  # the rest of a line that is too long
            if not skipped and (message[:1] == b"{" or message.strip()):
                self._slots.append(_Slot(self))
                self._pipeline.accept(message, self._sender, self._slots[-1], self._peer)
            before, now = now, time.monotonic()
            share.charge(now - before, now)
            if quota:
                quota.charge_message(size, now - before, now)
        self._take_later(0)
        return False

    def _read(self, wanted: bool) -> None:
        if wanted != self._reading and not self._transport.is_closing():
            self._reading = wanted
            self._transport.resume_reading() if wanted else self._transport.pause_reading()

    def _discard(self) -> None:
        self._data.clear()
        self._searched = 0
        self._account()

    def _account(self) -> None:
        self._connections.buffered += len(self._data) - self.buffered
        self.buffered = len(self._data)
