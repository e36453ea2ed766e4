"""Finds a file's own name when it was reached through a mount that was made during the run."""

import re
from typing import NamedTuple

from recorderd_boundary import procfs

_ESCAPE = re.compile(rb"\\([0-7]{3})")
# A new one of these starts empty, so it holds nothing of the machine's.
_PRIVATE = (b"tmpfs", b"ramfs", b"devpts", b"mqueue")
_USUAL_PLACE = {b"proc": b"/proc", b"sysfs": b"/sys"}


class Mount(NamedTuple):
    id: int
    device: bytes
    root: bytes  # the folder of its file system that it shows
    point: bytes  # as its process sees it
    kind: bytes


def table(thread: int) -> list[Mount]:
    mounts = []
    for line in procfs.read(thread, "mountinfo").split(b"\n")[:-1]:  # a carriage return in a name is not escaped
        words = line.split(b" ")
        root, point = (_ESCAPE.sub(lambda found: bytes([int(found[1], 8)]), word) for word in words[3:5])
        kind = words[words.index(b"-", 6) + 1]
        mounts.append(Mount(int(words[0]), words[2], root.removesuffix(b"//deleted"), point, kind))
    return mounts


def below(folder: bytes, path: bytes) -> bytes | None:
    """The rest of `path`, empty or from its slash on; None if it is not in `folder`."""
    folder, path = folder.rstrip(b"/"), path.rstrip(b"/")
    return path[len(folder) :] if path == folder or path.startswith(folder + b"/") else None


def original(path: bytes, mount: Mount, first: list[Mount]) -> bytes | None:
    """The name that `path`, on `mount`, has among the `first` mounts. None for a file that the run alone can see."""
    rest = below(mount.point, path) or b""
    in_file_system = mount.root.rstrip(b"/") + rest
    known = [
        other.point.rstrip(b"/") + rest_there or b"/"
        for other in sorted(first, key=lambda other: len(other.root))
        if other.device == mount.device and (rest_there := below(other.root, in_file_system)) is not None
    ]
    if known:  # Where /home is itself a bind mount there are two, and a sandbox has the user's one under a new root.
        return next((name for name in known if path.endswith(name)), known[0])
    if mount.kind in _USUAL_PLACE:
        return _USUAL_PLACE[mount.kind] + in_file_system
    return None if mount.kind in _PRIVATE else path
