"""What benchmarks share. Each is a module `bench/rows/NAME.py` with `rows(folder)`, which yields `Row`s."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
RECORDERD = Path(sys.executable).with_name("recorderd")
HOOK = Path(sys.executable).with_name("recorderd-hook")
BARE_PYTHON = (sys.executable, "-c", "pass")

Command = Sequence[str | Path]


@dataclass(frozen=True)
class Row:
    """A figure, what it is measured against, and the target for the first divided by the second."""

    work: str
    figure: float
    unit: str
    against: str
    base: float
    at_most: float | None = None
    at_least: float | None = None

    @property
    def ratio(self) -> float:
        return self.figure / self.base

    @property
    def met(self) -> bool:
        return (self.at_least or 0) <= self.ratio <= (self.at_most or float("inf"))


def timed(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def medians(*works: Callable[[], object], times: int) -> list[float]:
    """Median seconds of each piece of work. They take turns, so that a noisy moment hits all alike."""
    rounds = [[timed(work) for work in works] for _ in range(times + 1)][1:]
    return [statistics.median(column) for column in zip(*rounds, strict=True)]


def process(
    command: Command, stdin: bytes = b"", env: Mapping[str, str] | None = None, status: int = 0
) -> Callable[[], None]:
    """Work that runs a whole process, which must end with `status`."""
    environment = {**os.environ, **(env or {})}

    def work() -> None:
        done = subprocess.run(
            command, input=stdin, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, check=False
        )
        if done.returncode != status:
            raise RuntimeError(f"{command} exited {done.returncode}: {done.stderr.decode()}")

    return work


def measured(command: Command) -> tuple[float, float, int]:
    """Its seconds, the most MiB that any one of its processes held, and its exit status."""
    # Measured from a small parent, because a child's peak starts at its parent's.
    measure = (
        "import resource, sys; from subprocess import DEVNULL, run; from time import perf_counter as now; at = now();"
        "status = run(sys.argv[1:], stdout=DEVNULL, stderr=DEVNULL).returncode;"
        "print(now() - at, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, status)"
    )
    seconds, kib, status = subprocess.check_output([sys.executable, "-c", measure, *command]).split()
    return float(seconds), int(kib) / 1024, int(status)


def peak_mib(command: Command) -> float:
    return measured(command)[1]


def peers() -> Path:
    """The `bin` folder of an environment that holds the peers, made on first use."""
    environment = ROOT / "build/peers"
    wanted = ["hiveloom==1.3.0", "obsigna==0.16.0", "detect-secrets==1.5.0", "claude-tap==0.1.146"]
    if not (ready := environment / " ".join(wanted)).exists():
        subprocess.run([sys.executable, "-m", "venv", environment], check=True)
        subprocess.run([environment / "bin/pip", "install", "-q", *wanted], check=True)
        ready.touch()
    return environment / "bin"
