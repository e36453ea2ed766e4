"""Turns whole requests into events for what changed, which fold back to those requests."""

import copy
import marshal
from collections.abc import Sequence
from typing import Any

from recorderd_format import limits
from recorderd_journal.appender import Draft
from recorderd_journal.fold import Message, strip_internal
from recorderd_journal.hashes import RequestHasher, hashed
from recorderd_journal.providers.calls import CacheMarks, Json, Request
from recorderd_journal.values import plain

_LIST_HEADER = 5  # marshal's type code and count


def _exact(value: object) -> bytes:
    """Equal only for equal JSON. `==` would miss a new key order, or 1 turning into 1.0 or True."""
    return marshal.dumps(value, 2)  # type: ignore[arg-type]  # version 2 does not depend on what objects are shared


def exact_items(values: Sequence[object]) -> bytes:
    try:
        return _exact(list(values))[_LIST_HEADER:]
    except ValueError:
        return b"".join(map(_exact, map(plain, values)))


def system_fields(system: str | list[Any]) -> dict[str, Any]:
    """hiveloom folds only a string, so a list of blocks goes beside its text."""
    if isinstance(system, str):
        return {"system": system}
    texts = [block.get("text") for block in system if isinstance(block, dict)]
    return {"system": "\n\n".join(text for text in texts if isinstance(text, str)), "system_blocks": system}


