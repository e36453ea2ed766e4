"""A copy of one model call. `Capture` takes it on the relay's path, and `_Parser` reads it on the route's thread."""

import io
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

from multidict import CIMultiDict

from recorderd_format import limits
from recorderd_gateway.backlog import Backlog
from recorderd_gateway.encodings import Decoder, decoder
from recorderd_gateway.headers import identifier, origin_of, quotes_credential
from recorderd_gateway.sinks import Call, Sink
from recorderd_journal.providers.answers import AnswerReader
from recorderd_journal.providers.apis import read_request
from recorderd_journal.providers.codec import Codec
from recorderd_journal.providers.wire import Wire
from recorderd_journal.reader import loads

_BATCH = 64 * limits.KIB  # of an answer, handed over at once: waking the thread for each token would slow the stream
_OVERHEAD = 4 * limits.KIB  # charged for a call besides its bytes
_ABOUT_THE_REQUEST = (400, 404, 413, 422)  # clients act on the message of these, as on "prompt is too long"

BACKLOG_FULL = "calls came faster than they could be written"
REQUEST_TOO_LARGE = "a request was too large to read"
ANSWER_TOO_LARGE = "an answer was too large to read"
BAD_REQUEST = "a request could not be read"
BAD_ANSWER = "an answer could not be read"
REDIRECTED = "a call was redirected past the gateway"


class _Gap(Exception):
    pass


class Capture:
    """Only appends and counts. Once it has met a limit, it takes no more."""

    def __init__(
        self, backlog: Backlog, codec: type[Codec], upstream: str, path: str, headers: CIMultiDict[str]
    ) -> None:
        self._backlog = backlog
        self._parser = _Parser(backlog, codec, upstream, path, headers)
        self._request: list[bytes] | None = []  # None once it is handed over or given up
        self._answer: list[bytes] = []
        self._request_size = self._answer_size = 0
        self._begun = self._stopped = False
        self._status: int | None = None
        self._take(_OVERHEAD)
        self._held = 0 if self._stopped else _OVERHEAD  # for the request, until the call ends

    def request_chunk(self, chunk: bytes) -> None:
        self._request_size += len(chunk)
        if self._request_size > limits.GATEWAY_REQUEST_BYTES:
            self._stop(REQUEST_TOO_LARGE)
        if self._request is not None and self._take(len(chunk)):
            self._held += len(chunk)
            self._request.append(chunk)

    def request_sent(self) -> None:
        if self._request is not None:
            self._backlog.add_in_a_lull(partial(self._parser.begin, self._request))
            self._request, self._begun = None, True

    def response(self, status: int, headers: CIMultiDict[str]) -> None:
        self._status = status
        self._parser.response = status, headers
        if 300 <= status < 400 and "Location" in headers:
            self._stop(REDIRECTED)

    def response_chunk(self, chunk: bytes) -> None:
        if self._take(len(chunk)):
            self._answer.append(chunk)
            self._answer_size += len(chunk)
            if self._answer_size >= _BATCH and self._begun:
                self._hand_over()

    def end(self, failure: str | None, cancelled: bool) -> None:
        if self._begun:
            self._hand_over()
            self._backlog.add(partial(self._parser.end, failure, cancelled, self._stopped, time.time(), self._held))
            return
        self._backlog.budget.give(self._held + self._answer_size)
        if self._status and self._status < 300:  # otherwise no model has seen it
            self._stop(BAD_REQUEST)

    def _hand_over(self) -> None:
        if self._answer:
            self._backlog.add(partial(self._parser.feed, self._answer, self._answer_size))
            self._answer, self._answer_size = [], 0

    def _take(self, size: int) -> bool:
        if not self._stopped and not self._backlog.budget.take(size):
            self._stop(BACKLOG_FULL)
        return not self._stopped

    def _stop(self, why: str) -> None:
        if not self._stopped:
            self._stopped, self._request = True, None
            self._backlog.gap(why)


