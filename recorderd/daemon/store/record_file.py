"""A record's file, which its owner may move, delete or replace while the daemon has it open."""

import os
import time

from recorderd_durable import lock
from recorderd_durable.linefile import LineFile
from recorderd_format.limits import MIB

_COMPARED_BYTES = 4096  # they hold a line's hash, which stands for all before it
_SETTLED_NS = 2 * 10**9  # the coarsest of file times: a change sooner after another may not show

FolderStamp = tuple[int, int] | None


def folder_stamp(folder: str) -> FolderStamp:
    """While this stays the same, no file in the folder has been moved, deleted or replaced. None if unknown."""
    try:
        status = os.stat(folder)
    except OSError:
        return None
    return (status.st_ino, status.st_ctime_ns) if status.st_ctime_ns < time.time_ns() - _SETTLED_NS else None


class Displaced(OSError):
    """The open file is no longer the record. `whole` if the file at its path may still hold all that was answered."""

    def __init__(self, *, whole: bool) -> None:
        super().__init__(0, "the record was moved, deleted or replaced")
        self.whole = whole


class RecordFile(LineFile):
    __slots__ = ("_inode", "_stamp", "_unconfirmed")

    def __init__(self, path: str, *, mode: int = 0o600, wait: float = 0, fresh: bool = False) -> None:
        super().__init__(path, mode=mode, wait=wait, fresh=fresh, create=fresh)
        self._unconfirmed = b""
        self._stamp: FolderStamp = None  # from just before the file was last seen at its path
        try:
            self._inode = self.status().st_ino
        except OSError:
            self.close()
            raise

    def append_unconfirmed(self, lines: bytes) -> None:
        self.append(lines)
        self._unconfirmed = lines

    def confirm(self, stamp: FolderStamp = None) -> None:
        """After a sync: raises `Displaced`, and takes the new lines back, unless they end the file at the path."""
        lines, self._unconfirmed = self._unconfirmed, b""
        if stamp and stamp == self._stamp and os.lseek(self._descriptor, 0, os.SEEK_END) == self.size:
            return
        try:
            found = os.lstat(self.path)
            if found.st_ino == self._inode and found.st_size == self.size:
                self._stamp = stamp
                return
        except (FileNotFoundError, NotADirectoryError):
            pass
        confirmed, end = self.size - len(lines), self.status().st_size
        if lines and self.read(max(0, end - len(lines)), len(lines)) == lines:
            self.cut(end - len(lines))  # they will be written again, and a moved record must not hold them too
        try:
            found = os.lstat(self.path)
            if found.st_ino != self._inode and 0 < found.st_size < confirmed:
                self._complete_copy(found.st_size, confirmed)
            whole = os.lstat(self.path).st_size >= confirmed
        except OSError:
            whole = False
        raise Displaced(whole=whole)

    def _complete_copy(self, start: int, end: int) -> None:
        """Give a copy the lines that were answered after it was made. By offset, in case `cp` is still at work."""
        copy = os.open(self.path, os.O_RDWR | os.O_NOFOLLOW | os.O_NONBLOCK)
        try:
            lock.take(copy)
            compared = min(start, _COMPARED_BYTES)
            if os.pread(copy, compared, start - compared) == self.read(start - compared, compared):
                while data := self.read(start, min(MIB, end - start)):
                    start += os.pwrite(copy, data, start)
                os.fsync(copy)
        finally:
            os.close(copy)
