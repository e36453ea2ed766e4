"""The C halves of `json` and `hashlib`.

Their Python halves import `re` and `enum`, which costs a hook more than all its work. These are CPython's private
modules, so they are named here alone and tested on each supported version.
"""

from __future__ import annotations

import _json
import sys

from recorderd_format.errors import BadData

TYPE_CHECKING = False
if TYPE_CHECKING:
    from _hashlib import HASH
    from collections.abc import Callable
    from typing import Any

quote = _json.encode_basestring

# OpenSSL hashes five times as fast as CPython's own code, but loading it takes as long as hashing this much.
_WORTH_OPENSSL = 512 * 1024
try:
    _new: Callable[[bytes], HASH] = __import__("_sha2" if sys.version_info >= (3, 12) else "_sha256").sha256
    _hashed = 0
except ImportError:  # Red Hat builds Python without it
    _hashed = _WORTH_OPENSSL


def sha256(data: bytes, *more: bytes) -> HASH:
    global _hashed, _new
    if _hashed < _WORTH_OPENSSL:
        _hashed += len(data) + sum(map(len, more))
        if _hashed >= _WORTH_OPENSSL:
            from _hashlib import openssl_sha256 as _new
    digest = _new(data)
    for part in more:
        digest.update(part)
    return digest


_INNER, _OUTER = (bytes([byte ^ pad for byte in range(256)]) for pad in (0x36, 0x5C))


def hmac_sha256(key: bytes, *message: bytes) -> bytes:
    """RFC 2104. `hmac` has it in C only through OpenSSL."""
    block = (sha256(key).digest() if len(key) > 64 else key).ljust(64, b"\0")
    return sha256(block.translate(_OUTER) + sha256(block.translate(_INNER), *message).digest()).digest()


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not JSON")


class Scanner:
    """Reads JSON as `json.JSONDecoder` does, less NaN and Infinity."""

    strict = True
    object_hook = array_hook = None  # Python 3.15 asks for the second
    parse_float = float
    parse_constant = staticmethod(_refuse_constant)

    def __init__(
        self,
        object_pairs_hook: Callable[[list[tuple[str, Any]]], Any] | None = None,
        parse_int: Callable[[str], Any] = int,
    ) -> None:
        self.object_pairs_hook = object_pairs_hook
        self.parse_int = parse_int
        self._scan = _json.make_scanner(self)  # type: ignore[arg-type]

    def value_at(self, text: str, start: int) -> tuple[Any, int]:
        """The value that starts at `start`, and where it ends. Deep nesting raises `RecursionError`."""
        try:
            return self._scan(text, start)
        except StopIteration as stop:
            found = "the end" if stop.value >= len(text) else repr(text[stop.value])
            line = text.count("\n", 0, stop.value) + 1
            raise BadData(
                f"not JSON: a value is missing in line {line}, before {found}" if text.strip() else "empty"
            ) from None
        except SystemError:  # 3.11 cannot raise its syntax error unless `json` was imported
            raise BadData("not JSON") from None
        except BadData:
            raise
        except ValueError as error:
            raise BadData(f"not JSON: {error}") from None

    def parse(self, text: str) -> Any:
        value, end = self.value_at(text, len(text) - len(text.lstrip(" \t\r\n")))
        if text[end:].strip(" \t\r\n"):
            raise BadData(f"not JSON: more follows the value, at character {end}")
        return value