class _Parser:
    """`begin`, `feed` and `end` never raise."""

    def __init__(
        self, backlog: Backlog, codec: type[Codec], upstream: str, path: str, headers: CIMultiDict[str]
    ) -> None:
        self.response: tuple[int, CIMultiDict[str]] | None = None
        self._backlog, self._upstream, self._path, self._headers = backlog, upstream, path, headers
        self._started = time.time()
        self._codec = codec()
        self._wire = Wire()
        self._reader = AnswerReader(self._codec, self._wire)
        self._decode: Decoder | None = None
        self._call: Call | None = None
        self._told: list[Sink] = []
        self._fault: str | None = None
        self._held = self._answer_size = 0
        self._error_body = b""

    def begin(self, chunks: list[bytes]) -> None:
        self._attempt(BAD_REQUEST, self._read_request, chunks)
        if call := self._call:
            self._told = [sink for sink in self._backlog.sinks if self._backlog.tell(sink, sink.begin, call)]

    def feed(self, chunks: list[bytes], size: int) -> None:
        self._backlog.budget.give(size)
        self._attempt(BAD_ANSWER, self._read_answer, b"".join(chunks))

    def end(self, failure: str | None, cancelled: bool, cut: bool, when: float, held: int) -> None:
        status, headers = self.response or (None, CIMultiDict())
        refused = status is not None and status >= 300
        if call := self._call:
            call.ended, call.status = when, status
            call.request_id = identifier(headers.get("request-id") or headers.get("x-request-id")) or None
            if not refused and not cut and not self._codec.ended:
                if failure or cancelled:
                    with suppress(Exception):  # a client may hang up on a whole answer, or in the middle of an event
                        self._reader.end()
                else:
                    self._attempt(BAD_ANSWER, self._end_answer)
            self._tell_end(call, _error_kind(self._error_body, status) if refused else failure, cancelled)
        # A body that the provider refused too was no call.
        if self._fault and not cut and not (refused and self._fault in (BAD_REQUEST, BAD_ANSWER)):
            self._backlog.gap(self._fault)
        self._backlog.budget.give(held + self._held)

    def _tell_end(self, call: Call, error: str | None, cancelled: bool) -> None:
        try:
            answer = self._codec.answer()
        except Exception:
            answer, self._fault = type(self._codec)().answer(), BAD_ANSWER
        if not answer.complete:
            answer.error, call.cancelled = answer.error or error, cancelled
        if call.status in _ABOUT_THE_REQUEST and not quotes_credential(self._error_body, self._headers):
            with suppress(ValueError, RecursionError, AttributeError):
                self._wire.add_body(loads(self._error_body))
        call.wire = None if self._fault else self._wire.kept()
        for sink in self._told:
            self._backlog.tell(sink, sink.end, call, answer)

    def _attempt(self, why: str, step: Callable[..., object], *arguments: object) -> None:
        try:
            if not self._fault:
                step(*arguments)
        except Exception as error:
            self._fault = str(error) if isinstance(error, _Gap) else why

    def _read_request(self, chunks: list[bytes]) -> None:
        if encoding := _encoding(self._headers):
            whole = io.BytesIO()
            for piece in _decoded(decoder(encoding), chunks):
                self._hold(len(piece), whole.tell(), limits.GATEWAY_REQUEST_BYTES, REQUEST_TOO_LARGE)
                whole.write(piece)
            body = whole.getvalue()
        else:
            body = b"".join(chunks)
        chunks.clear()
        _check_values(body, REQUEST_TOO_LARGE)
        if type(parsed := loads(body)) is not dict:
            raise _Gap(BAD_REQUEST)
        request = read_request(type(self._codec), parsed, self._path, self._headers)
        self._backlog.calls += 1
        self._call = Call(self._backlog.calls, self._upstream, request, body, origin_of(self._headers), self._started)

    def _read_answer(self, chunk: bytes) -> None:
        assert self.response
        status, headers = self.response
        self._decode = self._decode or decoder(_encoding(headers))
        for piece in self._decode(chunk):
            self._answer_size += len(piece)
            if self._answer_size > limits.GATEWAY_ANSWER_BYTES:
                raise _Gap(ANSWER_TOO_LARGE)
            if status < 300:
                self._reader.feed(piece)
            elif len(self._error_body) < _BATCH:
                self._error_body += piece

    def _end_answer(self) -> None:
        self._reader.end()
        if not self._codec.complete and self._codec.answer() == type(self._codec)().answer():
            raise _Gap(BAD_ANSWER)  # it is in no form that we know, as Bedrock's binary streams are

    def _hold(self, size: int, so_far: int, most: int, too_large: str) -> None:
        if so_far + size > most:
            raise _Gap(too_large)
        if not self._backlog.budget.take(size):
            raise _Gap(BACKLOG_FULL)
        self._held += size


def _encoding(headers: CIMultiDict[str]) -> str:
    return ",".join(headers.getall("Content-Encoding", ()))


def _decoded(decode: Decoder, chunks: list[bytes]) -> Iterator[bytes]:
    for chunk in chunks:
        yield from decode(chunk)


def _check_values(body: bytes, too_large: str) -> None:
    """Parsed, `[{},{},…]` takes some 25 times its size."""
    most = limits.GATEWAY_JSON_VALUES
    if len(body) > most and sum(map(body.count, (b",", b"[", b"{"))) > most:
        raise _Gap(too_large)


def _error_kind(body: bytes, status: int | None) -> str:
    """Never the provider's message, which may quote a key."""
    with suppress(ValueError, RecursionError, LookupError, TypeError, AttributeError):
        error = loads(body)["error"]
        if kind := identifier(error.get("type") or error.get("status") or error.get("code")):
            return kind
    return f"http_{status}"
