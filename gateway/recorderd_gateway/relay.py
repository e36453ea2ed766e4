"""Passes one request to its responder and the response back, chunk by chunk. Each chunk goes on before it is read."""

import asyncio
import posixpath
from urllib.parse import quote, unquote

import structlog
from aiohttp import HttpVersion11, StreamReader, web

from recorderd_format.errors import Unreachable
from recorderd_gateway.assumed import AssumedUpstream
from recorderd_gateway.capture import Capture
from recorderd_gateway.headers import end_to_end
from recorderd_gateway.responders import HttpRequest, HttpResponse, error_body
from recorderd_gateway.routes import Route
from recorderd_journal.providers import kept
from recorderd_journal.providers.apis import codec_for

log = structlog.get_logger()


def refusal(status: int, message: str) -> web.Response:
    return web.json_response(error_body(status, message), status=status)


async def relay(request: web.BaseRequest, route: Route, upstream: str, target: str) -> web.StreamResponse:
    responder, headers = route.responders[upstream], end_to_end(request.headers)
    if isinstance(responder, AssumedUpstream):
        target = responder.with_one_version(target)
    path = _plain(responder.base_path + target.partition("?")[0])
    codec = codec_for(request.method, path)
    capture = Capture(route.backlog, codec, upstream, path, headers.copy()) if codec else None
    headers.popall(kept.HEADER, None)
    body = _Body(request.content, capture) if request.body_exists else None
    failure, cancelled = None, False
    try:
        if request.version >= HttpVersion11 and request.headers.get("Expect", "").lower() == "100-continue":
            await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        async with responder.respond(HttpRequest(request.method, target, headers, body)) as response:
            return await _send(request, response, capture)
    except Unreachable as error:
        failure = "unreachable"
        log.warning("a request cannot be relayed", why=str(error))
        if body:
            async for _ in body:  # so that the sinks hear of the attempt
                pass
        return refusal(502, str(error))
    except asyncio.CancelledError:
        cancelled = True
        raise
    except Exception as error:
        cancelled = not request.transport or request.transport.is_closing()
        if not cancelled:
            failure = "connection_lost"
            log.warning("an upstream broke off", upstream=upstream, error=type(error).__name__)
        if request.transport:  # the client must see a broken answer, not a short one
            request.transport.close()
        return web.Response()  # goes nowhere
    finally:
        if capture:
            if body and body.is_read():
                capture.request_sent()
            capture.end(failure, cancelled)


async def _send(request: web.BaseRequest, response: HttpResponse, capture: Capture | None) -> web.StreamResponse:
    relayed = _Response(response)
    if capture:
        capture.response(response.status, response.headers)
    await relayed.prepare(request)
    async for chunk in response.body:
        if capture:  # first, since the client may hang up on reading it
            capture.response_chunk(chunk)
        await relayed.write(chunk)
    await relayed.write_eof()
    return relayed


def _plain(path: str) -> str:
    """The path as a lenient server reads it, so that no spelling of a model call passes unseen."""
    return quote(posixpath.normpath("/" + unquote(path).lstrip("/")), safe="/:@")


class _Body:
    """No generator, which a failed send would close."""

    def __init__(self, content: StreamReader, capture: Capture | None) -> None:
        self._content, self._capture = content, capture
        self.is_read = content.at_eof

    def __aiter__(self) -> "_Body":
        return self

    async def __anext__(self) -> bytes:
        chunk = await self._content.readany()
        if self._capture:
            self._capture.request_chunk(chunk) if chunk else self._capture.request_sent()
        if not chunk:
            raise StopAsyncIteration
        return chunk


class _Response(web.StreamResponse):
    """Without the headers that aiohttp would add. It has a public way only for an `Application`."""

    def __init__(self, response: HttpResponse) -> None:
        super().__init__(status=response.status, reason=response.reason, headers=response.headers)
        self._absent = [name for name in ("Content-Type", "Date", "Server") if name not in response.headers]

    async def _prepare_headers(self) -> None:
        await super()._prepare_headers()
        for name in self._absent:
            self.headers.popall(name, None)
