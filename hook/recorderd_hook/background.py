"""Keeps events in their order where Claude Code has gone on without waiting for a hook.

It starts each hook as its own child, and the kernel lists children in the order of their start. So a hook can see
those before it that are still at work, even one whose Python has not yet run a line, and no file has to be kept.
"""

import os
import time

from recorderd_hook.choices import contents

SWITCH = "--background"  # among the arguments of such a hook, and of the shell that starts it
_SHORTEST_PAUSE = 0.0002


def wait_for_earlier_hooks(seconds: float) -> None:
    """Or until `seconds` have passed: being out of order is better than being lost."""
    started, parent, own = time.monotonic(), os.getppid(), b"%d" % os.getpid()
    children = _read(f"/proc/{parent}/task/{parent}/children").split()
    for child in children[: children.index(own)] if own in children else ():
        while _is_at_work(int(child)) and (waited := time.monotonic() - started) < seconds:
            time.sleep(_SHORTEST_PAUSE + waited / 16)


def _is_at_work(process: int) -> bool:
    if command := _read(f"/proc/{process}/cmdline"):
        return f"\0{SWITCH}\0".encode() in command and b"\0--via=" in command
    # It has no arguments once it has ended, nor for a moment while the shell becomes Python.
    return _read(f"/proc/{process}/stat").rpartition(b")")[2][:2] not in (b"", b" Z")


def _read(path: str) -> bytes:
    try:
        return contents(path)
    except OSError:
        return b""
