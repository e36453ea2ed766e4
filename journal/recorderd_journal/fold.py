"""The fold: from a journal's events to the request that the model was sent."""

from collections.abc import Iterable, Mapping
from os import PathLike
from typing import Any

import msgspec

from recorderd_format.errors import BadData
from recorderd_journal.folder import REDACTED, StrPath
from recorderd_journal.hashes import RequestHasher, hashed
from recorderd_journal.providers import cache_marks
from recorderd_journal.providers.anthropic_messages import AnthropicMessages
from recorderd_journal.providers.apis import CODECS
from recorderd_journal.providers.calls import OMISSIONS, Request
from recorderd_journal.reader import JournalReader

Message = dict[str, Any]

_PORTABLE = ("text", "tool_use", "tool_result", "image", "document")


def strip_internal(messages: list[Message], api: object = "") -> tuple[list[Message], int]:
    """The messages without what only the model that wrote them accepts, and how many blocks and messages went.

    The rule is for Anthropic's blocks, so the messages of another `api` stay whole.
    """
    if api and api != AnthropicMessages.api:
        return messages, 0
    portable, dropped = [], 0
    for message in messages:
        blocks = message.get("content")
        if isinstance(blocks, list):
            kept = [
                b for b in blocks if not isinstance(b, dict) or (b.get("type") in _PORTABLE and "signature" not in b)
            ]
            dropped += len(blocks) - len(kept) + (not kept)
            if not kept:
                continue
            message = {**message, "content": kept}
        portable.append(message)
    return portable, dropped


class ContextState(msgspec.Struct):
    """What the model is sent. `system` is a list where the caller sent blocks.

    `parameters` is the rest of the request's body, or None if the journal does not have it. `api` names its codec.
    """

    system: str | list[Any] = ""
    messages: list[Message] = []
    tools: list[Any] = []
    parameters: dict[str, Any] | None = None
    api: str = ""
    headers: dict[str, str] = {}
    sides: dict[int, "ContextState"] = {}  # the conversations beside this one
    text_blocks: frozenset[int] = frozenset()  # the messages whose text the latest call sent as one block

    def as_request(self) -> dict[str, Any]:
        return {"system": self.system, "messages": self.messages, "tools": self.tools}

    def body(self) -> dict[str, Any]:
        """The whole request, as its API takes it."""
        if codec := CODECS.get(self.api):
            return codec.join(Request(self.messages, self.system, self.tools, self.parameters or {}))
        return {**(self.parameters or {}), **self.as_request()}

    def as_context(self) -> dict[str, Any]:
        """As a fork's context file holds it."""
        rest = {"parameters": self.parameters, "api": self.api, "headers": self.headers}
        return self.as_request() | ({} if self.parameters is None else rest)

    @classmethod
    def from_context(cls, context: Mapping[str, Any]) -> "ContextState":
        state = cls()
        state._take(context, "system", "messages", "tools")
        state._take_call(context)
        return state

    def apply(self, kind: object, payload: Mapping[str, Any]) -> None:
        """Fold one event in. Only the types in `FOLDED` change anything, and a value of the wrong type is skipped."""
        if kind == "context_append":
            if type(message := payload.get("message")) is dict:
                self.messages.append(message)
        elif kind == "model_call":
            if payload.get("inline"):
                if type(number := payload.get("conversation")) is int:
                    self.sides[number] = self._side(number, payload)
                return
            if "context_head" not in payload:  # before 1.0 a call held its request
                self._take(payload, "system", "messages", "tools")
            if self.parameters is not None or "parameters" in payload:
                self._take_call(payload)
        elif kind == "context_compaction":
            self._take(payload, "messages")
        elif kind == "context_system":
            self._take(payload, "system")
        elif kind == "context_tools":
            self._take(payload, "tools")
        elif kind == "context_rewound":
            if type(kept := payload.get("kept")) is int and kept >= 0:
                del self.messages[kept:]
        elif kind == "model_swap":
            self.messages = strip_internal(self.messages, payload.get("api"))[0]

    def _side(self, number: int, payload: Mapping[str, Any]) -> "ContextState":
        """An inline call holds what it adds to the first `kept` messages of the conversation that it `continues`."""
        side, source, kept = ContextState(), payload.get("continues"), payload.get("kept")
        if type(source) is int and type(kept) is int and (earlier := self.sides.get(source) if source else self):
            side = ContextState(earlier.system, earlier.messages, earlier.tools, earlier.parameters)
            side.text_blocks = earlier.text_blocks
            if source == number:
                del side.messages[kept:]
            else:
                side.messages = side.messages[:kept]
        messages, side.messages = side.messages, []
        side._take(payload, "system", "messages", "tools")
        messages += side.messages
        side.messages = messages
        side._take_call(payload)
        return side

    def _take_call(self, payload: Mapping[str, Any]) -> None:
        """A call holds its parameters only if they differ from those of the call before."""
        if type(parameters := payload.get("parameters")) is dict:
            self.parameters = parameters
        elif "parameters_hash" not in payload:
            self.parameters = None
        self.api = api if type(api := payload.get("api")) is str else ""
        self.headers = headers if type(headers := payload.get("headers")) is dict else {}
        if "text_blocks" in payload:
            self.text_blocks = _indexes(payload["text_blocks"])
        elif "text_blocks_toggled" in payload:
            self.text_blocks ^= _indexes(payload["text_blocks_toggled"])

    def _take(self, payload: Mapping[str, Any], *parts: str) -> None:
        if "system" in parts and type(system := payload.get("system_blocks", payload.get("system"))) in (str, list):
            self.system = system
        if "messages" in parts and type(messages := payload.get("messages")) is list:
            self.messages = [message for message in messages if type(message) is dict]
        if "tools" in parts and type(tools := payload.get("tools")) is list:
            self.tools = list(tools)

    def at(self, kind: object, payload: Mapping[str, Any]) -> "ContextState":
        """The request as of the event just applied."""
        return self._bare_at(kind, payload)._with_cache_marks(kind, payload)

    def _with_cache_marks(self, kind: object, payload: Mapping[str, Any]) -> "ContextState":
        if kind != "model_call" or not (self.text_blocks or "cache_marks" in payload):
            return self
        sent = cache_marks.put_back(self.messages, payload.get("cache_marks"), self.text_blocks)
        return msgspec.structs.replace(self, messages=sent, text_blocks=frozenset())

    def _bare_at(self, kind: object, payload: Mapping[str, Any]) -> "ContextState":
        """As the call's hashes have it. An inline call stands aside from the conversation."""
        if kind != "model_call" or not payload.get("inline"):
            return self
        number = payload.get("conversation")
        return self.sides[number] if type(number) is int else self.from_context(payload)


