"""Journals what a client of the `anthropic` package sends and receives, as its middleware."""

import asyncio
import json
from collections.abc import AsyncIterator, Iterator
from contextvars import ContextVar
from typing import Any

from anthropic import APIRequest, APIResponse, AsyncAPIResponse, AsyncCallNext, CallNext, Middleware, NotGiven, Omit

from recorderd_journal.failsafe import never_raises
from recorderd_journal.providers.calls import CallSink, ModelCall

# The client runs its middleware again for each retry, in the same thread or task, and a retry is the same call.
_CALL: ContextVar[ModelCall | None] = ContextVar("call", default=None)


class JournalMiddleware(Middleware):
    def __init__(self, journal: CallSink, aside: bool) -> None:
        self._journal, self._aside = journal, aside

    def handle(self, request: APIRequest, call_next: CallNext) -> APIResponse[Any]:
        if not _is_model_call(request):
            return call_next(request)
        if not request.retries_taken:
            _CALL.set(self._journal_request(request))
        response = call_next(request)
        self._journal_response(response.http_response, request.stream)
        return response

    async def handle_async(self, request: APIRequest, call_next: AsyncCallNext) -> AsyncAPIResponse[Any]:
        if not _is_model_call(request):
            return await call_next(request)
        if not request.retries_taken:
            _CALL.set(await asyncio.to_thread(self._journal_request, request))  # it waits for the disk
        response = await call_next(request)
        self._journal_response(response.http_response, request.stream)
        return response

    @never_raises
    def _journal_request(self, request: APIRequest) -> ModelCall | None:
        fields: dict[str, Any] = {**request.json, **(request.options.extra_json or {})}  # type: ignore[dict-item]
        body = {name: value for name, value in fields.items() if not isinstance(value, NotGiven | Omit)}
        if not self._journal.model and not self._aside:
            self._journal.model_swap(body["model"], provider="anthropic")
        return self._journal.model_call(
            messages=body["messages"],
            system=body.get("system"),
            tools=body.get("tools"),
            model=body["model"],
            aside=self._aside,
        )

    @never_raises
    def _journal_response(self, response: Any, streamed: bool) -> None:
        """A body that is still to come is read as the caller reads it, so streaming stays streaming."""
        if not response.is_success:
            return
        reader = _ResponseReader(self._journal, _CALL.get(), streamed, response.headers.get("request-id"))
        if response.is_closed:
            reader.feed(response.content)
            reader.end()
            return
        chunks, async_chunks = response.iter_bytes, response.aiter_bytes

        def tee(*args: Any, **kwargs: Any) -> Iterator[bytes]:
            try:
                for chunk in chunks(*args, **kwargs):
                    reader.feed(chunk)
                    yield chunk
            finally:
                reader.end()

        async def tee_async(*args: Any, **kwargs: Any) -> AsyncIterator[bytes]:
            try:
                async for chunk in async_chunks(*args, **kwargs):
                    reader.feed(chunk)
                    yield chunk
            finally:
                reader.end()

        # A caller who stops early closes the response; the generators would end only when they are collected.
        close, close_async = response.close, response.aclose

        def closed() -> None:
            reader.end()
            close()

        async def closed_async() -> None:
            reader.end()
            await close_async()

        response.iter_bytes, response.aiter_bytes = tee, tee_async
        if streamed:
            response.close, response.aclose = closed, closed_async


def _is_model_call(request: APIRequest) -> bool:
    return request.method.lower() == "post" and request.path.endswith("/v1/messages")


class _ResponseReader:
    """Gathers one response from a JSON body or from server-sent events, and journals it once."""

    def __init__(self, journal: CallSink, call: ModelCall | None, streamed: bool, request_id: str | None) -> None:
        self._journal, self._call, self._streamed, self._request_id = journal, call, streamed, request_id
        self._unread = bytearray()
        self._message: dict[str, Any] = {}
        self._usage: dict[str, Any] = {}
        self._blocks: list[dict[str, Any]] = []
        self._done = False

    @never_raises
    def feed(self, chunk: bytes) -> None:
        self._unread += chunk
        if self._streamed and b"\n" in chunk:
            *lines, self._unread = self._unread.split(b"\n")
            for line in lines:
                if line.startswith(b"data:"):
                    self._take(json.loads(line[5:]))

    def _take(self, event: dict[str, Any]) -> None:
        kind = event.get("type")
        if kind == "message_start":
            self._begin(event["message"])
        elif kind == "content_block_start":
            self._blocks.append(event["content_block"])
        elif kind == "content_block_delta" and event["delta"].get("type") == "text_delta":
            self._blocks.append({"type": "text", "text": event["delta"]["text"]})
        elif kind == "message_delta":
            self._message |= event["delta"]
            self._usage |= {name: count for name, count in event.get("usage", {}).items() if count is not None}
        elif kind == "message_stop":
            self.end()

    def _begin(self, message: dict[str, Any]) -> None:
        self._message, self._usage, self._blocks = message, message.get("usage") or {}, message.get("content") or []

    @never_raises
    def end(self) -> None:
        if not self._streamed and not self._done:
            self._begin(json.loads(self._unread))
        if self._done or not self._message:
            return
        self._done = True
        self._journal.model_response(
            "".join(block["text"] for block in self._blocks if block["type"] == "text"),
            call=self._call,
            stop_reason=self._message.get("stop_reason"),
            tool_calls=[block["name"] for block in self._blocks if block["type"] == "tool_use"],
            usage=self._usage,
            model=self._message.get("model"),
            request_id=self._request_id,
        )
