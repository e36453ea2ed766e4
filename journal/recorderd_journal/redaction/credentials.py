"""The built-in rules, run over all of a payload's strings as one text, so that a name or a key can span several."""

from __future__ import annotations

from bisect import bisect_right
from itertools import accumulate

from recorderd_journal.redaction import assignments, key_blocks, names, positions, tokens
from recorderd_journal.redaction.finder import Finder
from recorderd_journal.redaction.text import NAME_END, STRING_END, Text

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from recorderd_journal.redaction.text import Span

    Place = tuple[str | None, str]  # the key that a string is under, or None if it is a key, and the string


_RULES = (key_blocks.key_lines, tokens.tokens, assignments.assigned, positions.positioned)
_NAMING_FILES = frozenset(("file_path", "filePath", "absolute_path", "path", "file", "command"))
_finder = Finder({*key_blocks.PARTS, *names.PARTS, *positions.PARTS})


def credentials_in(text: str, *, of_key_file: bool = False) -> list[Span]:
    """In no order. They may overlap."""
    prepared = Text(text, _finder)
    rules = (*_RULES, key_blocks.bare_key_lines) if of_key_file else _RULES
    return [span for find in rules for span in find(prepared)]


def credentials_by_place(places: list[Place]) -> dict[Place, set[Span]]:
    pieces = [piece for key, string in places for piece in (string, NAME_END if key is None else STRING_END)]
    found: dict[Place, set[Span]] = {}
    of_key_file = any(key_blocks.names_key_file(string) for key, string in places if key in _NAMING_FILES)
    if spans := credentials_in("".join(pieces), of_key_file=of_key_file):
        starts = [0, *accumulate(len(string) + 1 for _, string in places)]
        for start, end in spans:
            index = bisect_right(starts, start) - 1
            end = min(end, starts[index + 1] - 1)
            if start < end:
                found.setdefault(places[index], set()).add((start - starts[index], end - starts[index]))
    return found


def places_in(value: Any) -> list[Place]:
    """Every string of a value, keys too, in the order of its JSON."""
    places: list[Place] = []
    pending: list[tuple[str | None, Any]] = [("", value)]
    while pending:
        key, value = place = pending.pop()
        if type(value) is str:
            places.append(place)
        elif type(value) is list:
            pending += [(key, item) for item in reversed(value) if type(item) in (str, list, dict)]
        elif type(value) is dict:
            for name, item in reversed(value.items()):
                if type(item) in (str, list, dict):
                    pending.append((name, item))
                if type(item) is not str:
                    pending.append((name, ""))  # ends the line, or the name would be given whatever comes next
                pending.append((None, name))
    return places
