"""Shares the daemon's time among its clients, however many connections each holds and whatever its messages cost."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from weakref import WeakValueDictionary

from recorderd.daemon.tenant import Client

_SLICE_SECONDS = 0.002  # of one client's messages, before the others get their turn
_SLICE_ALONE_SECONDS = 0.02  # longer, so that more events share a sync
_ALONE_AFTER_SECONDS = 2
# A request to a witness takes about four passes of the loop, so at most some 24 heads are witnessed in each.
_MESSAGES_A_SHORT_PASS = 8
_MOST_OWED = 256


class Share:
    """One client's. While it is `resting`, none of its messages may be taken."""

    __slots__ = ("__weakref__", "_client", "_shares", "_spent", "_waiting", "resting")

    def __init__(self, shares: "FairShares", client: Client) -> None:
        self._shares, self._client = shares, client
        self._spent = 0.0
        self._waiting: deque[Callable[[], object]] = deque()
        self.resting = False

    def charge(self, seconds: float, now: float) -> None:
        self._spent += seconds
        shares = self._shares
        if shares.latest != self._client:
            shares.latest, shares.changed_at = self._client, now
        if self._spent > _SLICE_SECONDS and not self.resting:
            alone = now > shares.changed_at + _ALONE_AFTER_SECONDS
            if not alone or self._spent > _SLICE_ALONE_SECONDS:
                # An answer takes several passes of the loop, and each must not wait for a slow message again.
                slow = seconds > (_SLICE_ALONE_SECONDS if alone else _SLICE_SECONDS)
                self.resting = True
                asyncio.get_running_loop().call_later(seconds if slow else 0, self.wake)
        if shares.owed and not self.resting:
            shares.owed -= 1
            self.resting = True
            shares.line_up(self)

    def when_rested(self, then: Callable[[], object]) -> None:
        self._waiting.append(then)

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        """Waits for the client's turn, and charges for a block that does not await."""
        while self.resting:
            rested = asyncio.Event()
            self.when_rested(rested.set)
            await rested.wait()
        started = time.monotonic()
        yield
        now = time.monotonic()
        self.charge(now - started, now)

    def wake(self) -> None:
        self._spent, self.resting = 0, False
        while self._waiting and not self.resting:
            self._waiting.popleft()()


class FairShares:
    def __init__(self) -> None:
        self._shares = WeakValueDictionary[Client, Share]()
        self.latest: Client = None
        self.changed_at = float("-inf")  # when `latest` last became another client
        self.owed = 0  # messages that are yet to be taken in short passes
        self._line: deque[Share] = deque()
        self._next_pass = False  # is arranged

    def shorten_passes(self) -> None:
        """Take one more message in a short pass of the loop, which leaves more passes to a witness's requests.

        One for each answer: passes stay short only while that lets the witness keep up, and a slow one shortens few.
        """
        self.owed = min(self.owed + 1, _MOST_OWED)

    def line_up(self, share: Share) -> None:
        self._line.append(share)
        if not self._next_pass:
            self._next_pass = True
            asyncio.get_running_loop().call_soon(self._short_pass)

    def _short_pass(self) -> None:
        """Clients take turns, with one message each."""
        try:
            for _ in range(_MESSAGES_A_SHORT_PASS):
                if self._line:
                    self._line.popleft().wake()
        finally:
            self._next_pass = bool(self._line)
            if self._next_pass:
                asyncio.get_running_loop().call_soon(self._short_pass)

    def of(self, client: Client) -> Share:
        share = self._shares.get(client)
        if share is None:
            share = self._shares[client] = Share(self, client)
        return share
