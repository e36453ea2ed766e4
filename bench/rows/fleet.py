"""The daemon at scale: a million events, start-up beside old records, and 1,000 sandboxes with one flooding."""

import multiprocessing
import os
import socket
import statistics
import time
from collections.abc import Iterator
from pathlib import Path

from bench import load
from bench.harness import Row, timed
from recorderd.control import Control
from tests.support.daemon import Daemon
from tests.support.processes import Processes, accepts, free_port


def rows(folder: Path) -> Iterator[Row]:
    with Processes() as processes:
        yield from _sandboxes(Daemon(processes, folder, name="fleet"))

        many = Daemon(processes, folder, name="many", policy=load.POLICY)
        rate, _ = load.drive([many.socket] * 64, 1_000_000, lambda _, number: f"s{number % 10_000}")
        yield Row(
            "A million events over 10,000 sessions", load.peak_mib(many.process.pid), "MiB", "limit", 150, at_most=1
        )
        yield Row("The same", rate, "/s", "a loop of sign + fdatasync", load.signing_floor(folder))

        dead = {"HIVE_WITNESS_URL": f"http://127.0.0.1:{free_port()}/v1/witness"}
        unheard = Daemon(processes, folder, name="unheard", policy=load.POLICY, env=dead)
        load.drive([unheard.socket] * 64, 100_000, lambda _, number: f"s{number}")
        yield Row(
            "100,000 sessions while the witness is down",
            load.peak_mib(unheard.process.pid),
            "MiB",
            "limit",
            150,
            at_most=1,
        )
        unheard.kill()

        long = Daemon(processes, folder, name="long", policy=load.POLICY)
        _fill(long, 1_000_000)
        empty = Daemon(processes, folder, name="empty", policy=load.POLICY)
        rounds = [
            [_first_answer(daemon, f"s{n}" if daemon is empty else "s0") for daemon in (empty, many, long)]
            for n in range(7)
        ]
        none, old, big = (statistics.median(column) * 1000 for column in zip(*rounds, strict=True))
        yield Row("Start and first answer, 10,000 old records", old, "ms", "with none", none, at_most=2)
        yield Row("The same, on a record of a million lines", big, "ms", "with none", none, at_most=2)


def _fill(daemon: Daemon, lines: int) -> None:
    with load.connect(daemon.socket) as connection, connection.makefile("rb") as answers:
        for start in range(0, lines, 200):
            connection.sendall(b"".join(load.call("s0", number) for number in range(start, start + 200)))
            for _ in range(200):
                answers.readline()


def _first_answer(daemon: Daemon, session: str) -> float:
    daemon.stop()
    started = time.perf_counter()
    daemon.spawn()
    while not accepts(daemon.socket):
        time.sleep(0.001)
    daemon.send("PreToolUse", session)
    return time.perf_counter() - started


def _sandboxes(daemon: Daemon) -> Iterator[Row]:
    control, sockets = Control(daemon.control), []
    bare = load.peak_mib(daemon.process.pid)
    opening = timed(
        lambda: sockets.extend(control.open(f"box{n}", admission=load.POLICY)["socket"] for n in range(1000))
    )
    _acknowledgements(sockets[1:])
    calm, flooded = [], []
    for _ in range(3):
        calm += _acknowledgements(sockets[1:])
        flood = multiprocessing.get_context("fork").Process(target=_flood, args=[sockets[0]])
        flood.start()
        flooded += _acknowledgements(sockets[1:])
        flood.kill()
        flood.join()
    with_flood, without = (load.percentile(waits, 0.99) * 1000 for waits in (flooded, calm))
    yield Row("99th percentile of 999 sandboxes while one floods", with_flood, "ms", "no flood", without, at_most=5)
    yield Row("Daemon with 1,000 active sandboxes", load.peak_mib(daemon.process.pid), "MiB", "with none", bare)
    closing = timed(lambda: [control.close(f"box{n}") for n in range(1, 101)])
    yield Row("Closing a sandbox", closing * 10, "ms", "opening one", opening)
    daemon.stop()


def _acknowledgements(sockets: list[str]) -> list[float]:
    """About 1,000 events a second, each on a new connection, as hooks send them."""
    waits = []
    for number, path in enumerate(sockets * 2):
        started = time.perf_counter()
        with load.connect(path) as connection:
            connection.sendall(load.call("job", number))
            if b'"ok":true' not in connection.recv(4096):
                raise RuntimeError("a sandbox was refused")
        waits.append(time.perf_counter() - started)
        time.sleep(0.0007)
    return waits


def _flood(path: str) -> None:
    """As much as the socket takes, on 32 connections, each event in a new session: that costs the daemon most."""
    connections = [load.connect(path) for _ in range(32)]
    while True:
        for connection in connections:
            burst = b"".join(load.call(os.urandom(8).hex(), number) for number in range(20))
            try:
                connection.send(burst, socket.MSG_DONTWAIT)
            except BlockingIOError:
                pass
            try:
                connection.recv(1 << 20, socket.MSG_DONTWAIT)
            except BlockingIOError:
                pass
        time.sleep(0.01)
