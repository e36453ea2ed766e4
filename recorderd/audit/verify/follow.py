"""The steps of a record that is still being written, each checked as it comes."""

import time
from collections.abc import Callable

from recorderd.audit.verify.demands import Demands
from recorderd.audit.verify.failure import Failure
from recorderd.audit.verify.gates import check_lines, split_record
from recorderd.audit.verify.reading import LineBlocks
from recorderd.audit.verify.storage import FOLDERS
from recorderd.audit.verify.summary import Summary
from recorderd.audit.verify.timeline import CallMatcher, Step

_POLL_SECONDS = 0.1
_QUIET_SECONDS = 2.5  # after the end, for stragglers and the last statements


def follow(
    path: str, demands: Demands, on_step: Callable[[Step], None], on_idle: Callable[[], None] = lambda: None
) -> Failure | None:
    """`on_step` sees each line: a call when it is asked, and its outcome as a step of its own.

    Returns once the session is closed, or with the failure of a line, which is not shown.
    """
    closed = False

    def read_or_wait(size: int) -> bytes:
        quiet = 0.0
        while not (data := file.read(size)) and not (closed and quiet >= _QUIET_SECONDS):
            on_idle()
            time.sleep(_POLL_SECONDS)
            quiet += _POLL_SECONDS
        return data

    with FOLDERS.open(path) as file:
        header, batches = split_record(LineBlocks(read_or_wait))
        summary, matcher = Summary.of(header), CallMatcher(lambda _: None)
        for batch in batches:
            failure, steps = check_lines(header, demands, batch)
            lines = [line for line in steps if not failure or line.seq < (failure.line or 0)]
            summary.add_lines(lines)
            closed = summary.closed
            for line in lines:
                matcher.add([line])
                on_step(line)
            if failure:
                return failure
    return None
