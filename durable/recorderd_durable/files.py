"""Files and folders that appear whole or not at all, and are on disk when the call returns; and bounded reads."""

from __future__ import annotations

import os

from recorderd_format.errors import BadData, Prefixed

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from typing import TypeVar

    T = TypeVar("T")
    StrPath = str | os.PathLike[str]


_MANY_FILES = 1000


def sync_path(path: StrPath) -> None:
    """For a folder this makes its entries durable: a synced file that is new can still vanish without it."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def parent(path: StrPath) -> str:
    return os.path.dirname(os.path.abspath(path))


def is_there(path: StrPath) -> bool:
    try:
        os.lstat(path)
    except FileNotFoundError:  # any other error must not pass for absence
        return False
    return True


def make_dir(path: StrPath, mode: int = 0o700) -> None:
    """Make a folder and its missing parents. One that exists keeps its mode."""
    if os.path.isdir(path):
        return
    make_dir(parent(path), mode)
    try:
        os.mkdir(path, mode)
    except FileExistsError:
        if not os.path.isdir(path):
            raise
    sync_path(parent(path))


def read_file(path: StrPath, at_most: int, read: Callable[[bytes], T]) -> T:
    """What `read` makes of a file. Its complaint gets the file's name."""
    with open(path, "rb") as file:
        data = file.read(at_most + 1)
    with Prefixed(f"{os.fspath(path)}: "):
        if len(data) > at_most:
            raise BadData(f"larger than {at_most:,} bytes")
        return read(data)


def write_all(descriptor: int, data: bytes) -> None:
    written = os.write(descriptor, data)
    while written < len(data):
        written += os.write(descriptor, memoryview(data)[written:])


def replace(path: StrPath, data: bytes | Iterable[bytes], mode: int = 0o600) -> None:
    """A crash leaves the old content or the new."""
    draft = _draft(path, data, mode)
    try:
        os.replace(draft, path)
    except OSError:
        os.unlink(draft)
        raise
    sync_path(parent(path))


def create(path: StrPath, data: bytes | Iterable[bytes], mode: int = 0o600, draft: str | None = None) -> bool:
    """Write a file unless it exists. Of several that race exactly one gets True, and nobody sees half a file.

    A caller that names the `draft` can find it again after a crash.
    """
    draft = _draft(path, data, mode, draft)
    try:
        os.link(draft, path)
        made = True
    except FileExistsError:
        made = False
    finally:
        os.unlink(draft)
    sync_path(parent(path))  # the loser too: it is about to rely on the file
    return made


def remove(path: StrPath) -> None:
    os.unlink(path)
    sync_path(parent(path))


def draft_name(path: StrPath, mark: bytes | None = None) -> str:
    """A hidden name beside `path`. A crash can leave one behind; nothing reads it."""
    return os.path.join(parent(path), f".draft-{(mark or os.urandom(8))[:8].hex()}")


def is_draft(name: str) -> bool:
    return len(name) == 23 and name.startswith(".draft-") and not name[7:].strip("0123456789abcdef")


def publish_dir(draft: StrPath, path: StrPath) -> None:
    """Move a finished folder into place. Fails if `path` is anything but missing or an empty folder."""
    found = list(os.walk(draft, topdown=False))
    if sum(len(files) for _, _, files in found) > _MANY_FILES:
        _sync_file_system(draft)  # after which each file's own sync has nothing to wait for, and only reports errors
    for folder, _, files in found:
        for name in files:
            if not os.path.islink(file := os.path.join(folder, name)):
                sync_path(file)
        sync_path(folder)
    os.rename(draft, path)
    sync_path(parent(path))


def _sync_file_system(path: StrPath) -> None:
    """That one alone, since `os.sync` waits for every disk and network mount. Only Linux has the call."""
    import ctypes

    if syncfs := getattr(ctypes.CDLL(None), "syncfs", None):
        descriptor = os.open(path, os.O_RDONLY)
        syncfs(descriptor)
        os.close(descriptor)


def _draft(path: StrPath, data: bytes | Iterable[bytes], mode: int, draft: str | None = None) -> str:
    draft = draft or draft_name(path)
    descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    try:
        os.fchmod(descriptor, mode)
        for chunk in [data] if isinstance(data, bytes) else data:
            write_all(descriptor, chunk)
        os.fsync(descriptor)  # before it gets its name, or a power cut could leave the name with no content
    except BaseException:
        os.unlink(draft)
        raise
    finally:
        os.close(descriptor)
    return draft
