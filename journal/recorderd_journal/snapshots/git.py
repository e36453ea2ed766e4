"""Runs git so that nothing of a project's can run with it. `subprocess` takes longer to import than git to start."""

from __future__ import annotations

import os
import select

from recorderd_format.errors import RecorderdError

SYSTEM_FOLDERS = ("/usr/bin", "/usr/local/bin", "/bin")

_PIPE_BYTES = 65536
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
        status, printed, warnings = _run([*self._command, *arguments], self._environment, given)
        self.warnings = warnings.splitlines()
        if status and not may_fail:
            errors = [line for line in self.warnings if not line.startswith((b"warning: ", b"hint: "))]
            said = b"".join(errors[:1]).decode(errors="replace")
            raise GitError(f"git failed: {said or 'it was stopped'}")
        return printed

    def line(self, *arguments: str | bytes, given: bytes = b"", may_fail: bool = False) -> str:
        return os.fsdecode(self(*arguments, given=given, may_fail=may_fail).removesuffix(b"\n"))

    def entries(self, *arguments: str | bytes, given: bytes = b"", may_fail: bool = False) -> list[bytes]:
        """Of a command with `-z`."""
        return self(*arguments, given=given, may_fail=may_fail).split(b"\0")[:-1]


def _run(command: list[str | bytes], environment: dict[str, str], given: bytes) -> tuple[int, bytes, bytes]:
    """The wait status, stdout and stderr. Through pipes, since conda's and uv's builds have no `os.memfd_create`."""
    (its_stdin, stdin), (stdout, its_stdout), (stderr, its_stderr) = os.pipe(), os.pipe(), os.pipe()
    its_ends, ours = (its_stdin, its_stdout, its_stderr), {stdin, stdout, stderr}
    try:
        try:
            streams = [(os.POSIX_SPAWN_DUP2, end, number) for number, end in enumerate(its_ends)]
            process = os.posix_spawn(command[0], command, environment, file_actions=streams)
        finally:
            for end in its_ends:
                os.close(end)
        os.set_blocking(stdin, False)
        unsent, ready = memoryview(given), select.poll()
        received: dict[int, list[bytes]] = {stdout: [], stderr: []}
        for end in ours:
            ready.register(end, select.POLLOUT if end == stdin else select.POLLIN)
        while ours:
            for end, _ in ready.poll():
                if end != stdin:
                    received[end].append(more := os.read(end, _PIPE_BYTES))
                    done = not more
                else:
                    try:
                        done = not (unsent := unsent[os.write(end, unsent) :])
                    except BrokenPipeError:  # its status says why
                        done = True
                if done:
                    ready.unregister(end)
                    ours.remove(end)
                    os.close(end)
        return os.waitpid(process, 0)[1], b"".join(received[stdout]), b"".join(received[stderr])
    finally:
        for end in ours:
            os.close(end)
