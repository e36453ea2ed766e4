"""Values that wait in a file without a name, so that memory does not grow with an archive."""

import os
import tempfile
import threading
import weakref
from typing import IO

Place = tuple[int, int] | bytes  # an offset and a length, or the value itself

_IN_MEMORY_BYTES = 256 * 1024


class Scratch:
    """Forked processes can read it. What they add stays in their memory."""

    def __init__(self) -> None:
        self._file: IO[bytes] | None = None
        self._owner, self._lock = os.getpid(), threading.Lock()
        self._held = self._written = 0

    def put(self, data: bytes) -> Place:
        if self._held + len(data) <= _IN_MEMORY_BYTES or os.getpid() != self._owner:
            self._held += len(data)
            return data
        with self._lock:
            if not self._file:
                self._file = tempfile.TemporaryFile()
                weakref.finalize(self, self._file.close)
            self._file.write(data)
            self._file.flush()
            self._written += len(data)
            return self._written - len(data), len(data)

    def get(self, place: Place) -> bytes:
        if isinstance(place, bytes):
            return place
        assert self._file
        return os.pread(self._file.fileno(), place[1], place[0])
