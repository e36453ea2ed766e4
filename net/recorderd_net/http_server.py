"""An aiohttp listener with a cap on its connections, and on the time that a request may take to arrive."""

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
    return ConnectionLimit(most, _drop)


def _drop(connection: web.RequestHandler) -> None:
    if connection.transport:
        connection.transport.abort()


@asynccontextmanager
async def listening(
    app: web.Application | Handler,
    address: tuple[str, int],
    connections: HttpConnections,
    *,
    shutdown_seconds: float,
    tls: ssl.SSLContext | None = None,
    request_seconds: float = limits.HTTP_REQUEST_SECONDS,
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
        options.setdefault("keepalive_timeout", limits.HTTP_IDLE_SECONDS)
        server = _LimitedServer(app, connections, request_seconds, access_log=None, **options)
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
    """aiohttp's keep-alive timer bounds the wait for headers, and nothing of its own bounds the wait for a body."""

    def __init__(self, handler: Handler, connections: HttpConnections, request_seconds: float, **options: Any) -> None:
        super().__init__(self._handle, **options)
        self._handler = handler
        self._limit = connections
        self._request_seconds = request_seconds
        self._deadlines: dict[web.RequestHandler, asyncio.TimerHandle] = {}

    def connection_made(self, handler: web.RequestHandler, transport: asyncio.Transport) -> None:
        super().connection_made(handler, transport)
        self._set_deadline(handler)
        self._limit.add(handler)

    def connection_lost(self, handler: web.RequestHandler, exc: BaseException | None = None) -> None:
        super().connection_lost(handler, exc)
        self._clear_deadline(handler)
        self._limit.remove(handler)

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        connection = request.protocol
        self._limit.touch(connection)
        self._clear_deadline(connection)
        if connection.transport and not request.content.is_eof():
            self._set_deadline(connection)
            request.content.on_eof(lambda: self._clear_deadline(connection))
        try:
            return await self._handler(request)
        except ConnectionError:
            if connection.transport:
                raise
            return web.Response(status=408)  # goes nowhere, and spares the log a traceback

    def _set_deadline(self, connection: web.RequestHandler) -> None:
        self._deadlines[connection] = asyncio.get_running_loop().call_later(self._request_seconds, _drop, connection)

    def _clear_deadline(self, connection: web.RequestHandler) -> None:
        if deadline := self._deadlines.pop(connection, None):
            deadline.cancel()
