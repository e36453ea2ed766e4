"""Text with its backslash escapes undone, however often it was quoted: quoting again only adds backslashes."""

from __future__ import annotations

from bisect import bisect_left

_CONTROLS = {b"n": b"\n", b"r": b"\r", b"t": b"\t", b"b": b"\b", b"f": b"\f"}
_DIGITS = {b"x": 2, b"u": 4, b"U": 8}
_WORTH_SKIPPING = 2048  # bytes; searching fewer takes less time than starting another search


class Unescaped:
    def __init__(self, text: bytes) -> None:
        first, *pieces = text.split(b"\\")
        parts, self._high = [first], 0
        self._here, self._there = [0], [0]  # places where an escape starts or ends, in `self.text` and in `text`
        made = escape = at = len(first)
        for piece in pieces:
            at += 1
            if piece:
                character, used = self._escape(piece)
                self._here += (made, made + len(character))
                self._there += (escape, at + used)
                parts += (character, piece[used:])
                made += len(character) + len(piece) - used
                escape = at = at + len(piece)
        self.text = b"".join(parts)

    def _escape(self, piece: bytes) -> tuple[bytes, int]:
        """The character that a piece opens with, after a backslash, and the bytes that spell it."""
        high, self._high = self._high, 0
        if piece[:1] in _CONTROLS:
            return _CONTROLS[piece[:1]], 1
        count = _DIGITS.get(piece[:1], 0)
        digits = piece[1 : count + 1]
        if not 0 < count == len(digits) or digits.strip(b"0123456789abcdefABCDEF") or int(digits, 16) > 0x10FFFF:
            return b"", 0
        code = int(digits, 16)
        if 0xD800 <= code < 0xDC00:
            self._high = code
            return b"", count + 1
        if high and 0xDC00 <= code < 0xE000:
            code = 0x10000 + ((high - 0xD800) << 10) + code - 0xDC00
        return chr(code).encode("utf-8", "surrogatepass"), count + 1

    def around_escapes(self, reach: int) -> list[list[int]]:
        """The stretches of `self.text` within `reach` of an escape. Everywhere else it reads as it was given."""
        stretches: list[list[int]] = []
        for place in self._here[1:]:
            if stretches and place - reach <= stretches[-1][1] + _WORTH_SKIPPING:
                stretches[-1][1] = place + reach
            else:
                stretches.append([max(0, place - reach), place + reach])
        return stretches

    def original(self, place: int) -> int:
        """Where a place in `self.text` is in the text as it was given."""
        index = bisect_left(self._here, place)
        if index < len(self._here) and self._here[index] == place:
            return self._there[index]
        return self._there[index - 1] + place - self._here[index - 1]
