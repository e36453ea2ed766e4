"""The format's own event transport, `POST /v1/event`."""

from aiohttp import web

from recorderd.daemon.ingest.pipeline import Pipeline
from recorderd.daemon.ingest.sequencer import FutureReply
from recorderd.daemon.tenant import Role, Tenant
from recorderd_format import limits
from recorderd_net.urls import is_loopback


def events_app(pipeline: Pipeline, tenant: Tenant) -> web.Application:
    async def post_event(request: web.Request) -> web.Response:
        if _from_web_page(request):
            pipeline.on_refused.emit()
            error = "send application/json to a loopback address, from a program other than a browser"
            return web.json_response({"ok": False, "error": error}, status=403)
        reply = FutureReply()
        body = bytearray()  # of one that is too long, the start may name the session in which it is lost
        while len(body) <= limits.MESSAGE_BYTES and (more := await request.content.readany()):
            body += more
        async with pipeline.shares.of(None).turn():
            pipeline.accept(bytes(body), tenant.sender(Role.HOOK, None), reply)
        answer = await reply
        return web.json_response(answer, status=200 if answer["ok"] else 503 if "retry" in answer else 400)

    app = web.Application()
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
