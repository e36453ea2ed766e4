"""What a codec does: take a request's body apart, put it together again, and gather an answer."""

import re
from abc import ABC, abstractmethod
from contextlib import suppress
from typing import Any, ClassVar

from recorderd_journal.providers.calls import Answer, Json, Request, ToolUse
from recorderd_journal.providers.usage import token_counts
from recorderd_journal.reader import loads


class Codec(ABC):
    """The class handles requests; an instance gathers one answer, from `read_body` or from `read_event`."""

    api: ClassVar[str]
    provider: ClassVar[str]
    path: ClassVar[re.Pattern[str]]  # its group `model`, if it has one, names the model
    messages_key: ClassVar[str] = "messages"
    system_key: ClassVar[str] = "system"

    @classmethod
    def split(cls, body: Json) -> Request:
        """A part that is empty or of an unknown form stays among the parameters, so `join` gives any body back."""
        rest = dict(body)
        messages = rest.pop(cls.messages_key) if is_objects(rest.get(cls.messages_key)) else []
        tools = rest.pop("tools") if is_objects(rest.get("tools")) else []
        system = rest.pop(cls.system_key) if is_prompt(rest.get(cls.system_key)) else ""
        model = body.get("model")
        return Request(messages, system, tools, rest, model if isinstance(model, str) else "", cls.api, cls.provider)

    @classmethod
    def join(cls, request: Request) -> Json:
        parts = {cls.system_key: request.system, "tools": request.tools, cls.messages_key: request.messages}
        return {**request.parameters, **{key: part for key, part in parts.items() if part}}

    def __init__(self) -> None:
        self.complete = False
        self.ended = False  # the stream's last event has come
        self._texts: list[str] = []
        self._tools: dict[object, tuple[ToolUse, list[str]]] = {}  # each with the pieces of its input's JSON
        self._fetches: dict[object, tuple[Any, list[str]]] = {}  # the provider's own calls, each with a `url`
        self._stop_reason: str | None = None
        self._usage: Json = {}
        self._model: str | None = None
        self._error: str | None = None

    def read_body(self, body: Json) -> None:
        """An answer that is not streamed. By default it has the shape of one event."""
        self.read_event(body)
        self.complete = True

    @abstractmethod
    def read_event(self, event: Json) -> None: ...

    def answer(self) -> Answer:
        """What has been read so far."""
        calls = [
            ToolUse(call.id, call.name, _parsed(text) if (text := "".join(pieces)) else call.input)
            for call, pieces in self._tools.values()
        ]
        usage = token_counts(self._usage) if self._usage else None
        complete = self.complete and not self._error
        fetches = [_parsed(text) if (text := "".join(pieces)) else given for given, pieces in self._fetches.values()]
        urls = [given["url"] for given in fetches if isinstance(given, dict) and isinstance(given.get("url"), str)]
        return Answer("".join(self._texts), calls, self._stop_reason, usage, self._model, complete, self._error, urls)

    def _fail(self, error: Any) -> None:
        named = error.get("type") or error.get("status") or error.get("code") if isinstance(error, dict) else None
        self._error, self.ended = str(named or "error"), True


def is_objects(value: object) -> bool:
    return isinstance(value, list) and bool(value) and all(type(item) is dict for item in value)


def is_prompt(value: object) -> bool:
    return isinstance(value, str | list) and bool(value)


def _parsed(text: str) -> Any:
    with suppress(ValueError, RecursionError):
        return loads(text.encode())
    return text
