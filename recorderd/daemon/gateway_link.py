"""The daemon's end of the connection on which a host's gateway learns which sandboxes to serve.

The gateway remembers nothing: each time that it connects, it is told of all that are open.
"""

import asyncio
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

import msgspec
import structlog

from recorderd_format import limits
from recorderd_format.errors import BadData, Prefixed
from recorderd_format.text import some

log = structlog.get_logger()

_RETURN_SECONDS = 3  # for a gateway to connect again, after its restart or ours
_START_SECONDS = 15  # for one that is started together with its first sandbox


# The variables that point each provider's clients at an address.
BASE_URLS = {"anthropic": "ANTHROPIC_BASE_URL", "openai": "OPENAI_BASE_URL", "gemini": "GOOGLE_GEMINI_BASE_URL"}


class Addresses(msgspec.Struct, frozen=True):
    """A sandbox's own, one for each upstream."""

    token: str
    urls: dict[str, str]
    socket: str | None
    journal: str | None

    def described(self) -> dict[str, Any]:
        environment = {BASE_URLS[name]: url for name, url in self.urls.items() if name in BASE_URLS}
        if "anthropic" in self.urls:  # Claude Code then says which calls are titles, compactions and subagents'
            environment["CLAUDE_CODE_GATEWAY_HINT_HEADERS"] = "1"
        return {"urls": self.urls, "environment": environment, "socket": self.socket, "journal": self.journal}


class Offer(msgspec.Struct):
    """Where a gateway listens, and what it relays."""

    origin: str
    upstreams: list[str]
    folder: str  # of its journals
    socket: str | None = None

    def addresses(self, journal: str | None) -> Addresses:
        token = os.urandom(16).hex()
        urls = {name: f"{self.origin}/{token}/{name}" for name in self.upstreams}
        return Addresses(token, urls, self.socket, journal and os.path.join(self.folder, journal))


class Served(msgspec.Struct, frozen=True):
    id: str
    name: str
    token: str
    fingerprint_key: str
    root: str | None
    journal: str | None  # a folder's name
    max_bytes: int


class Order(msgspec.Struct, frozen=True, omit_defaults=True):
    """The gateway answers each with a `Done`. Number 0 names every sandbox, and so closes the rest."""

    number: int
    open: list[Served] = []
    close: list[str] = []  # ids


class Done(msgspec.Struct, frozen=True, omit_defaults=True):
    number: int
    error: str | None = None


class GatewayLink:
    def __init__(self, served: Callable[[], Iterable[Served]]) -> None:
        self._served = served
        self._gateway: tuple[Offer, asyncio.StreamWriter] | None = None
        self._connected = asyncio.Event()
        self._orders = 0
        self._awaited: dict[int, asyncio.Future[str | None]] = {}

    async def serve(self, offer: Offer, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """Until the gateway hangs up."""
        if self._gateway:
            raise BadData(f"another gateway serves this daemon's sandboxes, at {self._gateway[0].origin}")
        writer.write(msgspec.json.encode(Order(0, list(self._served()))) + b"\n")
        self._gateway = offer, writer
        self._connected.set()
        log.info("a gateway connected", origin=offer.origin)
        try:
            while (line := await reader.readline()).endswith(b"\n"):
                with Prefixed("a gateway's answer", ValueError):
                    done = msgspec.json.decode(line, type=Done)
                if (awaited := self._awaited.get(done.number)) and not awaited.done():
                    awaited.set_result(done.error)
        finally:
            self._gateway = None
            self._connected.clear()
            for awaited in self._awaited.values():
                if not awaited.done():
                    awaited.set_result("it has stopped")

    def warnings(self) -> list[str]:
        lacking = [] if self._gateway else [sandbox.name for sandbox in self._served()]
        return (
            [f"no gateway is connected, so no model call passes for {some(lacking, len(lacking))}"] if lacking else []
        )

    async def offer(self) -> Offer:
        return (await self._present(_START_SECONDS))[0]

    async def open(self, sandbox: Served) -> None:
        """Returns once its addresses work."""
        await self._order([sandbox], [])

    async def close(self, sandbox_id: str) -> None:
        """Returns once its addresses have ended and its calls are written."""
        await self._order([], [sandbox_id])

    async def _present(self, seconds: float = _RETURN_SECONDS) -> tuple[Offer, asyncio.StreamWriter]:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._connected.wait(), seconds)
        if not self._gateway:
            raise BadData("no gateway is connected; is `recorderd gateway serve` running?")
        return self._gateway

    async def _order(self, opened: list[Served], closed: list[str]) -> None:
        _, writer = await self._present()
        number = self._orders = self._orders + 1
        awaited = self._awaited[number] = asyncio.get_running_loop().create_future()
        writer.write(msgspec.json.encode(Order(number, opened, closed)) + b"\n")
        try:
            error = await asyncio.wait_for(awaited, limits.GATEWAY_CLOSE_SECONDS + 1)
        except TimeoutError:
            error = "it does not answer"
        finally:
            del self._awaited[number]
        if error:
            raise BadData(f"the gateway failed: {error}")
