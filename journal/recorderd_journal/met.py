"""The secrets that a writer's rules have met, kept so that they can be recognised but not read back.

An entry is a salted digest of the secret, its length, and an anchor: eight of its bytes, each reduced to two bits.
Text is reduced the same way and searched for anchors at C speed; only where one fits is a digest taken.
"""

from __future__ import annotations

import os
import sys
from itertools import compress

from recorderd_format.native import hmac_sha256, sha256

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

SHORTEST = 8
_FEW = 16  # up to here a search for each anchor beats one look at every position


class Met:
    """`stored` holds the lines that earlier processes took from `unsaved`."""

    def __init__(self, stored: list[bytes] | None = None) -> None:
        self._salt = bytes.fromhex(stored[0].decode()) if stored else os.urandom(16)
        self.unsaved = [] if stored else [self._salt.hex().encode()]
        self._reduce = b""
        self._shapes: dict[int, set[tuple[int, int]]] = {}  # by anchor: where it stands in a secret of what length
        self._digests: set[bytes] = set()
        for line in (stored or ())[1:]:
            self._note(*line.split())

    def __bool__(self) -> bool:
        return bool(self._digests)

    def add(self, secret: bytes) -> None:
        digest = self._digest(secret)
        if len(secret) >= SHORTEST and digest not in self._digests:
            last = len(secret) - SHORTEST
            # The most varied stretch, since a run of spaces or dashes would fit in too many places.
            places = (*range(last, max(last - 32, 0), -1), 0)
            offset = max(places, key=lambda at: len(set(secret[at : at + SHORTEST])))
            anchor = int.from_bytes(self._reduced(secret[offset : offset + SHORTEST]), sys.byteorder)
            self.unsaved.append(b"%x %x %x %b" % (anchor, offset, len(secret), digest))
            self._note(*self.unsaved[-1].split())

    def _note(self, anchor: bytes, offset: bytes, length: bytes, digest: bytes) -> None:
        self._shapes.setdefault(int(anchor, 16), set()).add((int(offset, 16), int(length, 16)))
        self._digests.add(digest)

    def _digest(self, secret: bytes) -> bytes:
        return sha256(self._salt + secret).hexdigest()[:32].encode()

    def _reduced(self, text: bytes) -> bytes:
        if not self._reduce:
            self._reduce = bytes(byte & 3 for part in range(8) for byte in hmac_sha256(self._salt, bytes([part])))
        return text.translate(self._reduce)

    def spans(self, text: bytes) -> Iterator[tuple[int, int]]:
        """Where secrets stand in `text`, in no order. They may overlap."""
        for anchor, at in self._anchors(self._reduced(text)):
            for offset, length in self._shapes[anchor]:
                start = at - offset
                if 0 <= start <= len(text) - length and self._digest(text[start : start + length]) in self._digests:
                    yield start, start + length

    def _anchors(self, reduced: bytes) -> Iterator[tuple[int, int]]:
        if len(self._shapes) <= _FEW:
            for anchor in self._shapes:
                wanted, at = anchor.to_bytes(SHORTEST, sys.byteorder), -1
                while (at := reduced.find(wanted, at + 1)) >= 0:
                    yield anchor, at
            return
        for shift in range(min(SHORTEST, len(reduced) - SHORTEST + 1)):
            windows = memoryview(reduced)[shift : len(reduced) - (len(reduced) - shift) % SHORTEST].cast("Q")
            for index in compress(range(len(windows)), map(self._shapes.__contains__, windows)):
                yield windows[index], shift + index * SHORTEST
