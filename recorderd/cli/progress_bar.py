"""Progress bars on a terminal. They appear once work has taken a moment, and leave nothing behind."""

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.progress import Progress, TaskID

_AFTER_SECONDS = 0.3
_EVERY_SECONDS = 0.1


class ProgressBars:
    def __init__(self) -> None:
        self._process = os.getpid()
        self._bars: Progress | None = None
        self._shown: dict[object, TaskID] = {}
        self._drawn = 0.0

    @contextmanager
    def task(self, work: str, total: int) -> Iterator[Callable[[int], object]]:
        key = object()
        try:
            yield partial(self._update, key, work, total, time.monotonic() + _AFTER_SECONDS)
        finally:
            if self._bars and key in self._shown:
                self._bars.remove_task(self._shown.pop(key))
                if not self._shown:
                    self.close()

    def close(self) -> None:
        if self._bars and os.getpid() == self._process:
            self._bars.stop()
        self._bars = None

    def _update(self, key: object, work: str, total: int, due: float, done: int) -> None:
        now = time.monotonic()
        if done >= total or now < due or os.getpid() != self._process:
            return
        if key in self._shown and now < self._drawn + _EVERY_SECONDS:
            return
        self._bars = self._bars or _started()
        if key not in self._shown:
            self._shown[key] = self._bars.add_task(work, total=total, completed=done)
        self._bars.update(self._shown[key], completed=done, refresh=True)
        self._drawn = now


def _started() -> "Progress":
    from rich.console import Console
    from rich.progress import Progress

    # No thread of rich's may be running when the checker forks.
    console = Console(stderr=True, soft_wrap=True)
    bars = Progress(console=console, auto_refresh=False, transient=True, redirect_stdout=sys.stdout.isatty())
    bars.start()
    console.show_cursor()  # or a kill would leave the terminal without one
    return bars
