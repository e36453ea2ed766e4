"""Copies of the SDKs' clients that journal their model calls.

Only the newest `anthropic` has a public seam for this. So each copy is of a subclass, which overrides the few methods
that all versions send through, watches what passes, and changes none of it.
"""

import asyncio
import inspect
import weakref
from collections.abc import Callable
from contextvars import ContextVar, copy_context
from typing import Any, TypeVar

from recorderd_format.errors import BadData
from recorderd_journal.failsafe import never_raises
from recorderd_journal.providers.apis import codec_for, read_request
from recorderd_journal.providers.callers import WAITING, current_caller
from recorderd_journal.providers.exchange import Begin, Exchange
from recorderd_journal.providers.kept import headers_for
from recorderd_journal.reader import loads
from recorderd_journal.values import encode

Client = TypeVar("Client")


def wrap(client: Client, begin: Begin) -> Client:
    modules = [f"{kind.__module__}." for kind in type(client).__mro__]
    if any(module.startswith(("anthropic.", "openai.")) for module in modules):
        if all(hasattr(client, name) for name in ("copy", "request", "_prepare_request", "_process_response")):
            return _wrap_stainless(client, begin)  # type: ignore[no-any-return]
    elif "google.genai.client." in modules and hasattr(getattr(client, "_api_client", None), "_async_request"):
        return _wrap_genai(client, begin)  # type: ignore[no-any-return]
    raise BadData(
        "`wrap` takes a client of `anthropic`, `openai` or `google-genai`, such as `openai.OpenAI()`, and was given a "
        f"{type(client).__module__}.{type(client).__qualname__}. For any other model, use `model_call` and "
        "`model_response`"
    )


def _unwrapped(instance: object) -> Any:
    """Its class as the SDK made it, so that a client which is wrapped again journals each call once."""
    return getattr(type(instance), "_unwrapped", type(instance))


def _subclass(base: Any, *methods: Callable[..., object], **more: object) -> Any:
    """It has the name of its base, which goes into the `User-Agent` header."""
    members = {method.__name__: method for method in methods}
    return type(base)(base.__name__, (base,), {"__module__": base.__module__, "_unwrapped": base, **members, **more})


