"""The fold: from a journal's events to the request that the model was sent."""

from collections.abc import Iterable, Mapping
from os import PathLike
from typing import Any

import msgspec

from recorderd_format.errors import BadData
from recorderd_journal.folder import REDACTED, StrPath
from recorderd_journal.hashes import RequestHasher
from recorderd_journal.reader import JournalReader

Message = dict[str, Any]

_PORTABLE = ("text", "tool_use", "tool_result", "image", "document")


def strip_internal(messages: list[Message]) -> tuple[list[Message], int]:
    """The messages without what only the model that wrote them accepts, and how many blocks and messages went."""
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
    """What the model is sent. `system` is a list where the caller sent blocks."""

    system: str | list[Any] = ""
    messages: list[Message] = []
    tools: list[Any] = []

    def as_request(self) -> dict[str, Any]:
        return {"system": self.system, "messages": self.messages, "tools": self.tools}

    def apply(self, kind: object, payload: Mapping[str, Any]) -> None:
        """Fold one event in. Only the types in `FOLDED` change anything, and a value of the wrong type is skipped."""
        if kind == "context_append":
            if type(message := payload.get("message")) is dict:
                self.messages.append(message)
        elif kind == "model_call":
            if "context_head" not in payload and not payload.get("inline"):  # before 1.0 a call held its request
                self._take(payload, "system", "messages", "tools")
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
            self.messages = strip_internal(self.messages)[0]

    def _take(self, payload: Mapping[str, Any], *parts: str) -> None:
        if "system" in parts and type(system := payload.get("system_blocks", payload.get("system"))) in (str, list):
            self.system = system
        if "messages" in parts and type(messages := payload.get("messages")) is list:
            self.messages = [message for message in messages if type(message) is dict]
        if "tools" in parts and type(tools := payload.get("tools")) is list:
            self.tools = list(tools)

    def at(self, kind: object, payload: Mapping[str, Any]) -> "ContextState":
        """The request as of the event just applied. An inline call stands aside from the conversation."""
        if kind != "model_call" or not payload.get("inline"):
            return self
        aside = ContextState()
        aside._take(payload, "system", "messages", "tools")
        return aside


FOLDED = frozenset(
    "context_append context_compaction context_system context_tools context_rewound model_swap model_call".split()
)
MODEL_NAMED = "model_named"  # the model of a run that started without one; it is no swap
NAMING_A_MODEL = ("model_swap", MODEL_NAMED)  # each under `to`


class Materialized(msgspec.Struct):
    """`faithful` is False where the journal shows that the model was sent something other than `state`."""

    seq: int
    type: str
    faithful: bool
    state: ContextState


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
    state = state.at(event.type, payload)
    if event.type == "model_call" and "messages_hash" in payload:
        hashes = RequestHasher(state.messages).hashes(state.system, state.tools)
        faithful = all(payload.get(name, digest) == digest for name, digest in hashes.items())
    else:  # nothing to compare with, so any sign of a change counts
        next(events, None)  # an edit to this line shows in the next
        faithful = reader.chain.ok and REDACTED not in repr(state)
    return Materialized(seq, event.type, faithful, state)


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
