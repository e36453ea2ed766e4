"""Locks between processes. The kernel drops one when its holder dies, so none is ever stale."""

from __future__ import annotations

import fcntl
import os
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Self

    from recorderd_durable.files import StrPath


class Busy(OSError):
    """Another holder has the lock."""


def take(descriptor: int, wait: float = 0) -> None:
    """Lock an open file until it is closed. Waits `wait` seconds at most."""
    deadline = time.monotonic() + wait
    while True:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return
        except BlockingIOError:
            if time.monotonic() >= deadline:
                raise Busy("another process holds the lock") from None
            time.sleep(0.001)


class Lock:
    """Held from when it is made until the end of its `with` block, or of the process. The file stays."""

    def __init__(self, path: StrPath, wait: float = 0) -> None:
        self._descriptor = os.open(path, os.O_RDONLY | os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600)
        try:
            take(self._descriptor, wait)
        except BaseException:
            os.close(self._descriptor)
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self._descriptor)
