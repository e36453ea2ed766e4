"""Finds many short words in one pass and in any case. A search for each would take four times as long.

The words are put into eight groups. For each of a word's first four places, a table turns a byte into the groups that
have it there. The four translated texts are shifted and joined with `&` as big integers, which leaves few places
to check.
"""

from __future__ import annotations

DIGIT_THEN_LETTER = b"0a"  # stands for any such pair

_WIDTH, _GROUPS = 4, 8
_CHUNK = 1 << 15  # bytes worked on at once, which then stay in the processor's cache
_ANY = b"\0" + b"\1" * 255


class Finder:
    """Words are in lower case and at least two bytes long."""

    def __init__(self, words: set[bytes]) -> None:
        self._starting: dict[bytes, list[bytes]] = {}
        tables = [bytearray(256) for _ in range(_WIDTH)]
        tables[0][48:58], tables[1][65:91], tables[1][97:123] = b"\1" * 10, b"\1" * 26, b"\1" * 26
        unused = [0, 0, 1, 1]  # for each place, the groups whose words end before it
        for number, group in enumerate(_grouped(words), 1):
            for word in group:
                self._starting.setdefault(word[:2], []).append(word)
                for table, lower, upper in zip(tables, word, word.upper(), strict=False):
                    table[lower] |= 1 << number
                    table[upper] |= 1 << number
                for place in range(len(word), _WIDTH):
                    unused[place] |= 1 << number
        self._tables = [
            (int.from_bytes(table) | int.from_bytes(bytes([groups]) * 256)).to_bytes(256)
            for table, groups in zip(tables, unused, strict=True)
        ]

    def find(self, text: bytes) -> dict[bytes, list[int]]:
        """Where each word that is in the text starts, in order."""
        found: dict[bytes, list[int]] = {}
        for first in range(0, len(text), _CHUNK):
            chunk = text[first : first + _CHUNK + _WIDTH - 1] + b"   "
            bits = -1
            for place, table in enumerate(self._tables):
                bits &= int.from_bytes(chunk.translate(table), "little") >> 8 * place
            groups = bits.to_bytes(len(chunk), "little")
            find, at = groups.translate(_ANY).find, -1
            while (at := find(1, at + 1, _CHUNK)) >= 0:
                start = first + at
                if groups[at] & 1:
                    found.setdefault(DIGIT_THEN_LETTER, []).append(start)
                for word in self._starting.get(chunk[at : at + 2].lower(), ()):
                    if text[start : start + len(word)].lower() == word:
                        found.setdefault(word, []).append(start)
        return found


def _grouped(words: set[bytes]) -> list[list[bytes]]:
    """A short word lets anything follow it, so it shares a group only with others of its kind."""
    kinds: dict[int, list[bytes]] = {}
    for word in sorted(words):
        kinds.setdefault(min(len(word), _WIDTH) if word[:1].isalpha() else 0, []).append(word)
    long = sorted(kinds.pop(_WIDTH), key=lambda word: word[1::-1])  # a shared second letter lets least through
    size = -(-len(long) // (_GROUPS - 1 - len(kinds)))
    return [*kinds.values(), *(long[at : at + size] for at in range(0, len(long), size))]
