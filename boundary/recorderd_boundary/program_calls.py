"""Reads the calls that start a program, and keeps track of the programs that the observer cannot read."""

import os
import stat
from collections.abc import Callable, Sequence

from recorderd_boundary import procfs
from recorderd_boundary.actors import Actors
from recorderd_boundary.calls import Access, Reader, signed
from recorderd_boundary.file_calls import AT_SYMLINK_NOFOLLOW, FileCalls
from recorderd_boundary.kernel import PR_SET_DUMPABLE
from recorderd_boundary.view import AT_FDCWD, PathView, Resolved

_FIRST_LINE = 256  # as much of a script as the kernel reads
_MOST_INTERPRETERS = 5
_MOST_REMEMBERED = 64
_IN_MEMORY = b"/proc/self/fd"  # stands for a program that has no file, as from `memfd_create`


class ProgramCalls:
    def __init__(self, view: PathView, files: FileCalls, actors: Actors, notify: Callable[[str], None]) -> None:
        self._view, self._files, self._actors, self._notify = view, files, actors, notify
        self._setuid: set[bytes] = set()
        # An unreadable process does not show its program, and can take any name. So it is put down to all of these.
        self.unreadable: set[bytes] = set()

    def readers(self) -> dict[str, Reader]:
        return {"execve": self._execve, "execveat": self._execveat, "prctl": self._sets_dumpable}

    def _execve(self, thread: int, process: int, given: Sequence[int]) -> Sequence[Access]:
        started = self._start(thread, process, self._files.find(thread, given, (None, 0)))
        return () if started and self._actors.is_hook_start(thread, started[0][1], given[1]) else started

    def _execveat(self, thread: int, process: int, given: Sequence[int]) -> Sequence[Access]:
        found = self._files.find(thread, given, (0, 1), not given[4] & AT_SYMLINK_NOFOLLOW)
        if not found and os.path.isfile(f"/proc/{thread}/fd/{signed(given[0])}"):
            found = _IN_MEMORY, True
        return self._start(thread, process, found)

    def _start(self, thread: int, process: int, found: Resolved) -> Sequence[Access]:
        """The program, and the interpreters that the kernel opens for a script."""
        started: list[Access] = []
        while found and found[1] and len(started) <= _MOST_INTERPRETERS:
            path = found[0]
            started.append(("exec", path, False))
            first = self._view.read(path, _FIRST_LINE)
            if (status := self._view.status(path)) and stat.S_ISREG(status.st_mode):
                if status.st_size and not first:
                    self._remember(path)  # the kernel hides a process whose program its user may not read
                if status.st_mode & (stat.S_ISUID | stat.S_ISGID):
                    self._tell_of_setuid(thread, path)
            words = first[2:].partition(b"\n")[0].partition(b"\0")[0].split() if first.startswith(b"#!") else []
            found = self._view.resolve(thread, AT_FDCWD, words[0], True) if words else None
        self._actors.starts_program(thread, process)
        return started

    def _sets_dumpable(self, thread: int, _: int, given: Sequence[int]) -> Sequence[Access]:
        if signed(given[0]) == PR_SET_DUMPABLE and not given[1]:  # a container's filter sends every `prctl`
            found = self._view.resolve(thread, AT_FDCWD, b"/proc/self/exe", True)
            self._remember(found[0] if found else b"")
        return ()

    def _remember(self, program: bytes) -> None:
        self.unreadable.add(program if len(self.unreadable) < _MOST_REMEMBERED else b"")

    def _tell_of_setuid(self, thread: int, path: bytes) -> None:
        if path not in self._setuid and len(self._setuid) < _MOST_REMEMBERED:
            self._setuid.add(path)
            status = procfs.read(thread, "status")
            if procfs.field(status, b"NoNewPrivs") == [b"1"] and procfs.field(status, b"Uid")[1] != b"0":
                self._notify(f"{os.fsdecode(path)} is setuid or setgid, and gains no privilege while it is observed")
