"""Starts a command under the observer, as if it had been started directly.

    supervisor ── observer ─┬─ command ── …
                            └─ keeper

The observer is the command's parent and adopts its orphans, since Yama lets a process read its descendants alone. If
it dies, the supervisor adopts them all.
"""

import gc
import json
import os
import select
import signal
import socket
import threading
import time
import traceback
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, NamedTuple, NoReturn

from recorderd_boundary import kernel, procfs, seccomp
from recorderd_boundary.keeper import close_all_but
from recorderd_boundary.observer import Observer, Setup
from recorderd_boundary.seccomp import Refused
from recorderd_durable.outbox import Outbox

_HOOK_GRACE_SECONDS = 15  # for the helpers that finish a snapshot or prune; well within `_FINISH_SECONDS`
_GRACE_SECONDS = 1  # for processes that end with the command
_SILENT_SECONDS = 5  # before an observer that does not tell of the command's end is killed
_FINISH_SECONDS = 30
_MESSAGE_BYTES = 65536


class ObservedCommand(NamedTuple):
    argv: list[str]
    environment: Mapping[str, str]
    signal_mask: Collection[int]
    prepare: Callable[[], None] = lambda: None  # runs in the command's process, before the filter
    dies_with_supervisor: bool = False  # as if the SIGKILL had been meant for it


class Channels(NamedTuple):
    """What the observer keeps open, out of the command's reach."""

    daemon: socket.socket | None  # its welcome has been read
    spool: int
    log: int
    reconnect: Callable[[], socket.socket | None] = lambda: None


class ObservedProcess:
    """The supervisor's side. It has one thread, blocks SIGCHLD, and calls `poll` at each, and twice a second.

    Raises `Refused`, or the `OSError` of `execve`. Either way the command has not run.
    """

    def __init__(
        self, command: ObservedCommand, setup: Setup, channels: Channels, notify: Callable[[str], None]
    ) -> None:
        seccomp.require_kernel()
        self._notify, self._others = notify, set(procfs.descendants(os.getpid()))
        self.returncode: int | None = None
        self._ended_at: float | None = None
        kernel.prctl(kernel.PR_SET_CHILD_SUBREAPER, 1)
        self._control, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._observer = os.fork()
        if not self._observer:
            _observe(command, setup, channels, theirs)
        theirs.close()
        self._observer_handle = kernel.pidfd_open(self._observer)
        started, handles = _receive(self._control)
        if "pid" not in started:
            raise Refused(started.get("refused", "the observer stopped as it started"))
        self.pid: int = started["pid"]
        self._handle = handles[0]
        self._keeper: int = started["keeper"]
        self._others |= {self._observer, self._keeper}
        while (message := _receive(self._control)[0]).get("notice"):
            notify(message["notice"])
        if number := message.get("errno"):
            self.finish()
            raise OSError(number, os.strerror(number))

    def send_signal(self, number: int) -> None:
        with suppress(ProcessLookupError):
            kernel.pidfd_send_signal(self._handle, number)

    def poll(self) -> int | None:
        while _is_ready(self._control) and (message := _receive(self._control)[0]):
            if "notice" in message:
                self._notify(message["notice"])
            self.returncode = message.get("status", self.returncode)
        with suppress(ChildProcessError):
            while (child := os.waitpid(-1, os.WNOHANG))[0]:
                if child[0] == self.pid and self.returncode is None:
                    self.returncode = os.waitstatus_to_exitcode(child[1])
        if self.returncode is None and _is_ready(self._handle):
            self._ended_at = self._ended_at or time.monotonic()
            if time.monotonic() > self._ended_at + _SILENT_SECONDS:
                self._kill_observer()
        return self.returncode

    def finish(self) -> dict[int, str]:
        """Waits for the observer to send its last. Returns the name of each process that lives on, by its id."""
        if not _is_ready(self._observer_handle, _FINISH_SECONDS):
            self._kill_observer()
            _is_ready(self._observer_handle, _SILENT_SECONDS)
        self.poll()
        alive = procfs.descendants(os.getpid())
        live_on = {pid: name for pid, name in alive.items() if pid not in self._others}
        if self._keeper in alive and not live_on:  # a container's first process may never collect it
            with suppress(ProcessLookupError):
                _is_ready(keeper := kernel.pidfd_open(self._keeper), _GRACE_SECONDS)
                os.close(keeper)
        self.poll()
        return live_on

    def _kill_observer(self) -> None:
        with suppress(ProcessLookupError):
            kernel.pidfd_send_signal(self._observer_handle, signal.SIGKILL)


