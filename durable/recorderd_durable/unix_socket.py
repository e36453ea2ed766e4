"""Unix sockets: long addresses, the peer's credentials, and a client of the daemon. Every failure is an `OSError`."""

from __future__ import annotations

import _socket
import os
import time

from recorderd_format.canonical import canonical, parse
from recorderd_format.errors import BadData

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_LONGEST_ADDRESS = 100


def at_address(path: str, act: Callable[[str], None]) -> None:
    """Bind or connect to `path`, which may be longer than a socket's address can be."""
    if len(os.fsencode(path)) <= _LONGEST_ADDRESS:
        act(path)
        return
    folder = os.open(os.path.dirname(path), os.O_PATH)
    try:
        act(f"/proc/self/fd/{folder}/{os.path.basename(path)}")
    finally:
        os.close(folder)


def peer_credentials(connection: _socket.socket) -> tuple[int, int]:
    """The other end's process id (0 if unknown) and uid, as the kernel saw them when the connection was made."""
    pid, uid, _ = memoryview(connection.getsockopt(_socket.SOL_SOCKET, _socket.SO_PEERCRED, 12)).cast("I")
    return pid, uid


class SocketClient:
    """Connects on first use, to the first of `paths` that answers. Deadlines are in `time.monotonic` seconds."""

    def __init__(self, *paths: str, suits: Callable[[str, SocketClient, float], bool] | None = None) -> None:
        """`suits` is given each new connection, with its path and deadline. One turned down counts as refused."""
        self.path = paths[0]  # the latest that answered
        self._paths, self._suits = paths, suits
        self._socket: _socket.socket | None = None
        self._process = 0
        self._received = b""

    def ask(self, message: dict[str, Any], seconds: float) -> dict[str, Any]:
        deadline = time.monotonic() + seconds
        self.send(canonical(message) + b"\n", deadline)
        return self.answer(deadline)

    def send(self, lines: bytes, deadline: float) -> None:
        if self._socket and self._process == os.getpid():  # a forked child must not share its parent's answers
            try:
                self._within(deadline).sendall(lines)
                return
            except BrokenPipeError:
                pass  # the daemon closed an idle connection, or restarted
        self.connect(deadline)
        self._within(deadline).sendall(lines)

    def send_more(self, lines: bytes, deadline: float) -> None:
        """While answers are outstanding, so never on a new connection."""
        if self._process != os.getpid():
            self.close()
        self._within(deadline).sendall(lines)

    def answer(self, deadline: float | None) -> dict[str, Any]:
        parts = [self._received]
        while b"\n" not in parts[-1]:
            parts.append(self._within(deadline).recv(65536))
            if not parts[-1]:
                raise ConnectionResetError("the daemon closed the connection")
        line, _, self._received = b"".join(parts).partition(b"\n")
        try:
            answer = parse(line)
        except BadData:
            answer = None
        if not isinstance(answer, dict):
            raise ConnectionError("what answers on the socket is not recorderd")
        return answer

    def connect(self, deadline: float) -> None:
        failures = []
        for path in self._paths:
            try:
                self._connect(path, deadline)
                if self._suits and not self._suits(path, self, deadline):
                    raise ConnectionRefusedError(f"the daemon at {path} has other settings")
                self.path = path
                return
            except OSError as error:
                self.close()
                if error.errno:  # Python names no file for a socket
                    error.filename = path
                failures.append(error)
        raise failures[0]

    def _connect(self, path: str, deadline: float) -> None:
        self.close()
        self._socket, self._process = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM), os.getpid()
        while True:
            try:
                at_address(path, self._within(deadline).connect)
                return
            except BlockingIOError:  # the daemon's queue of connections is full
                time.sleep(0.005)

    def _within(self, deadline: float | None) -> _socket.socket:
        if not self._socket:
            raise ConnectionError("not connected")
        left = None if deadline is None else deadline - time.monotonic()
        if left is not None and left <= 0:
            raise TimeoutError("the daemon did not answer in time")
        self._socket.settimeout(left)
        return self._socket

    def close(self) -> None:
        if self._socket:
            self._socket.close()
        self._socket, self._received = None, b""
