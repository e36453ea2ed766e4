"""The steps of a record that is still being written, each checked as it comes."""

import time
from collections.abc import Callable

from recorderd.audit.verify.demands import Demands
from recorderd.audit.verify.failure import Failure
from recorderd.audit.verify.gates import check_lines, split_record
from recorderd.audit.verify.reading import LineBlocks, Readable
from recorderd.audit.verify.summary import Summary
from recorderd.audit.verify.timeline import CallMatcher, Step

_POLL_SECONDS = 0.1
_QUIET_SECONDS = 2.5  # after the end, for stragglers and the last statements


class _GrowingFile:
    """Waits at the end of a file, until that is the end of a closed session."""

    def __init__(self, file: Readable) -> None:
        self._file = file
        self.closed = False

    def read(self, size: int) -> bytes:
        quiet = 0.0
        while not (data := self._file.read(size)) and not (self.closed and quiet >= _QUIET_SECONDS):
            time.sleep(_POLL_SECONDS)
            quiet += _POLL_SECONDS
        return data


def follow(path: str, demands: Demands, on_step: Callable[[Step], None]) -> Failure | None:
    """`on_step` sees each line: a call when it is asked, and its outcome as a step of its own.

    Returns once the session is closed, or with the failure of a line, which is not shown.
    """
    with open(path, "rb", buffering=0) as file:
        growing = _GrowingFile(file)
        header, batches = split_record(LineBlocks(growing))
        summary, matcher = Summary(header), CallMatcher(lambda _: None)
        for batch in batches:
            failure, steps = check_lines(header, demands, batch)
            lines = [line for line in steps if not failure or line.seq < (failure.line or 0)]
            summary.add_lines(lines)
            growing.closed = summary.closed
            for line in lines:
                matcher.add([line])
                on_step(line)
            if failure:
                return failure
    return None
