"""What says that a file has changed. Asking for it is most of a query's time, so a large folder is split over cores."""

import marshal
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from hashlib import sha256
from itertools import pairwise
from operator import attrgetter
from typing import AnyStr
from zlib import crc32

from recorderd.audit.verify.parallel import core_count

Stamp = tuple[int, ...] | str | None  # of a file, of an object, or of what is absent

# The kernel sets the first at every change, and no user can set it back.
_STAMP = attrgetter("st_ctime_ns", "st_mtime_ns", "st_size", "st_ino")
# A second change within one tick of the file system's clock leaves the times as they were.
_TICK_NS, _COARSE_TICK_NS = 20_000_000, 2_100_000_000
_CHUNK = 256  # files, on average; too few for the garbage collector to wake
_WORTH_FORKING = 32  # chunks


def stamp_of(name: AnyStr, stat: Callable[[AnyStr], os.stat_result] = os.stat) -> Stamp:
    try:
        return tuple(_STAMP(stat(name)))
    except OSError:
        return None


def is_settled(stamp: Stamp, since_ns: int) -> bool:
    """Whether any change after that time would give another stamp."""
    if not isinstance(stamp, tuple):
        return stamp is not None
    return stamp[0] < since_ns - (_TICK_NS if stamp[0] % 10_000_000 else _COARSE_TICK_NS)


class FolderStamps:
    """Of all that a folder holds. They stay packed in chunks, since they are usually just compared with the last.

    The names say where a chunk ends, so a file that comes or goes changes its own chunk alone.
    """

    def __init__(self, folder: str) -> None:
        self.packed: list[bytes] = []
        self.digests: list[bytes] = []
        self.count = 0
        with ExitStack() as opened:
            try:
                descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
                opened.callback(os.close, descriptor)
                names = os.listdir(os.fsencode(folder))
            except OSError:
                return
            cuts = [number for number, mark in enumerate(map(crc32, names)) if not mark % _CHUNK]
            chunks = [names[start:end] for start, end in pairwise([0, *cuts, len(names)]) if start < end]
            self.packed = _on_every_core(partial(_pack, partial(os.stat, dir_fd=descriptor)), chunks)
        self.count, self.digests = len(names), [sha256(chunk).digest()[:16] for chunk in self.packed]

    def __iter__(self) -> Iterator[tuple[str, Stamp]]:
        return ((os.fsdecode(name), stamp) for chunk in self.packed for name, stamp in unpack(chunk))


def unpack(chunk: bytes) -> Iterator[tuple[bytes, Stamp]]:
    return zip(*marshal.loads(chunk), strict=True)


def _pack(stat: Callable[[bytes], os.stat_result], names: list[bytes]) -> bytes:
    try:
        stamps: list[Stamp] = list(map(_STAMP, map(stat, names)))
    except OSError:
        stamps = [stamp_of(name, stat) for name in names]
    return marshal.dumps((names, stamps), 2)  # later versions depend on which objects are shared


def _on_every_core(work: Callable[[list[bytes]], bytes], chunks: list[list[bytes]]) -> list[bytes]:
    """With bare forks: importing a pool of processes would take as long as it saves."""
    share = max(_WORTH_FORKING, -(-len(chunks) // core_count()))
    children = []
    for start in range(share, len(chunks), share):
        answer, writer = os.pipe()
        if not (child := os.fork()):
            try:
                os.close(answer)  # so that the write fails once the parent is gone
                with open(writer, "wb") as file:
                    marshal.dump(list(map(work, chunks[start : start + share])), file)
            finally:
                os._exit(0)
        os.close(writer)
        children.append((child, answer, start))
    results = list(map(work, chunks[:share]))
    for child, answer, start in children:
        with open(answer, "rb") as file:
            try:
                results += marshal.loads(file.read())
            except (EOFError, ValueError):  # it was killed
                results += map(work, chunks[start : start + share])
        os.waitpid(child, 0)
    return results
