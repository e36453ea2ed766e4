"""Finds in a request what is new since the model last spoke, and the results of its tool calls."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from recorderd_journal.providers.cache_marks import set_aside
from recorderd_journal.providers.calls import Json
from recorderd_journal.reader import loads

_OPENING_CHARS = 200


class ToolResult(NamedTuple):
    id: str  # may be empty
    name: str  # this and `input` are of the call as the request repeats it, if it does
    input: Any
    is_error: bool  # only where the API has a field for it
    opening: str  # the start of its text
    place: int  # of the message that repeats the call
    content: Any


def newest_messages(messages: Sequence[Json]) -> list[Json]:
    """Without cache marks, as a journal has them."""
    start = len(messages)
    while start and not _is_models(messages[start - 1]):
        start -= 1
    return set_aside(messages[start:])[0]


def _is_models(message: Json) -> bool:
    kind = str(message.get("type"))
    return message.get("role") in ("assistant", "model") or kind == "reasoning" or kind.endswith("_call")


def tool_results(messages: Sequence[Json]) -> Iterator[ToolResult]:
    """In any of the four APIs."""
    calls: dict[str, list[tuple[str, Any, int]]] = {}  # by id, or by name where there is none
    for place, message in enumerate(messages):
        content = message.get("content") or message.get("parts")
        for part in (message, *(content if type(content) is list else ())):
            match part:
                case {"type": "tool_use", "id": str(key), "name": str(name)}:
                    calls[key] = [(name, part.get("input"), place)]
                    continue
                case {"functionCall": {"name": str(name), **call}}:
                    calls.setdefault(str(call.get("id") or name), []).append((name, call.get("args", {}), place))
                    continue
                case {"type": "tool_result", "tool_use_id": str(key)}:
                    found = key, part.get("is_error") is True, part.get("content")
                case {"role": "tool", "tool_call_id": str(key)}:
                    found = key, False, content
                case {"type": str(kind), "call_id": str(key)} if kind.endswith("_output"):
                    found = key, False, part.get("output")
                case {"functionResponse": {"name": str(name), "response": dict(response), **result}}:
                    key = str(result.get("id") or name)
                    found = str(result.get("id") or ""), "error" in response, response.get("error", response)
                case _:
                    continue
            name, given, at = calls[key].pop(0) if calls.get(key) else ("", None, place)
            yield ToolResult(found[0], name, given, found[1], _opening(found[2]), at, found[2])


def tool_inputs(messages: Sequence[Json]) -> Iterator[tuple[str, Any]]:
    """The id, which may be empty, and the input of each tool call that the messages repeat."""
    for message in messages:
        inner = [message.get(key) for key in ("content", "parts", "tool_calls")]
        for part in (message, *(part for parts in inner if type(parts) is list for part in parts)):
            match part:
                case {"type": "tool_use", "id": str(key), "input": given} | {"call_id": str(key), "input": given}:
                    yield key, given
                case {"call_id": str(key), "arguments": str(text)} | {
                    "id": str(key),
                    "function": {"arguments": str(text)},
                }:
                    with suppress(ValueError, RecursionError):
                        yield key, loads(text.encode())
                case {"functionCall": {**call}}:
                    yield str(call.get("id") or ""), call.get("args", {})


def _opening(content: object) -> str:
    match content:
        case str(text) | [{"text": str(text)}, *_]:
            return text[:_OPENING_CHARS]
    return ""
