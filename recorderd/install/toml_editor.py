"""Changes a TOML file and keeps every other line of it.

To tomlkit a comment belongs to the table before it, and goes when that goes. So tables are removed here, line by line.
"""

import re
import tomllib
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import tomlkit

Fields = dict[str, Any]
_Path = tuple[str | int, ...]

_COMMENT = re.compile(r"""(?:"(?:[^"\\]|\\.)*+"|'[^']*+'|[^"'#])*+(#.*)""")


def holding(text: str, fields: Fields) -> str:
    text = _without(text, list(_removed(tomllib.loads(text), fields, ())))
    if holds(text, fields):
        return text
    newline = "\r\n" if "\r\n" in text else "\n"
    gap = newline * (2 - text.endswith("\n")) if text else ""
    appended = text + gap + tomlkit.dumps(_added(tomllib.loads(text), fields)).replace("\n", newline)
    if holds(appended, fields):
        return appended
    document = tomlkit.parse(text)
    _update(document, fields)
    return tomlkit.dumps(document)


def holds(text: str, fields: Fields) -> bool:
    """An empty table says nothing, and its header may be the user's."""
    with suppress(tomllib.TOMLDecodeError):
        return _filled(tomllib.loads(text)) == _filled(fields)
    return False


def _filled(table: Fields) -> Fields:
    inner = {name: _filled(value) if isinstance(value, dict) else value for name, value in table.items()}
    return {name: value for name, value in inner.items() if value != {}}


def _removed(old: Any, new: Any, path: _Path) -> Iterator[_Path]:
    if isinstance(old, dict) and isinstance(new, dict):
        for name, value in old.items():
            if name in new or (
                isinstance(value, dict) and all(isinstance(item, dict | list) for item in value.values())
            ):
                yield from _removed(value, new.get(name, {}), (*path, name))
            else:
                yield (*path, name)
    elif isinstance(old, list) and isinstance(new, list):
        yield from ((*path, at) for at, item in enumerate(old) if item not in new)


def _added(old: Fields, new: Fields) -> Fields:
    added: Fields = {}
    for name, value in new.items():
        if isinstance(value, dict) and isinstance(old.get(name), dict):
            added[name] = _added(old[name], value)
        elif isinstance(value, list) and isinstance(old.get(name), list):
            added[name] = value[len(old[name]) :] or {}
        elif name not in old:
            added[name] = value
    return _filled(added)


def _without(text: str, removed: list[_Path]) -> str:
    kept: list[str] = []
    for statement, path in _statements(text):
        if not any(path[: len(gone)] == gone for gone in removed):
            kept.append(statement)
            continue
        if statement.lstrip().startswith("[") and kept and kept[-1].isspace():
            kept.pop()  # it set the table apart
        kept += [f"{found[1]}\n" for line in statement.split("\n") if (found := _COMMENT.fullmatch(line))]
    return "".join(kept)


def _statements(text: str) -> Iterator[tuple[str, _Path]]:
    """Each header, key and other line, with the place of what it defines. A value may take several lines."""
    table: _Path = ()
    lengths: Counter[_Path] = Counter()  # of the arrays of tables
    statement = ""
    for line in re.findall(".*\n|.+", text):
        statement += line
        try:
            value: Any = tomllib.loads(statement)
        except tomllib.TOMLDecodeError:
            continue
        is_header = statement.lstrip().startswith("[")
        path = table if value and not is_header else ()
        while isinstance(value, dict) and len(value) == 1:
            [(name, value)] = value.items()
            path = (*path, name)
            lengths[path] += is_header and isinstance(value, list)
            path = (*path, lengths[path] - 1) if lengths[path] else path
        table = path if is_header else table
        yield statement, path
        statement = ""


def _update(table: Any, wanted: Fields) -> None:
    for name in [name for name in table if name not in wanted]:
        if not isinstance(table[name], dict) or _filled(table[name]):
            del table[name]
    for name, value in wanted.items():
        if isinstance(value, dict) and isinstance(table.get(name), dict):
            _update(table[name], value)
        elif isinstance(value, list) and isinstance(listed := table.get(name), list):
            for at in reversed(range(len(listed))):
                if listed[at] not in value:
                    del listed[at]
            for at, item in enumerate(value):
                if listed[at : at + 1] != [item]:
                    listed.insert(at, item)
        elif table.get(name) != value:
            table[name] = value
