"""Keeps what the gates found in a long record's lines, so that one which grows has only its new lines checked.

It is off unless a process that checks the same records again and again turns it on, and is never written to disk.
"""

import pickle
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable, Iterator
from hashlib import sha256
from itertools import chain
from typing import TypeVar

from recorderd.audit.verify.demands import Demands
from recorderd.audit.verify.gates import LineBatch
from recorderd.audit.verify.parallel import parallel_map
from recorderd_format import limits

T = TypeVar("T")


class BatchCache:
    def __init__(self) -> None:
        self.demands: Demands | None = None  # the only ones that it serves
        self._results: OrderedDict[bytes, bytes] = OrderedDict()  # pickled, since their readers change the steps
        self._bytes = 0

    def serve(self, demands: Demands) -> None:
        self.demands, self._results, self._bytes = demands, OrderedDict(), 0

    def map(self, check: Callable[[LineBatch], T], batches: Iterable[LineBatch], *, parallel: bool) -> Iterator[T]:
        """`check` may depend only on the demands, and on the record up to the batch's end."""
        keyed, keys = _keyed(batches), deque[bytes]()

        def unknown(first: tuple[bytes, LineBatch]) -> Iterator[LineBatch]:
            for key, batch in chain([first], keyed):
                keys.append(key)
                yield batch

        for key, batch in keyed:
            if known := self._results.get(key):
                self._results.move_to_end(key)
                yield pickle.loads(known)
                continue
            for result in parallel_map(lambda one: pickle.dumps(check(one)), unknown((key, batch)), parallel=parallel):
                self._keep(keys.popleft(), result)
                yield pickle.loads(result)

    def _keep(self, key: bytes, result: bytes) -> None:
        self._bytes += len(result) - len(self._results.pop(key, b""))
        self._results[key] = result
        while self._bytes > limits.CONSOLE_CHECKED_BYTES:
            self._bytes -= len(self._results.popitem(last=False)[1])


def _keyed(batches: Iterable[LineBatch]) -> Iterator[tuple[bytes, LineBatch]]:
    """A key covers every line up to its batch's end, so an edit anywhere before that changes it."""
    key = b""
    for batch in batches:
        yield (key := sha256(b"\n".join([key, *batch.raws])).digest()), batch


BATCH_CACHE = BatchCache()
