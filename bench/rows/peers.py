"""Beside the obsigna SDK, which signs and stores a chain of receipts in the agent's own process."""

import itertools
import json
import subprocess
from collections.abc import Iterator
from pathlib import Path

import recorderd
from bench import load
from bench.harness import HOOK, RECORDERD, ROOT, Row, medians, peers, process, timed
from tests.support.daemon import Daemon
from tests.support.processes import Processes

_PEER = "obsigna 0.16.0"
_LINES = 10_000


def rows(folder: Path) -> Iterator[Row]:
    obsigna = [peers() / "python", ROOT / "bench/peers/obsigna_receipts.py"]
    their_rate = float(subprocess.check_output([*obsigna, "write", folder / "chain", str(_LINES)]))
    with Processes() as processes:
        daemon = Daemon(processes, folder, policy=load.POLICY)
        rate, _ = load.drive([daemon.socket] * 32, 30_000, lambda client, _: f"s{client}")
        yield Row("Durable events, 32 sessions", rate, "/s", _PEER, their_rate, at_least=2)

        with recorderd.Session("api", socket=daemon.socket, hook_dir=daemon.hook_dir) as session:

            def calls() -> None:
                for number in range(_LINES // 2):
                    with session.tool("Read", {"file_path": f"src/{number}.py"}) as call:
                        call.result = "text"

            yield Row("Python API, one event at a time", _LINES / timed(calls), "/s", _PEER, their_rate, at_least=2)

        call = {"session_id": "hook", "hook_event_name": "PreToolUse", "tool_name": "Read", "tool_input": {}}
        fresh = (folder / f"one-{number}" for number in itertools.count())
        ours, theirs = medians(
            process([HOOK], json.dumps(call).encode(), daemon.hook_env),
            lambda: process([*obsigna, "write", next(fresh), "1"])(),
            times=15,
        )
        yield Row("A process that records one event", ours * 1000, "ms", _PEER, theirs * 1000, at_most=0.5)

        ours, theirs = medians(
            process([RECORDERD, "verify", daemon.record("api")]),
            process([*obsigna, "verify", folder / "chain"]),
            times=3,
        )
        yield Row(f"Checking {_LINES:,} events, whole process", ours, "s", _PEER, theirs, at_most=0.5)
