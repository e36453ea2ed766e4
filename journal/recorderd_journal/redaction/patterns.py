"""Runs the user's regular expressions in a worker process, which the kernel ends when its time is up.

Nothing can stop a match in this process: `re` holds the interpreter's lock, and often does not look at signals.
"""

from __future__ import annotations

import marshal
import os
import sys

from recorderd_format import limits
from recorderd_journal.redaction import Unfinished

TYPE_CHECKING = False
if TYPE_CHECKING:
    from recorderd_journal.redaction.text import Span

_PROGRAM = """
import marshal, re, sys, _signal
_signal.signal(_signal.SIGPROF, _signal.SIG_DFL)
_signal.pthread_sigmask(_signal.SIG_UNBLOCK, [_signal.SIGPROF])
read, out = sys.stdin.buffer.read, sys.stdout.buffer
while size := read(8):
    patterns, texts, seconds = marshal.loads(read(int.from_bytes(size)))
    compiled = [re.compile(pattern, re.IGNORECASE) for pattern in patterns]
    _signal.setitimer(_signal.ITIMER_PROF, seconds)
    found = [[m.span() for each in compiled for m in each.finditer(text) if m.group()] for text in texts]
    _signal.setitimer(_signal.ITIMER_PROF, 0)
    answer = marshal.dumps(found)
    out.write(len(answer).to_bytes(8) + answer)
    out.flush()
"""


class _Worker:
    """It exits when its input closes, so it never outlives this process by more than one match."""

    def __init__(self) -> None:
        (their_input, requests), (answers, their_output) = os.pipe(), os.pipe()
        self._requests, self._answers = open(requests, "wb", 0), open(answers, "rb", 0)
        actions = [
            (os.POSIX_SPAWN_DUP2, their_input, 0),
            (os.POSIX_SPAWN_DUP2, their_output, 1),
            (os.POSIX_SPAWN_OPEN, 2, os.devnull, os.O_WRONLY, 0),
        ]
        try:
            command = [sys.executable, "-I", "-S", "-c", _PROGRAM]
            self._pid = os.posix_spawn(sys.executable, command, os.environ, file_actions=actions, setpgroup=0)
        finally:
            os.close(their_input)
            os.close(their_output)

    def ask(self, request: bytes) -> list[list[Span]]:
        unsent = memoryview(len(request).to_bytes(8) + request)
        while unsent:
            unsent = unsent[self._requests.write(unsent) :]
        found: list[list[Span]] = marshal.loads(self._read(int.from_bytes(self._read(8))))
        return found

    def _read(self, size: int) -> bytearray:
        data = bytearray()
        while len(data) < size:
            if not (more := self._answers.read(min(size - len(data), 1 << 16))):
                raise EOFError
            data += more
        return data

    def close(self) -> None:
        self._requests.close()
        self._answers.close()

    __del__ = close

    def is_running(self) -> bool:
        """In a forked process it is not ours to use, and counts as gone."""
        try:
            return os.waitpid(self._pid, os.WNOHANG)[0] == 0
        except ChildProcessError:
            return False

    def end(self) -> None:
        self.close()
        if self.is_running():
            os.kill(self._pid, 9)
            try:
                os.waitpid(self._pid, 0)
            except ChildProcessError:  # the program reaps its children itself
                pass


_idle: list[_Worker] = []


def _take_worker() -> _Worker:
    while True:
        try:
            worker = _idle.pop()
        except IndexError:
            return _Worker()
        if worker.is_running():
            return worker


def matches(patterns: list[str], texts: list[str]) -> list[list[Span]]:
    """For each text, where any of the patterns matches. Safe for threads."""
    seconds = limits.JOURNAL_PATTERN_SECONDS * max(1, len(patterns) * sum(map(len, texts)) / limits.MIB)
    worker = None
    try:
        worker = _take_worker()
        found = worker.ask(marshal.dumps((patterns, texts, seconds)))
        _idle.append(worker)
        worker = None
    except EOFError:
        raise Unfinished(f"the redaction patterns took more than {seconds:.1f} s") from None
    except OSError as error:
        raise Unfinished(f"the redaction patterns could not be run: {error.strerror}") from None
    finally:
        if worker:
            worker.end()
    return found
