"""The canonical form: what JavaScript's `JSON.stringify` writes, with keys sorted by UTF-16 code unit."""

from __future__ import annotations

from recorderd_format.errors import BadData
from recorderd_format.native import Scanner, quote

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_EXACT = 2**53  # up to here a double holds every integer


def canonical(value: object) -> bytes:
    """Takes exactly the types that a JSON parser gives; any other raises `TypeError`."""
    parts: list[str] = []
    _write(value, parts.append)
    text = "".join(parts)
    parts.clear()  # so that a large value's memory is used again below
    try:
        return text.encode()
    except UnicodeEncodeError:  # halves that belong together become one character, lone ones an escape
        return code_units(text).decode("utf-16-be", "surrogatepass").encode("utf-8", "backslashreplace")


def code_units(text: str) -> bytes:
    """A sort key that orders strings as JavaScript does."""
    return text.encode("utf-16-be", "surrogatepass")


def _write(value: Any, put: Callable[[str], None]) -> None:
    kind = type(value)
    if kind is dict:
        names = sorted(value)
        if not "".join(names).isascii():
            names.sort(key=code_units)
        lead = "{"
        for name in names:
            item = value[name]
            if type(item) is str:  # most fields; a call for each would double the time
                put(f"{lead}{quote(name)}:{quote(item)}")
            else:
                put(f"{lead}{quote(name)}:")
                _write(item, put)
            lead = ","
        put("}" if names else "{}")
    elif kind is int and -_EXACT <= value <= _EXACT:
        put(str(value))
    elif kind is str:
        put(quote(value))
    elif kind is list and len(value) > 8 and (kinds := set(map(type, value))) <= {int, float}:
        put(_numbers(value, kinds))
    elif kind is list:
        lead = "["
        for item in value:
            put(lead)
            _write(item, put)
            lead = ","
        put("]" if value else "[]")
    elif kind is bool:
        put("true" if value else "false")
    elif value is None:
        put("null")
    elif kind is float or kind is int:
        put(_double(value))
    else:
        raise TypeError(f"{kind.__name__} is not a JSON value")


def _numbers(numbers: list[float], kinds: set[type]) -> str:
    """Python's own spelling of them mostly needs no mending, and is far faster than a call for each."""
    if int not in kinds or -_EXACT <= min(numbers) <= max(numbers) <= _EXACT:
        if float not in kinds:
            return f"[{'%d,' * (len(numbers) - 1)}%d]" % tuple(numbers)
        text = ",%r" * len(numbers) % tuple(numbers) + ","
        if "n" not in text:  # inf, nan
            parts, end = [], 0
            while (at := text.find("e", end)) >= 0:
                start = text.rfind(",", end, at) + 1
                parts.append(text[end:start])
                end = text.find(",", at)
                parts.append(_double(float(text[start:end])))
            text = "".join([*parts, text[end:]])
            return f"[{text.replace('-0.0,', '0,').replace('.0,', ',')[1:-1]}]"
    return f"[{','.join(map(_double, numbers))}]"


def _double(number: float) -> str:
    """ECMAScript's Number::toString. Python finds the same digits and only places the point differently."""
    try:
        text = repr(float(number))
    except OverflowError:
        return "null"
    if "e" not in text:
        if "n" in text:  # inf, nan
            return "null"
        return text.removesuffix(".0") if number else "0"
    mantissa, _, power = text.partition("e")
    exponent = int(power)
    if not -7 < exponent < 21:
        return f"{mantissa}e{exponent:+}"
    sign = "-" if number < 0 else ""
    digits = mantissa.lstrip("-").replace(".", "")
    return f"{sign}0.{'0' * (-exponent - 1)}{digits}" if exponent < 0 else sign + digits.ljust(exponent + 1, "0")


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        seen: set[str] = set()
        for name, _ in pairs:
            if name in seen:
                raise BadData(f"the key {quote(name[:80])} stands twice in one object")
            seen.add(name)
    return fields


_unambiguous = Scanner(_without_repeats)


def parse(data: bytes) -> Any:
    """Read JSON that every parser reads alike: UTF-8, and no key twice. Raises `BadData` with the cause."""
    try:
        return _unambiguous.parse(data.decode().removeprefix("\ufeff"))
    except UnicodeDecodeError as error:
        raise BadData(f"not UTF-8 at byte {error.start}; save it as UTF-8") from None
    except RecursionError:
        raise BadData("nested too deeply") from None
