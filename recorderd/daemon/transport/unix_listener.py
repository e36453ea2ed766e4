"""Binding Unix sockets so that a second daemon cannot take one over, and a dead daemon's does not stand in the way."""

import grp
import os
import socket
import stat
from contextlib import suppress
from pathlib import Path

from recorderd_durable import files
from recorderd_durable.lock import Busy, Lock
from recorderd_durable.unix_socket import at_address, peer_credentials
from recorderd_format.errors import BadData, RecorderdError

BACKLOG = 4096


class SocketInUse(RecorderdError):
    pass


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


class ExclusiveListener:
    """A listening socket that is this daemon's alone, by a lock beside it."""

    def __init__(self, path: Path, mode: int, group: str | None = None) -> None:
        self.path = path
        files.make_dir(path.parent, 0o755)
        try:
            self._lock = Lock(f"{path}.lock")
        except Busy:
            raise SocketInUse(f"another daemon is listening on {path}{_way_to_stop(path)}") from None
        try:
            _demand_unused(path)
            self.socket = bind(path, mode, group)
        except BaseException:
            self._lock.release()
            raise

    def close(self) -> None:
        self.path.unlink(missing_ok=True)
        self.socket.close()
        self._lock.release()


def _way_to_stop(path: Path) -> str:
    """A daemon that a hook started is in no terminal, so its user needs to be told which process it is."""
    with suppress(OSError), socket.socket(socket.AF_UNIX) as probe:
        probe.settimeout(1)
        at_address(str(path), probe.connect)
        if process_id := peer_credentials(probe)[0]:
            return f"; `kill {process_id}` stops it in good order"
    return ""


def _demand_unused(path: Path) -> None:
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
    raise SocketInUse(f"another program is listening on {path}")
