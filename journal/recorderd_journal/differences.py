"""The differences between two requests to a model."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from difflib import SequenceMatcher
from itertools import zip_longest
from typing import Any, NamedTuple

import msgspec

from recorderd_journal.fold import ContextState
from recorderd_journal.folder import REDACTED

Normalize = Callable[[str], str]

# These name the session or steer the provider's cache. The model sees none of them, nor a message's own `id`.
_UNSEEN_PARAMETERS = ("metadata", "client_metadata", "prompt_cache_key")
_CACHE_MARK = "cache_control"
_BILLING_BLOCK = "x-anthropic-billing-header:"
_LEAD_CHARS = 60  # of a long line, before its first difference


class Difference(msgspec.Struct, frozen=True):
    """`old` is None for what was added, and `new` for what was removed. Of a text that changed, they are its lines."""

    part: str  # `system`, `tools`, `messages`, `parameters` or `headers`
    where: str  # such as `message 4 (user)`, `tool Bash` or `max_tokens`
    old: str | None
    new: str | None

    def summary(self, at_most: int = 200) -> str:
        old, new = (_quoted(text or "", at_most) for text in (self.old, self.new))
        if self.old is None or self.new is None:
            return f"{self.where}: added {new}" if self.old is None else f"{self.where}: removed {old}"
        return f"{self.where}: {old} became {new}"


class _Piece(NamedTuple):
    where: str
    role: str
    text: str


def differences(old: ContextState, new: ContextState, normalize: Normalize = str) -> list[Difference]:
    """In the order of the request. `normalize` is applied to every string of both, before they are compared.

    `[REDACTED]` on either side stands for any text. Where a message ends and the next of the same role begins, and
    whether text is a string or a block, make no difference.
    """
    found: list[Difference] = []
    for part, pieces in (("system", _system), ("tools", _tools), ("messages", _messages)):
        found += _aligned(part, list(pieces(old, normalize)), list(pieces(new, normalize)))
    if old.parameters is not None and new.parameters is not None:
        found += _by_name("parameters", old.parameters, new.parameters, normalize)
    return found + list(_by_name("headers", old.headers, new.headers, normalize))


def is_same_text(old: str, new: str) -> bool:
    return old == new or _stands_for(old, new) or _stands_for(new, old)


def _stands_for(redacted: str, text: str) -> bool:
    first, *rest = redacted.split(REDACTED)
    if not rest or not text.startswith(first):
        return False
    position = len(first)
    for piece in rest[:-1]:
        if (position := text.find(piece, position)) < 0:
            return False
        position += len(piece)
    return text[position:].endswith(rest[-1])


def _system(state: ContextState, normalize: Normalize) -> Iterator[_Piece]:
    for block in state.system if isinstance(state.system, list) else filter(None, [state.system]):
        if not (text := _text(block, normalize)).startswith(_BILLING_BLOCK):
            yield _Piece("system prompt", "", text)


def _tools(state: ContextState, normalize: Normalize) -> Iterator[_Piece]:
    for tool in state.tools:
        declared = tool.get("functionDeclarations") if isinstance(tool, dict) else None
        for one in declared if isinstance(declared, list) else [tool]:
            named = one.get("function", one) if isinstance(one, dict) else None
            name = str(named.get("name") or named.get("type")) if isinstance(named, dict) else ""
            yield _Piece(f"tool {name}", name, _text(one, normalize))


def _messages(state: ContextState, normalize: Normalize) -> Iterator[_Piece]:
    for number, message in enumerate(state.messages, 1):
        role, rest = str(message.get("role") or message.get("type")), dict(message)
        content = rest.pop("content", None) or rest.pop("parts", None) or []
        rest = {name: value for name, value in rest.items() if name not in ("role", "type", "id")}
        for block in [*(content if isinstance(content, list) else [content]), *([rest] if rest else [])]:
            yield _Piece(f"message {number} ({role})", role, _text(block, normalize))


def _text(value: Any, normalize: Normalize) -> str:
    if isinstance(value, dict):
        value = {name: inner for name, inner in value.items() if name != _CACHE_MARK}
        value = value["text"] if value.keys() - {"type"} == {"text"} else value
    value = _normalized(value, normalize)
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, sort_keys=True)


def _normalized(value: Any, normalize: Normalize) -> Any:
    if isinstance(value, dict):
        return {name: _normalized(inner, normalize) for name, inner in value.items()}
    if isinstance(value, list):
        return [_normalized(inner, normalize) for inner in value]
    return normalize(value) if isinstance(value, str) else value


def _by_name(part: str, old: Mapping[str, Any], new: Mapping[str, Any], normalize: Normalize) -> Iterator[Difference]:
    for name in {**old, **new}:
        before, after = (_text(side[name], normalize) if name in side else None for side in (old, new))
        if name in _UNSEEN_PARAMETERS:
            continue
        if before is None or after is None:
            yield Difference(part, name, before, after)
        else:  # a header is a list
            lines = (text.split("," if part == "headers" else "\n") for text in (before, after))
            yield from _changed_lines(part, name, *lines)


def _aligned(part: str, old: list[_Piece], new: list[_Piece]) -> Iterator[Difference]:
    for gone, come in _changed_runs([piece[1:] for piece in old], [piece[1:] for piece in new]):
        added = new[come]
        for before in old[gone]:
            if (place := next((n for n, piece in enumerate(added) if piece.role == before.role), None)) is None:
                yield Difference(part, before.where, before.text, None)
                continue
            yield from (Difference(part, piece.where, None, piece.text) for piece in added[:place])
            after, added = added[place], added[place + 1 :]
            if not is_same_text(before.text, after.text):
                # In a block that is shown as JSON, such as a tool's result, line breaks are escaped.
                end = "\\n" if all(_is_json(piece.text) for piece in (before, after)) else "\n"
                yield from _changed_lines(part, after.where, before.text.split(end), after.text.split(end))
        yield from (Difference(part, piece.where, None, piece.text) for piece in added)


def _changed_lines(part: str, where: str, old: list[str], new: list[str]) -> Iterator[Difference]:
    for gone, come in _changed_runs(old, new):
        if old[gone] and new[come] and is_same_text("\n".join(old[gone]), "\n".join(new[come])):
            continue
        for before, after in zip_longest(old[gone], new[come]):
            if before is None or after is None:
                yield Difference(part, where, before, after)
            elif not is_same_text(before, after):
                skipped = max(0, _common_start(before, after) - _LEAD_CHARS)
                yield Difference(part, where, *(("…" if skipped else "") + line[skipped:] for line in (before, after)))


def _changed_runs(old: list[Any], new: list[Any]) -> Iterator[tuple[slice, slice]]:
    """A conversation grows at its end, so the common start is matched first, and cheaply."""
    same = _common_start(old, new)
    for kind, *bounds in SequenceMatcher(None, old[same:], new[same:]).get_opcodes():
        if kind != "equal":
            old_start, old_end, new_start, new_end = (same + int(bound) for bound in bounds)
            yield slice(old_start, old_end), slice(new_start, new_end)


def _common_start(old: Sequence[Any], new: Sequence[Any]) -> int:
    pairs = enumerate(zip(old, new, strict=False))
    return next((place for place, (one, other) in pairs if one != other), min(len(old), len(new)))


def _is_json(text: str) -> bool:
    return text.startswith('{"') and "\n" not in text


def _quoted(text: str, at_most: int) -> str:
    shown = text[:at_most] if _is_json(text) and text.isprintable() else json.dumps(text[:at_most], ensure_ascii=False)
    return shown if len(text) <= at_most else f"{shown}… ({len(text):,} characters)"
