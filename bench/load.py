"""Clients that keep a daemon busy, cheaply enough that the daemon is what gets measured."""

import json
import os
import select
import socket
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from recorderd_format.signing import PqSigningKey, SigningKey

POLICY = {"purpose": "Mend the till.", "tools": ["Read", "Edit", "Bash"], "paths": ["src/**"], "hosts": ["*.example"]}

_CALL = {
    "session_id": "%s",
    "id": "%024x",
    "desc": {
        "event": "PreToolUse",
        "prompt_id": "dafa9c6f-00cc-4af3-b38d-fbc1629ac75b",
        "permission_mode": "acceptEdits",
        "fp_cwd": "c" * 64,
        "tool": {"name": "Read", "use_id": "toolu_%024d"},
        "fp": {"input": "f" * 64},
        "bytes": {"input": 43},
    },
    "touched": {"paths": ["src/till/module_%d.py"], "hosts": []},
}
_TEMPLATE = json.dumps(_CALL, separators=(",", ":")).encode() + b"\n"


def call(session: str, number: int) -> bytes:
    return _TEMPLATE % (session.encode(), number, number, number)


def connect(path: str | Path) -> socket.socket:
    connection = socket.socket(socket.AF_UNIX)
    connection.connect(str(path))
    return connection


def drive(paths: Sequence[str | Path], events: int, session: Callable[[int, int], str]) -> tuple[float, list[float]]:
    """One client on each path, each with one event under way. Returns events a second, and each one's seconds."""
    clients = {(connection := connect(path)).fileno(): (index, connection) for index, path in enumerate(paths)}
    sent_at: dict[int, float] = {}
    waits: list[float] = []
    sent, clock = 0, time.perf_counter
    with select.epoll() as ready:
        started = clock()
        for descriptor, (index, connection) in clients.items():
            ready.register(descriptor, select.EPOLLIN)
            sent_at[descriptor] = clock()
            connection.sendall(call(session(index, sent), sent))
            sent += 1
        while len(waits) < sent:
            for descriptor, _ in ready.poll():
                index, connection = clients[descriptor]
                if not (answer := connection.recv(4096)).startswith(b'{"ok":true'):
                    raise RuntimeError(f"the daemon answered {answer!r}")
                now = clock()
                waits.append(now - sent_at[descriptor])
                if sent < events:
                    sent_at[descriptor] = now
                    connection.sendall(call(session(index, sent), sent))
                    sent += 1
        rate = sent / (clock() - started)
    for _, connection in clients.values():
        connection.close()
    return rate, waits


def percentile(waits: list[float], share: float) -> float:
    return sorted(waits)[int(share * (len(waits) - 1))]


def signing_floor(folder: Path, *, pq: bool = False, sync: bool = True, times: int = 3000) -> float:
    """Rounds a second of a bare loop that signs a line's worth of bytes and, if asked to, appends and syncs them."""
    keys = [SigningKey(os.urandom(32)), *([PqSigningKey(os.urandom(32))] if pq else [])]
    with (folder / "floor").open("wb", buffering=0) as file:
        started = time.perf_counter()
        for number in range(times):
            line = call("floor", number) + bytes(300)
            for key in keys:
                key.sign(line)
            if sync:
                file.write(line)
                os.fdatasync(file.fileno())
        return times / (time.perf_counter() - started)


def peak_mib(process_id: int) -> float:
    return int(Path(f"/proc/{process_id}/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024
