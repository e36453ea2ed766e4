"""`gateway serve`: one gateway for a host's sandboxes, which opens and closes routes as the daemon orders."""

import asyncio
import socket
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager, closing, suppress
from functools import partial
from pathlib import Path

import msgspec
import structlog

from recorderd.daemon import systemd
from recorderd.daemon.gateway_link import Done, Offer, Order, Served
from recorderd.daemon.transport import unix_listener
from recorderd.sandbox.gateway_sinks import GatewayFolder, SandboxSinks
from recorderd_durable.lock import Busy, Lock
from recorderd_durable.unix_socket import at_address
from recorderd_format import limits
from recorderd_format.errors import BadData, RecorderdError
from recorderd_gateway.routes import Route
from recorderd_gateway.server import Gateway
from recorderd_gateway.upstream import Upstream

log = structlog.get_logger()

_RETRY_SECONDS = 0.25
_ORDER_BYTES = 256 * limits.MIB  # the first has some 300 bytes for each sandbox


@asynccontextmanager
async def serving(
    upstreams: Mapping[str, str], control: str, root: Path, address: tuple[str, int], path: Path | None, *, single: bool
) -> AsyncIterator[str]:
    """Yields the origin. Sockets that systemd passes take the place of `address` and `path`."""
    for url in upstreams.values():
        Upstream(url)  # a bad one is refused now, and not when a sandbox opens
    folder = GatewayFolder(root)
    with ExitStack() as held:
        try:
            held.enter_context(Lock(root / ".lock"))
        except Busy:
            raise RecorderdError(f"another gateway has the folder {root}") from None
        addresses: Sequence[tuple[str, int] | socket.socket]
        if passed := systemd.passed_sockets():
            addresses = sorted(passed, key=lambda each: each.family == socket.AF_UNIX)
            path = next((Path(each.getsockname()) for each in passed if each.family == socket.AF_UNIX), None)
        else:  # any user may connect, as to the port: the address is the secret
            addresses = [address, held.enter_context(unix_listener.bind_exclusive(path, 0o666))] if path else [address]
        gateway = Gateway(*addresses)
        gateway.ready.clear()
        async with gateway:
            offer = Offer(gateway.origin, list(upstreams), str(folder.journals), str(path) if path else None)
            sinks_of = partial(SandboxSinks, upstreams=upstreams, control=control, folder=folder, single=single)
            service = _Service(gateway, upstreams, folder, sinks_of)
            following = asyncio.create_task(service.follow(control, offer))
            try:
                yield gateway.origin
                await gateway.finish(limits.GATEWAY_STOP_SECONDS)
            finally:
                following.cancel()
                await service.close_all()


class _Service:
    def __init__(
        self,
        gateway: Gateway,
        upstreams: Mapping[str, str],
        folder: GatewayFolder,
        sinks_of: Callable[[Served], SandboxSinks],
    ) -> None:
        self._gateway, self._upstreams, self._folder, self._sinks_of = gateway, upstreams, folder, sinks_of
        self._routes: dict[str, tuple[Route, SandboxSinks]] = {}  # by the sandbox's id
        self._working: set[asyncio.Task[None]] = set()

    async def follow(self, control: str, offer: Offer) -> None:
        """While the daemon is away, the open routes go on."""
        logged = ""
        while True:
            try:
                async for order, writer in _orders(control, offer):
                    logged = ""
                    self._working.add(task := asyncio.create_task(self._carry_out(order, writer)))
                    task.add_done_callback(self._working.discard)
                cause = "it has stopped"
            except (OSError, ValueError) as error:
                cause = getattr(error, "strerror", None) or str(error)
            if cause != logged:
                log.warning("waiting for the daemon", control=control, cause=(logged := cause))
            await asyncio.sleep(_RETRY_SECONDS)

    async def close_all(self) -> None:
        await asyncio.gather(*self._working)
        await asyncio.gather(*(self._close(*each) for each in self._routes.values()))

    async def _carry_out(self, order: Order, writer: asyncio.StreamWriter) -> None:
        """Each is a task, so that one sandbox's slow close holds up no other's opening."""
        ended, error = order.close, None
        for sandbox in order.open:
            try:
                self._open(sandbox)
            except (OSError, RuntimeError, RecorderdError) as failure:
                log.error("cannot serve a sandbox", name=sandbox.name, cause=(error := str(failure)))
        if not order.number:
            ended = list(self._routes.keys() - {sandbox.id for sandbox in order.open})
            self._gateway.ready.set()
            log.info("serving", sandboxes=len(order.open))
        await asyncio.gather(*(self._close(*self._routes.pop(each)) for each in ended if each in self._routes))
        if ended or not order.number:
            self._folder.remove_spools(but=self._routes)
        with suppress(RuntimeError):  # the daemon has gone
            writer.write(msgspec.json.encode(Done(order.number, error)) + b"\n")

    def _open(self, sandbox: Served) -> None:
        if sandbox.id not in self._routes:
            kept = self._sinks_of(sandbox)
            self._routes[sandbox.id] = self._gateway.open(self._upstreams, kept.sinks, token=sandbox.token), kept

    async def _close(self, route: Route, sinks: SandboxSinks) -> None:
        if await self._gateway.close(route):  # or else a sink may yet use the spool
            await asyncio.to_thread(sinks.release)


async def _orders(control: str, offer: Offer) -> AsyncIterator[tuple[Order, asyncio.StreamWriter]]:
    with socket.socket(socket.AF_UNIX) as connection:
        connection.setblocking(False)
        at_address(control, connection.connect)
        reader, writer = await asyncio.open_unix_connection(sock=connection.dup(), limit=_ORDER_BYTES)
    with closing(writer):
        writer.write(msgspec.json.encode({"op": "gateway", **msgspec.to_builtins(offer)}) + b"\n")
        while (line := await reader.readline()).endswith(b"\n"):
            if "error" in (message := msgspec.json.decode(line)):
                raise BadData(message["error"])
            yield msgspec.convert(message, Order), writer
