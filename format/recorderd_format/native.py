"""The C halves of `json`, `hmac` and `hashlib`.

Their Python halves import `re` and `enum`, which costs a hook more than all its work. These are CPython's private
modules, so they are named here alone and tested on each supported version.
"""

from __future__ import annotations

import _hashlib
import _json

from recorderd_format.errors import BadData

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

quote = _json.encode_basestring
sha256 = _hashlib.openssl_sha256


def hmac_sha256(key: bytes, message: bytes) -> bytes:
    return _hashlib.hmac_digest(key, message, "sha256")


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not JSON")


class Scanner:
    """Reads JSON as `json.JSONDecoder` does, less NaN and Infinity."""

    strict = True
    object_hook = None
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
