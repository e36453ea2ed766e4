"""Which lines were vouched for, by how many, and how soon. Witnesses and authorities are counted alike."""

from collections import deque
from collections.abc import Callable, Iterator
from enum import StrEnum
from functools import lru_cache
from struct import Struct
from tempfile import SpooledTemporaryFile
from typing import Any, NamedTuple

from recorderd.audit.verify.timeline import Step
from recorderd_format import limits, names

_LINE = Struct("64sqq?")  # hash, time, the latest time so far, and whether every recorder has it witnessed at once
_LINE_TIME = Struct("64xq8x?")  # the second and the last of those
_TIME = Struct("q")
_PAGE = 4096  # lines
_FAR = 2**62  # times are stored as their distance from this, so that an unwritten one is later than any
_MILESTONES = (names.RECORDER_KEY, names.PRE_TOOL_USE, names.SEAL)


class Cover(StrEnum):
    LATE = "late"
    NONE = "none"


class Shortfall(NamedTuple):
    first: int
    last: int
    cover: Cover

    def __str__(self) -> str:
        return f"line {self.first}" if self.first == self.last else f"lines {self.first} to {self.last}"


class _Column:
    """A value of fixed size for each line, in a temporary file once there are many."""

    def __init__(self, layout: Struct) -> None:
        self._layout = layout
        self._file = SpooledTemporaryFile(limits.MIB)

    def write(self, start: int, values: bytes) -> None:
        self._file.seek(start * self._layout.size)
        self._file.write(values)

    def read(self, start: int, count: int) -> bytes:
        size = self._layout.size
        self._file.seek(start * size)
        return self._file.read(count * size).ljust(count * size, b"\0")

    def close(self) -> None:
        self._file.close()


class AttestedTimes(_Column):
    """When one witness, or any authority, first vouched for each head."""

    lines_covered = 0

    def add(self, count: int, at_ms: int) -> None:
        if count > self.lines_covered or _FAR - at_ms > _TIME.unpack(self.read(count - 1, 1))[0]:
            self.write(count - 1, _TIME.pack(_FAR - at_ms))
        if count > self.lines_covered:
            self.lines_covered = count


class HeadIndex:
    """The hash and time of every line, by number, since statements come in any order."""

    def __init__(self) -> None:
        self.lines = 0
        self._column = _Column(_LINE)
        self._latest = -_FAR
        self._attesters: list[AttestedTimes] = []
        self._near = lru_cache(4)(lambda page: self._column.read(page * 64, 64))

    def add(self, lines: list[Step]) -> None:
        rows, latest = [], self._latest
        for line in lines:
            latest = line.at_ms if line.at_ms > latest else latest
            rows.append(_LINE.pack(line.hash.encode(errors="replace"), line.at_ms, latest, line.event in _MILESTONES))
        self._column.write(self.lines, b"".join(rows))
        self.lines += len(rows)
        self._latest = latest

    def head(self, count: int) -> tuple[str, int]:
        """The hash that ends the first `count` lines, and the latest time among them."""
        page, place = divmod(count - 1, 64)
        digest, _, latest, _ = _LINE.unpack_from(self._near(page), place * _LINE.size)
        return digest.decode(), latest

    def new_attester(self) -> AttestedTimes:
        self._attesters.append(AttestedTimes(_TIME))
        return self._attesters[-1]

    def shortfalls(
        self, attesters: list[AttestedTimes], needed: int, lag_ms: float | None, urgent: Callable[[int, bool], bool]
    ) -> list[Shortfall]:
        """The first runs of lines that fewer than `needed` vouch for, or, of urgent lines, fewer within the lag."""
        found: deque[Shortfall] = deque(maxlen=limits.LISTED)
        cover, last = None, 0
        for seq, (at_ms, milestone), stored in self._backwards(attesters, needed):
            if not stored:
                now: Cover | None = Cover.NONE
            elif lag_ms is None or _FAR - stored <= at_ms + lag_ms:
                now = None
            else:  # a line that may wait neither starts a late run nor splits one
                now = Cover.LATE if cover is Cover.LATE or urgent(seq, milestone) else None
            if now is not cover:
                if cover:
                    found.appendleft(Shortfall(seq + 1, last, cover))
                cover, last = now, seq
        if cover:
            found.appendleft(Shortfall(0, last, cover))
        return list(found)

    def _backwards(self, attesters: list[AttestedTimes], needed: int) -> Iterator[tuple[int, tuple[Any, ...], int]]:
        """Each line, and when `needed` attesters had vouched for it, as stored. Whoever saw a line saw all before."""
        soonest = [0] * len(attesters)
        for start in reversed(range(0, self.lines, _PAGE)):
            count = min(_PAGE, self.lines - start)
            columns = []
            for number, attester in enumerate(attesters):
                stored = memoryview(attester.read(start, count)).cast("q")
                so_far = soonest[number]
                columns.append([so_far := one if one > so_far else so_far for one in stored[::-1].tolist()])
                soonest[number] = so_far
            if needed > len(attesters):
                agreed = [0] * count
            elif len(attesters) == 1:
                agreed = columns[0]
            else:
                agreed = [sorted(times)[-needed] for times in zip(*columns, strict=True)]
            rows = list(_LINE_TIME.iter_unpack(self._column.read(start, count)))
            yield from zip(reversed(range(start, start + count)), reversed(rows), agreed, strict=True)

    def close(self) -> None:
        for column in (self._column, *self._attesters):
            column.close()
