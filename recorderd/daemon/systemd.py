"""Socket activation and readiness, as sd_listen_fds(3) and sd_notify(3) describe them."""

import os
import socket
from contextlib import suppress

_FIRST_DESCRIPTOR = 3


def passed_sockets() -> list[socket.socket]:
    count = int(os.environ.get("LISTEN_FDS", 0)) if os.environ.get("LISTEN_PID") == str(os.getpid()) else 0
    return [socket.socket(fileno=_FIRST_DESCRIPTOR + n) for n in range(count)]


def activated_sockets() -> dict[str, socket.socket]:
    """`control` if one has that name, and `events` for the one that has any other."""
    names = os.environ.get("LISTEN_FDNAMES", "").split(":")
    return {"control" if names[n : n + 1] == ["control"] else "events": each for n, each in enumerate(passed_sockets())}


def notify(state: str) -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
            manager.sendto(state.encode(), socket.MSG_DONTWAIT, "\0" + address[1:] if address[0] == "@" else address)


def watchdog_seconds() -> float | None:
    """How often the manager wants to hear from us, with a margin."""
    microseconds = int(os.environ.get("WATCHDOG_USEC", 0))
    return microseconds / 3e6 if microseconds else None
