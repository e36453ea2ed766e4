"""A record's steps, kept out of memory, with each outcome joined to its call however far apart they lie."""

import pickle
from array import array
from bisect import bisect_left
from collections.abc import Iterator

from recorderd.audit.packs.scratch import Place, Scratch
from recorderd.audit.verify.timeline import OUTCOMES, Step

_CHUNK = 256  # steps


class StoredSteps:
    """Takes the steps of a `Timeline`, which gives up on a call after a while, and mends them as they are read.

    It can be pickled, and then read from the same `scratch` in the process that owns that.
    """

    def __init__(self) -> None:
        self._count = 0
        self._chunks: list[Place] = []
        self._last: list[Step] = []
        self._distant: dict[int, Step] = {}  # outcomes that came after their call was stored, by its seq
        self._overruled: set[int] = set()  # calls that turned out to have failed
        self._without_call = array("q")  # outcomes that were stored alone
        self._claimed: set[int] = set()  # those of them whose call came later

    def __len__(self) -> int:
        return self._count - len(self._claimed)

    def add(self, scratch: Scratch, step: Step) -> None:
        if step.overrules is not None:
            self._overruled.add(step.overrules)
        elif step.answers is not None:
            self._distant[step.answers] = step
            return
        elif step.event in OUTCOMES:
            self._without_call.append(step.seq)
        elif step.outcome and step.outcome.seq < step.seq:
            place = bisect_left(self._without_call, step.outcome.seq)
            self._claimed.update({step.outcome.seq}.intersection(self._without_call[place : place + 1]))
        self._count += 1
        self._last.append(step)
        if len(self._last) == _CHUNK:
            self._chunks.append(scratch.put(pickle.dumps(self._last)))
            self._last = []

    def read(self, scratch: Scratch) -> Iterator[Step]:
        for place in (*self._chunks, None):
            for step in self._last if place is None else pickle.loads(scratch.get(place)):
                step.outcome = step.outcome or self._distant.get(step.seq)
                if step.outcome and step.seq in self._overruled:
                    step.outcome.echo = True
                if step.seq not in self._claimed:
                    yield step
