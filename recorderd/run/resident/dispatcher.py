"""Takes the connections to the resident hook, and lends each to a worker while it has requests. Reads no content.

It keeps every connection open itself, so a worker that dies costs at most the event that it was reading or reporting.
"""

import gc
import os
import selectors
import shutil
import signal
import socket
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib import import_module
from typing import NamedTuple

from recorderd.datadir.layout import RUN_RESIDENT
from recorderd.run import stragglers
from recorderd.run.resident.requests import REFUSAL, Endpoint
from recorderd.run.resident.worker import FINISHED, Worker
from recorderd_boundary import kernel, procfs
from recorderd_format import limits
from recorderd_gateway.peers import socket_at
from recorderd_hook.reporter import Reporter
from recorderd_hook.settings import HookSettings
from recorderd_net.connection_limit import ConnectionLimit

_TICK_SECONDS = 1
_IDLE_WORKERS = 4


class DispatcherChannels(NamedTuple):
    listener: socket.socket
    supervisor: socket.socket  # gives the command's process id, and is told when all its events are reported
    daemon: socket.socket  # only held open
    watched: socket.socket | None  # under the observer, tells the daemon which workers report for observed processes


def serve(endpoint: Endpoint, channels: DispatcherChannels, settings: HookSettings) -> None:
    for module in ("touched.commands", "journaling") if settings.journal else ("touched.commands",):
        import_module(f"recorderd_hook.{module}")  # once, and not in each worker
    gc.freeze()
    if command := channels.supervisor.recv(64).partition(b"\n")[0]:
        dispatcher = Dispatcher(endpoint, channels, settings, int(command))
        dispatcher.serve_while_alive(int(command))
        dispatcher.drain()
    with suppress(OSError), channels.daemon, channels.supervisor:
        shutil.rmtree(os.path.join(settings.hook_dir, RUN_RESIDENT), ignore_errors=True)
        channels.supervisor.send(b"done")
    # What they report waits in the spool. And once the port is free, another user could take it.
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])
    while command and (users := stragglers.users_of(settings.hook_dir)):
        dispatcher.serve_while_alive(users[0])
        dispatcher.drain()


