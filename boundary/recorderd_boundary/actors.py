"""Tells the runtime's own process, our hook and a tool's processes apart, by nothing that a tool can just claim."""

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from recorderd_boundary import helpers, plugin, procfs, ps
from recorderd_boundary.calls import Sighting
from recorderd_boundary.kernel import Memory
from recorderd_boundary.view import AT_FDCWD, PathView
from recorderd_format.observations import Actor, Surroundings

# These choose the code of a Python that is started; the second kind, unless it is started with -I.
_LOADER_VARIABLES = (b"LD_", b"GCONV_PATH=", b"OPENSSL_")
_PYTHON_VARIABLES = (b"PYTHON", b"__PYVENV", b"HOME=")
_MOST_KNOWN = 256  # before those that have gone are dropped


class InstalledHook(NamedTuple):
    commands: list[list[bytes]]
    code: list[str]  # as in `Setup`
    folders: list[str]
    snapshot_options: list[bytes]


@dataclass(frozen=True)
class Cast:
    """How the runtime and the hook are known."""

    is_runtime: Callable[[list[bytes]], object] = lambda _: False  # by a program and its arguments
    hook_commands: list[list[bytes]] = field(default_factory=list)  # each begins with the path of its Python
    # The hook's helper that takes a snapshot, after its Python and before its journal and project; and its git.
    snapshot_options: list[bytes] = field(default_factory=list)
    git: bytes = b""
    find_hook: Callable[[PathView, int], InstalledHook | None] = lambda *_: None  # another, once the first program runs

    def knows_runtime(self, thread: int) -> bool:
        """Whether it is Claude Code, Codex CLI or Gemini CLI, and not just any command."""
        words = procfs.arguments(thread) or [b""]
        return bool(self.is_runtime(words) or self.is_runtime([procfs.program(thread), *words[1:]]))


@dataclass
class _Known:
    started: bytes
    actor: Actor
    may_hand_over: bool = True
    is_fork: bool = False  # of a hook, and yet to start a program of its own
    snapshots: Literal["", "helper", "git"] = ""


