"""The hook's script, and whether it can start."""

import os

PROGRAM = "recorderd-hook"


def python_of(script: str) -> str:
    """The interpreter that a script's first line names, spaces and all; empty if that line is of another kind."""
    return python_in(_start_of(script))


def python_in(script: bytes) -> str:
    line = os.fsdecode(script.partition(b"\n")[0])
    name = line.rpartition("/")[2]
    return line[2:] if line.startswith("#!/") and name.startswith("python") and " " not in name else ""


def can_start(script: str) -> bool:
    """An upgrade of the system can take away the Python of a virtual environment, and leave its scripts."""
    return os.access(script, os.X_OK) and os.access(python_of(script).replace("\0", "") or script, os.X_OK)


def _start_of(path: str) -> bytes:
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as file:
            return file.read(4096) or b""
    except OSError:
        return b""
