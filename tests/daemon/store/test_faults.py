"""strace fails, or kills, the real daemon at each of its file syscalls in turn."""

import json
import re
import shutil
from contextlib import nullcontext
from pathlib import Path

import pytest

from recorderd.cli.main import main
from recorderd.datadir.keys import Keyring
from recorderd.datadir.layout import DataFolder
from tests.support.daemon import labels, lines_of, message, verdict
from tests.support.faults import SYSCALLS, ForkedDaemon, Strace

POLICY = {"purpose": "Test.", "tools": ["*"], "paths": ["**"]}
TAIL = b'{"torn":'

# An old record with a torn tail goes on, then a new one begins and ends.
SCRIPT = [
    message(event, session, id=f"{number:024x}")
    for number, (session, event) in enumerate([("old", "PreToolUse"), ("new", "SessionStart"), ("new", "SessionEnd")])
]


class Trial:
    def __init__(self, processes, folder):
        self.strace = Strace(processes, folder)
        self.daemon = ForkedDaemon(processes, folder, policy=POLICY)
        self.number = 0

    def play(self, *tampering, traced=True):
        """Run the script on sessions of its own, and check what comes of it."""
        daemon = self.daemon
        self.number += 1
        script = [{**sent, "session_id": f"{sent['session_id']}{self.number}"} for sent in SCRIPT]
        old, new = daemon.record(f"old{self.number}"), daemon.record(f"new{self.number}")
        daemon.send("SessionEnd", old.stem)  # closed, so the daemon lets go of it
        with old.open("ab") as record:
            record.write(TAIL)

        answers = []
        with self.strace.attached(daemon.process.pid, *tampering) if traced else nullcontext():
            for sent in script:
                answers.append(daemon.try_to_ask(sent))
                if not answers[-1].get("ok"):
                    break
            self.killed = daemon.start_if_killed()

        for sent, answer in zip(script, answers, strict=False):
            assert answer.get("ok") or answer["retry"], answer
            if answer["ok"]:
                assert labels(daemon.lines(sent["session_id"])[answer["seq"]])["id"] == sent["id"]
        for sent in script:  # as a hook would
            assert daemon.ask({**sent, "late": True})["ok"]

        written = [labels(line).get("id") for path in (old, new) for line in lines_of(path)]
        assert list(filter(None, written)) == [sent["id"] for sent in script]
        assert "recorderd.TornTail" in daemon.events(old.stem)
        assert TAIL in [path.read_bytes() for path in (daemon.data / "torn" / old.name).glob("record*")]
        assert not list(daemon.records.glob("*~*"))
        verdict(old), verdict(new)


@pytest.mark.parametrize("fault", ["EIO", "kill"])
def test_a_fault_at_any_step_loses_and_doubles_nothing(processes, folder, fault):
    trial = Trial(processes, folder)
    trial.play(traced=False)  # the first use of anything also loads it
    trial.play()
    calls = trial.strace.calls_on(trial.daemon.data)
    assert {call.name.replace("linkat", "link") for call in calls} == set(SYSCALLS) - {"linkat"}
    assert len(calls) > 40
    for call in calls:
        if trial.killed:
            trial.play(traced=False)
        trial.play(*call.injecting(fault))
        assert trial.killed or trial.strace.struck, call


def test_no_answer_is_sent_before_the_line_and_its_name_are_synced(processes, folder):
    (trial := Trial(processes, folder)).play()
    steps = re.findall(r"^(\w+)\((?:\d+<(.*?)>)?", trial.strace.trace, re.MULTILINE)
    unsynced, answers = set(), 0
    for call, path in steps:
        if call == "write" and "/records/" in path:
            unsynced.add(path)
        elif call in ("link", "linkat"):
            unsynced.add("name")
        elif call in ("fsync", "fdatasync"):
            unsynced -= {path, "name"} if Path(path).is_dir() else {path}
        elif call == "write" and path.startswith(("socket:", "UNIX")):
            assert not unsynced
            answers += 1
    assert answers == len(SCRIPT) + 1  # and the ping


@pytest.mark.parametrize("command", ["init", "rotate"])
def test_a_kill_while_making_keys_leaves_no_half_key(processes, folder, command):
    strace = Strace(processes, folder)

    def traced(number, *tampering):
        data = folder / f"data{number}"
        if command == "rotate":
            shutil.copytree(folder / "first", data, symlinks=True)
        return data, strace.play(lambda: main(["keys", command, "--pq", "--dir", str(data)]), *tampering)

    old = Keyring(DataFolder(folder / "first"), pq=True).current().identity
    traced(0)
    data, _ = traced(1)
    for number, call in enumerate((call for call in strace.calls_on(data) if call.can_meet("kill")), 2):
        data, status = traced(number, *call.injecting("kill"))
        assert status != 0
        keyring = Keyring(DataFolder(data), pq=True)
        public = json.loads((data / "keys/key.json").read_text())
        assert keyring.current().identity == (public["public_key"], public["pq_public_key"])
        assert command == "init" or keyring.find(old)
    assert number > 5
