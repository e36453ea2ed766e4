"""How many observations the daemon takes, and what a hook waits meanwhile."""

import multiprocessing
import os
import time
from collections.abc import Iterator
from pathlib import Path

from bench import load
from bench.harness import Row, timed
from recorderd.control import Control
from recorderd_format.observations import COVERAGE, Batch, Observation, Sensor, encode
from tests.support.daemon import Daemon, Wire, message
from tests.support.processes import Processes

POLICY = {"tools": ["*"], "paths": ["**", "!**/.env"], "boundary": {"read": ["/usr/**"], "write": ["/tmp/**"]}}
NEEDED = 30_000  # a second: what one observer can produce
_BATCH, _BATCHES = 1000, 150


def _flood(control: Path, pause: float) -> None:
    paths = [f"packages/p{n % 40}/src/module_{n}.py" for n in range(_BATCH)]
    seen = [Observation("read", path, at_ms=10**12 + n) for n, path in enumerate(paths)]
    with Wire(control) as wire:
        wire.ask({"op": "observe", "name": "box"})
        started = time.monotonic()
        for number in range(_BATCHES):
            time.sleep(max(0, started + number * pause - time.monotonic()))
            wire.socket.sendall(encode(Batch(Sensor("bench", COVERAGE), os.urandom(8).hex(), seen)))
            while "forget" in (answer := wire.answer()):
                pass
            assert answer["ok"], answer


def _waits(socket: str, seconds: float) -> list[float]:
    waits, end = [], time.monotonic() + seconds
    with Wire(socket) as wire:
        while time.monotonic() < end:
            waits.append(timed(lambda: wire.ask(message("PreToolUse", paths=["a.py"]))))
            time.sleep(0.01)
    return sorted(waits)


def rows(folder: Path) -> Iterator[Row]:
    with Processes() as processes:
        daemon = Daemon(processes, folder)
        socket = Control(daemon.control).open("box", admission=POLICY, root="/work")["socket"]
        quiet = _waits(socket, 2)
        rate = _BATCH * _BATCHES / timed(lambda: _flood(daemon.control, 0))
        yield Row("Observations in batches of 1,000, durable", rate, "/s", "needed", NEEDED, at_least=1)
        sensor = multiprocessing.Process(target=_flood, args=(daemon.control, _BATCH / NEEDED))
        sensor.start()
        busy = _waits(socket, _BATCH * _BATCHES / NEEDED)
        sensor.join()
        figure, base = (load.percentile(waits, 0.99) * 1000 for waits in (busy, quiet))
        yield Row("An event's answer beside 30,000 observations a second, p99", figure, "ms", "without", base)
