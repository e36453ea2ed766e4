"""The processes that may be writing to a project, by which a background command is told from somebody else's editor."""

import os
import time

_OURS = (b"recorderd-hook", b"recorderd_hook", b"recorderd_journal.")  # in a command line
_STARTED_FIELD = 19  # of /proc/PID/stat, counted from the one after the name
_SLACK = 1_000_000  # the kernel stamps files by a coarse clock


def started_in(root: str, since: int) -> list[list[int]] | None:
    """The earliest and latest time at which each began, for those since then. All times are in microseconds.

    A process counts if it works in `root`, or names it among its arguments or variables, as what a shell started there
    does. None if that cannot be known.
    """
    if not os.path.exists("/proc/self/stat"):
        return None
    booted = (time.time_ns() - time.clock_gettime_ns(time.CLOCK_BOOTTIME)) // 1000
    tick, found = 1_000_000 // os.sysconf("SC_CLK_TCK"), set()
    for process in [f"/proc/{name}" for name in os.listdir("/proc") if name.isdigit()]:
        try:
            # Its folder is no older than it is, which spares reading most.
            if os.stat(process).st_ctime_ns // 1000 >= since - _SLACK:
                started = booted + tick * int(_read(f"{process}/stat").rpartition(b")")[2].split()[_STARTED_FIELD])
                if started + tick >= since and _is_about(process, os.fsencode(root)):
                    found.add(started)
        except (OSError, IndexError):  # it has ended, or is another user's
            continue
    return [[started, started + tick] for started in sorted(found)]


def _is_about(process: str, root: bytes) -> bool:
    words = _read(f"{process}/cmdline")
    if any(mark in words for mark in _OURS):
        return False
    told = b"\0".join([words, os.readlink(os.fsencode(f"{process}/cwd")), _read(f"{process}/environ"), b""])
    return any(root + end in told for end in (b"\0", b"/", b":"))


def _read(path: str) -> bytes:
    with open(path, "rb", buffering=0) as file:
        return file.read()
