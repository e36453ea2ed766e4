"""Separates the agent's changes to a text from those that somebody else made in between."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from io import BytesIO

Hunk = tuple[int, int, int, int]  # where the old lines start and end, and the new


@dataclass
class _Line:
    text: bytes
    in_file: bool = True
    in_result: bool = True
    replaced: list["_Line"] = field(default_factory=list)  # by this one, if that was not the agent's doing


class LineHistory:
    """Every line that a file has had, in order."""

    def __init__(self, start: bytes) -> None:
        self._lines = [_Line(text) for text in BytesIO(start)]

    def change(self, new: bytes, hunks: Iterable[Hunk], *, is_agents: bool) -> None:
        texts = BytesIO(new).readlines()
        places = [place for place, line in enumerate(self._lines) if line.in_file]
        for start, end, new_start, new_end in sorted(hunks, reverse=True):
            removed = [self._lines[place] for place in places[start:end]]
            added = [_Line(text, in_result=is_agents) for text in texts[new_start:new_end]]
            for line in removed:
                line.in_file = False
            if is_agents:
                _drop(removed)
            else:
                # Line for line where the counts agree; otherwise each stands for all.
                for index, line in enumerate(added):
                    line.replaced = [removed[index]] if len(added) == len(removed) else removed
            after = places[end - 1] + 1 if end else 0
            self._lines[after:after] = added

    def result(self) -> bytes:
        """The first text with the agent's changes alone."""
        kept = [line.text for line in self._lines if line.in_result]
        return b"".join([text if text.endswith(b"\n") else text + b"\n" for text in kept[:-1]] + kept[-1:])


def _drop(lines: list[_Line]) -> None:
    """Where the agent removes somebody else's line, it removes what that line had replaced."""
    waiting, seen = [lines], set()
    while waiting:
        for line in waiting.pop():
            line.in_result = False
            if id(line.replaced) not in seen:
                seen.add(id(line.replaced))
                waiting.append(line.replaced)
