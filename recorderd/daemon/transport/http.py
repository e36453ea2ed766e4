"""The daemon over HTTP: the format's own event transport, and the bounded listener that it and `metrics` use."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing

from aiohttp import web

from recorderd.daemon.ingest.pipeline import Awaited, Recorder
from recorderd.daemon.tenant import Source
from recorderd_format import limits
from recorderd_net.urls import is_loopback


def events_app(recorder: Recorder, source: Source) -> web.Application:
    async def post_event(request: web.Request) -> web.Response:
        if _from_web_page(request):
            recorder.tally.refused += 1
            error = "send application/json to a loopback address, from a program other than a browser"
            return web.json_response({"ok": False, "error": error}, status=403)
        reply = Awaited()
        try:
            body = await request.read()
        except web.HTTPRequestEntityTooLarge:
            recorder.refuse(reply, f"a message is at most {limits.MESSAGE_BYTES:,} bytes")
        else:
            recorder.accept(body, source, source.owner(None), reply)
        answer = await reply.future
        return web.json_response(answer, status=200 if answer["ok"] else 503 if "retry" in answer else 400)

    app = web.Application(client_max_size=limits.MESSAGE_BYTES + 1)
    app.router.add_post("/v1/event", post_event)
    return app


def _from_web_page(request: web.Request) -> bool:
    """A page cannot send JSON without asking first, nor leave out Origin, nor name loopback once it has rebound DNS."""
    try:
        loopback = is_loopback(request.url.host or "")
    except ValueError:  # the Host header is malformed
        loopback = False
    browser = "Origin" in request.headers or "Sec-Fetch-Site" in request.headers
    return browser or not loopback or request.content_type != "application/json"


@asynccontextmanager
async def serving(app: web.Application, address: tuple[str, int], most_connections: int) -> AsyncIterator[None]:
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=limits.WITNESS_WAIT_MS / 1000)
    await runner.setup()

    def connection() -> asyncio.Protocol:
        assert runner.server
        for oldest in runner.server.connections[: 1 - most_connections]:
            oldest.force_close()
        return runner.server()

    try:
        with closing(await asyncio.get_running_loop().create_server(connection, *address)):
            yield
    finally:
        await runner.cleanup()
