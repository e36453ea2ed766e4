"""Runs a session's blocking calls on a thread, off the event loop.

The loop's own executor costs a third of an event's time, keeps no order, and may be full of the agent's tools.
"""

import asyncio
import operator
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue

from recorderd_journal.failsafe import never_raises

_IDLE_SECONDS = 5
_call = never_raises(operator.call)


class WorkerThread:
    """Work is done in the order given, and is done even if the task that awaits it is cancelled."""

    def __init__(self) -> None:
        self._waiting: SimpleQueue[tuple[Callable[[], object], asyncio.Future[None]]] = SimpleQueue()
        self._lock = threading.Lock()
        self._running = False

    async def run(self, work: Callable[[], object]) -> None:
        try:
            done: asyncio.Future[None] = asyncio.get_running_loop().create_future()
            with self._lock:
                if not self._running:
                    threading.Thread(target=self._serve, name="recorderd", daemon=True).start()
                    self._running = True
                self._waiting.put((work, done))
        except RuntimeError:  # the loop is not asyncio's, or no thread can be had
            work()
        else:
            await done

    def _serve(self) -> None:
        while True:
            try:
                work, done = self._waiting.get(timeout=_IDLE_SECONDS)
            except Empty:
                with self._lock:
                    if self._waiting.empty():
                        self._running = False
                        return
                continue
            _call(work)
            with suppress(RuntimeError):  # the loop has closed
                done.get_loop().call_soon_threadsafe(_settle, done)


def _settle(done: "asyncio.Future[None]") -> None:
    if not done.cancelled():
        done.set_result(None)
