"""Binding Unix sockets so that a second daemon cannot take one over, and a dead daemon's does not stand in the way."""

import grp
import os
import socket
import stat
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from recorderd.daemon.held_path import HeldPath
from recorderd_durable import files
from recorderd_durable.lock import Busy, Lock
from recorderd_durable.unix_socket import at_address, peer_credentials
from recorderd_format.errors import BadData, RecorderdError

BACKLOG = 4096


def group_id(group: str) -> int:
    try:
        return int(group) if group.isdecimal() else grp.getgrnam(group).gr_gid
    except KeyError:
        raise BadData(f"there is no group {group}") from None


def give_to_group(path: str | Path, group: str) -> None:
    try:
        os.chown(path, -1, group_id(group))
    except PermissionError:
        raise BadData(f"the daemon's user must be a member of the group {group}") from None


def bind(path: Path, mode: int, group: str | None = None, backlog: int = BACKLOG) -> socket.socket:
    """Takes the place of whatever is at `path`, in one step, already listening and with its final mode."""
    listener = socket.socket(socket.AF_UNIX)
    draft = files.draft_name(path)
    try:
        at_address(draft, listener.bind)
        os.chmod(draft, mode)
        if group:
            give_to_group(draft, group)
        listener.listen(backlog)
        os.rename(draft, path)
    except BaseException:
        listener.close()
        Path(draft).unlink(missing_ok=True)
        raise
    return listener


@contextmanager
def bind_exclusive(path: Path, mode: int, group: str | None = None) -> Iterator[socket.socket]:
    """A listening socket that is this daemon's alone, by a lock beside it."""
    files.make_dir(path.parent, 0o755)
    try:
        lock = Lock(f"{path}.lock")
    except Busy:
        raise RecorderdError(f"another daemon is listening on {path}{_how_to_stop(path)}") from None
    with lock:
        _check_unused(path)
        with bind(path, mode, group) as listener, closing(HeldPath(path)) as bound:
            try:
                yield listener
            finally:
                if bound.in_place():  # if its folder was deleted, the lock went too, and this may be a successor's
                    path.unlink(missing_ok=True)


def _how_to_stop(path: Path) -> str:
    """A daemon that a hook started is in no terminal, so its user needs to be told which process it is."""
    with suppress(OSError), socket.socket(socket.AF_UNIX) as probe:
        probe.settimeout(1)
        at_address(str(path), probe.connect)
        if process_id := peer_credentials(probe)[0]:
            return f"; `kill {process_id}` stops it in good order"
    return ""


def _check_unused(path: Path) -> None:
    if not os.path.lexists(path):
        return
    if not stat.S_ISSOCK(path.lstat().st_mode):
        raise BadData(f"{path} exists and is not a socket")
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        try:
            at_address(str(path), probe.connect)
        except ConnectionRefusedError:
            return
        except BlockingIOError:
            pass
    raise RecorderdError(f"another program is listening on {path}")
