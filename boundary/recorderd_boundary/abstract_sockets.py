"""Tells the abstract Unix sockets that observed processes have bound, which lead nowhere outside, from all others."""

import os
from contextlib import suppress

from recorderd_boundary import procfs

_MOST_REMEMBERED = 4096
_STREAM, _UNCONNECTED = b"0001", b"01"


class AbstractSockets:
    def __init__(self, first: int) -> None:
        # A socket belongs to the network in which it was made, which its process may have left since.
        self._first_table = os.open(f"/proc/{first}/net/unix", os.O_RDONLY)
        self._bound: dict[int, None] = {}  # their inodes

    def binds(self, thread: int, descriptor: int) -> None:
        with suppress(FileNotFoundError):
            self._bound[os.stat(f"/proc/{thread}/fd/{descriptor}").st_ino] = None
        if len(self._bound) > _MOST_REMEMBERED:
            del self._bound[next(iter(self._bound))]

    def leads_outside(self, thread: int, name: bytes) -> bool:
        """`name` has `@` for each zero byte, as in the kernel's table. One that nobody has bound leads nowhere."""
        if b"\n" in name:
            return True
        os.lseek(self._first_table, 0, os.SEEK_SET)
        tables = procfs.read(thread, "net/unix") + b"".join(iter(lambda: os.read(self._first_table, 65536), b""))
        rows = (row.removesuffix(b" " + name).split() for row in tables.split(b"\n") if row.endswith(b" " + name))
        # The connections that a stream's listener has accepted bear its name too.
        reachable = (row for row in rows if len(row) == 7 and (row[4] != _STREAM or row[5] == _UNCONNECTED))
        return any(not row[6].isdigit() or int(row[6]) not in self._bound for row in reachable)
