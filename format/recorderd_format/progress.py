"""Long work says here how far it is. Nothing shows unless the command line has set a display."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from typing import TypeVar

T = TypeVar("T")
Task = AbstractContextManager[Callable[[int], object]]  # gives a function that takes how much is done

display: ContextVar[Callable[[str, int], Task]] = ContextVar("display", default=lambda *_: nullcontext(bool))


def task(work: str, total: int) -> Task:
    return display.get()(work, total)


def with_progress(items: Iterable[T], total: int, work: str = "Checking") -> Iterator[T]:
    with task(work, total) as done:
        for count, item in enumerate(items, 1):
            yield item
            done(count)
