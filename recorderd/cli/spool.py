"""Rows that wait to be printed."""

import marshal
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

from recorderd.audit.packs.scratch import Scratch

_CHUNK = 1000


class SpooledRows:
    """Can be read many times, and does not grow in memory."""

    def __init__(self, rows: Iterable[Any]) -> None:
        self._scratch, rest = Scratch(), iter(rows)
        self._chunks = [self._scratch.put(marshal.dumps(chunk)) for chunk in iter(lambda: [*islice(rest, _CHUNK)], [])]

    def __bool__(self) -> bool:
        return bool(self._chunks)

    def __iter__(self) -> Iterator[Any]:
        return (row for chunk in self._chunks for row in marshal.loads(self._scratch.get(chunk)))