class Conversation:
    """What the journal's fold holds, before redaction."""

    def __init__(self) -> None:
        self.messages: list[Message] = []
        self._hasher = RequestHasher()
        self._given = b""  # the messages as the caller last gave them, to see at C speed that they only grew
        self._given_system: bytes | None = _exact("")
        self._given_tools: bytes | None = b""
        self._system, self._tools = hashed(""), hashed([])
        self._given_parameters: bytes | None = None
        self._parameters_hash = ""
        self._blocks: frozenset[int] | None = frozenset()  # as in the latest call's `CacheMarks`
        self.in_sync = True
        self._repeat_budget = limits.JOURNAL_REPEATED_BYTES

    def invalidate(self) -> None:
        """Lines were lost, so the next request is written whole."""
        self._given_system = self._given_tools = self._given_parameters = self._blocks = None
        self.in_sync = False

    def go_on_from(self, call: Json, request: Request) -> None:
        """Takes up another writer's last `call`, if `request` extends it. Its hashes are from before redaction."""
        if type(count := call.get("num_messages")) is not int:
            return
        earlier = Conversation()
        earlier.replace([plain(message) for message in request.messages[:count]])
        earlier.set_system_and_tools(request.system, request.tools)
        same = {name for name, digest in earlier.hashes().items() if call.get(name) == digest}
        if "messages_hash" in same:
            self.messages, self._hasher, self._given = earlier.messages, earlier._hasher, earlier._given
            self.in_sync = True
            if "system_hash" in same:
                self._given_system, self._system = earlier._given_system, earlier._system
            if "tools_hash" in same:
                self._given_tools, self._tools = earlier._given_tools, earlier._tools

    def copy(self) -> "Conversation":
        other = copy.copy(self)
        other.messages, other._hasher = list(self.messages), self._hasher.copy()
        return other

    def is_extended_by(self, given: bytes) -> bool:
        return given.startswith(self._given)

    def is_mostly(self, kept: int) -> bool:
        """Whether a request that shares `kept` messages goes on with this conversation, if with a late edit."""
        return 2 * kept >= max(len(self.messages), 1)

    def has_setting_of(self, request: Request) -> bool:
        return (exact_items([request.system]), exact_items(request.tools)) == (self._given_system, self._given_tools)

    def shared_bytes(self, given: bytes) -> int:
        """How far a request's `exact_items` agree with this conversation's."""
        own, low, high = memoryview(self._given), 0, min(len(given), len(self._given))
        while low < high:
            middle = (low + high + 1) // 2
            low, high = (middle, high) if given.startswith(own[low:middle], low) else (low, middle - 1)
        return low

    def shared_messages(self, messages: Sequence[object]) -> int:
        for count, (old, new) in enumerate(zip(self.messages, messages, strict=False)):
            if _exact(old) != exact_items([new]):
                return count
        return min(len(self.messages), len(messages))

    def strip(self, api: str) -> int:
        """Follow a `model_swap`. Returns what was dropped."""
        messages, dropped = strip_internal(self.messages, api)
        self.replace(messages)
        return dropped

    def replace(self, messages: list[Message]) -> None:
        self.messages, self._hasher, self._given = messages, RequestHasher(messages), exact_items(messages)

    def advance(self, messages: Sequence[object], given: bytes = b"", *, compacts: bool = True) -> list[Draft]:
        """`given` is the messages' `exact_items`, if at hand. Unless it `compacts`, a change is a rewind."""
        given = given or exact_items(messages)
        if self.in_sync and given.startswith(self._given):
            drafts = self._append([plain(message) for message in messages[len(self.messages) :]])
        else:
            drafts = self._rewrite([plain(message) for message in messages], compacts)
        self._repeat_budget += max(0, len(given) - len(self._given))
        self._given, self.in_sync = given, True
        return drafts

    def _append(self, messages: list[Message]) -> list[Draft]:
        first = len(self.messages)
        self.messages += messages
        self._hasher.extend(messages)
        return [("context_append", {"message": m}, {"index": index}) for index, m in enumerate(messages, first)]

    def _rewrite(self, messages: list[Message], compacts: bool) -> list[Draft]:
        before, kept, repeated = len(self.messages), 0, 0
        for old, new in zip(self.messages if self.in_sync else (), messages, strict=False):
            if (text := _exact(old)) != _exact(new):
                break
            kept, repeated = kept + 1, repeated + len(text)
        if self.in_sync and kept == before:
            return self._append(messages[kept:])
        # hiveloom folds a compaction and not a rewind. But a caller who edits a late message on every turn, as one who
        # moves a cache marker does, would make compactions quadratic.
        if repeated > self._repeat_budget or (self.in_sync and not compacts):
            self.replace(messages[:kept])
            return [("context_rewound", {}, {"kept": kept, "dropped": before - kept}), *self._append(messages[kept:])]
        self._repeat_budget -= repeated
        self.replace(messages)
        counts = {"method": "rewrite", "messages_before": before, "messages_after": len(messages)}
        return [("context_compaction", {"messages": messages}, counts)]

    def set_system_and_tools(self, system: object, tools: Sequence[object]) -> list[Draft]:
        """Events for a system prompt or tools that changed."""
        drafts: list[Draft] = []
        if (given := exact_items([system])) != self._given_system:
            self._given_system, self._system = given, hashed(now := plain(system))
            drafts.append(("context_system", system_fields(now), {"hash": self._system.hash}))
        if (given := exact_items(tools)) != self._given_tools:
            self._given_tools, self._tools = given, hashed(now := plain(list(tools)))
            drafts.append(("context_tools", {"tools": now}, {"hash": self._tools.hash}))
        return drafts

    def set_parameters(self, parameters: object) -> Json:
        """What a `model_call` says of its parameters: nothing, unless they changed."""
        if parameters is None:
            self._given_parameters, self._parameters_hash = None, ""
        elif (given := exact_items([parameters])) != self._given_parameters:
            self._given_parameters, self._parameters_hash = given, hashed(now := plain(parameters)).hash
            return {"parameters": now}
        return {}

    def set_cache_marks(self, marks: CacheMarks | None) -> Json:
        """What a `model_call` says of them. Of the messages that are blocks, it names those that changed."""
        if marks is None:
            return {}
        said: Json = {"cache_marks": marks.marks} if marks.marks else {}
        if self._blocks is None:
            said["text_blocks"] = sorted(marks.blocks)
        elif changed := self._blocks ^ marks.blocks:
            said["text_blocks_toggled"] = sorted(changed)
        self._blocks = marks.blocks
        return said

    def branch(self, request: Request, given: bytes, kept: int) -> Json:
        """Go on from the first `kept` messages. Returns what is new, as an inline `model_call` holds it."""
        if kept < len(self.messages):
            self.replace(self.messages[:kept])
        added = [plain(message) for message in request.messages[kept:]]
        self._append(added)
        self._given = given
        content: Json = {} if kept else {"system": "", "tools": []}
        for _, changed, _ in self.set_system_and_tools(request.system, request.tools):
            content |= changed
        return content | {"messages": added} | self.set_parameters(request.parameters)

    def hashes(self) -> dict[str, str]:
        hashes = self._hasher.with_hashed(self._system, self._tools)
        if self._parameters_hash:
            hashes["parameters_hash"] = self._parameters_hash
        return hashes
