"""The gateway's listener and its routes."""

import asyncio
import logging
import os
import re
import socket
from collections.abc import Mapping, Sequence
from typing import Self

from aiohttp import web

from recorderd_format import limits
from recorderd_format.errors import BadData
from recorderd_gateway.backlog import Backlog, Budget
from recorderd_gateway.peers import uid_of
from recorderd_gateway.relay import refusal, relay
from recorderd_gateway.responders import Responder
from recorderd_gateway.routes import Route, new_token
from recorderd_gateway.sinks import Sink
from recorderd_gateway.upstream import Upstream
from recorderd_net.connection_limit import ConnectionLimit
from recorderd_net.open_files import connections_allowed
from recorderd_net.urls import is_loopback

_ADDRESS = re.compile(r"/([^/?]+)/([^/?]+)(.*)", re.DOTALL)


class Gateway:
    """Serves while it is entered, on a free port of loopback unless it is given an address.

    async with Gateway() as gateway:
        route = gateway.open({"anthropic": "https://api.anthropic.com"}, [sink])
        environment["ANTHROPIC_BASE_URL"] = route.url("anthropic")
    """

    def __init__(self, *addresses: tuple[str, int] | socket.socket) -> None:
        """Each is on loopback, or is a socket that is already bound. URLs name the first."""
        self._addresses = addresses or (("127.0.0.1", 0),)
        self._routes: dict[str, Route] = {}
        self._budget = Budget(limits.GATEWAY_BACKLOG_BYTES)
        self.origin = ""
        self.ready = asyncio.Event()  # while it is cleared, requests wait: a client would not try again after a 404
        self.ready.set()

    async def __aenter__(self) -> Self:
        sockets = [_bound(address) for address in self._addresses]
        self.origin = _origin(sockets[0])
        self._server, loop = _Server(self), asyncio.get_running_loop()
        self._listeners = [await loop.create_server(self._server, sock=each, backlog=1024) for each in sockets]
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.finish(0)
        await asyncio.gather(*map(self.close, list(self._routes.values())))
        await self._server.shutdown(1)

    async def finish(self, seconds: float) -> None:
        """Takes no more requests, and waits so long for those in flight."""
        for listener in self._listeners:
            listener.close()
        self._server.pre_shutdown()
        if requests := [request for route in self._routes.values() for request in route.requests]:
            await asyncio.wait(requests, timeout=seconds)

    def open(
        self,
        upstreams: Mapping[str, str | Responder],
        sinks: Sequence[Sink],
        *,
        token: str | None = None,
        environment: Mapping[str, str] = os.environ,
    ) -> Route:
        """Each upstream is a base URL, which is reached by the proxy and CA variables of `environment`, or a responder.

        Raises `BadData` for one that cannot be relayed.
        """
        responders = {
            name: Upstream(given, environment) if isinstance(given, str) else given for name, given in upstreams.items()
        }
        backlog = Backlog(sinks, Budget(limits.GATEWAY_ROUTE_BACKLOG_BYTES, self._budget))
        route = Route(self.origin, token or new_token(), responders, backlog)
        self._routes[route.token] = route
        return route

    async def close(self, route: Route) -> bool:
        """Ends the address and its calls in flight, and closes the sinks. False if they did not finish in time."""
        if self._routes.pop(route.token, None) is None:
            return True
        for request in route.requests:
            request.cancel()
        await asyncio.gather(*route.requests, return_exceptions=True)
        for responder in route.responders.values():
            if isinstance(responder, Upstream):
                await responder.close()
        return await _close_sinks(route)

    async def stop_recording(self, route: Route) -> None:
        """Closes the route's sinks, and goes on relaying at its address."""
        self.open(route.responders, [], token=route.token).only_uid = route.only_uid
        if route.requests:
            route.backlog.gap("a call was still in flight at the end")
        await _close_sinks(route)

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        await self.ready.wait()
        found = _ADDRESS.fullmatch(request.raw_path)
        route = self._routes.get(found[1]) if found else None
        if not found or not route or found[2] not in route.responders or request.method == "CONNECT":
            return refusal(404, "there is no such address, or its run or sandbox has ended")
        if route.only_uid is not None and self._uid_of(request) != route.only_uid:
            return refusal(403, "this address is another user's")
        if "websocket" in request.headers.get("Upgrade", "").lower():  # on a 426, Codex CLI falls back to HTTP at once
            response = refusal(426, "WebSockets are not relayed")
            response.force_close()
            return response
        self._server.assign(request.protocol, route)
        task = asyncio.current_task()
        assert task
        route.requests.add(task)
        try:
            return await relay(request, route, found[2], found[3])
        finally:
            route.requests.discard(task)

    def _uid_of(self, request: web.BaseRequest) -> int | None:
        if request.protocol not in self._server.uids and (transport := request.transport):
            ends = transport.get_extra_info("peername"), transport.get_extra_info("sockname")
            self._server.uids[request.protocol] = uid_of(*ends) if all(ends) else None
        return self._server.uids.get(request.protocol)


class _Server(web.Server):
    """When connections run out, the route that has most loses one. Those that named no route count as one more."""

    def __init__(self, gateway: Gateway) -> None:
        super().__init__(
            gateway.handle,
            handler_cancellation=True,
            auto_decompress=False,
            access_log=None,
            logger=logging.Logger(__name__, logging.CRITICAL),  # aiohttp's would quote a malformed request
            max_line_size=limits.GATEWAY_HEADER_BYTES,
            max_field_size=limits.GATEWAY_HEADER_BYTES,
        )
        most = connections_allowed(2 * limits.GATEWAY_CONNECTIONS) // 2  # each has another to its upstream
        self._limit = ConnectionLimit[web.RequestHandler](most, _drop)
        self.uids: dict[web.RequestHandler, int | None] = {}

    def connection_made(self, handler: web.RequestHandler, transport: asyncio.Transport) -> None:
        super().connection_made(handler, transport)
        self._limit.add(handler)

    def connection_lost(self, handler: web.RequestHandler, exc: BaseException | None = None) -> None:
        super().connection_lost(handler, exc)
        self._limit.remove(handler)
        self.uids.pop(handler, None)

    def assign(self, connection: web.RequestHandler, route: Route) -> None:
        if connection.transport:
            self._limit.remove(connection)
            self._limit.add(connection, route)


async def _close_sinks(route: Route) -> bool:
    try:
        await asyncio.wait_for(route.backlog.close(), limits.GATEWAY_CLOSE_SECONDS)
    except TimeoutError:
        route.backlog.gap("the last calls were not written in time")
        return False
    return True


def _drop(connection: web.RequestHandler) -> None:
    if connection.transport:
        connection.transport.abort()


def _bound(address: tuple[str, int] | socket.socket) -> socket.socket:
    if isinstance(address, socket.socket) and address.family == socket.AF_UNIX:
        return address
    host, port = address if isinstance(address, tuple) else address.getsockname()[:2]
    if not is_loopback(host):
        raise BadData(f"the gateway listens only on loopback or a Unix socket, and {host} is neither")
    if isinstance(address, socket.socket):
        return address
    return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)


def _origin(listener: socket.socket) -> str:
    if listener.family == socket.AF_UNIX:
        return "http://localhost"
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
