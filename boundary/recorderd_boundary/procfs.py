"""What /proc says of a process. Each function raises `OSError` if the process has gone or may not be read."""

import os
from contextlib import suppress


def read(thread: int, name: str) -> bytes:
    descriptor = os.open(f"/proc/{thread}/{name}", os.O_RDONLY)
    try:
        return b"".join(iter(lambda: os.read(descriptor, 65536), b""))
    finally:
        os.close(descriptor)


def field(text: bytes, name: bytes) -> list[bytes]:
    """The words of one line, but the first, of `status` or of an `fdinfo` file."""
    return text.partition(b"\n" + name + b":")[2].partition(b"\n")[0].split()


def stat(thread: int) -> list[bytes]:
    """The fields of `stat` from the third, the state, on."""
    return read(thread, "stat").rpartition(b")")[2].split()


def started(process: int) -> bytes:
    """Tells a process from a later one with the same id."""
    return stat(process)[19]


def program(thread: int) -> bytes:
    return os.readlink(b"/proc/%d/exe" % thread)


def arguments(thread: int) -> list[bytes]:
    return read(thread, "cmdline").split(b"\0")[:-1]


def environment(thread: int) -> list[bytes]:
    return read(thread, "environ").split(b"\0")[:-1]


def descendants(ancestor: int) -> dict[int, str]:
    """The name of each that is alive, by its id."""
    children: dict[int, list[tuple[int, bytes, bytes]]] = {}
    for process in map(int, filter(str.isdigit, os.listdir("/proc"))):
        with suppress(OSError):
            before, _, after = read(process, "stat").rpartition(b")")
            state, parent = after.split()[:2]
            children.setdefault(int(parent), []).append((process, before.partition(b"(")[2], state))
    found, waiting = {}, [ancestor]
    while waiting:
        for process, name, state in children.pop(waiting.pop(), ()):
            waiting.append(process)
            if state != b"Z":
                found[process] = os.fsdecode(name)
    return found
