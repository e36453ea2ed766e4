"""strace fails, or kills, the real daemon at each of its file syscalls in turn."""

import json
import re
import signal
from collections import Counter
from pathlib import Path

import pytest

from recorderd.datadir.keys import Keyring
from recorderd.datadir.layout import DataFolder
from tests.support import RECORDERD, need, run, wait_for
from tests.support.daemon import Daemon, labels, lines_of, message, verdict

SYSCALLS = (
    "openat newfstatat flock pread64 write fdatasync fsync ftruncate link linkat unlink rename mkdir fchmod".split()
)
POLICY = {"purpose": "Test.", "tools": ["*"], "paths": ["**"]}
TAIL = b'{"torn":'

# An old record with a torn tail goes on, then a new one begins and ends.
SCRIPT = [
    message(event, session, id=f"{number:024x}")
    for number, (session, event) in enumerate([("old", "PreToolUse"), ("new", "SessionStart"), ("new", "SessionEnd")])
]


class Trial:
    def __init__(self, processes, folder):
        self.daemon = Daemon(processes, folder, policy=POLICY)
        self.processes, self.trace = processes, folder / "trace"
        self.number = 0

    def play(self, *tampering):
        """Run the script on sessions of its own under strace, and check what comes of it. Returns the trace."""
        daemon = self.daemon
        self.number += 1
        script = [{**sent, "session_id": f"{sent['session_id']}{self.number}"} for sent in SCRIPT]
        old, new = daemon.record(f"old{self.number}"), daemon.record(f"new{self.number}")
        daemon.send("SessionEnd", old.stem)  # closed, so the daemon lets go of it
        with old.open("ab") as record:
            record.write(TAIL)

        tracer = self._attach(tampering)
        answers = []
        for sent in script:
            answers.append(self._try(sent))
            if not answers[-1].get("ok"):
                break
        self.killed = not self._try({"ping": True})["ok"]
        if not self.killed:
            tracer.terminate()
        tracer.wait()
        if self.killed:
            assert daemon.process.wait(10) == -signal.SIGKILL, daemon.log.read_text()
            daemon.start()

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
        return self.trace.read_text()

    def _attach(self, tampering):
        process_id = self.daemon.process.pid
        self.trace.write_text("")
        tracing = ["-e", f"trace={','.join(SYSCALLS)}", *tampering]
        tracer = self.processes.start("strace", "-qq", "-y", "-o", self.trace, *tracing, "-p", process_id)
        # The signal is harmless; once it is in the trace, strace is at work.
        wait_for(lambda: self.daemon.process.send_signal(signal.SIGWINCH) or "SIGWINCH" in self.trace.read_text())
        return tracer

    def _try(self, sent):
        try:
            return self.daemon.ask(sent)
        except (OSError, ValueError):
            return {"ok": False, "retry": True, "error": ""}


def on_files(trace, folder):
    """For each syscall, which of its calls were on the data folder, counted from 1."""
    seen, places = Counter(), []
    for call, rest in re.findall(r"^(\w+)\((.*)$", trace, re.MULTILINE):
        seen[call] += 1
        if str(folder) in rest.partition(") =")[0]:
            places.append((call, seen[call]))
    return places


@pytest.mark.parametrize("fault", ["error=EIO", "signal=KILL"])
def test_a_fault_at_any_step_loses_and_doubles_nothing(processes, folder, fault):
    need("strace", root=True)
    trial = Trial(processes, folder)
    trial.play()  # the first use of anything also loads it
    places = on_files(trial.play(), trial.daemon.data)
    assert {call.replace("linkat", "link") for call, _ in places} == set(SYSCALLS) - {"linkat"}
    hit = 0
    for call, nth in places:
        if fault == "signal=KILL":
            trial.play()
        trace = trial.play("-e", f"inject={call}:{fault}:when={nth}")
        hit += "INJECTED" in trace or trial.killed
    assert hit == len(places) > 40


def test_no_answer_is_sent_before_the_line_and_its_name_are_synced(processes, folder):
    need("strace", root=True)
    steps = re.findall(r"^(\w+)\((?:\d+<(.*?)>)?", Trial(processes, folder).play(), re.MULTILINE)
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
def test_a_kill_while_making_keys_leaves_no_half_key(folder, command):
    need("strace", root=True)

    def traced(number, *tampering):
        data = folder / f"data{number}"
        if command == "rotate":
            run("cp", "-a", folder / "first", data)
        strace = [
            "strace",
            "-qq",
            "-y",
            "-o",
            folder / "trace",
            "-e",
            "trace=write,link,linkat,rename,fsync",
            *tampering,
        ]
        return data, run(*strace, RECORDERD, "keys", command, "--pq", "--dir", data).returncode

    old = Keyring(DataFolder(folder / "first"), pq=True).current().identity
    traced(0)
    data, _ = traced(1)
    for number, (call, nth) in enumerate(on_files((folder / "trace").read_text(), data), 2):
        if call == "fsync":
            continue  # a kill there leaves what one at the next step does
        data, status = traced(number, "-e", f"inject={call}:signal=KILL:when={nth}")
        assert status != 0
        keyring = Keyring(DataFolder(data), pq=True)
        public = json.loads((data / "keys/key.json").read_text())
        assert keyring.current().identity == (public["public_key"], public["pq_public_key"])
        assert command == "init" or keyring.find(old)
    assert number > 5
