"""Rate limits. They read no clock: `now` is the caller's `time.monotonic()`."""

from collections.abc import Hashable
from math import inf


class TokenBucket:
    """Starts full, and gains `rate` tokens a second up to `burst`. A charge may overdraw it by up to `max_debt`."""

    __slots__ = ("_burst", "_max_debt", "_rate", "_tokens", "_updated")

    def __init__(self, rate: float, burst: float, max_debt: float = inf) -> None:
        self._rate, self._burst, self._max_debt = rate, burst, max_debt
        self._tokens, self._updated = burst, -inf

    def tokens(self, now: float) -> float:
        """Negative while the bucket is overdrawn."""
        if now > self._updated:
            self._tokens, self._updated = min(self._burst, self._tokens + (now - self._updated) * self._rate), now
        return self._tokens

    def charge(self, cost: float, now: float) -> None:
        self._tokens = max(self.tokens(now) - cost, -self._max_debt)

    def delay(self, now: float) -> float:
        """Seconds until the bucket is no longer overdrawn."""
        return max(0.0, -self.tokens(now) / self._rate)


class RateLimit:
    """`rate` requests a second for each client, or any number if it is 0. Idle clients are forgotten."""

    def __init__(self, rate: float) -> None:
        self._rate = rate
        self._buckets: dict[Hashable, TokenBucket] = {}
        self._prune_at = -inf

    def admit(self, client: Hashable, now: float, cost: float = 1) -> bool:
        """A client that has one token left is admitted and charged. It is never refused for more than a second."""
        if not self._rate:
            return True
        if now >= self._prune_at:
            self._buckets = {key: bucket for key, bucket in self._buckets.items() if bucket.tokens(now) < self._rate}
            self._prune_at = now + 1
        if not (bucket := self._buckets.get(client)):
            bucket = self._buckets[client] = TokenBucket(self._rate, self._rate, max_debt=0)
        if admitted := bucket.tokens(now) >= 1:
            bucket.charge(cost, now)
        return admitted
