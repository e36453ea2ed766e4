"""Syncs many files side by side with one system call: Linux's `io_submit`, which does an `fdatasync` of each.

Threads take twice as long for it, mostly in handing each other the interpreter.
"""

import ctypes
import errno
import os
import struct
from collections.abc import Iterator, Sequence
from functools import cached_property

from recorderd_durable.linefile import LineFile

# io_setup, io_submit and io_getevents, which the C library does not wrap
_NUMBERS = {("x86_64", 8): (206, 209, 208), ("aarch64", 8): (0, 2, 4)}
_REQUEST = struct.Struct("=Q8xH2xI40x")  # of `struct iocb`: aio_data, aio_lio_opcode, aio_fildes
_RESULT = struct.Struct("=Q8xq8x")  # of `struct io_event`: data, res
_IOCB_CMD_FDSYNC = 3
_AT_ONCE = 64

_syscall = ctypes.CDLL(None, use_errno=True).syscall
_syscall.restype = ctypes.c_long
_syscall.argtypes = [ctypes.c_long] * 6


class BatchSync:
    """For one thread."""

    def __init__(self) -> None:
        numbers = _NUMBERS.get((os.uname().machine, ctypes.sizeof(ctypes.c_long)))
        self._known = bool(numbers)
        self._setup, self._submit, self._get_events = numbers or (-1, -1, -1)
        self._requests = ctypes.create_string_buffer(_AT_ONCE * _REQUEST.size)
        first = ctypes.addressof(self._requests)
        self._pointers = (ctypes.c_void_p * _AT_ONCE)(*range(first, first + len(self._requests), _REQUEST.size))
        self._results = ctypes.create_string_buffer(_AT_ONCE * _RESULT.size)

    @cached_property
    def _context(self) -> int:
        """0 if the kernel gives none. Made on first use, since a process that has one takes longer to exit."""
        context = ctypes.c_ulong()
        if self._known:
            _syscall(self._setup, _AT_ONCE, ctypes.addressof(context), 0, 0, 0)
        return context.value

    def sync(self, files: Sequence[LineFile]) -> dict[LineFile, OSError | None]:
        """For each file, what its own `sync` would have raised.

        The caller must sync those that are left out: their names are not on disk yet, or the kernel turned them down.
        """
        outcomes: dict[LineFile, OSError | None] = {}
        named = [file for file in files if file.named]
        for start in range(0, len(named), _AT_ONCE):
            some = named[start : start + _AT_ONCE]
            for index, cause in self._run(some) if self._context else ():
                some[index].sync_ended(failed=bool(cause))
                outcomes[some[index]] = OSError(cause, os.strerror(cause)) if cause else None
        return outcomes

    def _run(self, files: list[LineFile]) -> Iterator[tuple[int, int]]:
        """The index and errno of each sync that the kernel took on."""
        for index, file in enumerate(files):
            _REQUEST.pack_into(self._requests, index * _REQUEST.size, index, _IOCB_CMD_FDSYNC, file.fileno())
        running = set(range(_syscall(self._submit, self._context, len(files), ctypes.addressof(self._pointers), 0, 0)))
        while running:
            found = _syscall(
                self._get_events, self._context, len(running), _AT_ONCE, ctypes.addressof(self._results), 0
            )
            if found >= 0:
                for index, result in _RESULT.iter_unpack(self._results.raw[: found * _RESULT.size]):
                    running.remove(index)
                    yield index, -result
            elif (cause := ctypes.get_errno()) != errno.EINTR:
                self._context = 0  # its results could be taken for those of later syncs
                # They count as failed, since a second sync would not tell of an error that the first has met.
                yield from ((index, cause) for index in running)
                return
