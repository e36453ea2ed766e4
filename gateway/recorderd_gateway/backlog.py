"""The work that a route does off the relay's path, and the memory that it may hold meanwhile."""

import asyncio
import threading
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from queue import SimpleQueue

import structlog

from recorderd_gateway.sinks import Sink

log = structlog.get_logger()

_LULL_SECONDS = 0.02


class Budget:
    """Bytes that may be held. Those of a route count against the gateway's too."""

    def __init__(self, most: int, within: "Budget | None" = None) -> None:
        self._free, self._within, self._lock = most, within, threading.Lock()

    def take(self, size: int) -> bool:
        with self._lock:
            if size > self._free or (self._within and not self._within.take(size)):
                return False
            self._free -= size
            return True

    def give(self, size: int) -> None:
        with self._lock:
            self._free += size
            if self._within:
                self._within.give(size)


class Backlog:
    """Runs jobs in order on one thread, so that a sink which hangs holds up no request and no other route."""

    def __init__(self, sinks: Sequence[Sink], budget: Budget) -> None:
        self.sinks, self.budget = sinks, budget
        self.calls = 0  # begun so far
        self.gaps = 0
        self._jobs: SimpleQueue[Callable[[], object] | None] = SimpleQueue()
        self._untold: Counter[str] = Counter()  # gaps are counted, not queued: they come when the queue is full
        self._lock = threading.Lock()
        self._held: list[Callable[[], object]] = []
        self._timer: asyncio.TimerHandle | None = None
        threading.Thread(target=self._work, name="gateway", daemon=True).start()

    def add(self, job: Callable[[], object]) -> None:
        self._held.append(job)
        self._release()

    def add_in_a_lull(self, job: Callable[[], object]) -> None:
        """The thread takes the interpreter's lock from the relay. In a moment, a quick answer has passed, and a slow
        one is being waited for."""
        self._held.append(job)
        self._timer = self._timer or asyncio.get_running_loop().call_later(_LULL_SECONDS, self._release)

    def gap(self, why: str) -> None:
        """This and `tell` are for any thread, and the rest for the event loop's."""
        with self._lock:
            if not self._untold:
                self._jobs.put(self._tell_gaps)
            self._untold[why] += 1
            self.gaps += 1

    def tell(self, sink: Sink, message: Callable[..., object], *arguments: object) -> bool:
        """Calls a method of `sink`. False, and a gap, if it raised."""
        try:
            message(*arguments)
        except Exception as error:
            _log_failure(sink, error)
            self.gap("a call could not be written")
            return False
        return True

    async def settled(self) -> None:
        """Returns when all that was added so far is done."""
        loop, done = asyncio.get_running_loop(), asyncio.Event()

        def wake() -> None:
            self._tell_gaps()
            with suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(done.set)

        self.add(wake)
        await done.wait()

    async def close(self) -> None:
        self.add(self._close_sinks)
        try:
            await self.settled()
        finally:
            self._jobs.put(None)

    def _release(self) -> None:
        if self._timer:
            self._timer.cancel()
        held, self._held, self._timer = self._held, [], None
        for job in held:
            self._jobs.put(job)

    def _work(self) -> None:
        while job := self._jobs.get():
            job()
            del job  # or an idle route would hold its last request

    def _tell_gaps(self) -> None:
        with self._lock:
            untold, self._untold = self._untold, Counter()
        for why, count in untold.items():
            log.warning("a gap in the model calls", why=why, calls=count)
            for sink in list(self.sinks) * count:
                try:
                    sink.gap(why)
                except Exception as error:
                    _log_failure(sink, error)

    def _close_sinks(self) -> None:
        """In turn, so that a later sink hears of an earlier one's failure."""
        while self.sinks:
            self._tell_gaps()
            sink, *self.sinks = self.sinks
            self.tell(sink, sink.close)


def _log_failure(sink: Sink, error: Exception) -> None:
    # An exception's message may quote the request.
    cause = error.strerror if isinstance(error, OSError) else None
    log.warning("model calls cannot be written", to=type(sink).__name__, error=cause or type(error).__name__)
