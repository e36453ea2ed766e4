"""The daemon of a run, with this test in the place of its supervisor and its observer."""

import json
import socket
import subprocess
import sys
from contextlib import suppress

import pytest

from recorderd.datadir.layout import RUN_LOCK, RUN_POLICY, RUN_ROOT, DataFolder
from recorderd_format import names
from recorderd_format.lines import now_ms
from tests.daemon.test_boundary_record import POLICY, batch, read, recorded
from tests.support import recorderd, wait_for
from tests.support.attested import Attested
from tests.support.daemon import Wire, labels, lines_of, message, verdict

DAEMON = """
import json, os, socket, sys
from pathlib import Path
from recorderd.daemon.config import Config, url_list
from recorderd.daemon.daemon import run_loop
from recorderd.daemon.run_daemon import SensorChannel, run_daemon
from recorderd.daemon.transport.unix_listener import bind
from recorderd.datadir.layout import DataFolder
from recorderd_durable.lock import Lock
from recorderd_net import logs

logs.configure()
scratch, (supervisor, observer) = Path(sys.argv[1]), (socket.socket(fileno=int(n)) for n in sys.argv[2:])
witnesses, authorities = (url_list(os.environ.get(name, "off")) for name in ("HIVE_WITNESS_URL", "HIVE_TSA_URL"))
config = Config(DataFolder(), witnesses=witnesses, authorities=authorities)
with Lock(scratch / "%s"):
    listener = bind(scratch / "s", 0o600)
    sensors = [SensorChannel(observer, scratch / "batches", is_awaited=True)]
    work = run_daemon(config, config.prepare(), scratch, listener, supervisor, sensors)
    print(json.dumps(run_loop(work)))
"""


class Run:
    def __init__(self, processes, name, env=None):
        self.scratch = DataFolder().runs / name
        self.scratch.mkdir(parents=True)
        (self.scratch / RUN_POLICY).write_text(json.dumps(POLICY))
        (self.scratch / RUN_ROOT).write_text("/w")
        (self.scratch / "batches").touch()
        (self._supervisor, first), (self._observer, second) = socket.socketpair(), socket.socketpair()
        with first, second:
            ends = first.fileno(), second.fileno()
            command = sys.executable, "-c", DAEMON % RUN_LOCK, self.scratch, *map(str, ends)
            self.process = processes.start(*command, pass_fds=ends, stdout=subprocess.PIPE, env=env)
        with self._observer.makefile("rb") as lines:
            self.welcome = json.loads(lines.readline())
        self.path = DataFolder().records / f"{self.welcome['record']}.jsonl"

    def observe(self, sent):
        self._observer.sendall(json.dumps(sent).encode() + b"\n")

    def send(self, event):
        with Wire(self.scratch / "s") as wire:
            assert wire.ask(message(event))["ok"]

    def end(self):
        with self._observer:
            with suppress(ConnectionError):  # the daemon may have been killed
                self._supervisor.sendall(b"1\nended")
            self._supervisor.close()
            return self.process.communicate(timeout=60)[0]


def test_a_run_has_a_boundary_record_that_is_witnessed_and_stamped(processes, folder):
    attested = Attested(processes, folder)
    run = Run(processes, "a", attested.env)
    assert (run.welcome["policy"], run.welcome["surroundings"]["root"]) == (POLICY, "/w")
    began = now_ms()
    run.send("SessionStart")
    run.observe(batch(at_ms=began))
    run.observe(batch(read("a.py"), last=True))
    report = json.loads(run.end())
    assert [(each["ok"], each["boundary"]) for each in report["records"]] == [(True, False), (True, True)]
    assert (recorded(run.path), report["missing"]) == ([("a.py", False)], [])
    attested.assert_strict(*(each["file"] for each in report["records"]), key=DataFolder().key_json)


def test_a_session_that_is_resumed_in_another_run_goes_on_in_a_successor(processes):
    for name in "ab":
        run = Run(processes, name)
        run.send("SessionStart")
        run.end()
    first = labels(lines_of(DataFolder().records / "s~2.jsonl")[0])
    assert (first["successor"], first["boundary"]) == ("boundary", run.welcome["record"])
    assert [labels(line)["session"] for line in lines_of(run.path) if line["event"] == names.SESSION_OPENED] == ["s~2"]


def test_verifying_a_resumed_session_by_its_id_finds_what_the_later_run_did(processes):
    for name, path in (("a", "a.py"), ("b", "/etc/secret")):
        run = Run(processes, name)
        run.observe(batch(at_ms=now_ms()))
        run.send("SessionStart")
        run.observe(batch(read(path), last=True))
        wait_for(lambda run=run: recorded(run.path))
        run.end()
    assert recorderd("verify", DataFolder().records / "s.jsonl").returncode == 0
    assert (done := recorderd("verify", "s")).returncode == 3 and "/etc/secret" in done.stdout
    assert "s~2.jsonl" in recorderd("show", "s").stderr


@pytest.mark.parametrize("crash", [False, True])
def test_the_observers_spool_is_written_once_and_a_later_run_records_a_gap_where_a_crash_took_it(processes, crash):
    run, first = Run(processes, "a"), batch(read("a.py"))
    run.observe(first)
    wait_for(lambda: recorded(run.path))
    spooled = first, batch(read("/etc/secret"), last=True)
    (run.scratch / "batches").write_text("".join(f"{json.dumps(each)}\n" for each in spooled))
    if crash:
        run.process.kill()
    run.end()
    Run(processes, "b").end()
    first_line, *rest = recorded(run.path)
    assert first_line == ("a.py", False)
    assert set(rest) == {("gap", True)} if crash else rest == [("/etc/secret", True)]
    assert labels(lines_of(run.path)[-2])["closed_by"] == "run"
    assert verdict(run.path)
