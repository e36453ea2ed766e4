"""Waits until a file changes in some folders, with inotify."""

import ctypes
import os
import select
import struct
import time

_MODIFY, _ATTRIB, _MOVED_FROM, _MOVED_TO, _CREATE, _DELETE = 0x2, 0x4, 0x40, 0x80, 0x100, 0x200
_LOST_TRACK = 0x4000 | 0x8000 | 0x40000000  # the queue overflowed, a watch has ended, or it is about a folder
_EVENT = struct.Struct("iIII")
_libc = ctypes.CDLL(None)


class Changes:
    def __init__(self) -> None:
        self._descriptor: int = _libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        self._folders: dict[int, str] = {}

    def close(self) -> None:
        if self._descriptor >= 0:
            os.close(self._descriptor)

    def watch(self, folder: str) -> bool:
        """False if the kernel will not, as when the user has too many watches."""
        kinds = _MODIFY | _ATTRIB | _MOVED_FROM | _MOVED_TO | _CREATE | _DELETE
        number: int = _libc.inotify_add_watch(self._descriptor, os.fsencode(folder), kinds)
        self._folders[number] = folder
        return number >= 0

    def wait(self, seconds: float) -> list[str] | None:
        """The paths that changed, or None if any may have."""
        if self._descriptor < 0:
            time.sleep(seconds)
            return None
        changed, lost_track = dict[str, None](), False
        if select.select([self._descriptor], [], [], seconds)[0]:
            data, at = os.read(self._descriptor, 1 << 20), 0
            while at < len(data):
                number, kind, _, length = _EVENT.unpack_from(data, at)
                at += _EVENT.size + length
                lost_track = lost_track or bool(kind & _LOST_TRACK)
                name = os.fsdecode(data[at - length : at].rstrip(b"\0"))
                changed[os.path.join(self._folders.get(number, ""), name)] = None
        return None if lost_track else list(changed)
