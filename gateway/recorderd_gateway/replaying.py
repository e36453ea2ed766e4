"""The responder that answers from a journal."""

import asyncio
import io
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

from multidict import CIMultiDict

from recorderd_format import limits
from recorderd_gateway.encodings import decoder
from recorderd_gateway.responders import HttpRequest, HttpResponse, Responder
from recorderd_journal.providers import wire
from recorderd_journal.providers.apis import codec_for, read_request
from recorderd_journal.providers.calls import Json
from recorderd_journal.reader import loads
from recorderd_journal.replay.matching import Divergence, Matcher
from recorderd_journal.replay.recording import RecordedCall
from recorderd_journal.values import encode

_COUNTING = ("/count_tokens", ":countTokens", "/input_tokens")
_BYTES_PER_TOKEN = 4
_PAUSE_SECONDS = 1
_MALFORMED = (ValueError, LookupError, TypeError, AttributeError, RecursionError)


class Replay:
    """What the responders of one route share. It goes live, if it may, once every recorded call is served."""

    def __init__(self, matcher: Matcher, *, goes_live: bool) -> None:
        self.matcher = matcher
        self.divergence: Divergence | None = None
        self.stopped, self.live = asyncio.Event(), asyncio.Event()
        self.live_calls = self.refused = 0
        self._goes_live = goes_live
        self.advance()

    def advance(self) -> None:
        if self._goes_live and not self.divergence and not self.matcher.missing():
            self.live.set()

    def stop(self, why: Divergence | None) -> None:
        self.divergence = self.divergence or why
        self.stopped.set()


class Replayer:
    """A `Responder`. Only a replay that is live uses `upstream`."""

    def __init__(self, replay: Replay, upstream: Responder | None) -> None:
        self._replay, self._upstream = replay, upstream
        self.base_path = upstream.base_path if upstream else ""

    @asynccontextmanager
    async def respond(self, request: HttpRequest) -> AsyncIterator[HttpResponse]:
        sent = [chunk async for chunk in request.body] if request.body else []
        if response := await self._recorded(request, sent):
            yield response
            return
        if not self._upstream:
            yield _error(400, "invalid_request_error", "it is live, and no upstream is certain for this provider")
            return
        self._replay.live_calls += bool(codec_for(request.method, self.base_path + request.target))
        async with self._upstream.respond(request._replace(body=_chunks(sent) if request.body else None)) as response:
            yield response

    async def _recorded(self, request: HttpRequest, sent: list[bytes]) -> HttpResponse | None:
        replay, path = self._replay, self.base_path + request.target.partition("?")[0]
        if replay.live.is_set() and not replay.divergence:
            return None
        if not (codec := codec_for(request.method, path)):
            if path.endswith(_COUNTING):
                tokens = sum(map(len, sent)) // _BYTES_PER_TOKEN
                return _response(200, encode({"input_tokens": tokens, "totalTokens": tokens}))
            replay.refused += request.method == "POST"
            return _error(404, "not_found_error", "a replay answers only model calls")
        if not replay.divergence:
            try:
                body = _parsed(request, sent)
                found = replay.matcher.take(read_request(codec, body, path))
            except Exception as error:
                found = Divergence("unreadable", f"a request of the command cannot be read ({type(error).__name__})")
            if isinstance(found, Divergence):
                replay.stop(found)
            elif replay.matcher.is_live(found):  # it has overtaken one that is still to be served
                with suppress(TimeoutError):
                    await asyncio.wait_for(replay.live.wait(), limits.REPLAY_OVERTAKING_SECONDS)
                if replay.live.is_set():
                    return None
                replay.stop(replay.matcher.missing())
            else:
                try:
                    response = self._answer(found, body)
                    replay.advance()
                    return response
                except _MALFORMED:
                    replay.stop(Divergence("unreadable", f"the answer to seq {found.seq} is malformed", found.seq))
        await asyncio.sleep(_PAUSE_SECONDS)  # a client that is stopped meanwhile reports no error of its own
        return _error(400, "invalid_request_error", "the replay has stopped at a difference")

    def _answer(self, call: RecordedCall, request: Json) -> HttpResponse:
        if call.status and not call.wire:
            return _error(call.status, call.error, "the recorded call failed", retry=call.may_be_retried)
        if not call.wire:
            return _response(200, b"", "text/event-stream", broken=True)
        kind, body = wire.served(call.wire, request, self._replay.matcher.normalizer.for_now)
        return _response(call.status or 200, body, kind, broken=call.error == "connection_lost")


def _parsed(request: HttpRequest, sent: list[bytes]) -> Any:
    decode, whole = decoder(",".join(request.headers.getall("Content-Encoding", ()))), io.BytesIO()
    for piece in (piece for chunk in sent for piece in decode(chunk)):
        if whole.write(piece) and whole.tell() > limits.GATEWAY_REQUEST_BYTES:
            raise ValueError("too large")
    return loads(whole.getvalue())


def _error(status: int, kind: str, message: str, *, retry: bool = False) -> HttpResponse:
    """In a form that the clients of all four APIs read."""
    error = {"type": kind, "status": kind, "code": status, "message": f"recorderd's replay: {message}"}
    response = _response(status, encode({"type": "error", "error": error}))
    response.headers.update({"retry-after-ms": "1"} if retry else {"x-should-retry": "false"})
    return response


def _response(status: int, body: bytes, kind: str = "application/json", *, broken: bool = False) -> HttpResponse:
    return HttpResponse(status, None, CIMultiDict({"Content-Type": kind}), _chunks([body], broken))


async def _chunks(chunks: list[bytes], broken: bool = False) -> AsyncIterator[bytes]:
    for chunk in chunks:
        yield chunk
    if broken:
        raise ConnectionResetError
