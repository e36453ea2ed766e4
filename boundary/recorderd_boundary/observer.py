"""The observer of one listener, from wherever that came: reads each call, reports it, and lets it go on."""

import errno
import os
import select
import threading
import time
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from recorderd_boundary import procfs, syscalls
from recorderd_boundary.actors import Actors, Cast
from recorderd_boundary.calls import Reader, Sighting, WouldBlock
from recorderd_boundary.file_calls import FileCalls
from recorderd_boundary.keeper import Keeper
from recorderd_boundary.kernel import Memory
from recorderd_boundary.own_files import OwnFiles
from recorderd_boundary.program_calls import ProgramCalls
from recorderd_boundary.reporter import ObservationReporter, text_of
from recorderd_boundary.seccomp import FIRST_ARGUMENT, Listener, Notification
from recorderd_boundary.socket_calls import SocketCalls
from recorderd_boundary.view import PathView, Unresolved
from recorderd_durable.outbox import Outbox
from recorderd_format.observations import Actor, Observation, Welcome

ANY_PROGRAM = b""  # for `starts_at`: an OCI runtime starts no other program under the filter first
_TICK_SECONDS = 0.25
_DRAIN_SECONDS = 10
_GAP = Observation("read", unseen="gap")
_UNREADABLE = Observation("read", unseen="unreadable")
_FOREIGN = Observation("exec", unseen="abi")


@dataclass(frozen=True)
class Setup:
    welcome: Welcome
    cast: Cast = field(default_factory=Cast)
    hook_code: Sequence[str] = ()  # real paths that a hook may read unrecorded, with all below them
    hook_folders: Sequence[str] = ()  # and folders that it may list, as Python does those of `sys.path`
    # A sandbox's launcher goes unobserved until it starts this program, given as a path or as its last part.
    # The view and the first process are those of that moment. None observes from the first call.
    starts_at: bytes | None = None


