"""The real Claude Code goes on while the hooks that follow a call are at work, and the record does not show it."""

import json
import shlex

import pytest

from recorderd.install.locations import python_of
from tests.install.sessions import bash, calls, claude, events, records
from tests.support import HOOK, ROOT, wait_for
from tests.support.machine import HOME, PROJECT

CALL = ["PreToolUse", "PostToolUse", "PostToolBatch"]
FAILED = ["PreToolUse", "PostToolUseFailure", "PostToolBatch"]
# Stands in for the hook's Python, and is slow to start in the background: an outcome slower than the batch after it.
SLOW = f"""#!/bin/bash
case "$*" in *--background) echo >> {HOME}/background; sleep 0.$((1 + 3 * ($(wc -l < {HOME}/background) % 2)));; esac
exec {shlex.quote(python_of(HOOK))} "$@"
"""
STOP_DAEMON = """import os, pathlib, signal, socket, struct
probe, home = socket.socket(socket.AF_UNIX), pathlib.Path.home()
probe.connect(str(next(home.glob(".local/state/recorderd/recorderd-*.sock"))))
pid, _, _ = struct.unpack("3i", probe.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
(home / "daemon.pid").write_text(str(pid))
os.kill(pid, signal.SIGSTOP)
"""


def register(machine, how, *options):
    """Returns Claude Code's flags."""
    script = (ROOT / "hook/recorderd-hook").read_text()
    machine.write("slow/python", SLOW)
    machine.write("slow/recorderd-hook", script.replace("#!", f"#!{HOME}/slow/"))
    for path in machine.home.glob("slow/*"):
        path.chmod(0o755)
    if how == "plugin":
        machine.env["PATH"] = f"{HOME}/slow:{machine.env['PATH']}"
        return ["--plugin-dir", ROOT]
    machine.run("recorderd", "install", "claude-code", *options)
    settings = (machine.home / ".claude/settings.json").read_text()
    machine.write(".claude/settings.json", settings.replace(json.dumps(python_of(HOOK)), f'"{HOME}/slow/python"'))
    return []


def in_background(machine):
    return len((machine.home / "background").read_text())


def of_calls(names):
    return [name for name in names if "Tool" in name]


@pytest.mark.parametrize("how", ["installed", "plugin"])
def test_slow_hooks_in_the_background_keep_their_place_and_outlast_a_runtime_that_exits_at_once(machine, how):
    flags = register(machine, how)
    large = "Write", {"file_path": f"{PROJECT}/large", "content": "x" * 500_000}  # more than a pipe holds

    done = machine.run(*claude("s", *flags, "--max-turns", "2"), scripts={"s": [[bash("exit 3")], [large]]}, status=1)

    [record] = records(machine.data)
    assert in_background(machine) == 4
    assert of_calls(events(record)) == FAILED + CALL
    assert not of_calls(events(record)[events(record).index("SessionEnd") :])
    assert calls(record) == (2, 1, 1)
    assert '"async"' not in json.dumps(done.received[-1]["body"]["messages"]).replace("\\", "")


def test_hooks_in_the_background_outlive_a_runtime_that_is_killed(machine):
    kill = f"until [ $(wc -l < {HOME}/background) = 2 ]; do sleep 0.01; done; kill -9 $CLAUDE_PID"
    machine.write("background", "")
    machine.write(
        ".claude/settings.json", {"hooks": {"PostToolBatch": [{"hooks": [{"type": "command", "command": kill}]}]}}
    )
    register(machine, "installed")

    machine.run(*claude("s"), scripts={"s": [[bash("true")]]}, status=-9)

    [record] = records(machine.data)
    wait_for(lambda: sorted(of_calls(events(record))) == sorted(CALL))


def test_many_that_wait_for_a_stalled_daemon_are_spooled_before_a_runtime_that_exits_kills_them(machine):
    machine.run("recorderd", "install", "claude-code")
    reads = [("Read", {"file_path": f"{PROJECT}/README.md", "limit": number}) for number in range(1, 15)]
    machine.write("project/stop.py", STOP_DAEMON)

    machine.run(*claude("s", "--max-turns", "2"), scripts={"s": [[bash("python3 stop.py")], reads]}, status=1)

    machine.run("kill", "-KILL", (machine.home / "daemon.pid").read_text())
    machine.run("recorderd-hook", "--flush")
    [record] = records(machine.data)
    assert (calls(record), events(record).count("PostToolBatch")) == ((15, 15, 0), 2)


@pytest.mark.parametrize("how", ["option", "installed", "plugin"])
def test_with_a_journal_an_outcome_is_waited_for_and_the_journal_has_the_records_order(machine, how):
    flags = register(machine, how, *["--journal", f"{HOME}/journal"] * (how == "option"))
    variables = {} if how == "option" else {"HIVE_JOURNAL": f"{HOME}/journal"}

    machine.run(*claude("s", *flags), scripts={"s": [[bash("true")], [bash("true")], "Done."]}, env=variables)

    [record] = records(machine.data)
    [journal] = machine.home.glob(f"journal/{record.stem}.jsonl")
    journaled = [json.loads(line)["payload"] for line in journal.read_bytes().splitlines()]
    assert in_background(machine) == 2
    assert of_calls(events(record)) == CALL * 2
    assert of_calls(line.get("event", "") for line in journaled if "tree" not in line) == CALL * 2