class Actors:
    """The first process is the runtime. Until its work begins, it may hand that on to a runtime that it starts itself,
    as a wrapper script does, and as Codex CLI and Gemini CLI do. A hook is a process that runs our hook's code and
    no other. A helper fetches plugins or updates: a runtime starts it with no shell between, as it never does a call's
    command, and all that it starts is one too. All others are tools.
    """

    def __init__(
        self,
        first: int,
        cast: Cast,
        view: PathView,
        memory: Memory,
        around: Surroundings,
        found_hook: Callable[[InstalledHook], None],
    ) -> None:
        self._found_hook = found_hook
        self._cast, self._view, self._memory, self._around = cast, view, memory, around
        self._environment = frozenset(procfs.environment(first))
        self._launcher: tuple[int, bytes] | None = first, procfs.read(first, "auxv")
        self._hook_commands: list[list[bytes]] = []
        self._hook_programs: dict[bytes, list[list[bytes]]] = {}
        self._add_hook(first, cast.hook_commands)
        self._known = {first: _Known(procfs.started(first), "runtime")}
        self._helpers: set[int] = set()  # those that a runtime has started itself
        self._starting: dict[int, tuple[int, bytes]] = {}  # by process: the thread in `execve`, and its `auxv` before
        self.threads: dict[int, tuple[int, Actor]] = {}  # a cache, of each one's process and what that is

    def of(self, thread: int) -> tuple[int, Actor]:
        """The thread's process, and what that is."""
        status = procfs.read(thread, "status")
        process = int(procfs.field(status, b"Tgid")[0])
        known = self._current(process)
        if self._launcher and self._launcher[0] == process and procfs.read(thread, "auxv") != self._launcher[1]:
            # Its program has started, with the variables that a sandbox's launcher chose.
            self._environment, self._launcher = frozenset(procfs.environment(process)), None
            if hook := self._cast.find_hook(self._view, process):
                self._add_hook(process, hook.commands)
                self._cast = replace(self._cast, snapshot_options=hook.snapshot_options)
                self._found_hook(hook)
        if (starting := self._starting.get(process)) and (not known or known.is_fork):
            fork, known = known, None
            self._known.pop(process, None)
            with suppress(PermissionError):
                if procfs.read(thread, "auxv") != starting[1]:  # which a failed `execve` leaves as it was
                    known = self._admit(process, status, fork) or self._admit_helper(process, status, starting[1])
        elif not known:
            known = self._admit_fork(process, status)
        if starting and thread in (starting[0], process):
            self._starting.pop(process, None)
        found = process, known.actor if known else "tool"
        self.threads[thread] = found
        return found

    def starts_program(self, thread: int, process: int) -> None:
        """The new program is looked at when its loader opens the first file, before any code of its own has run."""
        self._starting[process] = thread, procfs.read(thread, "auxv")
        self.threads.pop(thread, None)
        self.threads.pop(process, None)

    def is_hook_start(self, thread: int, program: bytes, arguments: int) -> bool:
        """Whether an `execve`, with `argv` at that address, starts the hook's script, or its Python as the hook."""
        commands = self._hook_programs.get(program, ())
        return any(_is_script(command) or self._begins_with(thread, arguments, command) for command in commands)

    def _begins_with(self, thread: int, arguments: int, command: list[bytes]) -> bool:
        for index, word in enumerate(command):
            address = int.from_bytes(self._memory.read(thread, arguments + 8 * index, 8), "little") if arguments else 0
            if not address or self._memory.string(thread, address) != word:
                return False
        return True

    def is_snapshot_work(self, process: int, sighting: Sighting) -> bool:
        """Whether a hook's process is only reading for a snapshot, which takes in all the project and git's settings.

        What it writes is judged as ever.
        """
        known = self._known.get(process)
        if not (known and known.snapshots and isinstance(sighting, tuple)):
            return False
        return sighting[0] == "read" or sighting[:2] == ("exec", self._cast.git)

    def hook_is_at_work(self) -> bool:
        for process, known in list(self._known.items()):
            with suppress(OSError):
                if known.actor == "hook" and procfs.started(process) == known.started:
                    if procfs.stat(process)[0] != b"Z":
                        return True
        return False

    def shows_no_environment(self, thread: int) -> bool:
        """Whether it is the system's own `ps` or `grep`, with no code added, and asked to show no variable but PATH."""
        only_lists_processes = (
            procfs.program(thread) in ps.PROGRAMS
            and ps.shows_no_environment(procfs.arguments(thread)[1:])
            and not any(entry.startswith(ps.VARIABLES) for entry in procfs.environment(thread))
        )
        return (only_lists_processes or plugin.greps_only_path(thread)) and self._has_no_code_added(thread)

    def is_helpers_login(self, thread: int, sighting: Sighting) -> bool:
        """Whether a helper is the system's own `ssh`, using its own files to fetch. Its host is judged as ever."""
        return (
            isinstance(sighting, tuple)
            and procfs.program(thread) in helpers.SSH_PROGRAMS
            and helpers.is_sshs_own(*sighting[:2], procfs.environment(thread))
            and helpers.ssh_only_fetches(procfs.arguments(thread))
            and self._has_no_code_added(thread)
        )

    def _has_no_code_added(self, thread: int) -> bool:
        return (
            self._environment.issuperset(one for one in procfs.environment(thread) if one.startswith(_LOADER_VARIABLES))
            and procfs.field(procfs.read(thread, "status"), b"TracerPid") == [b"0"]
            and not self._view.has_own_mounts(thread)
        )

    def work_begins(self) -> None:
        """From now on, what a runtime starts is a tool, even another runtime."""
        for process, known in list(self._known.items()):
            with suppress(OSError):
                if known.may_hand_over and (words := procfs.arguments(process)) and self._cast.is_runtime(words):
                    known.may_hand_over = False

    def expire(self) -> None:
        """Call this more often than the kernel can use a process id again."""
        self.threads.clear()
        self._helpers -= {process for process in list(self._helpers) if not os.path.exists(f"/proc/{process}")}
        for process in list(self._starting):
            if not os.path.exists(f"/proc/{process}"):
                self._starting.pop(process, None)

    def _add_hook(self, process: int, commands: list[list[bytes]]) -> None:
        self._hook_commands += commands
        for command in commands:
            if found := self._view.resolve(process, AT_FDCWD, command[1 if _is_script(command) else 0], True):
                self._hook_programs.setdefault(found[0], []).append(command)

    def _current(self, process: int) -> _Known | None:
        if known := self._known.get(process):
            with suppress(OSError):
                if procfs.started(process) == known.started:
                    return known
            del self._known[process]
        return None

    def _admit_fork(self, process: int, status: bytes) -> _Known | None:
        """A hook's child has the hook's own `auxv`. One that was there before its parent became a hook has not."""
        above = int(procfs.field(status, b"PPid")[0])
        parent = self._known.get(above)
        if not parent or parent.actor != "hook" or not self._current(above):
            return None
        with suppress(OSError):
            if procfs.program(above) != self._cast.git and procfs.read(process, "auxv") == procfs.read(above, "auxv"):
                return self._remember(process, "hook", is_fork=True, snapshots=parent.snapshots)
        return None

    def _admit(self, process: int, status: bytes, fork: _Known | None) -> _Known | None:
        words = procfs.arguments(process)
        if not words or procfs.field(status, b"TracerPid") != [b"0"]:
            return None
        if fork and procfs.program(process) == self._cast.git:  # the helper that prunes snapshots has one too
            return self._remember(process, "hook", snapshots="git" if fork.snapshots else "")
        if fork and fork.snapshots:
            return None
        if fork and self._is_snapshot_helper(words):
            return self._remember(process, "hook", snapshots="helper")
        actor: Actor = "hook"
        if self._is_hook(process, words):
            self.work_begins()
        elif not (parent := self._current(int(procfs.field(status, b"PPid")[0]))):
            return None
        elif parent.actor == "runtime" and parent.may_hand_over and self._is_runtime(process, words):
            actor = "runtime"
        elif parent.actor != "hook" or words[1:2] not in ([b"-I"], [b"-s"]):  # the hook's own helpers
            return None
        return self._remember(process, actor)

    def _admit_helper(self, process: int, status: bytes, auxv_before: bytes) -> _Known | None:
        """A shell that ends by becoming its last command had an `auxv` of its own before, and not the runtime's."""
        above = int(procfs.field(status, b"PPid")[0])
        with suppress(OSError):
            if (parent := self._current(above)) and parent.actor == "runtime":
                words = procfs.arguments(process)
                if not (words and helpers.is_helper(words) and auxv_before == procfs.read(above, "auxv")):
                    return None
                if not self._cast.knows_runtime(above):
                    return None
                self._helpers.add(process)
                return self._remember(process, "helper")
            while self._helpers and above > 1:  # a subshell between them has started no program, and is not known
                if known := self._current(above):
                    return self._remember(process, "helper") if known.actor == "helper" else None
                above = int(procfs.field(procfs.read(above, "status"), b"PPid")[0])
        return None

    def _remember(
        self, process: int, actor: Actor, *, is_fork: bool = False, snapshots: Literal["", "helper", "git"] = ""
    ) -> _Known:
        if len(self._known) >= _MOST_KNOWN:
            for other in list(self._known):
                self._current(other)
        known = self._known[process] = _Known(procfs.started(process), actor, actor == "runtime", is_fork, snapshots)
        return known

    def _is_snapshot_helper(self, words: list[bytes]) -> bool:
        """Of this project, into this run's journal: a tool can start the hook with other folders."""
        options, around = self._cast.snapshot_options, self._around
        if not options or words[1 : len(options) + 1] != options or len(words) < len(options) + 3:
            return False
        journal, project = map(os.fsdecode, words[len(options) + 1 : len(options) + 3])
        return any(_is_in(journal, own) for own in around.hook_paths) and _is_in(project, around.root or "/")

    def _is_hook(self, process: int, words: list[bytes]) -> bool:
        if not any(words[: len(command)] == command for command in self._hook_commands):
            return False
        python = self._view.resolve(process, AT_FDCWD, words[0], True)
        choosing = _LOADER_VARIABLES if words[1] == b"-I" else _LOADER_VARIABLES + _PYTHON_VARIABLES
        return (
            python == (procfs.program(process), True)
            and not self._view.has_own_mounts(process)
            and self._environment.issuperset(
                entry for entry in procfs.environment(process) if entry.startswith(choosing)
            )
        )

    def _is_runtime(self, process: int, words: list[bytes]) -> bool:
        return bool(self._cast.is_runtime(words) and self._cast.is_runtime([procfs.program(process), *words[1:]]))


def _is_script(command: list[bytes]) -> bool:
    """Whether the kernel makes this command from the script's first line."""
    return not command[1].startswith(b"-")


def _is_in(path: str, folder: str) -> bool:
    return f"{path}/".startswith(folder.rstrip("/") + "/")