async def _off_loop(work: Callable[..., Any], *args: object) -> Any:
    """Journaling a request waits for the disk."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:  # trio
        return work(*args)
    context = copy_context()
    context.run(WAITING.set, current_caller())
    return await asyncio.to_thread(context.run, work, *args)


class _Attempts:
    """The attempts at one request of `anthropic` or `openai`. A retry sends the same body, and is the same call."""

    def __init__(self, begin: Begin) -> None:
        self._begin, self._body = begin, b""
        self._exchange: Exchange | None = None

    @never_raises
    def sending(self, request: Any) -> None:
        url = str(request.url)
        if (codec := codec_for(request.method, url)) and request.content != self._body:
            if self._exchange:  # a middleware gave up on it, and tries another
                self._exchange.abandon()
            self._body, self._exchange = request.content, None
            self._exchange = self._begin(read_request(codec, loads(self._body), url, request.headers))
        if codec and self._exchange:
            request.headers.update(headers_for(url, self._exchange.trace_dir))

    @never_raises
    def received(self, response: Any) -> None:
        if not (exchange := self._exchange) or not response.is_success:
            return
        self._body, self._exchange = b"", None
        exchange.request_id = response.headers.get("request-id") or response.headers.get("x-request-id")
        if response.is_closed:
            exchange.feed(response.content)
            exchange.end()
            return
        chunks, async_chunks = response.iter_bytes, response.aiter_bytes
        close, close_async = response.close, response.aclose

        def closed() -> None:
            exchange.abandon()
            close()

        async def closed_async() -> None:
            exchange.abandon()
            await close_async()

        response.iter_bytes = lambda *args, **kwargs: exchange.tee(chunks(*args, **kwargs))
        response.aiter_bytes = lambda *args, **kwargs: exchange.tee_async(async_chunks(*args, **kwargs))
        response.close, response.aclose = closed, closed_async
        weakref.finalize(response, exchange.abandon)

    def __enter__(self) -> None:
        self._token = _ATTEMPTS.set(self)

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        never_raises(_ATTEMPTS.reset)(self._token)
        if self._exchange:
            self._exchange.fail(error) if error else self._exchange.abandon()


_ATTEMPTS: ContextVar[_Attempts | None] = ContextVar("attempts", default=None)


def _wrap_stainless(client: Any, begin: Begin) -> Any:
    """`anthropic` and `openai` come from one generator. Their `with_options` keeps the class, and so the journal."""
    base = _unwrapped(client)
    overrides = _async_overrides if inspect.iscoroutinefunction(base._prepare_request) else _sync_overrides
    copy = client.copy()
    copy.__class__ = _subclass(base, *overrides(base, begin))
    return copy


def _sync_overrides(base: Any, begin: Begin) -> list[Callable[..., object]]:
    def request(self: Any, *args: Any, **kwargs: Any) -> Any:
        with _Attempts(begin):
            return base.request(self, *args, **kwargs)

    def _prepare_request(self: Any, request: Any) -> None:
        base._prepare_request(self, request)
        if attempts := _ATTEMPTS.get():
            attempts.sending(request)

    def _process_response(self: Any, **kwargs: Any) -> Any:
        if attempts := _ATTEMPTS.get():
            attempts.received(kwargs.get("response"))
        return base._process_response(self, **kwargs)

    return [request, _prepare_request, _process_response]


def _async_overrides(base: Any, begin: Begin) -> list[Callable[..., object]]:
    async def request(self: Any, *args: Any, **kwargs: Any) -> Any:
        with _Attempts(begin):
            return await base.request(self, *args, **kwargs)

    async def _prepare_request(self: Any, request: Any) -> None:
        await base._prepare_request(self, request)
        if attempts := _ATTEMPTS.get():
            await _off_loop(attempts.sending, request)

    return [request, _prepare_request, _sync_overrides(base, begin)[2]]  # which passes the coroutine on


def _wrap_genai(client: Any, begin: Begin) -> Any:
    """Its retries happen below `_request`, on whichever of three HTTP libraries it chose."""
    base = _unwrapped(client._api_client)

    @never_raises
    def sending(request: Any) -> Exchange | None:
        codec = codec_for(request.method, request.url)
        exchange = begin(read_request(codec, loads(encode(request.data)), request.url)) if codec else None
        if exchange and (ours := headers_for(request.url, exchange.trace_dir)):
            request.headers = {**request.headers, **ours}  # which may be the client's own
        return exchange

    def _request(self: Any, http_request: Any, *args: Any, **kwargs: Any) -> Any:
        exchange = sending(http_request)
        try:
            return _genai_received(exchange, base._request(self, http_request, *args, **kwargs))
        except BaseException as error:
            if exchange:
                exchange.fail(error)
            raise

    async def _async_request(self: Any, http_request: Any, *args: Any, **kwargs: Any) -> Any:
        exchange = await _off_loop(sending, http_request)
        try:
            return _genai_received(exchange, await base._async_request(self, http_request, *args, **kwargs))
        except BaseException as error:
            if exchange:
                exchange.fail(error)
            raise

    transport = object.__new__(_borrower(client._api_client, _request, _async_request))
    type(transport)._root = client  # which closes the connections when collected, even during a stream
    transport.__dict__ = client._api_client.__dict__  # the same connections and credentials, not copies
    copy = object.__new__(_borrower(client))
    for name, part in vars(client).items():
        rebuilt = getattr(part, "_api_client", None) is client._api_client
        vars(copy)[name] = _borrower(part)(transport) if rebuilt else part
    copy._api_client = transport
    return copy


def _borrower(owner: Any, *methods: Callable[..., object]) -> Any:
    """A subclass whose objects keep `owner` alive, and close none of its connections when they are collected."""
    return _subclass(_unwrapped(owner), *methods, _owner=owner, __del__=lambda _: None)


def _genai_received(exchange: Exchange | None, response: Any) -> Any:
    if exchange:
        never_raises(_read_genai)(exchange, response)
    return response


def _read_genai(exchange: Exchange, response: Any) -> None:
    if isinstance(response.response_stream, list):
        exchange.feed("".join(response.response_stream).encode())
        exchange.end()
        return
    # Held weakly, so that a stream which the caller drops is closed at once, as it is without us.
    held, kind = weakref.proxy(response), type(response)
    response.segments = lambda: exchange.tee(kind.segments(held))
    response.async_segments = lambda: exchange.tee_async(kind.async_segments(held))
    weakref.finalize(response, exchange.abandon)
