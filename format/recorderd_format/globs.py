"""The format's globs, matched without backtracking.

The sorted patterns of a list are read as a trie, and a text is followed through all the nodes that it can reach. Those
are few however long the list is, and steps already taken are remembered, which makes the usual step one lookup. Where
patterns and text are such that this costs more, `_Bits` takes over, whose steps cost the length of the list at most.

Work is counted in units of about a microsecond. A remembered step is free.
"""

import re
from bisect import bisect_left
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from functools import lru_cache
from typing import ParamSpec, TypeVar

_LINE_ENDS = "\n\r\u2028\u2029"
_REMEMBERED = 32_768  # steps, and nodes of the states that they lead to
_ASTRAL = re.compile("[\U00010000-\U0010ffff]")
# No text holds these once its astral characters are split. `_FOLDERS` is `**` with a separator after it.
_ONE, _STAR, _DEEP, _FOLDERS, _OTHER = map(chr, range(0x10000, 0x10005))

_Node = tuple[int, int]  # the first pattern with a prefix, and the prefix's length; negated inside its last `_FOLDERS`
_Args = ParamSpec("_Args")
_Result = TypeVar("_Result")
_work_left: ContextVar[list[int] | None] = ContextVar("work_left", default=None)


class TooMuchWork(Exception):
    pass


def within(work: int, function: Callable[_Args, _Result], *args: _Args.args, **options: _Args.kwargs) -> _Result:
    """Call `function`. Its matches raise `TooMuchWork` once they would take more than `work` in all."""
    token = _work_left.set([work])
    try:
        return function(*args, **options)
    finally:
        _work_left.reset(token)


def _charge(work: int) -> None:
    if left := _work_left.get():
        left[0] -= work
        if left[0] < 0:
            raise TooMuchWork


def _split_astral(text: str) -> str:
    """One character for each UTF-16 unit, since that is what `?` matches."""

    def halves(match: re.Match[str]) -> str:
        high, low = divmod(ord(match[0]) - 0x10000, 0x400)
        return chr(0xD800 + high) + chr(0xDC00 + low)

    return text if text.isascii() else _ASTRAL.sub(halves, text)


class _State(dict[str, "_State"]):
    """The nodes that the text so far can reach; maps the next unit to the next state."""

    __slots__ = ("accepts", "nodes")

    def __init__(self, nodes: frozenset[_Node], accepts: bool) -> None:
        self.nodes, self.accepts = nodes, accepts


