"""The process that checks records and renders views. It starts no thread, so the checker may fork it.

obstore starts some, and so a fork reads a store through a process of its own (`packs.objects`).
"""

import gc
import os
import pickle
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import IO, Any, TypeVar

from recorderd.ui.protocol import LENGTH, Progress, framed
from recorderd.ui.site import Site

T = TypeVar("T")
_PROGRESS_SECONDS = 0.2
_YOUNG_OBJECTS = 200_000  # a long transcript is many objects and no cycles, which the collector would walk often


def main() -> None:
    """Takes the settings, then answers each question with a page, until the server is gone."""
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # so that a stray print is no answer

    def send(message: object) -> None:
        answers.write(framed(message))
        answers.flush()

    def with_progress(results: Iterable[T], total: int, work: str) -> Iterator[T]:
        send(Progress(0, total, work))
        sent = time.monotonic()
        for done, result in enumerate(results, 1):
            if time.monotonic() > sent + _PROGRESS_SECONDS:
                send(Progress(done, total, work))
                sent = time.monotonic()
            yield result

    messages = _messages(sys.stdin.buffer)
    with suppress(BrokenPipeError, StopIteration), answers:
        site = Site(next(messages), with_progress)
        gc.freeze()
        gc.set_threshold(_YOUNG_OBJECTS)
        for question in messages:
            send(site.answer(question))


def _messages(stream: IO[bytes]) -> Iterator[Any]:
    while head := stream.read(LENGTH.size):
        yield pickle.loads(stream.read(*LENGTH.unpack(head)))


if __name__ == "__main__":
    main()
