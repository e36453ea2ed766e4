"""Sets aside what a client changes in old messages only to steer the provider's cache, and puts it back.

A `cache_control` moves to the newest message with each request, and text becomes a block while it carries one. Without
the two, a conversation only grows.
"""

from collections.abc import Collection, Iterable
from typing import Any

from recorderd_journal.providers.calls import CacheMarks, Json

_MARK = "cache_control"
_MARK_FIELDS = {"type", "ttl", "scope"}
_MARK_CHARS = 16


def set_aside(messages: Iterable[Json]) -> tuple[list[Json], CacheMarks]:
    """The messages with no marks, and each lone text block as a string. Those given are not changed."""
    bare, marks, blocks = [], [], set()
    for index, message in enumerate(messages):
        content: Any
        given = content = message.get("content")
        if type(given) is list:
            for place, block in enumerate(given):
                if type(block) is dict and _MARK in block and _is_mark(block[_MARK]):
                    marks.append([index, place, block[_MARK]])
                    content = list(content)
                    content[place] = {name: value for name, value in block.items() if name != _MARK}
            match content:
                case [{"type": "text", "text": str(text), **rest}] if not rest:
                    content = text
                    blocks.add(index)
        bare.append(message if content is given else {**message, "content": content})
    return bare, CacheMarks(marks, frozenset(blocks))


def _is_mark(value: object) -> bool:
    """Marks are not redacted, so anything more stays in its message."""
    return type(value) is dict and all(
        name in _MARK_FIELDS and type(word) is str and len(word) <= _MARK_CHARS for name, word in value.items()
    )


def put_back(messages: list[Json], marks: Any, blocks: Collection[int]) -> list[Json]:
    """`marks` come from a journal, so any that fits no block is skipped."""
    sent = [
        {**message, "content": [{"type": "text", "text": message["content"]}]}
        if index in blocks and type(message.get("content")) is str
        else message
        for index, message in enumerate(messages)
    ]
    for mark in marks if type(marks) is list else ():
        match mark:
            case [int(index), int(place), value] if 0 <= index < len(sent):
                content = sent[index].get("content")
                if type(content) is list and 0 <= place < len(content) and type(content[place]) is dict:
                    marked = [*content[:place], {**content[place], _MARK: value}, *content[place + 1 :]]
                    sent[index] = {**sent[index], "content": marked}
    return sent
