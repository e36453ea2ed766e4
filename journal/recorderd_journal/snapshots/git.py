"""Runs git so that nothing of a project's can run with it. `subprocess` takes longer to import than git to start."""

from __future__ import annotations

import os

from recorderd_format.errors import RecorderdError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from io import BufferedRandom

SYSTEM_FOLDERS = ("/usr/bin", "/usr/local/bin", "/bin")

_NO_CODE = ("-c", "core.fsmonitor=", "-c", "core.hooksPath=/dev/null")
_ALWAYS = {
    "LC_ALL": "C",
    "GIT_ALLOW_PROTOCOL": "",  # a partial clone would fetch, by a command that its configuration names
    "GIT_NO_REPLACE_OBJECTS": "1",
    **dict.fromkeys(("GIT_TRACE2", "GIT_TRACE2_EVENT", "GIT_TRACE2_PERF"), "0"),
}


class GitError(RecorderdError):
    """git is missing, or has failed."""


def find_git() -> str:
    """The system's if there is one, since a project can set `PATH`."""
    for folder in (*SYSTEM_FOLDERS, *os.environ.get("PATH", "").split(os.pathsep)):
        if folder.startswith("/") and os.access(path := f"{folder}/git", os.X_OK):
            return path
    raise GitError("git is not installed")


class Git:
    """Starts in `folder`, with `environment` and nothing of this process's."""

    def __init__(self, folder: str, environment: dict[str, str], *options: str) -> None:
        self._command = [find_git(), "-C", folder, *_NO_CODE, *options]
        self._environment = _ALWAYS | environment
        self.warnings: list[bytes] = []  # of the latest command

    def __call__(self, *arguments: str | bytes, given: bytes = b"", may_fail: bool = False) -> bytes:
        """What it printed. With `may_fail`, that is all that is known of a failure."""
        with _memory_file() as stdin, _memory_file() as stdout, _memory_file() as stderr:
            stdin.write(given)
            stdin.seek(0)
            streams = [(os.POSIX_SPAWN_DUP2, file.fileno(), n) for n, file in enumerate((stdin, stdout, stderr))]
            command = [*self._command, *arguments]
            process = os.posix_spawn(command[0], command, self._environment, file_actions=streams)
            failed = os.waitpid(process, 0)[1]
            stderr.seek(0)
            self.warnings = stderr.read().splitlines()
            if failed and not may_fail:
                errors = [line for line in self.warnings if not line.startswith((b"warning: ", b"hint: "))]
                said = b"".join(errors[:1]).decode(errors="replace")
                raise GitError(f"git failed: {said or 'it was stopped'}")
            stdout.seek(0)
            return stdout.read()

    def line(self, *arguments: str | bytes, given: bytes = b"", may_fail: bool = False) -> str:
        return os.fsdecode(self(*arguments, given=given, may_fail=may_fail).removesuffix(b"\n"))

    def entries(self, *arguments: str | bytes, given: bytes = b"", may_fail: bool = False) -> list[bytes]:
        """Of a command with `-z`."""
        return self(*arguments, given=given, may_fail=may_fail).split(b"\0")[:-1]


def _memory_file() -> BufferedRandom:
    return open(os.memfd_create("git"), "r+b")
