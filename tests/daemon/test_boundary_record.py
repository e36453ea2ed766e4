import json
import os
import resource
import time
from pathlib import Path

import pytest

from recorderd.control import Control
from recorderd_durable.paths import SPOOL_NAME
from recorderd_format import names
from recorderd_format.boundary_lines import observations_in
from recorderd_format.errors import BadData, Unreachable
from recorderd_format.lines import now_ms
from recorderd_format.observations import pid_namespace
from tests.support import recorderd, second_checker, wait_for
from tests.support.daemon import Daemon, Wire, labels, lines_of, message, verdict

SECTION = {"read": ["/usr/**"], "write": ["/home/u/**"], "unreadable": ["/usr/bin/ssh-agent"]}
POLICY = {"tools": ["Read"], "paths": ["**"], "hosts": ["a.test"], "datasets": ["x"], "boundary": SECTION}
KINDS = ["files", "programs", "connections"]
WATCHING = {"name": "probe", "kinds": KINDS, "watch": "ab" * 8}


class Sandbox:
    def __init__(self, daemon, policy=POLICY, name="box", root="/w", **terms):
        self.daemon, self.control, self.name = daemon, Control(daemon.control), name
        self.opened = self.control.open(name, admission=policy, root=root, **terms)
        self.session = self.opened["boundary"]
        self.path = daemon.record(self.session)

    def observe(self, *seen, kinds=KINDS, **more):
        self.control.observe(self.name, seen, sensor="probe", kinds=kinds, **more)

    def sensor(self, **more):
        wire = Wire(self.daemon.control)
        assert wire.ask({"op": "observe", "name": self.name, **more})["record"] == self.session
        return wire

    def send(self, *args, **more):
        with Wire(self.opened["socket"]) as wire:
            return wire.ask(message(*args, **more))

    def close(self):
        self.closed = self.control.close(self.name)
        assert all(record["ok"] for record in self.closed["records"]), self.closed
        return recorded(self.path)


def recorded(path):
    """Each observation as its name or why it was not seen, and whether it is outside."""
    found = [each for line in lines_of(path) if line["event"] == "PreToolUse" for each in observations_in(line)]
    return [(seen.unseen or seen.path or seen.host, outside) for seen, outside, _ in found]


def read(path, **more):
    return {"kind": "read", "path": path, **more}


def batch(*seen, sensor=WATCHING, **more):
    return {"sensor": sensor, "id": os.urandom(8).hex(), "observations": seen, **more}


def test_the_record_begins_with_the_sandbox_and_it_and_its_sessions_name_each_other(daemon):
    box = Sandbox(daemon)
    first, admitted = lines_of(box.path)
    assert (labels(first)["boundary_of"], labels(first)["root"]) == ("sandbox", "/w")
    assert json.loads(labels(admitted)["boundary_section"]) == {**SECTION, "hosts": [], "kinds": KINDS}
    assert labels(admitted)["sessions_policy"] == box.opened["policy_sha256"]
    box.observe()
    box.send("SessionStart", "one")
    wait_for(lambda: names.SESSION_OPENED in daemon.events(box.session))
    box.observe(read("/w/a.py"), read("/usr/lib/x"), {"kind": "connect", "host": "a.test", "port": 443})
    assert box.close() == [("a.py", False), ("a.test", False)]
    assert [record["boundary"] for record in box.closed["records"]] == [False, True]
    assert labels(daemon.lines("one")[0])["boundary"] == box.session
    lines = lines_of(box.path)
    assert [labels(line)["session"] for line in lines if line["event"] == names.SESSION_OPENED] == ["one"]
    assert (labels(lines[-2])["closed_by"], lines[-1]["event"]) == ("sandbox", "Seal")


@pytest.mark.interop
@pytest.mark.parametrize(
    ("seen", "status"),
    [
        (read("src/é\U0001f600.py"), 0),
        (read("/usr/bin/ssh-agent", unseen="unreadable"), 0),
        (read("/etc/secret"), 3),
        ({"kind": "connect", "host": "b.test", "address": "10.0.0.1"}, 3),
        ({"kind": "write", "path": ".claude/settings.json"}, 3),
        (read("/usr/bin/gpg", unseen="unreadable"), 3),
    ],
)
def test_a_javascript_checker_reaches_the_same_verdict(daemon, seen, status):
    box = Sandbox(daemon)
    box.observe(read("a.py"), seen)
    assert any(outside for _, outside in box.close()) == bool(status)
    assert second_checker("verify", box.path).returncode == status


def test_a_signing_key_is_outside_even_where_every_list_admits_it(daemon):
    box = Sandbox(daemon, {"paths": ["/**"], "boundary": {"write": ["/**"]}})
    key = str(daemon.data / "keys/recorder-ed25519.pem")
    box.observe(read(key, by="runtime"))
    assert box.close() == [(key, True)]


def test_a_watcher_and_the_close_tell_of_what_is_outside(daemon):
    box = Sandbox(daemon)
    calls = box.control.watch("box")
    box.observe(read("/etc/secret"))
    call = next(calls)
    assert (call["sandbox"], call["tool"], call["outside"]["paths"]) == ("box", "boundary.read", ["/etc/secret"])
    said = recorderd("sandbox", "close", "box", env={"HIVE_RECORDER_CONTROL": daemon.control}).stdout
    assert "/etc/secret" in said.partition(f"boundary record {box.path}")[2]


