"""When a failed request to a witness or timestamp authority is tried again: exponential backoff."""

import asyncio
from collections.abc import Callable

from recorderd_format.errors import Unreachable

_FIRST_DELAY = 0.1
_URGENT_DELAY = 0.5  # the longest, while somebody waits
_BAD_ANSWERS = 8  # in a row; fewer may be about those records alone, and must not hold up the others


class Backoff:
    """Pauses all requests to one attester while it fails."""

    def __init__(self, max_delay: float, resume: Callable[[], None]) -> None:
        self.failures = 0  # in a row; those during one pause count as one
        self.urgent = 0  # callers that are waiting
        self.pause: asyncio.TimerHandle | None = None
        self._max_delay = max_delay
        self._resume = resume
        self._loop = asyncio.get_running_loop()
        self._server_asked = False  # by Retry-After

    def delay(self, failures: int) -> float:
        return min(_FIRST_DELAY * 2.0 ** min(failures - 1, 20), _URGENT_DELAY if self.urgent else self._max_delay)

    def failed(self, error: Exception) -> bool:
        """True if the failure is worth logging, which is ever more rarely."""
        if self.pause:
            return False
        self.failures += 1
        if isinstance(error, Unreachable) or self.failures >= _BAD_ANSWERS:
            asked = error.retry_after if isinstance(error, Unreachable) else None
            self.pause = self._loop.call_later(asked or self.delay(self.failures), self._end_pause)
            self._server_asked = bool(asked)
        return self.failures.bit_count() == 1

    def cut_short(self) -> None:
        if self.pause and not self._server_asked and self.pause.when() > self._loop.time() + _URGENT_DELAY:
            self.pause.cancel()
            self._end_pause()

    def _end_pause(self) -> None:
        self.pause = None
        self._resume()