class Globs:
    """`*` and `?` stop at the separator; `**` stops at a line end, and is optional along with a separator after it."""

    def __init__(self, patterns: list[str], separator: str) -> None:
        codes = {"**" + separator: _FOLDERS, "**": _DEEP, "*": _STAR, "?": _ONE}
        wildcards = re.compile("|".join(map(re.escape, codes)))
        coded = {wildcards.sub(lambda found: codes[found[0]], _split_astral(pattern)) for pattern in patterns}
        self._plain = {pattern for pattern in coded if not _ASTRAL.search(pattern)}
        self._patterns = sorted(coded - self._plain)
        self._separator = separator
        self._named = {*"".join(self._patterns), *_LINE_ENDS, separator}  # all other units are alike
        self._size = sum(map(len, self._patterns))
        self._rest: _Node | None = None  # stands for every `**` that ends a pattern
        self._bits: _Bits | None = None
        self._states: dict[frozenset[_Node], _State] = {}
        self._forget()

    def match(self, text: str) -> bool:
        text = _split_astral(text)
        if text in self._plain:
            return True
        if not self._patterns:
            return False
        state, units, work = self._start, iter(text), 0
        while True:
            try:
                for unit in units:
                    state = state[unit]
                return state.accepts
            except KeyError:
                if not state.nodes:
                    return False
            alike = None if unit in self._named else state.get(_OTHER)
            cost = 2 if alike is not None else 4 + 3 * len(state.nodes)
            by_bits = 50 + len(text) * (1 + self._size // 2500) + (0 if self._bits else self._size // 2)
            if (work := work + cost) > by_bits:
                _charge(by_bits)
                self._bits = self._bits or _Bits(self._patterns, self._separator)
                return self._bits.match(text)
            _charge(cost)
            state = self._step(state, unit, alike)

    def _step(self, state: _State, unit: str, following: _State | None) -> _State:
        if self._remembered > _REMEMBERED:
            self._forget()
        if following is None:
            following = self._state([node for each in state.nodes for node in self._after(each, unit)])
            if unit not in self._named:
                state[_OTHER] = following
        state[unit] = following
        self._remembered += 1
        return following

    def _after(self, node: _Node, unit: str) -> Iterable[_Node]:
        index, length = node
        if length < 0:
            if unit not in _LINE_ENDS:
                yield node
            if unit == self._separator:
                yield index, -length
            return
        prefix, plain = self._patterns[index][:length], unit != self._separator
        if (prefix.endswith(_STAR) and plain) or (prefix.endswith(_DEEP) and unit not in _LINE_ENDS):
            yield node
        for token in (unit, _ONE) if plain else (unit,):
            if child := self._child(index, prefix + token):
                yield child

    def _child(self, start: int, prefix: str) -> _Node | None:
        index = bisect_left(self._patterns, prefix, start)
        return (index, len(prefix)) if self._starts_with(index, prefix) else None

    def _starts_with(self, index: int, prefix: str) -> bool:
        return index < len(self._patterns) and self._patterns[index].startswith(prefix)

    def _state(self, reached: list[_Node]) -> _State:
        """With all that matching nothing reaches."""
        nodes: set[_Node] = set()
        while reached:
            index, length = node = reached.pop()
            if node in nodes:
                continue
            nodes.add(node)
            prefix = self._patterns[index][:length]
            for token in (_STAR, _DEEP, _FOLDERS) if length >= 0 else ():
                if child := self._child(index, whole := prefix + token):
                    if token == _FOLDERS:
                        nodes.add((child[0], -child[1]))
                    elif token == _DEEP and self._is_alone(child[0], whole):
                        # Else each set of patterns that a text has got to the end of would be a state of its own.
                        child = self._rest = self._rest or child
                    reached.append(child)
        key = frozenset(nodes)
        if (state := self._states.get(key)) is None:
            accepts = any(len(self._patterns[index]) == length for index, length in key)
            state = self._states[key] = _State(key, accepts)
            self._remembered += len(key)
        return state

    def _is_alone(self, index: int, prefix: str) -> bool:
        return self._patterns[index] == prefix and not self._starts_with(index + 1, prefix)

    def _forget(self) -> None:
        known, self._states, self._remembered = list(self._states.values()), {}, 0
        for state in known:
            state.clear()
        self._start = self._state([(0, 0)] if self._patterns else [])


def _mask(positions: list[int]) -> int:
    bits = bytearray(max(positions, default=0) // 8 + 1)
    for position in positions:
        bits[position >> 3] |= 1 << (position & 7)
    return int.from_bytes(bits, "little")


class _Bits:
    """All patterns as one automaton whose positions are the bits of an integer."""

    def __init__(self, patterns: list[str], separator: str) -> None:
        self._separator = separator
        places: dict[str, list[int]] = {"start": [], "end": [], "skip": []}
        size = 0
        for pattern in patterns:
            places["start"].append(size)
            for token in pattern:
                if token == _FOLDERS:  # two positions: before it, where it may be skipped, and inside it
                    places["skip"].append(size)
                    size += 1
                    places.setdefault(separator, []).append(size)
                places.setdefault(token, []).append(size)
                size += 1
            places["end"].append(size)
            size += 1
        self._mask = mask = lru_cache(256)(lambda token: _mask(places.get(token, [])))
        self._star, self._deep, self._inside, self._one = map(mask, (_STAR, _DEEP, _FOLDERS, _ONE))
        self._skippable = mask("skip") | self._star | self._deep | self._inside
        self._starts, self._ends = self._skipping(mask("start")), mask("end")

    def match(self, text: str) -> bool:
        reached = self._starts
        for unit in text:
            advancing, staying, inside = self._mask(unit), 0, 0
            if unit != self._separator:
                advancing |= self._one
                staying = self._star
            if unit not in _LINE_ENDS:
                staying |= self._deep
                inside = self._inside
            reached = self._skipping((reached & advancing) << 1 | reached & staying) | reached & inside
        return bool(reached & self._ends)

    def _skipping(self, reached: int) -> int:
        """Add what matching nothing reaches: the carry of an addition runs through each stretch of wildcards."""
        return reached | (self._skippable + (reached & self._skippable)) ^ self._skippable
