"""Sends the gateway's reports to a boundary record, as a sensor does."""

import os
import select
import threading
from collections.abc import Sequence
from contextlib import suppress

from recorderd_durable.outbox import Outbox
from recorderd_format.model_reports import ModelReport
from recorderd_format.observations import Batch, Observation, Sensor, encode

SENSOR_NAME = "gateway"
GAP = Observation("connect", by="runtime", unseen="gap")

_AT_ONCE = 256  # so many of the longest fit in a batch
_POLL_SECONDS = 1
_DRAIN_SECONDS = 2


class GatewaySensor:
    """Safe for threads, and waits for the daemon only in `close`. Without that, the record has a gap."""

    def __init__(self, outbox: Outbox) -> None:
        self._outbox = outbox
        self._sensor = Sensor(SENSOR_NAME, ("models",), watch=os.urandom(8).hex())
        self._lock, self._closed = threading.Lock(), threading.Event()
        self.send()  # so that quiet is on record too
        threading.Thread(target=self._listen, name="sensor", daemon=True).start()

    def send(self, reports: Sequence[ModelReport] = (), observations: Sequence[Observation] = ()) -> None:
        with self._lock:
            if not self._closed.is_set():
                for start in range(0, max(len(reports), len(observations), 1), _AT_ONCE):
                    self._put(reports[start : start + _AT_ONCE], observations[start : start + _AT_ONCE])

    def close(self) -> None:
        with self._lock:
            if self._closed.is_set():
                return
            self._closed.set()
            self._put((), (), last=True)
            self._outbox.drain(_DRAIN_SECONDS)
            self._outbox.close()

    def _put(self, reports: Sequence[ModelReport], observations: Sequence[Observation], *, last: bool = False) -> None:
        lost, self._outbox.has_lost = self._outbox.has_lost, False
        seen = [*observations, GAP] if lost else [*observations]
        self._outbox.put(encode(Batch(self._sensor, os.urandom(8).hex(), seen, last, [*reports])))

    def _listen(self) -> None:
        while True:
            with self._lock:
                if self._closed.is_set():
                    return
                self._outbox.exchange()
                connection = self._outbox.connection
            if not connection:
                self._closed.wait(_POLL_SECONDS)
            else:
                with suppress(ValueError):  # it has just been closed
                    readable = select.poll()
                    readable.register(connection, select.POLLIN)
                    readable.poll(1000 * _POLL_SECONDS)