class Dispatcher:
    def __init__(self, endpoint: Endpoint, channels: DispatcherChannels, settings: HookSettings, command: int) -> None:
        self._endpoint, self._settings, self._command = endpoint, settings, command
        self._listener, self._watched = channels.listener, channels.watched
        self._reporter = Reporter(settings)  # only counts losses
        self._selector = selectors.DefaultSelector()
        self._idle = ConnectionLimit[socket.socket](limits.RESIDENT_CONNECTIONS, self._close)
        self._waiting: deque[socket.socket] = deque()  # for a worker
        self._unobserved: set[socket.socket] = set()
        self._workers: dict[Worker, bool] = {}  # each with whether it serves observed processes
        self._listener.setblocking(False)
        self._on_input(self._listener, self._accept)
        self._start_worker(observed=True)

    def serve_while_alive(self, process: int) -> None:
        with suppress(ProcessLookupError), open(kernel.pidfd_open(process), "rb", buffering=0) as handle:
            ended: list[bool] = []
            self._on_input(handle.fileno(), partial(ended.append, True))
            while not ended:
                self._turn(_TICK_SECONDS)
            self._selector.unregister(handle.fileno())

    def drain(self) -> None:
        """Returns when all that has been sent is reported, or counted as lost."""
        deadline = time.monotonic() + limits.RESIDENT_EVENT_SECONDS + _TICK_SECONDS
        while time.monotonic() < deadline:
            lent = [worker for worker in self._workers if worker.connection]
            for worker in lent:  # it gives back its connection as soon as that is quiet, and exits
                with suppress(OSError):
                    worker.channel.shutdown(socket.SHUT_WR)
            if not self._turn(_TICK_SECONDS if lent else 0) and not lent:
                return

    def _on_input(self, source: socket.socket | int, act: Callable[[], None]) -> None:
        self._selector.register(source, selectors.EVENT_READ, act)

    def _turn(self, seconds: float) -> bool:
        """False if nothing happened."""
        ready = self._selector.select(seconds)
        for key, _ in ready:
            if self._selector.get_map().get(key.fd) is key:  # an earlier one may have closed it
                key.data()
        for worker in self._workers:
            is_stuck = 0 < worker.busy_since < time.monotonic() - limits.RESIDENT_EVENT_SECONDS
            os.kill(worker.pid, signal.SIGKILL if is_stuck else signal.SIGCONT)  # should something have stopped it
        while self._waiting and (free := self._free_worker(self._waiting[0] not in self._unobserved)):
            free.lend(self._waiting.popleft())
        return bool(ready)

    def _accept(self) -> None:
        try:
            connection, peer = self._listener.accept()
        except OSError:
            return
        start = b""
        with suppress(OSError):
            start = connection.recv(len(self._endpoint.request_line), socket.MSG_PEEK | socket.MSG_DONTWAIT)
        is_named = self._endpoint.is_named_by(start)
        may_be_named = is_named or len(start) < len(self._endpoint.request_line)
        found = socket_at(peer, self._listener.getsockname()) if may_be_named else None
        if found and found.uid == os.geteuid() and len(self._waiting) < limits.RESIDENT_CONNECTIONS:
            if self._watched and not self._is_observed(found.inode):
                self._unobserved.add(connection)
            self._await_request(connection)
            return
        if is_named and (not found or found.uid == os.geteuid()):
            self._reporter.lost("a hook hung up before it was known whose it was, or too many wait")
        with connection, suppress(OSError):
            connection.send(REFUSAL, socket.MSG_DONTWAIT)

    def _is_observed(self, inode: int) -> bool:
        """The observer is the command's parent, and adopts all that the command leaves behind."""
        with suppress(OSError):
            if _has_socket(self._command, inode):
                return True
            observer = int(procfs.stat(self._command)[1])
            return any(_has_socket(process, inode) for process in procfs.descendants(observer))
        return False

    def _await_request(self, connection: socket.socket) -> None:
        self._on_input(connection, partial(self._has_request, connection))
        self._idle.add(connection)

    def _has_request(self, connection: socket.socket) -> None:
        self._selector.unregister(connection)
        self._idle.remove(connection)
        self._waiting.append(connection)

    def _close(self, connection: socket.socket) -> None:
        with suppress(KeyError):
            self._selector.unregister(connection)
        self._unobserved.discard(connection)
        connection.close()

    def _free_worker(self, observed: bool) -> Worker | None:
        for worker, serves_observed in self._workers.items():
            if not worker.connection and serves_observed == observed:
                return worker
        return self._start_worker(observed=observed) if len(self._workers) < limits.RESIDENT_WORKERS else None

    def _start_worker(self, *, observed: bool) -> Worker:
        worker = Worker(self._endpoint, self._settings)
        self._workers[worker] = observed
        self._on_input(worker.channel, partial(self._hear, worker))
        if observed and self._watched:
            with suppress(OSError):  # with no daemon, its events are spooled
                self._watched.send(b"%d\n" % worker.pid, socket.MSG_DONTWAIT)
        return worker

    def _hear(self, worker: Worker) -> None:
        """It gives back its connection, or has died."""
        said = b""
        with suppress(ConnectionError):
            said = worker.channel.recv(1)
        connection, worker.connection = worker.connection, None
        if not said or sum(not other.connection for other in self._workers) > _IDLE_WORKERS:
            self._remove(worker)
        if is_lost := not said and worker.busy_since:
            self._reporter.lost("a worker of the resident hook was killed, or took too long")
        if connection and (is_lost or said == FINISHED):
            self._close(connection)
        elif connection:
            self._await_request(connection)

    def _remove(self, worker: Worker) -> None:
        del self._workers[worker]
        self._selector.unregister(worker.channel)
        worker.channel.close()
        os.kill(worker.pid, signal.SIGKILL)
        os.waitpid(worker.pid, 0)


def _has_socket(process: int, inode: int) -> bool:
    with suppress(OSError):
        for descriptor in os.listdir(f"/proc/{process}/fd"):
            with suppress(OSError):
                if os.readlink(f"/proc/{process}/fd/{descriptor}") == f"socket:[{inode}]":
                    return True
    return False