def test_kinds_that_nobody_covered_are_outside_unless_the_policy_does_without_them(daemon):
    assert Sandbox(daemon).close() == [("uncovered", True)]
    box = Sandbox(daemon)
    box.observe(kinds=["connections"])
    assert box.close() == [("uncovered", True)]
    assert labels(lines_of(box.path)[-3])["kinds"] == "files programs"
    box = Sandbox(daemon, {"boundary": {"kinds": ["connections"]}})
    box.observe(kinds=["connections"])
    assert box.close() == []


@pytest.mark.parametrize("restart", [False, True])
def test_a_sensor_that_starts_after_an_event_does_not_cover_it(daemon, restart):
    box = Sandbox(daemon)
    box.observe(kinds=["files"])
    box.send("SessionStart")
    if restart:
        daemon.restart()
    time.sleep(0.002)
    box.observe()
    assert box.close() == [("unwatched", True)]
    assert labels(lines_of(box.path)[-3])["kinds"] == "programs connections"


@pytest.mark.parametrize(("tried", "found"), [(-1, [("unwatched", True)]), (5, []), (11, [("unwatched", True)])])
def test_a_spooled_event_is_held_against_the_times_that_the_sensor_gives(daemon, tried, found):
    box, start = Sandbox(daemon), now_ms() - 1000
    spooled = {**message("SessionStart"), "late": True, "tried_ms": start + tried}
    Path(box.opened["hook_dir"], SPOOL_NAME).write_text(json.dumps(spooled) + "\n")
    with box.sensor() as wire:
        assert wire.ask(batch(at_ms=start))["ok"] and wire.ask(batch(at_ms=start + 10, last=True))["ok"]
    assert box.close() == found


def test_a_spool_may_be_delivered_by_a_process_that_no_sensor_watches(daemon):
    box, sensor = Sandbox(daemon), WATCHING | {"pid_namespace": pid_namespace()}
    with box.sensor() as wire:
        wire.ask(batch(sensor=sensor, at_ms=now_ms()))
        assert box.send("SessionStart", late=True, tried_ms=now_ms())["ok"]
        wire.ask(batch(sensor=sensor, at_ms=now_ms(), last=True))
    assert box.close() == []


@pytest.mark.parametrize(
    ("namespace", "named", "found"),
    [(pid_namespace(), 2, []), (pid_namespace(), 1, [("unwatched", True)]), ("1", 0, [])],
    ids=["both", "one", "another namespace"],
)
def test_a_sensor_that_names_who_connected_covers_no_other_connection(daemon, namespace, named, found):
    box, sensor = Sandbox(daemon), WATCHING | {"pid_namespace": namespace}
    with box.sensor() as wire:
        wire.ask(batch(sensor=sensor, connected=[os.getpid()][:named]))
    box.send("SessionStart")
    box.send("Stop")
    daemon.restart()
    with box.sensor() as wire:
        wire.ask(batch(sensor=sensor, connected=[os.getpid()] * (named - 1), last=True))
    assert box.close() == found


def test_the_record_of_a_sandbox_that_names_no_user_does_not_guess_whether_the_keys_were_in_reach(daemon):
    box = Sandbox(daemon)
    box.observe()
    daemon.restart()
    assert box.close() == []
    assert labels(lines_of(box.path)[0])["mode"] == "unknown"
    assert "does not say whether the agent could read" in recorderd("verify", box.path).stdout


@pytest.mark.parametrize("last", [True, False])
def test_the_close_takes_what_was_sent_and_a_watch_with_no_last_batch_is_a_gap(daemon, last):
    box = Sandbox(daemon)
    with box.sensor() as wire:
        for n in range(200):
            wire.send(batch(read(f"{n}")))
        wire.send(batch(last=last))
        assert box.close() == [(f"{n}", False) for n in range(200)] + [("gap", True)] * (not last)


@pytest.mark.parametrize("crash", [False, True])
def test_a_batch_is_written_once_across_a_restart_and_only_a_crash_leaves_a_gap(daemon, crash):
    box = Sandbox(daemon)
    box.observe()
    box.send("SessionStart")
    daemon.restart()
    for _ in range(2):
        box.observe(read("a.py"), batch_id="1" * 16)
    daemon.kill() if crash else daemon.stop()
    daemon.start()
    box.observe(read("a.py"), batch_id="1" * 16)
    assert box.close() == [("a.py", False)] + [("gap", True)] * crash
    events = daemon.events(box.session)
    assert events.count(names.SENSOR_STARTED) == events.count(names.SESSION_OPENED) == 1


