"""Runs git so that nothing of a project's can run with it. `subprocess` takes longer to import than git to start."""

from __future__ import annotations

import errno
import os
import select

from recorderd_format.errors import RecorderdError

SYSTEM_FOLDERS = ("/usr/bin", "/usr/local/bin", "/bin")
EMPTY_TREE = "4b825dc642cb6eb9a060e54bf8d69288fbee4904"
CLOSED_FOLDER = b"warning: could not open directory '"

_FAULTS = tuple(
    f": {os.strerror(number)}".encode()
    for number in (errno.EIO, errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.ENOMEM, errno.EMFILE, errno.ENFILE)
)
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


class GitInterrupted(GitError):
    """It was killed, or the machine failed it. That says nothing about the repository, so it never counts as a no."""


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
        """What it printed. With `may_fail`, that is all that is known of a failure, unless it was interrupted."""
        status, printed, warnings = _run([*self._command, *arguments], self._environment, given)
        self.warnings = warnings.splitlines()
        # After some of these git goes on as if a file were missing or unchanged, and exits 0.
        faults = [line for line in self.warnings if line.endswith(_FAULTS) and not line.startswith(CLOSED_FOLDER)]
        if faults or os.WIFSIGNALED(status):
            raise GitInterrupted(_failure(faults))
        if status and not may_fail:
            raise GitError(_failure([line for line in self.warnings if not line.startswith((b"warning: ", b"hint: "))]))
        return printed

    def line(self, *arguments: str | bytes, given: bytes = b"", may_fail: bool = False) -> str:
        return os.fsdecode(self(*arguments, given=given, may_fail=may_fail).removesuffix(b"\n"))

    def entries(self, *arguments: str | bytes, given: bytes = b"", may_fail: bool = False) -> list[bytes]:
        """Of a command with `-z`."""
        return self(*arguments, given=given, may_fail=may_fail).split(b"\0")[:-1]


def _failure(errors: list[bytes]) -> str:
    return f"git failed: {errors[0].decode(errors='replace') if errors else 'it was stopped'}"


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
