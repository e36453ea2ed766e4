"""An authority over HTTP: a POST to any path."""

import logging
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web
from yarl import URL

from recorderd_format import limits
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
    quiet = logging.Logger(__name__, logging.CRITICAL)  # it would log a traceback for each malformed request
    runner = web.AppRunner(
        app, access_log=None, logger=quiet, auto_decompress=False, keepalive_timeout=15, shutdown_timeout=1
    )
    await runner.setup()
    try:
        await web.TCPSite(runner, host, port).start()
        yield str(URL.build(scheme="http", host=host, port=runner.addresses[0][1], path="/"))
    finally:
        await runner.cleanup()
