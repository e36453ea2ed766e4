"""An address on the gateway: who answers there, and who hears of it."""

import asyncio
import secrets
from collections.abc import Mapping

from recorderd_gateway.backlog import Backlog
from recorderd_gateway.responders import Responder


def new_token() -> str:
    return secrets.token_hex(16)


class Route:
    """Made by `Gateway.open`. Each upstream has a name, and is served under `/TOKEN/NAME`."""

    def __init__(self, origin: str, token: str, responders: Mapping[str, Responder], backlog: Backlog) -> None:
        self.token, self.responders, self.backlog = token, responders, backlog
        self.requests: set[asyncio.Task[object]] = set()  # in flight
        self.only_uid: int | None = None  # for an address on IPv4 loopback that other users can read
        self._origin = origin

    def url(self, upstream: str) -> str:
        """The base URL that stands for the upstream's. Whoever knows it can use the route, so keep it out of logs."""
        return f"{self._origin}/{self.token}/{upstream}"

    @property
    def gaps(self) -> int:
        return self.backlog.gaps

    async def settled(self) -> None:
        """Returns when the sinks have heard of all that has passed so far."""
        await self.backlog.settled()
