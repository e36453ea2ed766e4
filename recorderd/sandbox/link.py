"""A sensor's way to the boundary record of an open sandbox: a connection to the daemon, and a spool."""

import fcntl
import os
import select
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from recorderd.control import Control, Sandbox
from recorderd.datadir.layout import OBSERVER_SPOOL_SUFFIX
from recorderd_durable.unix_socket import at_address
from recorderd_format.errors import BadData, Unreachable
from recorderd_format.observations import Surroundings, Welcome

_WELCOME_SECONDS = 30


class SandboxLink:
    """The daemon must answer when this is made. From then on it may come and go."""

    def __init__(self, control: Control, sandbox: Sandbox, around: Surroundings | None = None) -> None:
        self.sandbox, name = sandbox, sandbox["name"]
        self.folder = Path(sandbox["observer_dir"] or "")
        if not os.access(self.folder, os.W_OK):
            raise BadData(f"the observer cannot spool in {self.folder}; run it as root or as the daemon's user")
        self._control = os.path.abspath(control.socket)  # the observer leaves this folder
        self._request = msgspec.json.encode({"op": "observe", "name": name, "surroundings": around}) + b"\n"
        self._pending: socket.socket | None = None
        self._received = b""
        if not (welcomed := self._connect(_WELCOME_SECONDS)):
            raise Unreachable(f"the daemon on {control.socket} takes no observations for {name} now")
        welcomed[0].close()
        self.welcome = welcomed[1]

    @contextmanager
    def spool(self) -> Iterator[int]:
        """For one sensor. It is locked while that works, and stays for `close` unless it is empty."""
        path = self.folder / f"{time.time_ns()}-{os.getpid()}{OBSERVER_SPOOL_SUFFIX}"
        with open(path, "x+b") as spool:
            os.fchmod(spool.fileno(), 0o644)  # the daemon may be another user; the folder keeps the rest out
            fcntl.flock(spool, fcntl.LOCK_EX)
            try:
                yield spool.fileno()
            finally:
                if not os.fstat(spool.fileno()).st_size:
                    path.unlink(missing_ok=True)

    def reconnect(self, seconds: float = 0.02) -> socket.socket | None:
        """The agent waits meanwhile, so a slow daemon's welcome is looked for again the next time."""
        welcomed = self._connect(seconds)
        return welcomed[0] if welcomed else None

    def _connect(self, seconds: float) -> tuple[socket.socket, Welcome] | None:
        with suppress(OSError, msgspec.DecodeError):
            if not self._pending:
                self._pending, self._received = socket.socket(socket.AF_UNIX), b""
                self._pending.setblocking(False)
                at_address(self._control, self._pending.connect)
                self._pending.sendall(self._request)
            connection, readable = self._pending, select.poll()
            readable.register(connection, select.POLLIN)
            while not self._received.endswith(b"\n"):
                if not readable.poll(1000 * seconds):
                    return None
                if not (ahead := connection.recv(65536, socket.MSG_PEEK)):
                    raise ConnectionResetError
                self._received += connection.recv(ahead.find(b"\n") + 1 or len(ahead))  # the rest is the outbox's
            welcome = msgspec.json.decode(self._received, type=Welcome)
            if welcome.record == self.sandbox["boundary"]:  # and not a later sandbox of the same name
                self._pending = None
                return connection, welcome
        if self._pending:
            self._pending.close()
        self._pending = None
        return None
