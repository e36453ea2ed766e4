"""The secrets that a writer's rules have matched, kept so that they can be recognised but not read back.

An entry is a salted digest of the secret, its length, and an anchor: eight of its bytes, each reduced to two bits, as
one character. Text is reduced to a character for each position and searched for anchors at C speed; only where one fits
is a digest taken.
"""

from __future__ import annotations

import os
import sys
from itertools import compress

from recorderd_format.native import hmac_sha256, sha256
from recorderd_journal.redaction import Unfinished

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

SHORTEST = 8
_FEW = 500  # up to here a search for each anchor beats one look at every position
_CHUNK = 1 << 15  # positions reduced at once, which then stay in the processor's cache
_SALT = 16
_HASHED_PER_BYTE, _HASHED_AT_LEAST = 256, 1 << 22  # a long secret that repeats itself fits at every repeat
_REPEATED = "\0"  # in place of an anchor that an earlier entry has, with the same offset and length


class SeenSecrets:
    """`stored` holds the lines that earlier processes took from `unsaved`.

    The first is the salt. The others are of one width, so a hook reads them as columns and parses only those that it
    needs: the digest (8 bytes), the length (8), the anchor's offset (4) and the anchor (4).
    """

    def __init__(self, stored: bytes = b"") -> None:
        data = bytes.fromhex(stored.decode())
        self._salt = data[:_SALT] or os.urandom(_SALT)
        self.unsaved = [] if data else [self._salt.hex().encode()]
        wide, narrow = memoryview(data)[_SALT:].cast("Q"), memoryview(data)[_SALT:].cast("I")
        self._digests, self._lengths, self._offsets = set(wide[::3]), wide[1::3], narrow[4::6]
        self._stored_anchors = narrow[5::6].tobytes().decode("utf-32-le") if data else ""
        self._anchors = set(self._stored_anchors) - {_REPEATED}
        self._shapes: dict[str, set[tuple[int, int]]] = {}  # by anchor: where it stands in a secret of what length
        self._reduce = b""
        self.longest = max(self._lengths, default=0)

    def __bool__(self) -> bool:
        return bool(self._digests)

    def add(self, secret: bytes) -> None:
        digest = self._digest(secret)
        if len(secret) < SHORTEST or digest in self._digests:
            return
        last = len(secret) - SHORTEST
        # The most varied stretch, since a run of spaces or dashes would fit in too many places.
        places = (*range(last, max(last - 32, 0), -1), 0)
        offset = max(places, key=lambda at: len(set(secret[at : at + SHORTEST])))
        anchor = self._reduced(secret[offset : offset + SHORTEST])
        shapes, shape = self._shapes_of(anchor), (offset, len(secret))
        numbers = [
            number.to_bytes(size, sys.byteorder) for number, size in ((digest, 8), (len(secret), 8), (offset, 4))
        ]
        entry = b"".join(numbers) + (_REPEATED if shape in shapes else anchor).encode("utf-32-le")
        self.unsaved.append(entry.hex().encode())
        shapes.add(shape)
        self._anchors.add(anchor)
        self._digests.add(digest)
        self.longest = max(self.longest, len(secret))

    def spans(self, text: bytes, start: int = 0, end: int | None = None) -> Iterator[tuple[int, int]]:
        """Where secrets stand in `text[start:end]`, in no order. They may overlap."""
        end = len(text) if end is None else min(end, len(text))
        allowed = _HASHED_AT_LEAST + _HASHED_PER_BYTE * (end - start)
        for first in range(start, end - SHORTEST + 1, _CHUNK):
            reduced = self._reduced(text[first : min(end, first + _CHUNK + SHORTEST - 1)])
            for at in self._places(reduced):
                for offset, length in self._shapes_of(reduced[at]):
                    begin = first + at - offset
                    if not start <= begin <= end - length:
                        continue
                    if (allowed := allowed - length) < 0:
                        raise Unfinished("the text resembles an earlier secret in too many places")
                    if self._digest(text[begin : begin + length]) in self._digests:
                        yield begin, begin + length

    def _places(self, reduced: str) -> Iterator[int]:
        if len(self._anchors) > min(_FEW, len(reduced) // 8):
            return compress(range(len(reduced)), map(self._anchors.__contains__, reduced))
        return (at for anchor in self._anchors for at in _occurrences(anchor, reduced))

    def _shapes_of(self, anchor: str) -> set[tuple[int, int]]:
        if anchor not in self._shapes:
            entries = _occurrences(anchor, self._stored_anchors)
            self._shapes[anchor] = {(self._offsets[entry], self._lengths[entry]) for entry in entries}
        return self._shapes[anchor]

    def _digest(self, secret: bytes) -> int:
        return int.from_bytes(sha256(self._salt + secret).digest()[:8])

    def _reduced(self, text: bytes) -> str:
        """For each position, the anchor of the eight bytes that start there."""
        if not self._reduce:
            self._reduce = bytes(byte & 3 for part in range(8) for byte in hmac_sha256(self._salt, bytes([part])))
        bits = int.from_bytes(text.translate(self._reduce), "little")
        bits |= bits >> 6
        fours = (bits | bits >> 12).to_bytes(len(text), "little")  # each byte has the bits of the next three too
        count = len(text) - SHORTEST + 1
        characters = bytearray(b"\0\0\1\0") * count  # in the second plane, which has no surrogates
        characters[::4], characters[1::4] = fours[:count], fours[4 : count + 4]
        return characters.decode("utf-32-le")


def _occurrences(character: str, text: str) -> Iterator[int]:
    at = -1
    while (at := text.find(character, at + 1)) >= 0:
        yield at
