"""An append-only file of lines with one writer.

A crash during `append`, or before `sync` returns, leaves any prefix of what was appended since the last sync: some
whole lines, then perhaps a torn one. A failed write or sync leaves worse, since the kernel may go on showing pages
that it has given up writing. So after either, all since the last good sync is cut off before anything is added.
"""

from __future__ import annotations

import os

from recorderd_durable import files, lock

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Self

_FIRST_BLOCK = 4096
_LARGEST_BLOCK = 1 << 20


class LineReader:
    """A file as far as it went when it was opened. A symbolic link is refused, and a pipe reads as empty."""

    __slots__ = ("_descriptor", "path", "size")

    def __init__(self, path: files.StrPath) -> None:
        self.path = path
        self._descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        self.size = self.status().st_size

    def fileno(self) -> int:
        return self._descriptor

    def status(self) -> os.stat_result:
        return os.fstat(self._descriptor)

    def read(self, start: int, size: int) -> bytes:
        return os.pread(self._descriptor, size, start)

    def torn_tail(self) -> bytes:
        """What follows the last line feed."""
        return next(self._pieces_backwards())

    def backwards(self) -> Iterator[bytes]:
        """The whole lines, last first, without their line feeds."""
        pieces = self._pieces_backwards()
        next(pieces)
        return pieces

    def _pieces_backwards(self) -> Iterator[bytes]:
        end, block = self.size, _FIRST_BLOCK
        rest: list[bytes] = []  # the parts of a line whose start is not yet read, last first
        while end:
            start = max(0, end - block)
            data = self.read(start, end - start)
            if b"\n" in data:
                data, *whole, last = data.split(b"\n")
                yield b"".join([last, *reversed(rest)])
                yield from reversed(whole)
                rest = []
            rest.append(data)
            end, block = start, min(2 * block, _LARGEST_BLOCK)
        yield b"".join(reversed(rest))

    def forwards(self, start: int = 0) -> Iterator[bytes]:
        """The whole lines from the offset `start`, without their line feeds."""
        block, rest = _FIRST_BLOCK, b""
        while start < self.size and (data := self.read(start, min(block, self.size - start))):
            *whole, rest = (rest + data).split(b"\n")
            yield from whole
            start, block = start + len(data), max(min(2 * block, _LARGEST_BLOCK), len(rest))

    def close(self) -> None:
        os.close(self._descriptor)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class LineFile(LineReader):
    """Opens or makes the file, and locks it. Raises `lock.Busy` if another holds it for `wait` seconds.

    A `fresh` file gets its name only with its first sync, so nobody ever finds it empty. That sync fails if the name
    has been taken meanwhile.
    """

    __slots__ = ("_draft", "_in_doubt", "_kept", "named")

    def __init__(
        self,
        path: files.StrPath,
        *,
        mode: int = 0o600,
        wait: float = 0,
        fresh: bool = False,
        create: bool = True,
    ) -> None:
        self.path = path
        self._draft = files.draft_name(path) if fresh else None
        flags = os.O_RDWR | os.O_APPEND | os.O_NOFOLLOW | (os.O_CREAT if create else 0)
        self._descriptor = os.open(self._draft or path, flags, mode)
        try:
            lock.take(self._descriptor, wait)
            self.size = self._kept = self.status().st_size
        except BaseException:
            self.close()
            raise
        self._in_doubt = False
        self.named = False  # whoever made the file may have died before it synced the folder

    def append(self, lines: bytes) -> None:
        try:
            self.settle()
            files.write_all(self._descriptor, lines)
        except OSError:
            self._retreat()
            raise
        self.size += len(lines)

    def sync(self) -> None:
        """Put the file on disk, with its name. If this raises, all since the last sync may be gone."""
        try:
            os.fdatasync(self._descriptor)
        except OSError:
            self.sync_ended(failed=True)
            raise
        self.sync_ended(failed=False)
        if self._draft:
            os.link(self._draft, self.path)
            os.unlink(self._draft)
            self._draft = None
        if not self.named:
            files.sync_path(files.parent(self.path))
            self.named = True

    def sync_ended(self, *, failed: bool) -> None:
        if failed:
            self._retreat()
        else:
            self._kept = self.size

    def cut(self, size: int) -> None:
        os.ftruncate(self._descriptor, size)
        self.size = self._kept = size
        self._in_doubt = False

    def cut_torn_tail(self) -> int:
        """Returns how many bytes it had."""
        if torn := len(self.torn_tail()):
            self.cut(self.size - torn)
        return torn

    def settle(self) -> None:
        """Cut off what a failed write or sync left, if that has not worked yet."""
        if self._in_doubt:
            self.cut(self._kept)

    def _retreat(self) -> None:
        self._in_doubt = True
        self.size = self._kept
        try:
            self.settle()
        except OSError:
            pass  # the next append tries again

    def close(self) -> None:
        try:
            super().close()
            if self._draft:
                os.unlink(self._draft)
        except OSError:
            pass  # the descriptor is gone all the same, and only `sync` promises anything
