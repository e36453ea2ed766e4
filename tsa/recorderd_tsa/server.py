"""An authority over HTTP: a POST to any path."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web

from recorderd_format import limits_witness as limits
from recorderd_tsa.authority import Authority
from recorderd_tsa.messages import REPLY_TYPE


@asynccontextmanager
async def serving(folder: str | os.PathLike[str], host: str = "127.0.0.1", port: int = 0) -> AsyncIterator[str]:
    """Run the authority of `folder` in this event loop, and yield its URL. Its root is `folder/root.pem`."""
    authority = Authority(folder)

    async def stamp(request: web.Request) -> web.Response:
        try:
            query = await request.read()
        except (ConnectionError, web.RequestPayloadError):
            raise web.HTTPBadRequest from None
        return web.Response(body=authority.answer(query), content_type=REPLY_TYPE)

    async def health(_: web.Request) -> web.Response:
        return web.json_response({"ok": True})

    app = web.Application(client_max_size=limits.TSA_REQUEST_BYTES)
    app.add_routes([web.get("/health", health), web.post("/{path:.*}", stamp)])
    runner = web.AppRunner(app, access_log=None, auto_decompress=False, keepalive_timeout=75, shutdown_timeout=1)
    await runner.setup()
    try:
        site = web.TCPSite(runner, host, port)
        await site.start()
        yield f"http://{f'[{host}]' if ':' in host else host}:{runner.addresses[0][1]}/"
    finally:
        await runner.cleanup()
