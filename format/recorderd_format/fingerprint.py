"""Keyed fingerprints. Each value has a key of its own, so that revealing one value reveals only that value."""

from __future__ import annotations

from recorderd_format.canonical import canonical
from recorderd_format.errors import BadData
from recorderd_format.native import hmac_sha256

KEY_BYTES = 32
_LARGE = 1 << 16
_VALUE_KEY_PREFIX = b"recorderd/value-key/1\n"


def parse_key(data: bytes) -> bytes:
    """The key in a `fingerprint.key` file."""
    try:
        key = bytes.fromhex(data.decode().removeprefix("\ufeff"))
    except ValueError:
        key = b""
    if len(key) != KEY_BYTES:
        raise BadData(f"a fingerprint key is {2 * KEY_BYTES} hex characters")
    return key


def value_key(key: bytes, text: bytes) -> bytes:
    """The key of the one value whose canonical form is `text`."""
    return hmac_sha256(key, _VALUE_KEY_PREFIX, text)


def fingerprint(key: bytes, text: bytes) -> str:
    """The format's formula, over a canonical form."""
    return hmac_sha256(key, text).hex()


class Fingerprinter:
    """`single` uses the one key for every value, as the format's reference does.

    With `keep_large`, the latest large value stays in `kept` with its canonical form, for a journal to take.
    """

    def __init__(self, key: bytes, *, single: bool = False, keep_large: bool = False) -> None:
        self.key = key
        self.single = single
        self._keep_large = keep_large
        self.kept: tuple[object, bytes] | None = None
        self._latest: tuple[str | None, str] = None, ""

    def of_repeated(self, value: str) -> str:
        """The fingerprint of a value that is mostly the one before it, such as each event's folder."""
        if (latest := self._latest)[0] != value:
            latest = self._latest = value, self(value)[0]
        return latest[1]

    def __call__(self, value: object) -> tuple[str, int]:
        """The value's fingerprint, and the size of its canonical form."""
        text = canonical(value)
        if self._keep_large and len(text) > _LARGE:
            self.kept = value, text
        return fingerprint(self.key if self.single else value_key(self.key, text), text), len(text)


def key_that_proves(expected: str, key: bytes, value: object) -> bytes | None:
    """The key under which `value` has the fingerprint `expected`: its own, or `key` itself. None if neither."""
    text = canonical(value)
    return next((k for k in (value_key(key, text), key) if fingerprint(k, text) == expected), None)
