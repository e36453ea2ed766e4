"""Work spread over processes, since checking signatures does not scale over threads."""

import gc
import os
import signal
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from typing import Any, TypeVar

from recorderd_format.errors import RecorderdError

Job = TypeVar("Job")
Result = TypeVar("Result")

_WORTH_FORKING = 4  # jobs
_AHEAD = 6  # jobs that wait for a free process
_YOUNG_OBJECTS = 50_000  # more than a job makes, so that no time goes on looking for cycles among them
_work: Callable[[Any], Any]


def core_count() -> int:
    return len(os.sched_getaffinity(0))


def parallel_map(work: Callable[[Job], Result], jobs: Iterable[Job], *, parallel: bool) -> Iterator[Result]:
    """`map`, on every core if there are enough jobs. `work` may be a closure: the processes are forked."""
    jobs = iter(jobs)
    first = list(islice(jobs, _WORTH_FORKING if parallel else 0))
    if len(first) < _WORTH_FORKING or (cores := core_count()) == 1:
        yield from map(work, chain(first, jobs))
        return
    from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor
    from multiprocessing import get_context

    running: deque[Future[Result]] = deque()
    try:
        with ProcessPoolExecutor(cores, get_context("fork"), _start, (work,)) as pool:
            for job in chain(first, jobs):
                running.append(pool.submit(_run, job))
                if len(running) >= cores + _AHEAD:
                    yield running.popleft().result()
            while running:
                yield running.popleft().result()
    except BrokenExecutor:
        raise RecorderdError("one of the checker's processes was killed, so there is no verdict; try again") from None


def _start(work: Callable[[Any], Any]) -> None:
    from multiprocessing import parent_process
    from threading import Thread

    def follow_parent() -> None:
        if parent := parent_process():
            parent.join()
            os._exit(1)

    global _work
    _work = work
    gc.freeze()  # or the collector would touch, and so copy, every page that came from the parent
    gc.set_threshold(_YOUNG_OBJECTS)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent hears it too
    Thread(target=follow_parent, daemon=True).start()


def _run(job: Any) -> Any:
    return _work(job)
