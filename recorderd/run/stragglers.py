"""Finds the processes that may still use one of a run's ports after its command has ended."""

import os
from pathlib import Path


def users_of(mark: str) -> list[int]:
    return [process for process in map(int, filter(str.isdigit, os.listdir("/proc"))) if has(process, mark)]


def has(process: int, mark: str) -> bool:
    """In its environment or its arguments. Another user's environment cannot be read, so that process has not."""
    try:
        said = [Path(f"/proc/{process}/{part}").read_bytes() for part in ("environ", "cmdline")]
    except OSError:
        return False
    return any(os.fsencode(mark) in part for part in said)
