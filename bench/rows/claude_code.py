"""The time that recording adds to a tool call of the real runtimes, and the resident hook's answer by itself."""

import json
import os
import shlex
import statistics
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from bench.harness import RECORDERD, ROOT, Row, medians
from bench.rows.api import CALLS, INPUT, RESULT, sign_and_sync
from recorderd.run.resident.requests import ANSWER
from recorderd_durable.linefile import LineFile
from tests.deployed.base import RELEASED
from tests.install import sessions
from tests.support.daemon import lines_of
from tests.support.machine import PROJECT, Machine
from tests.support.processes import Processes
from tests.support.resident import ResidentRun, stand_in

_WARM_UP = 5  # calls that are not counted
_CLAUDE_CALLS = 120
_OTHER_CALLS = 20  # at its 30th turn, Gemini CLI asks the model whether it is in a loop
_COMMAND_HOOKS = "--settings", json.dumps({"sandbox": {"enabled": False}})  # any word on the sandbox keeps them


def rows(folder: Path) -> Iterator[Row]:
    yield _answer(folder)
    try:
        machine = Machine(folder)
    except pytest.skip.Exception as reason:
        print(f"The rows of the real runtimes are skipped: that {reason}", file=sys.stderr)
        return
    with machine:
        paths = [f"project/{number}.txt" for number in range(_WARM_UP + _CLAUDE_CALLS)]
        for path in paths:
            machine.write(path, f"a line of {path}\n" * 10)
        files = [f"{PROJECT}/{Path(path).name}" for path in paths]
        run = [str(RECORDERD), "run", "--", *sessions.claude("calls")]
        reads = [("Read", {"file_path": file}) for file in files]
        added = _added_ms(machine, "claude", reads, resident=run, command=[*run, *_COMMAND_HOOKS])
        work = "Time added to a tool call of Claude Code"
        yield Row(f"{work}, under `run`", added["resident"], "ms", "command hooks", added["command"], at_most=0.2)
        yield Row(f"{work}, installed", added["installed"], "ms", "version 0.1.0", added["released"], at_most=0.67)
        files = files[: _WARM_UP + _OTHER_CALLS]
        for runtime, title, calls in (
            ("codex", "Codex CLI", [sessions.exec_command(f"cat {file}", login=False) for file in files]),
            ("gemini", "Gemini CLI", [("read_file", {"file_path": file}) for file in files]),
        ):
            added = _added_ms(machine, runtime, calls)
            yield Row(f"The same of {title}", added["installed"], "ms", "version 0.1.0", added["released"])


def _answer(folder: Path) -> Row:
    call = {"session_id": "s", "cwd": str(folder), "tool_name": "Read", "tool_input": INPUT}
    with Processes() as processes, LineFile(folder / "floor") as file:
        run = ResidentRun(processes, stand_in(folder), env={"HOME": folder}, cwd=folder)
        requests = [
            run.request({**call, "tool_use_id": f"call-{number}", **more})
            for number in range(CALLS)
            for more in ({"hook_event_name": "PreToolUse"}, {"hook_event_name": "PostToolUse", "tool_response": RESULT})
        ]
        with run.connect() as connection:

            def hooks() -> None:
                for request in requests:
                    connection.sendall(request)
                    assert connection.recv(4096) == ANSWER

            floor, figure = (1000 * s / len(requests) for s in medians(sign_and_sync(file), hooks, times=15))
        run.end()
    lines = lines_of(Path(os.environ["XDG_STATE_HOME"], "recorderd/records/s.jsonl"))
    assert sum("tool" in line for line in lines) == 16 * len(requests)
    return Row("A resident hook's answer, durable", figure, "ms", "sign + `fdatasync`", floor, at_most=5)


def _added_ms(machine: Machine, runtime: str, calls: list[Any], **more: list[str]) -> dict[str, float]:
    """For each way to record: the median, over the calls, of its time less that of the same call unrecorded."""
    bare = sessions.START[runtime]("calls")
    ways = {"bare": bare, **more}
    for name, program in (("installed", RECORDERD), ("released", _released())):
        # On a busy machine, `install` may give up on its test event. The records are counted below.
        ways[name] = ["sh", "-c", f"{shlex.quote(str(program))} install {runtime}; exec {shlex.join(bare)}"]
    commands = {f"{runtime}-{name}": command for name, command in ways.items()}
    timing = sys.executable, "-m", "bench.tool_calls", json.dumps(commands), json.dumps([[call] for call in calls])
    done = machine.run(*timing, cwd=str(ROOT))
    unrecorded, *recorded = (seconds[_WARM_UP:] for seconds in json.loads(done.stdout).values())
    for name in list(commands)[1:]:
        records = sessions.records(machine.home / name / ".local/state/recorderd")
        assert [sessions.events(record).count("PostToolUse") for record in records] == [len(calls)], name
    return {
        name: 1000 * statistics.median(ours - base for ours, base in zip(seconds, unrecorded, strict=True))
        for name, seconds in zip(list(ways)[1:], recorded, strict=True)
    }


def _released() -> Path:
    """Its `recorderd`, installed from git on first use."""
    environment = ROOT / f"build/released-{RELEASED}"
    if not (ready := environment / "ready").exists():
        subprocess.run([sys.executable, "-m", "venv", environment], check=True)
        subprocess.run([environment / "bin/pip", "install", "-q", f"git+{ROOT.as_uri()}@{RELEASED}"], check=True)
        ready.touch()
    return environment / "bin/recorderd"
