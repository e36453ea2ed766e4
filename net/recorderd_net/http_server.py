"""An aiohttp listener with a cap on its connections."""

import asyncio
import logging
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

from aiohttp import web
from yarl import URL

from recorderd_format import limits
from recorderd_net.connection_limit import ConnectionLimit

Handler = Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]
HttpConnections = ConnectionLimit[web.RequestHandler]

# For a port that strangers reach. aiohttp's own logger would write a traceback for each malformed request.
PUBLIC_OPTIONS: dict[str, Any] = {"logger": logging.Logger(__name__, logging.CRITICAL), "auto_decompress": False}


def http_connections(most: int) -> HttpConnections:
    return ConnectionLimit(most, lambda connection: connection.transport and connection.transport.abort())


@asynccontextmanager
async def listening(
    app: web.Application | Handler,
    address: tuple[str, int],
    connections: HttpConnections,
    *,
    shutdown_seconds: float,
    tls: ssl.SSLContext | None = None,
    **options: Any,
) -> AsyncIterator[URL]:
    """Yields the URL served. On leaving, requests get `shutdown_seconds` to finish. `options` are `web.Server`'s."""
    async with AsyncExitStack() as stack:
        if isinstance(app, web.Application):
            routing = web.AppRunner(app)
            await routing.setup()
            stack.push_async_callback(routing.cleanup)
            assert routing.server
            app, options["request_factory"] = routing.server.request_handler, routing.server.request_factory
        server = _LimitedServer(app, connections, access_log=None, **options)
        runner = web.ServerRunner(server, shutdown_timeout=shutdown_seconds)
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        handshake = limits.WITNESS_HANDSHAKE_SECONDS if tls else None
        listener = await asyncio.get_running_loop().create_server(
            server, *address, backlog=1024, ssl=tls, ssl_handshake_timeout=handshake
        )
        stack.callback(listener.close)
        yield URL.build(scheme="https" if tls else "http", host=address[0], port=listener.sockets[0].getsockname()[1])


class _LimitedServer(web.Server):
    def __init__(self, handler: Handler, connections: HttpConnections, **options: Any) -> None:
        def handle(request: web.BaseRequest) -> Awaitable[web.StreamResponse]:
            connections.touch(request.protocol)
            return handler(request)

        super().__init__(handle, **options)
        self._limit = connections

    def connection_made(self, handler: web.RequestHandler, transport: asyncio.Transport) -> None:
        super().connection_made(handler, transport)
        self._limit.add(handler)

    def connection_lost(self, handler: web.RequestHandler, exc: BaseException | None = None) -> None:
        super().connection_lost(handler, exc)
        self._limit.remove(handler)
