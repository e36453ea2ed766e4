"""Takes batches to the daemon. Each is in the spool first, and stays there until the daemon has it on disk."""

import json
import os
import select
import socket
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from recorderd_format import limits

_IN_FLIGHT_BYTES = 256 * 1024
_RETRY_SECONDS = 1


class Outbox:
    """Never waits for the daemon, except in `drain`. For one thread at a time.

    `spool` is a descriptor of a file that the observed processes cannot reach; what it holds already is sent first.
    `reconnect` gives a new connection, or None.
    """

    def __init__(
        self,
        spool: int,
        connection: socket.socket | None,
        reconnect: Callable[[], socket.socket | None] = lambda: None,
    ) -> None:
        self._spool, self._reconnect = spool, reconnect
        self._size = os.fstat(spool).st_size
        self._answered = self._sent = 0  # offsets in the spool
        self._ends: deque[int] = deque()  # of the batches that await an answer
        self._received = b""
        self._not_before = 0.0
        self._refused = False  # a batch is to be sent again, and so all after it
        self.connection = connection
        self.has_lost = False

    def put(self, batch: bytes) -> None:
        try:
            if self._size > limits.OBSERVER_SPOOL_BYTES or os.pwrite(self._spool, batch, self._size) < len(batch):
                raise OSError("the spool is full")
        except OSError:
            self.has_lost = True
            with suppress(OSError):
                os.ftruncate(self._spool, self._size)
        else:
            self._size += len(batch)
        self._send()

    def exchange(self) -> bool:
        """Read what the daemon has said, and send what waits. True if it has said to forget what was reported."""
        if not self.connection and time.monotonic() >= self._not_before:
            self._not_before = time.monotonic() + _RETRY_SECONDS
            if connection := self._reconnect():
                self.connection, self._not_before = connection, 0
        forget = False
        for answer in map(json.loads, self._lines()):
            if answer.get("forget"):
                forget = True
            elif self._ends and "record" not in answer:  # which only the welcome has
                self._settle(self._ends.popleft(), answer)
        if self._refused and not self._ends and self._is_between_batches():
            self._start_again()
        if self._size and self._answered == self._size:
            os.ftruncate(self._spool, 0)
            self._size = self._answered = self._sent = 0
        self._send()
        return forget

    def drain(self, seconds: float) -> bool:
        """Whether the daemon has it all. Gives up once it has been away or silent for so long."""
        deadline, before = time.monotonic() + seconds, self._answered
        self.exchange()
        while self._size and self.connection and time.monotonic() < deadline:
            readable = select.poll()  # `select` takes no descriptor past 1,023, and a host's gateway has more
            readable.register(self.connection, select.POLLIN)
            readable.poll(50)
            self.exchange()
            if self._answered != before:
                deadline, before = time.monotonic() + seconds, self._answered
        return not self._size

    def close(self) -> None:
        """Hang up, also on a thread that waits for the connection. The spool keeps what the daemon has not taken."""
        if self.connection:
            with self.connection, suppress(OSError):
                self.connection.shutdown(socket.SHUT_RDWR)
        self.connection = None

    def _settle(self, end: int, answer: dict[str, object]) -> None:
        self._refused = self._refused or bool(answer.get("retry"))
        if not self._refused:
            self._answered = end
            self.has_lost = self.has_lost or not answer.get("ok")

    def _is_between_batches(self) -> bool:
        return not self._sent or os.pread(self._spool, 1, self._sent - 1) == b"\n"

    def _start_again(self) -> None:
        self._sent, self._refused, self._not_before = self._answered, False, time.monotonic() + _RETRY_SECONDS

    def _lines(self) -> list[bytes]:
        if self.connection:
            try:
                if not (more := self.connection.recv(65536, socket.MSG_DONTWAIT)):
                    raise ConnectionResetError
                *lines, self._received = (self._received + more).split(b"\n")
                return lines
            except BlockingIOError:
                pass
            except OSError:
                self._hang_up()
        return []

    def _send(self) -> None:
        if not self.connection or self._sent == self._size or time.monotonic() < self._not_before:
            return
        data = os.pread(self._spool, _IN_FLIGHT_BYTES, self._sent)
        if self._refused:  # only the rest of a batch that is under way
            data = b"" if self._is_between_batches() else b"".join(data.partition(b"\n")[:2])
        try:
            count = self.connection.send(data, socket.MSG_DONTWAIT | socket.MSG_NOSIGNAL)
        except OSError:  # it is busy, or has gone, which the next `exchange` finds
            return
        at = -1
        while (at := data.find(b"\n", at + 1, count)) >= 0:
            self._ends.append(self._sent + at + 1)
        self._sent += count

    def _hang_up(self) -> None:
        if self.connection:
            self.connection.close()
        self.connection, self._received = None, b""
        self._ends.clear()
        self._start_again()