class Observer:
    def __init__(self, descriptor: int, setup: Setup, outbox: Outbox, notify: Callable[[str], None]) -> None:
        """Forks the keeper, so call this while the process has one thread. The first call is the runtime's."""
        self._listener = Listener(descriptor)
        self.keeper = Keeper(self._listener)
        self._setup, self._outbox, self._notify = setup, outbox, notify
        self._reporter = ObservationReporter(setup.welcome, outbox, setup.hook_code, setup.hook_folders, setup.cast)
        self._memory = Memory()
        self._architecture = syscalls.ARCHITECTURES[os.uname().machine]
        self._begun = False
        self._unobserved = 0
        self._next_tick = 0.0

    def start(self) -> None:
        threading.Thread(target=self._serve, daemon=True).start()

    def attend(self, until: Callable[[], bool], wake: Sequence[int] = (), pause: float = _TICK_SECONDS) -> None:
        """Does all but the calls. `until` is asked after each pause, and when one of `wake` can be read."""
        while not until():
            connection = self._outbox.connection
            select.select([*wake, connection.fileno()] if connection else wake, [], [], pause)
            if is_tick := time.monotonic() >= self._next_tick:
                self._next_tick = time.monotonic() + _TICK_SECONDS
                self._tick()
            if self._reporter.exchange(flush=is_tick) and self._begun:
                self._actors.work_begins()

    def is_deserted(self) -> bool:
        return self._listener.is_deserted()

    def hook_is_at_work(self) -> bool:
        """Its helpers may outlive the command, to finish a snapshot or to prune."""
        return self._begun and self._actors.hook_is_at_work()

    def finish(self, *, some_live_on: bool) -> None:
        """This process must exit next, so that the keeper takes over."""
        self._tick(at_end=True)
        if some_live_on:
            self._reporter.report(_GAP)
        if not self._begun:
            self._reporter.report(Observation("exec", unseen="launcher"))
            if self._setup.starts_at:
                self._notify(f"{os.fsdecode(self._setup.starts_at)} was never seen to start, so nothing was observed")
        self._reporter.finish(_DRAIN_SECONDS)

    def _tick(self, *, at_end: bool = False) -> None:
        if (unobserved := self.keeper.unobserved()) != self._unobserved:
            self._unobserved = unobserved
            self._reporter.report(_GAP)
            if self._begun:
                self._view.shared = False  # one of those calls may have been a mount
        if self._begun:
            self._actors.expire()
            for connection in self._sockets.lookups.unexplained(at_end=at_end):
                self._reporter.report(connection)

    def _serve(self) -> None:
        try:
            if first := self._await_start():
                self._read_calls(first)
        except BaseException:
            traceback.print_exc()
            os._exit(1)

    def _await_start(self) -> Notification | None:
        while not self._listener.is_deserted():
            if call := self._listener.receive():
                if self._is_start(call):
                    self._begin(call[1])
                    return call
                self._listener.resume(call[0])
        return None

    def _is_start(self, call: Notification) -> bool:
        if (wanted := self._setup.starts_at) is None:
            return True
        if call[2:4] != (self._architecture.numbers["execve"], self._architecture.audit):
            return False
        try:
            path = self._memory.string(call[1], call[FIRST_ARGUMENT])
        except OSError:
            return False
        return wanted in (ANY_PROGRAM, path, os.path.basename(path))

    def _begin(self, thread: int) -> None:
        process = int(procfs.field(procfs.read(thread, "status"), b"Tgid")[0])
        self._view = view = PathView(thread)
        around = self._setup.welcome.surroundings
        self._actors = Actors(process, self._setup.cast, view, self._memory, around, self._reporter.add_hook)
        own = self._reporter.own_files = OwnFiles(view, around.hook_paths)
        files = FileCalls(view, self._memory, self._actors.shows_no_environment, own)
        self._programs = ProgramCalls(view, files, self._actors, self._notify)
        self._sockets = SocketCalls(view, self._memory, process, self._reporter.connects)
        readers = files.readers() | self._programs.readers() | self._sockets.readers()
        self._readers: dict[int, Reader] = {
            number: readers[name] for name, number in self._architecture.numbers.items()
        }
        self._begun = True

    def _read_calls(self, first: Notification) -> None:
        """Each call of the agent waits for one turn of this loop."""
        listener, report, seen = self._listener, self._reporter.report, self._reporter.seen
        threads, readers, native = self._actors.threads, self._readers, self._architecture.audit
        call: Notification | None = first
        while call or not listener.is_deserted():
            if call:
                call_id, thread, number, architecture = call[:FIRST_ARGUMENT]
                by: Actor = "tool"
                try:
                    process, by = threads.get(thread) or self._actors.of(thread)
                    if architecture == native and number < syscalls.X32_BIT:
                        reader = readers.get(number)  # another's filter may send more
                        sightings = reader(thread, process, call[FIRST_ARGUMENT:]) if reader else ()
                    else:
                        sightings = (_FOREIGN,)
                    for sighting in sightings:
                        if by == "hook" and self._actors.is_snapshot_work(process, sighting):
                            continue
                        if by == "helper" and self._actors.is_helpers_login(thread, sighting):
                            continue
                        if (sighting, by) not in seen and listener.still_waits(call_id):
                            report(sighting, by, thread)
                except WouldBlock:
                    listener.resume(call_id, errno.EAGAIN)
                    call = listener.receive()
                    continue
                except (OSError, Unresolved) as error:
                    for sighting in self._unreadable(error) if listener.still_waits(call_id) else ():
                        if (sighting, by) not in seen:
                            report(sighting, by)
                listener.resume(call_id)
            call = listener.receive()

    def _unreadable(self, error: Exception) -> Sequence[Sighting]:
        programs = self._programs.unreadable if isinstance(error, PermissionError) else ()
        return [Observation("read", text_of(path) or None, unseen="unreadable") for path in programs] or [_UNREADABLE]
