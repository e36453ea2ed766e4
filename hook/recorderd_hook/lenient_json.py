"""Reads what it can of a payload that the strict parser refused: cut off, too deeply nested, or not quite JSON."""

from __future__ import annotations

from recorderd_format.errors import BadData
from recorderd_format.native import Scanner

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_SPACE = (" ", "\t", "\r", "\n")


class _LenientScanner(Scanner):
    strict = False  # control characters may stand raw in a string
    parse_constant = staticmethod(lambda name: None)  # NaN and Infinity, as `JSON.stringify` writes them


# Python refuses an integer of thousands of digits; in the canonical form every number is a double anyway.
_value_at = _LenientScanner(parse_int=lambda digits: int(digits) if len(digits) < 300 else float(digits)).value_at


def parse_fields(text: str) -> tuple[dict[str, Any] | None, bool]:
    """The whole top-level fields of the object that starts `text`, and whether anything was left out."""
    fields: dict[str, Any] = {}
    partial, at = False, 0
    try:
        while True:
            name, at = _name(text, at + 1)
            try:
                value, at = _value_at(text, at)
            except RecursionError:
                partial, at = True, _end_of_nesting(text, at)
            else:
                # A number at the very end may have lost digits, also after its point or its `e`.
                if not text[at - 1].isdigit() or text[at : at + 3].strip(".eE+-"):
                    fields[name] = value
            at = _skip_space(text, at)
            if not text.startswith(",", at):
                break
    except BadData:
        partial = True
    return (fields, partial or text[at:].strip() != "}") if fields else (None, False)


def _skip_space(text: str, at: int) -> int:
    while text.startswith(_SPACE, at):
        at += 1
    return at


def _name(text: str, at: int) -> tuple[str, int]:
    """A field's name, and where its value starts."""
    at = _skip_space(text, at)
    if text.startswith('"', at):
        name, at = _value_at(text, at)
        at = _skip_space(text, at)
        if text.startswith(":", at):
            return name, _skip_space(text, at + 1)
    raise BadData("not JSON")


def _end_of_nesting(text: str, at: int) -> int:
    """Where a value ends that is too deep to keep, since the call's id and name may follow it."""
    import re

    depth = 0
    for token in re.compile(r'"(?:[^"\\]++|\\.)*+"?|([\[{]+)|([\]}]+)', re.DOTALL).finditer(text, at):
        depth += len(token[1] or "") - len(token[2] or "")
        if depth <= 0:
            return token.end() + depth
    raise BadData("not JSON")
