"""The console's HTTP server. It reads no record: views come from the worker, and the rest is fixed at its start.

Every view's URL gives the same empty frame, whose script fetches `/view` + that URL with the token.
"""

import asyncio
import errno
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from hashlib import sha256
from importlib.resources import files

from aiohttp import web

from recorderd.ui.access import Access, foreign
from recorderd.ui.protocol import Question, Settings
from recorderd.ui.worker_client import WorkerClient, WorkerDied
from recorderd_format import limits
from recorderd_format.errors import RecorderdError
from recorderd_net.http_server import PUBLIC_OPTIONS, http_connections, listening

USUAL_PORT = 8790
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "X-DNS-Prefetch-Control": "off",
}
_TYPES = {"css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}


@asynccontextmanager
async def serving(settings: Settings, access: Access, port: int | None) -> AsyncIterator[str]:
    """Yields the URL. Without a port it takes the usual one, or any if that is in use."""
    worker = WorkerClient(settings)
    handler, connections = _Handler(access, worker), http_connections(limits.HTTP_CONNECTIONS)
    async with AsyncExitStack() as stack:
        stack.push_async_callback(worker.stop)
        for number in (USUAL_PORT, 0) if port is None else (port,):
            listener = listening(
                handler,
                ("127.0.0.1", number),
                connections,
                shutdown_seconds=0.1,
                handler_cancellation=True,
                **PUBLIC_OPTIONS,
            )
            try:
                url = await stack.enter_async_context(listener)
                break
            except OSError as error:
                if error.errno != errno.EADDRINUSE:
                    raise
        else:
            raise RecorderdError(f"port {port} is in use; name another with --port, or leave it out")
        stack.callback(asyncio.create_task(_start_checking(worker)).cancel)
        yield str(url)


async def _start_checking(worker: WorkerClient) -> None:
    with suppress(WorkerDied):
        await worker.ask(Question("/", is_poll=False))


class _Handler:
    def __init__(self, access: Access, worker: WorkerClient) -> None:
        self._access, self._worker = access, worker
        own, shared = files("recorderd.ui") / "static", files("recorderd.audit.render") / "templates"
        self._frame = (own / "frame.html").read_text("utf-8")
        self._assets = {
            f"/static/{file.name}": (file.read_text("utf-8"), kind)
            for file in (*shared.iterdir(), *own.iterdir())
            if (kind := _TYPES.get(file.name.rpartition(".")[2]))
        }

    async def __call__(self, request: web.BaseRequest) -> web.Response:
        response = await self._respond(request)
        response.headers.update(_HEADERS)
        return response

    async def _respond(self, request: web.BaseRequest) -> web.Response:
        path, offered = request.rel_url.raw_path, request.headers.get("Authorization", "").removeprefix("Bearer ")
        is_frame = not path.startswith(("/view/", "/api/", "/static/"))
        if why := foreign(request.headers, is_link=is_frame):
            return web.Response(status=403, text=why)
        if request.method != "GET":
            return web.Response(status=405, text="The console only reads.", headers={"Allow": "GET"})
        if is_frame:
            return web.Response(text=self._frame, content_type="text/html")
        if asset := self._assets.get(path):
            return web.Response(text=asset[0], content_type=asset[1])
        if path == "/api/token" and (transport := request.transport):
            ports = (transport.get_extra_info(end)[1] for end in ("peername", "sockname"))
            if token := self._access.redeem(offered, *ports):
                return web.Response(text=token)
        if not self._access.admits(offered):
            why = "Open the link that `recorderd ui` printed."
            return web.Response(status=401, text=why, headers={"WWW-Authenticate": "Bearer"})
        if path == "/api/progress":
            return web.json_response(self._worker.progress)
        return await self._view(request) if path.startswith("/view/") else web.Response(status=404)

    async def _view(self, request: web.BaseRequest) -> web.Response:
        known = request.headers.get("If-None-Match")
        try:
            page = await self._worker.ask(Question(request.rel_url.raw_path_qs.removeprefix("/view"), bool(known)))
        except WorkerDied:
            return web.Response(status=503, text="The checker's process ended. The console starts another.")
        body = page.html.encode()
        headers = {"ETag": f'"{sha256(body).hexdigest()[:32]}"', "Poll-Seconds": f"{page.poll_seconds:.1f}"}
        if known == headers["ETag"]:
            return web.Response(status=304, headers=headers)
        return web.Response(status=page.status, body=body, content_type="text/html", charset="utf-8", headers=headers)