def test_a_damaged_record_goes_on_in_a_successor_that_names_its_sensors(daemon):
    box = Sandbox(daemon)
    box.observe(read("a.py"))
    daemon.stop()
    box.path.write_bytes(box.path.read_bytes().replace(b"a.py", b"b.py"))
    daemon.start()
    box.observe(read("/etc/secret"))
    *_, damaged, successor = box.control.close("box")["records"]
    assert (damaged["ok"], successor["ok"], successor["boundary"]) == (False, True, True)
    lines = lines_of(Path(successor["file"]))
    assert (labels(lines[0])["follows"], lines[2]["event"]) == (box.session, names.SENSOR_STARTED)
    assert recorded(Path(successor["file"])) == [("gap", True), ("/etc/secret", True)]


def test_deleting_the_record_does_not_leave_one_that_is_quiet(daemon):
    box = Sandbox(daemon)
    box.observe(read("/etc/secret"))
    box.path.unlink()
    *_, successor = box.control.close("box")["records"]
    assert recorded(Path(successor["file"])) == [("gap", True)]


def test_past_the_quota_those_inside_are_counted_first_and_a_count_of_those_outside_is_outside(daemon):
    box = Sandbox(daemon, max_observed_bytes=40_000)
    for n in range(100):
        box.observe(*(read(f"{n}/{m}") for m in range(10)))
    box.observe(read("/etc/secret"))
    for n in range(50):
        box.observe(read(f"/etc/{n}"))
    assert ("quota", True) in recorded(box.path)
    assert box.send("SessionStart")["ok"]
    assert {("/etc/secret", True), ("quota", False)} <= set(box.close())
    found = [each for line in lines_of(box.path) if line["event"] == "PreToolUse" for each in observations_in(line)]
    assert [sum(each.times for each in found if each.outside is outside) for outside in (False, True)] == [1000, 51]
    assert box.path.stat().st_size < 48_000


def test_the_agent_can_neither_use_up_that_quota_nor_write_to_the_record(daemon):
    box = Sandbox(daemon, max_bytes=30_000)
    box.observe()
    assert box.send("PreToolUse", box.session, tool="boundary.read", paths=["forged"])["ok"]
    with Wire(box.opened["socket"]) as wire:
        assert not wire.ask({"op": "observe", "name": "box"})["ok"]
        assert not wire.ask(batch(read("forged")))["ok"]
    assert not all(box.send("Stop")["ok"] for _ in range(50))
    box.observe(read("a.py"))
    assert box.close() == [("a.py", False)]


@pytest.mark.parametrize("sent", [b"{", json.dumps(batch({"kind": "peek"})).encode(), b"x" * (2**20 + 9)], ids=len)
def test_what_is_no_batch_is_refused_and_counts_as_not_seen(daemon, sent):
    box = Sandbox(daemon)
    with box.sensor() as wire:
        assert "batch" in wire.ask(sent)["error"]
        assert wire.ask(batch(last=True))["ok"]
    assert box.close() == [("malformed", True)]


def test_a_sensor_is_told_to_forget_when_a_call_opens_or_ends(daemon):
    box = Sandbox(daemon)
    with box.sensor() as wire:
        for event in ("PreToolUse", "PostToolUse"):
            box.send(event)
            assert wire.answer() == {"forget": True}
        box.send("Stop")
        assert wire.ask(batch()) == {"ok": True}


def test_a_sensor_fixes_the_root_of_a_sandbox_that_has_none(daemon):
    box = Sandbox(daemon, root=None)
    box.sensor(surroundings={"root": "/p"}).close()
    box.observe()
    box.send("SessionStart", root="/")
    box.observe(read("/p/a"), read("/p"), read("/pa"))
    assert box.close() == [("/pa", True), (".", False), ("a", False)]


def test_a_connection_to_a_proxy_is_outside_unless_that_proxy_is_a_sensor(daemon):
    box = Sandbox(daemon)
    box.observe(kinds=["connections"], proxy="10.0.0.1:3128")
    box.observe(*({"kind": "connect", "address": "10.0.0.1", "port": port, "unseen": "proxy"} for port in (3128, 80)))
    assert box.close() == [("proxy", True)]


def test_without_the_section_there_is_no_such_record(daemon):
    box = Sandbox(daemon, {"paths": ["**"]})
    with pytest.raises(BadData, match='no "boundary" section'):
        box.observe()
    box.send("SessionStart")
    box.close()
    assert daemon.all_records() == [daemon.record()]
    assert not {"boundary", "unobserved"} & set(labels(daemon.lines()[0]))


def test_a_session_outside_any_run_or_sandbox_says_that_it_was_not_observed(processes, folder):
    daemon = Daemon(processes, folder, policy=POLICY)
    daemon.send("SessionStart")
    assert labels(daemon.lines()[0])["unobserved"] is True
    assert verdict(daemon.record())


def test_a_batch_that_the_disk_refused_is_written_once_when_it_is_sent_again(daemon):
    box = Sandbox(daemon)
    unlimited = resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (box.path.stat().st_size + 100, unlimited[1]))
    with pytest.raises(Unreachable, match="cannot write"):
        box.observe(read("/etc/secret"), batch_id="1" * 16)
    resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, unlimited)
    box.observe(read("/etc/secret"), batch_id="1" * 16)
    assert box.close() == [("/etc/secret", True)]
    assert daemon.events(box.session).count(names.SENSOR_STARTED) == 1
