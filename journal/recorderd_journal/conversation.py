"""Turns whole requests into events for what changed, which fold back to those requests."""

import marshal
from collections.abc import Sequence
from typing import Any

from recorderd_format import limits
from recorderd_journal.appender import Draft
from recorderd_journal.fold import Message, strip_internal
from recorderd_journal.hashes import RequestHasher, hashed
from recorderd_journal.values import plain

_LIST_HEADER = 5  # marshal's type code and count


def _exact(value: object) -> bytes:
    """Equal only for equal JSON. `==` would miss a new key order, or 1 turning into 1.0 or True."""
    return marshal.dumps(value, 2)  # type: ignore[arg-type]  # version 2 does not depend on what objects are shared


def _exact_items(values: Sequence[object]) -> bytes:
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
        self._in_sync = True
        self._repeat_budget = limits.JOURNAL_REPEATED_BYTES

    def invalidate(self) -> None:
        """Lines were lost, so the next request is written whole."""
        self._given_system = self._given_tools = None
        self._in_sync = False

    def strip(self) -> int:
        """Follow a `model_swap`. Returns what was dropped."""
        messages, dropped = strip_internal(self.messages)
        self.replace(messages)
        return dropped

    def replace(self, messages: list[Message]) -> None:
        self.messages, self._hasher, self._given = messages, RequestHasher(messages), _exact_items(messages)

    def advance(self, messages: Sequence[object]) -> list[Draft]:
        given = _exact_items(messages)
        if self._in_sync and given.startswith(self._given):
            drafts = self._append([plain(message) for message in messages[len(self.messages) :]])
        else:
            drafts = self._rewrite([plain(message) for message in messages])
        self._repeat_budget += max(0, len(given) - len(self._given))
        self._given, self._in_sync = given, True
        return drafts

    def _append(self, messages: list[Message]) -> list[Draft]:
        first = len(self.messages)
        self.messages += messages
        self._hasher.extend(messages)
        return [("context_append", {"message": m}, {"index": index}) for index, m in enumerate(messages, first)]

    def _rewrite(self, messages: list[Message]) -> list[Draft]:
        before, kept, repeated = len(self.messages), 0, 0
        for old, new in zip(self.messages if self._in_sync else (), messages, strict=False):
            if (text := _exact(old)) != _exact(new):
                break
            kept, repeated = kept + 1, repeated + len(text)
        if self._in_sync and kept == before:
            return self._append(messages[kept:])
        # hiveloom folds a compaction and not a rewind. But a caller who edits a late message on every turn, as one who
        # moves a cache marker does, would make compactions quadratic.
        if repeated > self._repeat_budget:
            self.replace(messages[:kept])
            return [("context_rewound", {}, {"kept": kept, "dropped": before - kept}), *self._append(messages[kept:])]
        self._repeat_budget -= repeated
        self.replace(messages)
        counts = {"method": "rewrite", "messages_before": before, "messages_after": len(messages)}
        return [("context_compaction", {"messages": messages}, counts)]

    def set_system_and_tools(self, system: object, tools: Sequence[object]) -> list[Draft]:
        """Events for a system prompt or tools that changed."""
        drafts: list[Draft] = []
        if (given := _exact_items([system])) != self._given_system:
            self._given_system, self._system = given, hashed(now := plain(system))
            drafts.append(("context_system", system_fields(now), {"hash": self._system.hash}))
        if (given := _exact_items(tools)) != self._given_tools:
            self._given_tools, self._tools = given, hashed(now := plain(list(tools)))
            drafts.append(("context_tools", {"tools": now}, {"hash": self._tools.hash}))
        return drafts

    def hashes(self) -> dict[str, str]:
        return self._hasher.with_hashed(self._system, self._tools)
