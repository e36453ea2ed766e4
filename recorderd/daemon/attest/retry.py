"""When a failed request to a witness or timestamp authority is tried again.

Tries are frequent while one can still get a head attested within the lag, and rare otherwise.
"""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from math import inf

from recorderd_format.errors import Unreachable
from recorderd_format.limits import STALLED_REQUESTS, STRICT_LAG_SECONDS, VOUCHER_CONNECTIONS

MOST_REQUESTS = VOUCHER_CONNECTIONS - STALLED_REQUESTS  # under way to one party
_FIRST_DELAY = 0.1
SHORT_DELAY = 0.5  # the longest in an outage's first 10 s, or while somebody waits
_BUSY_DELAY = 1.0  # the longest later on, while new heads come
_IDLE_DELAY = 5.0  # within the lag, so that lines are covered promptly after an outage that an auditor accepts
_LAST_SECONDS = 2.0  # of the lag: then an outage's first heads are tried whatever Retry-After says
_BAD_ANSWERS = 8  # in a row; fewer may be about those records alone, and must not hold up the others


def _doubled(failures: int, most: float) -> float:
    return min(_FIRST_DELAY * 2.0 ** min(failures - 1, 20), most)


class RetrySchedule:
    """The time of one attester's next try. It reads no clock: all times are the caller's `time.monotonic()`."""

    def __init__(self) -> None:
        self.failures = 0  # in a row
        self.wanted_at = -inf  # of the newest head
        self.inherited_until = -inf  # till then, a head of an earlier daemon may be about to become late
        self.retry_after: float | None = None
        self._began = self._last_tries_at = self._sent_at = self._failed_at = -inf

    def failed(self, retry_after: float | None, wanted_since: float, sent_at: float, now: float) -> None:
        if not self.failures:
            self._began = sent_at
            oldest = wanted_since if now < wanted_since + STRICT_LAG_SECONDS else sent_at
            self._last_tries_at = oldest + STRICT_LAG_SECONDS - _LAST_SECONDS
        self.failures += 1
        self.retry_after, self._sent_at, self._failed_at = retry_after, sent_at, now

    def next_try(self, *, urgent: bool = False) -> float:
        now = self._failed_at
        short = now + SHORT_DELAY < self._began + STRICT_LAG_SECONDS
        savable = now < self.wanted_at + STRICT_LAG_SECONDS
        if not self.retry_after:
            most = SHORT_DELAY if short or urgent else _BUSY_DELAY if savable else _IDLE_DELAY
            return self._sent_at + _doubled(self.failures, most)
        if now < self.inherited_until:
            latest = now + SHORT_DELAY
        elif short:
            latest = max(self._last_tries_at, now + SHORT_DELAY)
        else:
            latest = now + _IDLE_DELAY if savable else inf
        return min(now + self.retry_after, latest)


class Backoff:
    """Pauses all requests to one attester while it fails."""

    def __init__(self, resume: Callable[[], None]) -> None:
        self.urgent = 0  # callers that are waiting
        self.pause: asyncio.TimerHandle | None = None
        self._schedule = RetrySchedule()
        self._until = inf
        self._resume = resume
        self._loop = asyncio.get_running_loop()

    @property
    def failures(self) -> int:
        """In a row; those during one pause count as one."""
        return self._schedule.failures

    def delay(self, failures: int, wanted_since: float) -> float:
        """For one record whose head got that many bad answers."""
        in_time = time.monotonic() < wanted_since + STRICT_LAG_SECONDS
        return _doubled(failures, SHORT_DELAY if self.urgent or in_time else _IDLE_DELAY)

    def failed(self, error: Exception, wanted_since: float, sent_at: float) -> bool:
        """True if the failure is worth logging, which is ever more rarely."""
        if self.pause:
            return False
        retry_after = error.retry_after if isinstance(error, Unreachable) else None
        self._schedule.failed(retry_after, wanted_since, sent_at, time.monotonic())
        if isinstance(error, Unreachable) or self.failures >= _BAD_ANSWERS:
            self._pause_until(self._schedule.next_try(urgent=bool(self.urgent)))
        return self.failures.bit_count() == 1

    def answered(self) -> None:
        self._schedule.failures = 0
        if self.pause and not self._schedule.retry_after:
            self._pause_until(0)

    def head_wanted(self, *, urgent: bool = False) -> None:
        """A new head does not inherit the long pause of older ones."""
        self._schedule.wanted_at = time.monotonic()
        if self.pause and (until := self._schedule.next_try(urgent=urgent)) < self._until:
            self._pause_until(until)

    def head_inherited(self, written_at: float) -> None:
        """Only the time of its last line is known, and not that of the first which lacks an answer."""
        self._schedule.inherited_until = max(self._schedule.inherited_until, written_at + STRICT_LAG_SECONDS)
        self.head_wanted()

    def _pause_until(self, until: float) -> None:
        if self.pause:
            self.pause.cancel()
        self._until, self.pause = until, self._loop.call_later(max(0, until - time.monotonic()), self._end_pause)

    def _end_pause(self) -> None:
        self.pause = None
        self._resume()


class Latency:
    """What follows from the quickest of an attester's last few answers."""

    def __init__(self) -> None:
        self._recent: deque[float] = deque(maxlen=4)

    def answered(self, seconds: float) -> None:
        self._recent.append(seconds)

    @property
    def patience(self) -> float:
        """The seconds after which a request is sent again."""
        return min(max(1.0, 2 * min(self._recent, default=0)), STRICT_LAG_SECONDS / 2)

    @property
    def requests_at_once(self) -> int:
        """More for a distant party, so that it can still take some hundreds a second."""
        return min(max(16, int(500 * min(self._recent, default=0))), MOST_REQUESTS)
