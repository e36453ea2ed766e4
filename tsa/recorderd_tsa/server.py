"""An authority over HTTP: a POST to any path."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web

from recorderd_format import limits
from recorderd_net import open_files
from recorderd_net.http_server import PUBLIC_OPTIONS, http_connections, listening
from recorderd_tsa.authority import Authority
from recorderd_tsa.messages import REPLY_TYPE


@asynccontextmanager
async def serving(folder: str | os.PathLike[str], host: str = "127.0.0.1", port: int = 0) -> AsyncIterator[str]:
    """Run the authority of `folder` in this event loop, and yield its URL. Its root is `folder/root.pem`."""
    authority = Authority(folder)

    async def stamp(request: web.Request) -> web.Response:
        return web.Response(body=authority.answer(await request.read()), content_type=REPLY_TYPE)

    async def health(_: web.Request) -> web.Response:
        return web.json_response({"ok": True})

    app = web.Application(client_max_size=limits.TSA_REQUEST_BYTES)
    app.add_routes([web.get("/health", health), web.post("/{path:.*}", stamp)])
    connections = http_connections(open_files.connections_allowed(limits.TSA_CONNECTIONS))
    async with listening(app, (host, port), connections, shutdown_seconds=1, **PUBLIC_OPTIONS) as url:
        yield str(url.with_path("/"))
