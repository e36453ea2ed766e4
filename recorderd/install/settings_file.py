"""Read a runtime's settings, and change them without touching the rest: comments, order, spacing and line ends."""

import json
import re
from pathlib import Path
from typing import Any, NamedTuple

from recorderd_format.errors import BadData, Prefixed

_STRING_OR_COMMENT = re.compile(r'"(?:[^"\\]|\\.)*+"|(//[^\r\n]*|/\*.*?\*/)', re.DOTALL)
_SPACE = re.compile(r"\s*")
_value_at = json.JSONDecoder().raw_decode


def read(path: Path) -> str | None:
    try:
        return path.read_bytes().decode("utf-8-sig")
    except (FileNotFoundError, NotADirectoryError):
        return None
    except UnicodeDecodeError:
        raise BadData(f"{path} is not UTF-8; save it as UTF-8") from None


def parse(text: str | None, path: Path, *, comments: bool = False) -> dict[str, Any]:
    if not text or text.isspace():
        return {}
    with Prefixed(f"{path} is not valid {'TOML' if path.suffix == '.toml' else 'JSON'}: ", ValueError, RecursionError):
        if path.suffix == ".toml":
            import tomllib

            return tomllib.loads(text)
        fields = json.loads(_without_comments(text) if comments else text)
    if not isinstance(fields, dict):
        raise BadData(f"{path} must hold a JSON object")
    return fields


def rewritten(text: str | None, fields: dict[str, Any], path: Path) -> str:
    """`text`, changed as little as it takes to hold `fields`."""
    if path.suffix == ".toml":
        from recorderd.install import toml_editor

        new = toml_editor.holding(text or "", fields)
        sound = toml_editor.holds(new, fields)
    elif not text or text.isspace():
        return json.dumps(fields, indent=2, ensure_ascii=False) + "\n" if fields else text or ""
    else:
        new = _JsonEditor(text).holding(fields)
        sound = parse(new, path, comments=True) == fields
    if not sound:
        raise BadData(f"{path} is written in a way that cannot be edited safely; move its hooks into plain tables")
    return new


def _without_comments(text: str) -> str:
    """Spaces in place of the comments, so that every value stays where it is."""
    return _STRING_OR_COMMENT.sub(lambda found: re.sub("[^\n]", " ", found[1]) if found[1] else found[0], text)


class _Member(NamedTuple):
    name: str | None  # None in a list
    value: Any
    lead: int  # just past the comma or bracket before it
    start: int
    value_start: int
    end: int
    stop: int  # at the comma after it; for the last, its end


class _JsonEditor:
    def __init__(self, text: str) -> None:
        self._text = text
        self._plain = _without_comments(text)
        self._newline = "\r\n" if "\r\n" in text else "\n"
        indented = re.search(r'^([ \t]+)"', self._plain, re.MULTILINE)
        self._indent = indented[1] if indented else "  "

    def holding(self, new: Any) -> str:
        start = self._skip(0)
        old, end = _value_at(self._plain, start)
        return self._text[:start] + self._value(old, new, start, end, 0) + self._text[end:]

    def _skip(self, at: int) -> int:
        return _SPACE.match(self._plain, at).end()  # type: ignore[union-attr]  # it matches anywhere

    def _value(self, old: Any, new: Any, start: int, end: int, depth: int) -> str:
        if old == new:
            return self._text[start:end]
        if type(old) is not type(new) or not isinstance(new, dict | list):
            return self._fresh(new, depth)
        if isinstance(new, list) and new and all(isinstance(item, str) for item in new):  # a command's words
            return self._fresh(new, depth)
        members = self._members(start)
        waiting = [item for item in new if item not in old]  # names of an object, or values of a list
        parts, comments = [], ""
        for member in members:
            if isinstance(new, dict) and member.name in new:
                value = new[member.name]
            elif isinstance(new, list) and member.value in new:
                value = member.value
            elif isinstance(new, list) and waiting:
                value = waiting.pop(0)
            else:
                comments += self._comments(member.lead, member.start)
                continue
            written = self._value(member.value, value, member.value_start, member.end, depth + 1)
            before, after = self._text[member.lead : member.value_start], self._text[member.end : member.stop]
            parts.append(comments + before + written + after)
            comments = ""
        for item in waiting:
            name, value = (f"{json.dumps(item)}: ", new[item]) if isinstance(new, dict) else ("", item)
            parts.append(self._break(depth + 1) + name + self._fresh(value, depth + 1))
        tail = self._text[members[-1].end if members else start + 1 : end - 1]
        if not tail.strip() and not (parts and members):
            tail = self._break(depth) if parts else ""
        return self._text[start] + ",".join(parts) + comments + tail + self._text[end - 1]

    def _members(self, start: int) -> list[_Member]:
        members, lead = [], start + 1
        while self._plain[at := self._skip(lead)] not in "]}":
            name, value_start = None, at
            if self._plain[start] == "{":
                name, past = _value_at(self._plain, at)
                value_start = self._skip(self._skip(past) + 1)
            value, end = _value_at(self._plain, value_start)
            more = self._plain[following := self._skip(end)] == ","
            members.append(_Member(name, value, lead, at, value_start, end, following if more else end))
            lead = following + more
        return members

    def _comments(self, start: int, end: int) -> str:
        between = self._text[start:end]
        return between.rstrip() + self._newline if between.strip() else ""

    def _break(self, depth: int) -> str:
        return self._newline + self._indent * depth

    def _fresh(self, value: Any, depth: int) -> str:
        return json.dumps(value, indent=self._indent, ensure_ascii=False).replace("\n", self._break(depth))
