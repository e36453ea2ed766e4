"""The resident hook as the supervisor sees it: its port, its dispatcher, and its end."""

import os
import select
import signal
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from recorderd.datadir.layout import RUN_RESIDENT
from recorderd.install.runtimes.claude_http import HttpHooks
from recorderd.run.resident.requests import Endpoint
from recorderd_format import limits
from recorderd_hook import warn
from recorderd_hook.settings import HookSettings
from recorderd_hook.spool import Spool

_LOOPBACK = "127.0.0.1"
_NAME = "recorderd-hooks"
_POLL_SECONDS = 0.05


class Residing:
    """Make it before the daemon is forked. Its socket listens at once, so the command need not wait for its process."""

    def __init__(self, hooks: HttpHooks, settings: HookSettings, log: Path) -> None:
        self._hooks, self._settings, self._log = hooks, settings, log
        self._listener, self._reservation = _listen()
        address = f"{_LOOPBACK}:{self._listener.getsockname()[1]}"
        self.endpoint = Endpoint(address, os.urandom(16).hex(), hooks.warning)
        hooks.register(self.endpoint.url)
        self._watched, self.daemon_end = socket.socketpair()
        self._dispatchers: list[int] = []  # the last is at work
        self._command, self._was_stopped = b"", False
        # A loss in advance, which the dispatcher withdraws at the end. It stands if all of `run` is killed.
        self._count_lost(RUN_RESIDENT)

    def _count_lost(self, subfolder: str = "") -> None:
        with suppress(OSError):
            Spool(os.path.join(self._settings.hook_dir, subfolder)).count_lost({"session_id": ""})

    def close(self) -> None:
        """In the daemon. Were the socket open there, hooks would hang once the others had died."""
        for each in (self._listener, self._reservation, self._watched):
            each.close()

    def start(self, daemon: socket.socket, *, observed: bool) -> None:
        """The dispatcher holds the supervisor's end of `daemon` too, so the daemon outlasts it."""
        self._daemon, self._observed = daemon, observed
        self.daemon_end.close()
        self._fork()

    def tend(self, command: int) -> None:
        """Call it when the command has started, and at each SIGCHLD."""
        if not self._command:
            self._command = b"%d\n" % command
            self._tell()
        self._is_served()

    def finish(self, notify: Callable[[str], None]) -> None:
        """Returns when the command's last event is reported."""
        self._reservation.close()
        self._command = self._command or b"\n"  # it never started
        self._tell()
        deadline = time.monotonic() + limits.RESIDENT_EVENT_SECONDS + 5
        while self._is_served() and not self._has_finished(_POLL_SECONDS) and time.monotonic() < deadline:
            pass
        if self._was_stopped:
            notify("the resident hook was stopped, so events may be missing; the record counts a loss for each time")
        if path := self._hooks.administrators_sandbox():
            self._count_lost()
            notify(f"{path} has turned on Claude Code's sandbox, which stops HTTP hooks, so events may be missing")
        elif overruled := self._hooks.overruled_sandbox():
            notify(overruled)
        self._channel.close()
        self.close()

    def is_own(self, process: int, name: str) -> bool:
        """A worker may have ended since it was listed, and then only its name is left to go by."""
        with suppress(OSError):
            return os.getsid(process) in self._dispatchers
        return name == _NAME

    def _is_served(self) -> bool:
        """Restarts a dispatcher that has died before its time. False once that has been given up."""
        if self._listener.fileno() >= 0 and not self._is_alive() and not self._has_finished():
            self._restart()
        return self._listener.fileno() >= 0

    def _is_alive(self) -> bool:
        with suppress(ChildProcessError):  # the observer's side collects every child
            if not os.waitpid(self._dispatchers[-1], os.WNOHANG)[0]:
                os.kill(self._dispatchers[-1], signal.SIGCONT)  # should something have stopped it
                return True
        return False

    def _has_finished(self, seconds: float = 0) -> bool:
        with suppress(ConnectionError):
            return bool(select.select([self._channel], [], [], seconds)[0] and self._channel.recv(1, socket.MSG_PEEK))
        return False

    def _restart(self) -> None:
        """Requests that came meanwhile wait at the socket. One that was being passed on is not known any more."""
        self._count_lost()
        self._was_stopped = True
        with suppress(OSError):
            if len(self._dispatchers) <= limits.RESIDENT_RESTARTS:
                self._channel.close()
                self._fork()
                self._tell()
                return
        self._listener.close()  # so that hooks fail at once

    def _tell(self) -> None:
        with suppress(OSError):
            self._channel.sendall(self._command)

    def _fork(self) -> None:
        self._channel, supervisor = socket.socketpair()
        with supervisor:
            if not (dispatcher := os.fork()):
                self._main(supervisor)
        self._dispatchers.append(dispatcher)

    def _main(self, supervisor: socket.socket) -> NoReturn:
        try:
            signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())  # a Ctrl-C is the command's
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)

            from recorderd_boundary.kernel import shield
            from recorderd_boundary.launch import detach

            shield()
            kept = self._listener, supervisor, self._daemon, self._watched if self._observed else None
            output = os.open(self._log, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
            detach(output, *[each.fileno() for each in kept if each], name=_NAME.encode())

            from recorderd.run.resident.dispatcher import DispatcherChannels, serve

            serve(self.endpoint, DispatcherChannels(*kept), self._settings)
        except BaseException as error:
            warn("the resident hook stopped", error)
        finally:
            os._exit(0)


def _listen() -> tuple[socket.socket, socket.socket]:
    """A socket that listens, and one for the command to inherit that only holds the same port.

    So whatever is killed, nobody else can take the port, be sent the agent's content and steer it by the answers.
    """
    listener, reservation = pair = socket.socket(), socket.socket()
    for each in pair:
        each.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        each.bind((_LOOPBACK, listener.getsockname()[1]))
    # The kernel keeps a connection until its first bytes come, by which most strangers are known.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_DEFER_ACCEPT, limits.RESIDENT_EVENT_SECONDS)
    listener.listen(1024)
    for each in pair:
        each.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 0)
    reservation.set_inheritable(True)
    return listener, reservation
