"""Keeps a journal that an agent wrote in its sandbox's hook folder. Everything in that folder is the agent's doing."""

import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

from recorderd_durable import files
from recorderd_durable.paths import JOURNAL_MARKER, KEY_NAME, SOCKET_NAME
from recorderd_format import limits

_HOOKS_OWN = (KEY_NAME, SOCKET_NAME, "sessions")
_HOOKS_OWN_STARTS = ("spool", "lost.", "delivery.")


class Kept(NamedTuple):
    path: Path
    left_because: str = ""  # why it is still in the hook folder


class _Entry(NamedTuple):
    parts: tuple[str, ...]
    folder: int  # open, so that no link can be put in its place
    size: int


class _TooMuch(OSError):
    pass


def keep(hook_dir: Path, destination: Path, max_bytes: int) -> Kept | None:
    """Copy its plain files, or else leave all of it where it is and shut the agent out. None if there is no journal."""
    marked, size = False, 0
    try:
        hook_dir.chmod(0o700)
        too_deep: list[str] = []
        for entry in _plain_files(hook_dir, too_deep):
            marked, size = marked or entry.parts[-1] == JOURNAL_MARKER, size + entry.size
        if not marked:
            return None
        if too_deep:
            raise _TooMuch(f"it is more than {limits.KEPT_JOURNAL_DEPTH} folders deep")
        if size > max_bytes:
            raise _TooMuch(f"it is larger than the sandbox's quota of {max_bytes:,} bytes")
        _copy(hook_dir, destination, max_bytes)
    except OSError as error:
        if not hook_dir.exists():
            return None
        for name in (KEY_NAME, SOCKET_NAME):
            with suppress(OSError):
                os.unlink(hook_dir / name)
        denied = isinstance(error, PermissionError)
        return Kept(hook_dir, "the daemon's user may not read it" if denied else error.strerror or str(error))
    return Kept(destination)


def _copy(hook_dir: Path, destination: Path, room: int) -> None:
    draft = Path(files.draft_name(destination))
    try:
        for entry in _plain_files(hook_dir, []):
            flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
            with open(os.open(entry.parts[-1], flags, dir_fd=entry.folder), "rb", buffering=0) as source:
                status = os.fstat(source.fileno())
                if not _is_plain(status) or (room := room - status.st_size) < 0:
                    raise _TooMuch("it changed while it was copied")
                copy = draft.joinpath(*entry.parts)
                files.make_dir(copy.parent)
                with open(os.open(copy, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as target:
                    left = status.st_size  # by the kernel: content never enters the daemon
                    while left and (sent := os.sendfile(target.fileno(), source.fileno(), None, left)):
                        left -= sent
        shutil.rmtree(destination, ignore_errors=True)  # of a close that was cut short
        files.publish_dir(draft, destination)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _is_plain(status: os.stat_result) -> bool:
    """A second link could be to a file that only the daemon may read."""
    return stat.S_ISREG(status.st_mode) and status.st_nlink == 1


def _plain_files(hook_dir: Path, too_deep: list[str]) -> Iterator[_Entry]:
    seen = 0

    def walk(name: str | Path, above: int | None, parts: tuple[str, ...]) -> Iterator[_Entry]:
        nonlocal seen
        folder = os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=above)
        try:
            with closing(os.scandir(folder)) as entries:
                for entry in entries:
                    if (seen := seen + 1) > limits.KEPT_JOURNAL_FILES:
                        raise _TooMuch(f"it has more than {limits.KEPT_JOURNAL_FILES:,} files")
                    if not parts and (entry.name in _HOOKS_OWN or entry.name.startswith(_HOOKS_OWN_STARTS)):
                        continue
                    status = entry.stat(follow_symlinks=False)
                    if _is_plain(status):
                        yield _Entry((*parts, entry.name), folder, status.st_size)
                    elif stat.S_ISDIR(status.st_mode) and len(parts) < limits.KEPT_JOURNAL_DEPTH:
                        yield from walk(entry.name, folder, (*parts, entry.name))
                    elif stat.S_ISDIR(status.st_mode):
                        too_deep.append(entry.name)
        finally:
            os.close(folder)

    return walk(hook_dir, None, ())
