"""An answer as its provider sent it, in a form that can be redacted and served again.

A stream cuts its text anywhere, even inside a secret. So each text is kept whole under `texts`, and an event holds that
text's index in place of its piece. `cuts` has the length of each piece, and events that are then alike are counted.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

from recorderd_journal.providers.calls import Json
from recorderd_journal.values import encode

DONE = "[DONE]"
_ECHOED = ("instructions", "tools")  # a Responses answer repeats the request's, three times in a stream
_SIGNED = "thinking"

_Piece = tuple[object, Json, str]  # which text it belongs to, the object that holds it, and its field there


class Wire:
    """Takes what it is given for its own, and changes it."""

    def __init__(self) -> None:
        self._body: Json | None = None
        self._events: list[list[Any]] = []  # each with how often it came in a row
        self._indexes: dict[object, int] = {}
        self._texts: list[list[str]] = []
        self._cuts: list[int] = []
        self._is_ambiguous = False  # a number stood in a text's place, and would be taken for an index
        self.is_array = False  # Gemini's stream, without `alt=sse`

    def add_body(self, body: Json) -> None:
        self._body = _without_echo(body)

    def add_event(self, event: Any) -> None:
        if type(event) is dict:
            event.pop("obfuscation", None)  # random padding
            if "sequence_number" in event:
                event["sequence_number"] = None
            if type(event.get("response")) is dict:
                event["response"] = _without_echo(event["response"])
        for text, holder, field in _pieces(event):
            if type(piece := holder.get(field)) is str:
                if (index := self._indexes.setdefault(repr((text, field)), len(self._texts))) == len(self._texts):
                    self._texts.append([])
                self._texts[index].append(piece)
                self._cuts.append(len(piece))
                holder[field] = index
            elif type(piece) is int:
                self._is_ambiguous = True
        if self._events and self._events[-1][0] == event:
            self._events[-1][1] += 1
        else:
            self._events.append([event, 1])

    def kept(self) -> Json | None:
        if self._body is not None:
            return {"body": self._body}
        if not self._events or self._is_ambiguous:
            return None
        stream = {"events": self._events, "texts": list(map("".join, self._texts)), "cuts": self._cuts}
        return stream | ({"array": True} if self.is_array else {})


def served(wire: Json, request: Json, rewrite: Callable[[str], str] = str) -> tuple[str, bytes]:
    """The content type and the body. `rewrite` is given each whole text, other than thinking, which is signed."""
    if "body" in wire:
        return "application/json", encode(_with_echo(_rewritten(wire["body"], rewrite), request))
    events = list(_events(wire, request, rewrite))
    if wire.get("array"):
        return "application/json", encode(events)
    return "text/event-stream", b"".join(map(_sent, events))


def _events(wire: Json, request: Json, rewrite: Callable[[str], str]) -> Iterator[Any]:
    events = [_rewritten(event, rewrite) for event, times in wire["events"] for _ in range(times)]
    places = [(holder, field) for event in events for _, holder, field in _pieces(event)]
    places = [(holder, field) for holder, field in places if type(holder.get(field)) is int]
    left = Counter(holder[field] for holder, field in places)
    texts: dict[int, str] = {}
    reached: Counter[int] = Counter()
    for (holder, field), cut in zip(places, wire["cuts"], strict=True):
        if (index := holder[field]) not in texts:
            texts[index] = wire["texts"][index] if field == _SIGNED else rewrite(wire["texts"][index])
        left[index] -= 1
        holder[field] = texts[index][reached[index] : reached[index] + cut if left[index] else None]
        reached[index] += cut
    for number, event in enumerate(events):
        if type(event) is dict and "sequence_number" in event:
            event["sequence_number"] = number
        if type(event) is dict and type(event.get("response")) is dict:
            event["response"] = _with_echo(event["response"], request)
        yield event


def _pieces(event: Any) -> Iterator[_Piece]:
    """Where an event of any of the four APIs may hold a piece of text."""
    match event:
        case {"type": "content_block_delta", "delta": dict(delta)}:
            yield from ((event.get("index"), delta, field) for field in ("text", "thinking", "partial_json"))
        case {"type": str(kind), "delta": str() | int()}:
            yield (kind, *map(event.get, ("output_index", "content_index", "summary_index"))), event, "delta"
        case {"choices": list(choices)}:
            for choice in _objects(choices):
                for delta in _objects([choice.get("delta")]):
                    place = choice.get("index")
                    yield from ((place, delta, f) for f in ("content", "refusal", "reasoning", "reasoning_content"))
                    yield from ((place, call, "arguments") for call in _objects([delta.get("function_call")]))
                    for detail in _objects(delta.get("reasoning_details")):
                        yield from (((place, detail.get("index")), detail, field) for field in ("text", "summary"))
                    for call in _objects(delta.get("tool_calls")):
                        for given in _objects([call.get("function"), call.get("custom")]):
                            yield from (((place, call.get("index")), given, f) for f in ("arguments", "input"))
        case {"candidates": list(candidates)}:
            for candidate in _objects(candidates):
                for content in _objects([candidate.get("content")]):
                    for part in _objects(content.get("parts")):
                        yield (candidate.get("index") or 0, bool(part.get("thought"))), part, "text"


def _objects(values: object) -> list[Json]:
    return [value for value in values if type(value) is dict] if type(values) is list else []


def _without_echo(response: Json) -> Json:
    return response | {name: True for name in _ECHOED if response.get(name)}


def _with_echo(response: Json, request: Json) -> Json:
    return response | {name: request.get(name) for name in _ECHOED if response.get(name) is True}


def _rewritten(value: Any, rewrite: Callable[[str], str]) -> Any:
    if type(value) is dict:
        return {name: item if name == _SIGNED else _rewritten(item, rewrite) for name, item in value.items()}
    if type(value) is list:
        return [_rewritten(item, rewrite) for item in value]
    return rewrite(value) if type(value) is str else value


def _sent(event: Any) -> bytes:
    if event == DONE:
        return b"data: [DONE]\n\n"
    named = type(event) is dict and type(kind := event.get("type")) is str and kind.isprintable()
    return (f"event: {kind}\n".encode() if named else b"") + b"data: %b\n\n" % encode(event)