def _observe(command: ObservedCommand, setup: Setup, channels: Channels, control: socket.socket) -> NoReturn:
    try:
        supervisor = kernel.pidfd_open(os.getppid())
        kernel.prctl(kernel.PR_SET_CHILD_SUBREAPER, 1)
        child, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        if not (process := os.fork()):
            child.close()
            _become(command, theirs)
        theirs.close()
        handle = kernel.pidfd_open(process)
        kept = [each.fileno() for each in (control, child, channels.daemon) if each]
        detach(channels.log, supervisor, handle, channels.spool, *kept)

        def tell(**message: object) -> None:
            with suppress(OSError):  # if the supervisor was killed, the command is still observed to its end
                _send(control, message)
                kernel.pidfd_send_signal(supervisor, signal.SIGCHLD)

        try:
            listener = _listener_of(process, child)
        except Refused as error:
            tell(refused=str(error))
            os._exit(1)
        outbox = Outbox(channels.spool, channels.daemon, channels.reconnect)
        observer = Observer(listener, setup, outbox, lambda text: tell(notice=text))
        with suppress(OSError):
            _send(control, {"pid": process, "keeper": observer.keeper.process}, handle)
        gc.freeze()  # what the supervisor had loaded need never be looked through
        observer.start()
        _send(child, {"go": True})
        tell(errno=_receive(child)[0].get("errno"))
        ended = os.eventfd(0)
        threading.Thread(target=_reap, args=(process, tell, ended), daemon=True).start()
        if command.dies_with_supervisor:
            threading.Thread(target=_kill_after, args=(supervisor, handle), daemon=True).start()
        observer.attend(lambda: _is_ready(ended), [ended])
        deadline = time.monotonic() + _HOOK_GRACE_SECONDS
        observer.attend(lambda: not observer.hook_is_at_work() or time.monotonic() > deadline, pause=0.005)
        deadline = time.monotonic() + _GRACE_SECONDS
        observer.attend(lambda: observer.is_deserted() or time.monotonic() > deadline, pause=0.005)
        observer.finish(some_live_on=not observer.is_deserted())
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(0)


def detach(log: int, *kept: int, name: bytes = b"recorderd-watch") -> None:
    """From the terminal and its signals, which are the command's."""
    os.setsid()
    os.chdir("/")
    kernel.prctl(kernel.PR_SET_NAME, name)
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    for standard, ours in enumerate((os.open(os.devnull, os.O_RDONLY), log, log)):
        os.dup2(ours, standard)
    close_all_but(0, 1, 2, *kept)


def _listener_of(process: int, child: socket.socket) -> int:
    message, descriptors = _receive(child)
    if not descriptors:
        raise Refused(message.get("refused", "the command's process ended before it had started"))
    try:
        kernel.Memory().read(process, id(None), 1)  # a fork has the same addresses
        os.readlink(f"/proc/{process}/root")
    except OSError as error:
        raise Refused(
            f"the observer may not read its child's memory ({error.strerror}): it needs /proc, a "
            "kernel.yama.ptrace_scope of 0 or 1, and process_vm_readv allowed in a container"
        ) from None
    return descriptors[0]


def _reap(command: int, tell: Callable[..., None], ended: int) -> None:
    """The command is collected only once its status is told, so that no moment of the observer's death loses it."""
    with suppress(ChildProcessError):
        while child := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOWAIT):
            if is_command := child.si_pid == command and not _is_ready(ended):
                tell(status=child.si_status if child.si_code == os.CLD_EXITED else -child.si_status)
            os.waitpid(child.si_pid, 0)
            if is_command:
                os.eventfd_write(ended, 1)


def _kill_after(supervisor: int, command: int) -> None:
    select.select([supervisor], [], [])
    with suppress(OSError):
        kernel.pidfd_send_signal(command, signal.SIGKILL)


def _become(command: ObservedCommand, observer: socket.socket) -> NoReturn:
    """Sending the listener is itself a call that waits for it, so a thread without the filter does that."""
    try:
        outcome: SimpleQueue[tuple[Mapping[str, object], list[int]]] = SimpleQueue()

        def send_outcome() -> None:
            message, descriptors = outcome.get()
            _send(observer, message, *descriptors)

        command.prepare()
        kernel.prctl(kernel.PR_SET_DUMPABLE, 1)
        sender = threading.Thread(target=send_outcome, daemon=True)
        sender.start()
        try:
            outcome.put(({}, [seccomp.install()]))
        except Refused as error:
            outcome.put(({"refused": str(error)}, []))
        sender.join()
        if observer.recv(_MESSAGE_BYTES):
            for number in (signal.SIGPIPE, signal.SIGXFSZ):  # which Python ignores
                signal.signal(number, signal.SIG_DFL)
            signal.pthread_sigmask(signal.SIG_SETMASK, command.signal_mask)
            os.execvpe(command.argv[0], command.argv, command.environment)
    except OSError as error:
        observer.send(json.dumps({"errno": error.errno}).encode())
    finally:
        os._exit(127)


def _send(channel: socket.socket, message: Mapping[str, object], *descriptors: int) -> None:
    socket.send_fds(channel, [json.dumps(message).encode()], descriptors)


def _receive(channel: socket.socket) -> tuple[dict[str, Any], list[int]]:
    """Empty once the other side has gone."""
    try:
        data, descriptors, _, _ = socket.recv_fds(channel, _MESSAGE_BYTES, 1)
    except ConnectionError:
        return {}, []
    return json.loads(data or b"{}"), descriptors


def _is_ready(source: int | socket.socket, seconds: float = 0) -> bool:
    return bool(select.select([source], [], [], seconds)[0])
