"""The format's globs, matched without backtracking.

All patterns of a list form one automaton whose positions are the bits of an integer, so a step costs the length of
the patterns at most. Steps already taken are remembered, which makes the usual step one lookup.
"""

import re

_LINE_ENDS = "\n\r\u2028\u2029"
_REMEMBERED_STEPS = 8192
_ASTRAL = re.compile("[\U00010000-\U0010ffff]")


def _split_astral(text: str) -> str:
    """One character for each UTF-16 unit, since that is what `?` matches."""

    def halves(match: re.Match[str]) -> str:
        high, low = divmod(ord(match[0]) - 0x10000, 0x400)
        return chr(0xD800 + high) + chr(0xDC00 + low)

    return text if text.isascii() else _ASTRAL.sub(halves, text)


def _mask(positions: list[int]) -> int:
    bits = bytearray(max(positions, default=0) // 8 + 1)
    for position in positions:
        bits[position >> 3] |= 1 << (position & 7)
    return int.from_bytes(bits, "little")


class _State(dict[str, "_State"]):
    """The positions that the text so far can reach; maps the next unit to the next state."""

    __slots__ = ("accepts", "globs", "reached")

    def __init__(self, globs: "Globs", reached: int) -> None:
        self.globs = globs
        self.reached = reached
        self.accepts = bool(reached & globs.ends)

    def __missing__(self, unit: str) -> "_State":
        following = self[unit] = self.globs.step(self.reached, unit)
        return following


class Globs:
    """`*` and `?` stop at the separator; `**` stops at a line end, and is optional along with a separator after it."""

    def __init__(self, patterns: list[str], separator: str) -> None:
        self._separator = separator
        tokens = re.compile(rf"\*\*{re.escape(separator)}|\*\*|.", re.DOTALL)
        places: dict[str, list[int]] = {"start": [], "end": [], "skip": []}
        size = 0
        for pattern in patterns:
            places["start"].append(size)
            for token in tokens.findall(_split_astral(pattern)):
                if token == "**" + separator:  # two positions: before it, where it may be skipped, and inside it
                    places["skip"].append(size)
                    size += 1
                    places.setdefault(separator, []).append(size)
                    token = "inside"
                places.setdefault(token, []).append(size)
                size += 1
            places["end"].append(size)
            size += 1
        masks = {token: _mask(positions) for token, positions in places.items()}
        self._star, self._deep, self._inside, self._one = (masks.pop(t, 0) for t in ("*", "**", "inside", "?"))
        self._skippable = masks.pop("skip") | self._star | self._deep | self._inside
        self.ends = masks.pop("end")
        self._starts = self._skipping(masks.pop("start"))
        self._literals = masks
        self._forget()

    def match(self, text: str) -> bool:
        state = self._start
        for unit in _split_astral(text):
            state = state[unit]
        return state.accepts

    def step(self, reached: int, unit: str) -> _State:
        advancing, staying, inside = self._literals.get(unit, 0), 0, 0
        if unit != self._separator:
            advancing |= self._one
            staying = self._star
        if unit not in _LINE_ENDS:
            staying |= self._deep
            inside = self._inside
        reached = self._skipping((reached & advancing) << 1 | reached & staying) | reached & inside
        self._steps += 1
        if self._steps > _REMEMBERED_STEPS:
            for known in self._states.values():
                known.clear()
            self._forget()
        if reached not in self._states:
            self._states[reached] = _State(self, reached)
        return self._states[reached]

    def _skipping(self, reached: int) -> int:
        """Add what matching nothing reaches: the carry of an addition runs through each stretch of wildcards."""
        return reached | (self._skippable + (reached & self._skippable)) ^ self._skippable

    def _forget(self) -> None:
        self._steps = 0
        self._start = _State(self, self._starts)
        self._states = {self._starts: self._start}
