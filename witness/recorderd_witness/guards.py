"""What keeps one client from using up the witness."""

import asyncio
import resource
import time
from collections import Counter, OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from aiohttp import web

from recorderd_format import limits

_OTHER_DESCRIPTORS = 64


class RateLimit:
    """So many requests from each address in each second; 0 for no limit. It holds one second's addresses."""

    def __init__(self, per_second: int) -> None:
        self._per_second = per_second or float("inf")
        self._second = 0
        self._spent: Counter[str | None] = Counter()

    def spend(self, address: str | None, cost: int = 1) -> bool:
        if (second := int(time.monotonic())) != self._second:
            self._second, self._spent = second, Counter()
        self._spent[address] += cost
        return self._spent[address] <= self._per_second


class Crowd:
    """At most so many connections. The stalest makes way, so that clients who hold on cannot keep others out."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._members: OrderedDict[web.RequestHandler, None] = OrderedDict()

    def __len__(self) -> int:
        return len(self._members)

    def join(self, connection: web.RequestHandler) -> None:
        self._members[connection] = None
        if len(self._members) > self._most:
            stalest, _ = self._members.popitem(last=False)
            if stalest.transport:
                stalest.transport.abort()

    def refresh(self, connection: web.RequestHandler) -> None:
        if connection in self._members:
            self._members.move_to_end(connection)

    def leave(self, connection: web.RequestHandler) -> None:
        self._members.pop(connection, None)

    @contextmanager
    def holding(self, connection: web.RequestHandler) -> Iterator[None]:
        self.join(connection)
        try:
            yield
        finally:
            self.leave(connection)


def connection_crowd() -> Crowd:
    descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return Crowd(min(limits.WITNESS_CONNECTIONS, max(descriptors - _OTHER_DESCRIPTORS, descriptors // 2)))


class CrowdedServer(web.Server):
    def __init__(self, handler: Any, crowd: Crowd, **options: Any) -> None:
        super().__init__(handler, **options)
        self._crowd = crowd

    def connection_made(self, handler: web.RequestHandler, transport: asyncio.Transport) -> None:
        super().connection_made(handler, transport)
        self._crowd.join(handler)

    def connection_lost(self, handler: web.RequestHandler, exc: BaseException | None = None) -> None:
        super().connection_lost(handler, exc)
        self._crowd.leave(handler)
