"""One stable JSON form for any Python value. docs/developer/python.md has the table."""

import base64
import dataclasses
import json
import math
import re
from collections import deque
from collections.abc import Mapping, Set
from datetime import date, time, timedelta
from enum import Enum
from os import PathLike, fsdecode
from typing import Any

import msgspec

from recorderd_format import limits

_AS_THEY_ARE = frozenset((str, bool, type(None)))
_DOUBLE_BITS = 1024  # a larger integer is null in the canonical form
_AS_TEXT = ("decimal", "fractions", "uuid", "ipaddress")  # modules, which need not be imported to be recognised
_encode = msgspec.json.Encoder().encode
_text = json.JSONEncoder(ensure_ascii=False, check_circular=False, separators=(",", ":")).encode


def encode(value: object) -> bytes:
    """A plain value as JSON that reads back the same, key order and the kind of each number included."""
    try:
        return _encode(value)
    except UnicodeEncodeError:  # half a surrogate pair
        return json.dumps(value).encode()


def as_text(value: object) -> str:
    """A string as it is; anything else as the JSON of its plain form."""
    value = plain(value)
    return value if isinstance(value, str) else _text(value)


def plain(value: object) -> Any:
    """A copy made of JSON's types alone. Never raises, and never uses up an iterator."""
    return value if type(value) in _AS_THEY_ARE else _plain(value, [])


def _plain(value: Any, above: list[int]) -> Any:
    kind = type(value)
    if kind is float:
        return value if math.isfinite(value) else _text(value)
    if kind in _AS_THEY_ARE:
        return value
    if kind is int:
        return value if value.bit_length() < _DOUBLE_BITS else hex(value)
    if id(value) in above:
        return {"$omitted": "cycle"}
    if len(above) >= limits.API_NESTING:
        return {"$omitted": "nesting"}
    above.append(id(value))
    try:
        if kind is dict:
            return {
                name if type(name) is str else as_text(name): item if type(item) is str else _plain(item, above)
                for name, item in value.items()
            }
        if kind is list:
            return [_plain(item, above) for item in value]
        return _plain(_simpler(value), above)
    except Exception:  # the value's own code failed, or another thread changed it
        return {"$type": _type_name(value)}
    finally:
        above.pop()


def _type_name(value: object) -> str:
    return f"{type(value).__module__}.{type(value).__qualname__}"


def _simpler(value: Any) -> object:
    """One step towards JSON's types."""
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, str):
        return "".join([value, ""])
    if isinstance(value, int | float):
        return int(value) if isinstance(value, int) else float(value)
    if isinstance(value, bytes | bytearray | memoryview):
        return {"$bytes": base64.b64encode(bytes(value)).decode()}
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, PathLike):
        return fsdecode(value)
    if type(value).__module__ in _AS_TEXT:
        return str(value)
    if isinstance(value, BaseException):
        return f"{type(value).__name__}: {value}"
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Set):
        return sorted(map(plain, value), key=_text)
    if isinstance(value, list | tuple | deque):
        return list(value)
    if not isinstance(value, type):
        if dataclasses.is_dataclass(value):
            return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        if hasattr(value, "model_dump"):  # pydantic; the model providers' SDKs send only the fields that were set
            sent = type(value).__module__.startswith(("anthropic.", "openai."))
            return value.model_dump(by_alias=True, exclude_unset=sent, warnings=False)
        if hasattr(value, "tolist"):  # arrays and their scalars
            return value.tolist()
    return {"$type": _type_name(value), "$repr": re.sub(" at 0x[0-9a-f]+", "", repr(value))}
