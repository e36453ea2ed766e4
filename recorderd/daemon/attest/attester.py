"""The queue of one witness or authority. Each has its own, so a slow or dead one delays no other."""

import asyncio
import time
from abc import ABC, abstractmethod
from collections.abc import Callable

import structlog

from recorderd.daemon.attest.submissions import Claim, Errand, Turns
from recorderd.daemon.store import torn_tail
from recorderd.daemon.store.record import Batch
from recorderd.daemon.tally import Durations
from recorderd.datadir.layout import DataFolder
from recorderd_format.errors import BadData, Unreachable
from recorderd_format.statements import Head

log = structlog.get_logger()

_FIRST_PAUSE = 0.1
_HURRIED_PAUSE = 0.5  # while somebody waits
_JUNK_IN_A_ROW = 8  # fewer may be about those records alone, and must not hold up the others


class Party(ABC):
    kind: str
    suffix: str
    at_once: int
    longest_pause: float

    def __init__(self, url: str, folder: DataFolder, on_progress: Callable[[Claim], None]) -> None:
        self.url = url
        self.lag = Durations()
        self.failures = 0
        self.trouble = ""  # the cause of the latest failure, until the next success
        self.hurried = 0
        self._folder = folder
        self._on_progress = on_progress
        self._loop = asyncio.get_running_loop()
        self._first, self._later = Turns(), Turns()
        self._flights: set[asyncio.Task[None]] = set()
        self._in_a_row = 0
        self._pause: asyncio.TimerHandle | None = None
        self._pause_asked = False

    @abstractmethod
    def notice(self, errand: Errand, batch: Batch) -> None:
        """Lines have reached the disk: `want` them vouched for, or not."""

    @abstractmethod
    def resume(self, errand: Errand, *, closed: bool) -> None:
        """An earlier daemon may have left this record short."""

    @abstractmethod
    async def ask(self, errand: Errand, head: Head) -> bytes | None:
        """One try. The checked line for the companion file, or None to give up on this head."""

    def still_worth(self, errand: Errand) -> bool:
        return True

    async def close(self) -> None:
        for flight in self._flights:
            flight.cancel()
        self._first, self._later = Turns(), Turns()
        await asyncio.gather(*self._flights, return_exceptions=True)

    def want(self, errand: Errand, delay: float = 0, *, first: bool = False) -> None:
        now = time.monotonic()
        if errand.done:
            errand.wanted_since = now
        errand.wanted, errand.wanted_at = errand.claim.head.lines, now
        errand.first |= first
        if not errand.failures:
            self._queue(errand, delay)

    def hurry(self, errand: Errand) -> None:
        if self._pause and not self._pause_asked and self._pause.when() > self._loop.time() + _HURRIED_PAUSE:
            self._pause.cancel()
            self._unpause()
        if not errand.done:
            errand.first = True
            self._queue(errand, 0)

    def forget(self, errand: Errand) -> None:
        errand.wanted = 0
        self._unqueue(errand)

    def _unqueue(self, errand: Errand) -> None:
        if errand.timer:
            errand.timer.cancel()
            errand.timer = None
        self._first.discard(errand)
        self._later.discard(errand)

    def _queue(self, errand: Errand, delay: float) -> None:
        """Never later than it is queued for already."""
        due = time.monotonic() + delay
        if errand.flying:
            errand.due = min(errand.due, due)
        elif errand in self._first or (errand in self._later and not errand.first):
            pass
        elif delay <= 0 or errand in self._later:
            self._unqueue(errand)
            (self._first if errand.first else self._later).add(errand)
            self._launch()
        elif not errand.timer or due < errand.due:
            self._unqueue(errand)
            errand.timer, errand.due = self._loop.call_later(delay, self._queue, errand, 0), due

    def _launch(self) -> None:
        # While it fails, one request at a time finds out whether it is back.
        while not self._pause and len(self._flights) < (1 if self._in_a_row else self.at_once):
            queue = self._first or self._later
            if not queue:
                return
            errand = queue.take()
            if not self.still_worth(errand):
                errand.wanted = errand.covered
                self._loop.call_soon(self._on_progress, errand.claim)
                continue
            errand.flying, errand.due = True, float("inf")
            flight = self._loop.create_task(self._fly(errand))
            self._flights.add(flight)
            flight.add_done_callback(self._landed)

    def _landed(self, flight: asyncio.Task[None]) -> None:
        self._flights.discard(flight)
        if not flight.cancelled():
            self._launch()

    async def _fly(self, errand: Errand) -> None:
        """The head is taken now, so all the lines that came while the errand waited share one request."""
        head, started = errand.claim.head, time.monotonic()
        first, errand.first = errand.first, False
        try:
            if line := await self.ask(errand, head):
                await asyncio.to_thread(self._store, errand.claim.name, line)
                if errand.claim.source:
                    errand.claim.source.used_bytes += len(line) + 1
        except Exception as error:  # whatever a party sends, the queue goes on
            errand.first |= first
            errand.due = time.monotonic() + self._failed(errand, error)
        else:
            if self._in_a_row and line:
                log.info(f"the {self.kind} answers again", url=self.url)
            self.lag(time.monotonic() - errand.wanted_since)
            errand.covered, errand.wanted_since, errand.failures = head.lines, started, 0
            errand.refused = not line
            self._in_a_row, self.trouble = 0, ""
        errand.flying = False
        if not errand.done:
            self._queue(errand, min(errand.due - time.monotonic(), self.longest_pause))
        self._on_progress(errand.claim)

    def _failed(self, errand: Errand, error: Exception) -> float:
        """Pause the whole party if it is in trouble. Returns how long this errand should wait besides."""
        self.failures += 1
        self._in_a_row += not self._pause
        self.trouble = str(error) if isinstance(error, BadData | Unreachable | OSError) else repr(error)
        if self._in_a_row.bit_count() == 1 and not self._pause:
            log.warning(f"the {self.kind} failed; will try again", url=self.url, cause=self.trouble)
        junk = not isinstance(error, Unreachable)
        if not self._pause and (not junk or self._in_a_row >= _JUNK_IN_A_ROW):
            asked = error.retry_after if isinstance(error, Unreachable) else None
            seconds = asked or self._backoff(self._in_a_row)
            self._pause, self._pause_asked = self._loop.call_later(seconds, self._unpause), bool(asked)
        errand.failures += junk
        return self._backoff(errand.failures) if junk else 0

    def _backoff(self, failures: int) -> float:
        return min(_FIRST_PAUSE * 2.0 ** min(failures - 1, 20), _HURRIED_PAUSE if self.hurried else self.longest_pause)

    def _unpause(self) -> None:
        self._pause = None
        self._launch()

    def _store(self, name: str, line: bytes) -> None:
        with torn_tail.open_companion(self._folder, name, self.suffix) as file:
            if line not in file.read(max(0, file.size - 4096), 4096):  # a witness answers a repeat as before
                file.append(line + b"\n")
            file.sync()
