"""An honest fleet under a seeded plan of trouble, and the strict check of all its records."""

import asyncio
import json
import os
import random
import shutil
import sys
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path
from typing import Any

from bench.load import POLICY
from recorderd_format.lines import parse_time
from tests.support import RECORDERD, run
from tests.support.authority import AuthorityServer
from tests.support.daemon import Daemon, lines_of, message
from tests.support.processes import Processes
from tests.support.relay import Relay
from tests.support.witness import Witness

_OUTAGES = (503, "hang", (503, 30), "reset", (429, 5), 404)
_POLICIES = (POLICY, {**POLICY, "purpose": "Mend the scales."})


@dataclass(frozen=True)
class Outcome:
    records: int
    passed: int  # 0 if the folder as a whole fails, as for a missing record
    tokens: int  # requests to the authority
    seconds: float
    longest_lag: float  # from a line to its statement


class Fleet:
    """One daemon, with a relay in front of its witness and its authority."""

    def __init__(self, stack: ExitStack, folder: Path, steady_witness: bool) -> None:
        processes = stack.enter_context(Processes())
        self.witness, self.authority = (
            Witness(processes, folder / "witness"),
            AuthorityServer(processes, folder / "tsa"),
        )
        self.to_witness, self.to_authority = (stack.enter_context(Relay(p.url)) for p in (self.witness, self.authority))
        witness_url = self.witness.url if steady_witness else self.to_witness.url
        env = {"HIVE_WITNESS_URL": witness_url, "HIVE_TSA_URL": self.to_authority.url}
        self.daemon = Daemon(processes, folder, policy=POLICY, env=env)
        self._first_key = shutil.copy(self.daemon.key_json, folder / "first-key.json")
        self._folder, self._started = folder, time.monotonic()
        self._next_policy = cycle(reversed(_POLICIES))
        self._connections = asyncio.Semaphore(200)

    async def send(self, event: str, session: str, number: int) -> None:
        """Until it is recorded, as a hook and its spool would."""
        sent = message(event, session, paths=["src/till.py"], id=f"{number:016x}")
        while True:
            with suppress(OSError, ValueError):
                async with self._connections:
                    reader, writer = await asyncio.open_unix_connection(self.daemon.socket)
                    try:
                        writer.write(json.dumps(sent).encode() + b"\n")
                        if json.loads(await reader.readline())["ok"]:
                            return
                    finally:
                        writer.close()
            sent["late"] = True
            await asyncio.sleep(0.5)

    async def session(self, name: str, start: float, calls: int, gap: float) -> None:
        await asyncio.sleep(start)
        events = "SessionStart", "UserPromptSubmit", *("PreToolUse", "PostToolUse") * calls, "Stop", "SessionEnd"
        for number, event in enumerate(events):
            await self.send(event, name, number)
            await asyncio.sleep(gap)

    def crash(self) -> None:
        self.daemon.kill()
        self.daemon.start()

    def rotate(self) -> None:
        run(RECORDERD, "keys", "rotate", "--dir", self.daemon.data).check_returncode()

    def change_policy(self) -> None:
        self.daemon.admit(next(self._next_policy))
        self.daemon.restart()

    def check(self) -> Outcome:
        self.daemon.stop()
        seconds, witness = time.monotonic() - self._started, self.witness
        pins = ["--key", self._first_key, "--follow-successions", self.daemon.key_json, "--witness-key", witness.key]
        pins += ["--ca-file", self.authority.root_pem, "--ask-witness", witness.url, "--witness-token", witness.token]
        for number, policy in enumerate(_POLICIES):
            (path := self._folder / f"policy-{number}.json").write_text(json.dumps(policy))
            pins += ["--admission", path]
        done = run(RECORDERD, "verify", self.daemon.records, "--strict", "--json", *pins, timeout=900)
        if done.returncode == 2:
            raise RuntimeError(done.stderr)
        *verdicts, totals = map(json.loads, done.stdout.splitlines())
        failed = [f"{one['file']}: {one['first_failure']['why']}" for one in verdicts if not one["ok"]]
        of_folder = [*totals["missing"], *totals["forks"], *totals["unanswered"]]
        if failed or of_folder:
            gates = Counter(failure["gate"] for one in verdicts for failure in one["failures"])
            load = f"failures by gate: {dict(gates)}; load {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores"
            print(load, *failed[:5], *of_folder[:5], sep="\n", file=sys.stderr)
        passed = len(verdicts) - len(failed) if (totals["ok"] or failed) and not of_folder else 0
        lag = max(lag for record in self.daemon.all_records() for lag in _lags(record))
        return Outcome(len(verdicts), passed, len(self.to_authority.asked), seconds, lag)


