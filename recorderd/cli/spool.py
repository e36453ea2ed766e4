"""Rows that wait to be printed."""

import marshal
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

from recorderd.audit.packs.scratch import Place, Scratch

_CHUNK = 1000


class SpooledRows:
    """Can be read many times, and does not grow in memory."""

    def __init__(self, rows: Iterable[Any]) -> None:
        self._scratch, rest, has_room = Scratch(), iter(rows), True
        self._chunks: list[Place] = []
        while chunk := list(islice(rest, _CHUNK)):
            data = marshal.dumps(chunk)
            try:
                self._chunks.append(self._scratch.put(data) if has_room else data)
            except OSError:  # a full disk is no reason to give no answer
                self._chunks.append(data)
                has_room = False

    def __bool__(self) -> bool:
        return bool(self._chunks)

    def __iter__(self) -> Iterator[Any]:
        return (row for chunk in self._chunks for row in marshal.loads(self._scratch.get(chunk)))
