"""Whole files by path or URL, read by ranges. Threads and forked processes can share one `Files`."""

import errno
import io
import os
import stat
from collections.abc import Iterator
from typing import IO

from recorderd.audit.packs import objects
from recorderd.audit.packs.objects import ObjectInfo
from recorderd.audit.packs.stores import is_url
from recorderd.audit.verify.storage import FOLDERS, Entry, entries_named
from recorderd_format import limits

_AHEAD_BYTES = 128 * limits.KIB  # the least that a request to a store fetches: some dozens of short sessions
_WINDOWS = 8


class Files:
    def __init__(self) -> None:
        self._working_folder = ""
        self._objects: dict[str, ObjectInfo | None] = {}
        self._listed: tuple[str, ...] = ()  # prefixes under which every object is known
        self._windows: list[tuple[str, int, bytes]] = []  # the latest ranges: URL, offset and content

    def for_another_host(self) -> "Files":
        """To be pickled: it knows the same objects, and finds a relative path where this process does."""
        other = Files()
        other._objects, other._listed, other._working_folder = self._objects, self._listed, os.getcwd()
        return other

    def path(self, name: str) -> str:
        return os.path.join(self._working_folder, name) if self._working_folder else name

    def walk(self, folder: str) -> Iterator[Entry]:
        if not is_url(folder):
            return FOLDERS.walk(folder)
        found = objects.listing(folder)
        found.pop(folder, None)  # a store's console marks a folder with an empty object
        self._objects |= found
        self._listed = (*{*self._listed, f"{folder}/"},)
        return entries_named(folder, sorted(url[len(folder) + 1 :] for url in found))

    def size(self, name: str) -> int | None:
        if not is_url(name):
            return FOLDERS.size(self.path(name))
        return found.size if (found := self._object(name)) else None

    def stamp(self, name: str) -> str | None:
        if is_url(name):
            return f"{found.size} {found.version}" if (found := self._object(name)) else None
        try:
            status = os.stat(name)
        except OSError:
            return None
        changes = status.st_size, status.st_ino, status.st_mtime_ns, status.st_ctime_ns  # no user can set the last
        return " ".join(map(str, changes)) if stat.S_ISREG(status.st_mode) else None

    def open(self, name: str) -> IO[bytes]:
        if not is_url(name):
            return FOLDERS.open(self.path(name))
        if self.size(name) is None:
            raise absent(name)
        return _ObjectFile(self, name)

    def read_range(self, name: str, start: int, count: int) -> bytes:
        """Fewer bytes only at the end."""
        if not is_url(name):
            descriptor = os.open(self.path(name), os.O_RDONLY)
            try:
                return os.pread(descriptor, count, start)
            finally:
                os.close(descriptor)
        size = self.size(name) or 0
        if (count := min(count, size - start)) <= 0:
            return b""
        for url, at, data in self._windows:
            if url == name and at <= start and start + count <= at + len(data):
                return data[start - at : start - at + count]
        data = objects.read_range(name, start, min(max(count, _AHEAD_BYTES), size - start))
        self._windows = [(name, start, data), *self._windows[: _WINDOWS - 1]]
        return data[:count]

    def _object(self, url: str) -> ObjectInfo | None:
        if url not in self._objects and not url.startswith(self._listed):
            self._objects[url] = objects.info(url)
        return self._objects.get(url)


def absent(name: str) -> OSError:
    return FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), name)


class _ObjectFile(io.BytesIO):
    def __init__(self, files: Files, url: str) -> None:
        self._files, self._url, self._at = files, url, 0

    def read(self, count: int | None = -1, /) -> bytes:
        data = self._files.read_range(self._url, self._at, 1 << 62 if count is None or count < 0 else count)
        self._at += len(data)
        return data