def _lags(record: Path) -> Iterator[float]:
    statements = lines_of(record.with_suffix(".witness.jsonl"))
    for line in lines_of(record):
        if seen := [parse_time(one["witnessed_at"]) for one in statements if one["count"] > line["seq"]]:
            yield (min(seen) - parse_time(line["t"])) / 1000


@contextmanager
def _fleet(folder: Path, *, steady_witness: bool = False) -> Iterator[Fleet]:
    folder.mkdir()
    with ExitStack() as stack:
        yield Fleet(stack, folder, steady_witness)


def _run(*work: Awaitable[None]) -> None:
    async def together() -> None:
        await asyncio.gather(*work)

    asyncio.run(together())


def burst(folder: Path, sessions: int, *, delay: float = 0, rate: float | None = None) -> Outcome:
    """Sessions that all start together, while the authority is slow or rate-limited."""
    with _fleet(folder, steady_witness=True) as fleet:
        fleet.to_authority.delay = delay
        fleet.to_authority.limit(rate)
        _run(*(fleet.session(f"s{number}", 0, 1, 0) for number in range(sessions)))
        return fleet.check()


def soak(folder: Path, sessions: int, seconds: float, seed: int, longest: float = 8) -> Outcome:
    """Sessions of up to 15 s start over `seconds`, and a trouble lasts up to `longest`. The seed fixes the plan."""
    dice = random.Random(seed)
    with _fleet(folder) as fleet:
        plans = [
            (fleet.to_witness, _troubles(dice, seconds, longest, 100)),
            (fleet.to_authority, _troubles(dice, seconds, longest, 1)),
        ]
        outage_ends = [at + length for _, plan in plans for at, length, kind, _ in plan if kind == "away"]
        changes = [fleet.daemon.restart, fleet.crash, fleet.rotate, fleet.change_policy] * max(1, round(seconds / 50))
        dice.shuffle(changes)
        times = [(number + dice.random()) * seconds / len(changes) for number in range(len(changes))]
        longest_gap = min(1.2, seconds / 25)
        _run(
            *(_trouble(relay, plan) for relay, plan in plans),
            _change(fleet, list(zip(times, changes, strict=True)), outage_ends),
            *(
                fleet.session(f"s{number}", dice.uniform(0, seconds), dice.randint(1, 4), dice.uniform(0, longest_gap))
                for number in range(sessions)
            ),
        )
        return fleet.check()


Trouble = tuple[float, float, str, Any]  # when, for how long, which kind, and its degree


def _troubles(dice: random.Random, seconds: float, longest: float, rate: float) -> list[Trouble]:
    outages, plan, at = cycle(dice.sample(_OUTAGES, len(_OUTAGES))), [], dice.uniform(0, 3)
    for kind in cycle(("away", "slow", "away", "limited")):
        if at > seconds:
            break
        degree = next(outages) if kind == "away" else dice.uniform(0.2, 0.8) if kind == "slow" else rate
        plan.append((at, length := longest * min(1, dice.uniform(0.5, 1.5)), kind, degree))
        at += length + dice.uniform(2, 4)
    return plan


async def _trouble(relay: Relay, plan: list[Trouble]) -> None:
    started = time.monotonic()
    for at, length, kind, degree in plan:
        await asyncio.sleep(started + at - time.monotonic())
        relay.away(length if kind == "away" else 0, degree)
        relay.delay = degree if kind == "slow" else 0
        relay.limit(degree if kind == "limited" else None)
        await asyncio.sleep(length)
        relay.delay = 0
        relay.limit(None)


async def _change(fleet: Fleet, plan: list[tuple[float, Callable[[], None]]], outage_ends: list[float]) -> None:
    started = time.monotonic()
    for at, change in plan:
        await asyncio.sleep(started + at - time.monotonic())
        # A daemon that is still starting when an outage ends would add its own absence to the party's.
        while change == fleet.crash and any(end - 4 < time.monotonic() - started < end + 2 for end in outage_ends):
            await asyncio.sleep(0.1)
        await asyncio.to_thread(change)
