"""The daemon's throughput: alone, with ML-DSA, with a witness, with large admissions, and from 1 to 1,000 sessions."""

import json
import statistics
from collections.abc import Iterator
from pathlib import Path

from bench import load
from bench.harness import ROOT, Row
from recorderd_format.lines import parse_time
from tests.support.daemon import Daemon, lines_of
from tests.support.processes import Processes
from tests.support.witness import Witness

SESSIONS = (1, 2, 4, 8, 16, 32, 100, 300, 1000)
CURVE = ROOT / "build/load.json"  # for bench/plot.py
_ROUNDS = 3


def _rate(daemon: Daemon, events: int, sessions: int = 32) -> tuple[float, list[float]]:
    return load.drive([daemon.socket] * sessions, events, lambda client, _: f"s{sessions}-{client}")


def rows(folder: Path) -> Iterator[Row]:
    with Processes() as processes:
        witness = Witness(processes, folder / "witness")
        patterns = [f"packages/p{number}/**/*.py" for number in range(999)] + ["src/**"]
        plain = Daemon(processes, folder, name="plain", policy=load.POLICY)
        twice = Daemon(processes, folder, name="twice", policy=load.POLICY, env={"HIVE_PQ": "1"})
        seen = Daemon(processes, folder, name="seen", policy=load.POLICY, env={"HIVE_WITNESS_URL": witness.url})
        wide = Daemon(processes, folder, name="wide", policy={**load.POLICY, "paths": patterns})

        # In turns, so that a slow spell of the disk hits figure and floor alike.
        rounds = [
            (
                load.signing_floor(folder),
                _rate(plain, 30_000)[0],
                _rate(seen, 30_000)[0],
                _rate(wide, 30_000)[0],
                load.signing_floor(folder, pq=True, sync=False),
                _rate(twice, 6_000)[0],
            )
            for _ in range(_ROUNDS)
        ]
        floor, alone, witnessed, widely, pq_floor, with_pq = map(statistics.median, zip(*rounds, strict=True))
        seen.stop()
        yield Row("Daemon, 32 sessions, durable", alone, "/s", "a loop of sign + fdatasync", floor, at_least=2)
        yield Row("The same, with ML-DSA", with_pq, "/s", "a loop of both signatures", pq_floor, at_least=0.8)
        yield Row("The same, with a witness", witnessed, "/s", "without", alone, at_least=0.7)
        yield Row("Longest wait of a call for its statement", _longest_lag(seen), "ms", "limit", 1000, at_most=1)
        yield Row(
            "Disk for a line with ML-DSA",
            _per_line(twice.record("s32-0")),
            "B",
            "without",
            _per_line(plain.record("s32-0")),
        )
        statements = seen.records / "s32-0.witness.jsonl"
        yield Row("Disk for a statement", _per_line(statements), "B", "a line", _per_line(seen.record("s32-0")))
        yield Row("32 sessions, 1,000 patterns", widely, "/s", "one pattern", alone)

        curve = []
        for sessions in SESSIONS:
            _rate(plain, sessions, sessions)
            rate, waits = _rate(plain, 10_000 if sessions < 8 else 20_000, sessions)
            curve.append([sessions, rate, load.percentile(waits, 0.5) * 1000, load.percentile(waits, 0.99) * 1000])
            if sessions in (1, 1000):
                yield Row(f"Daemon, {sessions:,} at once", rate, "/s", "a loop of sign + fdatasync", floor)
        CURVE.write_text(json.dumps({"floor": floor, "points": curve}))


def _per_line(path: Path) -> float:
    return path.stat().st_size / path.read_bytes().count(b"\n")


def _longest_lag(daemon: Daemon) -> float:
    longest = 0
    for record in daemon.all_records():
        statements = iter(lines_of(record.with_suffix(".witness.jsonl")))
        covered = seen_at = 0
        for line in lines_of(record):
            while covered <= line["seq"]:
                statement = next(statements)
                covered, seen_at = statement["count"], parse_time(statement["witnessed_at"])
            longest = max(longest, seen_at - parse_time(line["t"]))
    return longest
