"""What the observer of a `recorderd run` is told: how to know the runtime and the hook, and what is the hook's own."""

import os
import socket
import sys
import tempfile
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path

import msgspec

from recorderd.daemon.config import Config
from recorderd.install.runtimes.base import hook_packages, own_python_commands
from recorderd_boundary.actors import Cast
from recorderd_boundary.kernel import shield
from recorderd_boundary.launch import Channels, ObservedCommand, ObservedProcess
from recorderd_boundary.observer import Setup
from recorderd_boundary.seccomp import Refused
from recorderd_format.errors import BadData
from recorderd_format.observations import Surroundings, Welcome
from recorderd_hook import choices
from recorderd_hook.runtimes import settings_file
from recorderd_hook.user_environment import runtime_in
from recorderd_journal.snapshots.git import GitError, find_git
from recorderd_journal.snapshots.taking import worker_command

_HOMES = {".claude": "claude-code", ".codex": "codex", ".gemini": "gemini"}


class Observing:
    """Make it before the daemon is forked. The spool has no name, and the connection no address, so the command can
    reach neither.
    """

    def __init__(
        self, config: Config, scratch: Path, journals: list[Path], gateway: str | None, resident: str | None
    ) -> None:
        shield()
        self._log = config.folder.log
        self.connection, self.daemon_end = socket.socketpair()
        self._spool = tempfile.TemporaryFile(dir=scratch)
        self.spool = Path(f"/proc/self/fd/{self._spool.fileno()}")
        self.surroundings = Surroundings(
            hook_paths=tuple(os.path.realpath(path) for path in (scratch, *journals)),
            cwd=os.getcwd(),
            homes={
                name: os.path.realpath(os.path.dirname(settings_file(runtime, "user")))
                for name, runtime in _HOMES.items()
            },
            gateway=gateway,
            resident=resident,
        )

    def start(
        self, argv: list[str], environment: dict[str, str], mask: Collection[int], notify: Callable[[str], None]
    ) -> ObservedProcess:
        with self.connection, open(self._log, "ab", opener=lambda path, flags: os.open(path, flags, 0o600)) as log:
            with self.connection.makefile("rb") as reader:
                if not (welcome := reader.readline()):
                    raise Refused(f"the recorder did not start (see {self._log})")
            folders = [os.path.realpath(folder) for folder in sys.path]
            setup = Setup(msgspec.json.decode(welcome, type=Welcome), cast(), hook_code(), folders)
            channels = Channels(self.connection, self._spool.fileno(), log.fileno())
            return ObservedProcess(ObservedCommand(argv, environment, mask), setup, channels, notify)


def cast() -> Cast:
    commands, git = [], ""
    with suppress(GitError):
        git = os.path.realpath(find_git())
    with suppress(BadData):  # no hook is installed
        commands = own_python_commands()
    hooks = [list(map(os.fsencode, words)) for words in commands]
    return Cast(runtime_in, hooks, list(map(os.fsencode, worker_command()[1:])), os.fsencode(git))


def hook_code() -> list[str]:
    """Its Python, its packages, and what `install` has kept for it."""
    paths = sys.prefix, sys.base_prefix, *map(str, hook_packages()), choices.user_file(os.environ)
    return list(map(os.path.realpath, paths))