def _indexes(value: object) -> frozenset[int]:
    return frozenset(index for index in value if type(index) is int) if type(value) is list else frozenset()


FOLDED = frozenset(
    "context_append context_compaction context_system context_tools context_rewound model_swap model_call".split()
)
MODEL_NAMED = "model_named"  # the model of a run that started without one; it is no swap
NAMING_A_MODEL = ("model_swap", MODEL_NAMED)  # each under `to`
_CHANGED = "the model was sent something else; the journal was redacted or damaged"


class Materialized(msgspec.Struct):
    """`faithful` says that `state` is the whole request as it was sent; if it is not, `reason` says why.

    `context_faithful` says so of the system prompt, messages and tools alone.
    """

    seq: int
    type: str
    faithful: bool
    state: ContextState
    context_faithful: bool
    reason: str


def materialize(path: StrPath, seq: int) -> Materialized:
    """The context at the event `seq`. Reads no further than the line after it."""
    reader, state = JournalReader(path), ContextState()
    events = iter(reader)
    for event in events:
        if event.type in FOLDED:
            state.apply(event.type, event.payload)
        if event.seq == seq:
            break
    else:
        damage = "" if reader.chain.ok else f"; it is {reader.chain.summary()}"
        raise BadData(f"{path} has no event with seq {seq}{damage}")
    payload = event.payload
    state = state._bare_at(event.type, payload)
    if event.type == "model_call" and "messages_hash" in payload:
        hashes = RequestHasher(state.messages).hashes(state.system, state.tools)
        matches = all(payload.get(name, digest) == digest for name, digest in hashes.items())
    else:  # nothing to compare with, so any sign of a change counts
        next(events, None)  # an edit to this line shows in the next
        matches = reader.chain.ok and REDACTED not in repr(state.as_request())
    reason = _CHANGED if not matches else _lacks(state, payload) if event.type == "model_call" else ""
    return Materialized(seq, event.type, not reason, state._with_cache_marks(event.type, payload), matches, reason)


def _lacks(state: ContextState, call: Mapping[str, Any]) -> str:
    """What keeps a call whose context is as sent from being the whole request."""
    if "parameters_hash" not in call:
        return "the system prompt, messages and tools are as sent, but the journal did not keep the other parameters"
    if call["parameters_hash"] != hashed(state.parameters).hash:
        return _CHANGED
    return OMISSIONS.get(str(call.get("omitted")), "")


def state_at_model_call(events: Iterable[Mapping[str, Any]] | StrPath, seq: int) -> ContextState:
    """The request of the model call at `seq`, from a journal's events or its path."""
    if isinstance(events, str | PathLike):
        return materialize(events, seq).state
    state = ContextState()
    for event in events:
        kind, payload = event.get("type"), event.get("payload")
        payload = payload if isinstance(payload, dict) else {}
        state.apply(kind, payload)
        if event.get("seq") == seq:
            return state.at(kind, payload)
    raise BadData(f"no event has seq {seq}")
