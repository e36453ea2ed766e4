"""Records that the runtime left open are closed when the recorder is done with them."""

import shutil
import signal

import pytest

from tests.support import recorderd, wait_for
from tests.support.attested import Attested
from tests.support.daemon import Daemon, labels, lines_of, verdict

POLICY = {"tools": ["*"], "paths": ["**"]}
CALL = {"tool": {"name": "Read", "use_id": "1"}}


def on_demand(processes, folder, seconds, env=None, **options):
    env = {"HIVE_IDLE_SECONDS": seconds, **(env or {})}
    return Daemon(processes, folder, "--on-demand", env=env, policy=POLICY, **options)


def closers(daemon, session="s"):
    return [labels(line).get("closed_by") for line in daemon.lines(session) if line["event"] == "SessionEnd"]


@pytest.mark.parametrize("change", ["policy", "root", "ML-DSA", "ML-DSA and a rotation"])
def test_the_earlier_record_is_closed_before_its_successor_names_its_head(processes, folder, change):
    parties = Attested(processes, folder)
    daemon = Daemon(processes, folder, env=parties.env, policy=POLICY)
    first_key = shutil.copy(daemon.key_json, folder / "first.json")
    daemon.send("SessionStart", root="/p")
    daemon.stop()
    if change == "policy":
        daemon.admit({"tools": ["Read"]})
    elif "ML-DSA" in change:
        recorderd("keys", "init", "--pq", "--dir", daemon.data, check=True)
    if "rotation" in change:
        recorderd("keys", "rotate", "--dir", daemon.data, check=True)
    daemon.start()
    if change == "root":
        daemon.send("SessionStart", root="/q")
    daemon.send("SessionEnd")
    daemon.stop()

    link = labels(daemon.lines("s~2")[0])
    assert closers(daemon) == ["successor"]
    assert (link["follows_count"], link["follows_head"]) == (len(daemon.lines()), daemon.lines()[-1]["hash"])
    parties.assert_strict(daemon.record(), key=first_key)
    parties.assert_strict(daemon.record("s~2"), key=daemon.key_json)


def test_an_idle_daemon_closes_its_records_and_a_session_that_goes_on_passes_strict(processes, folder):
    parties = Attested(processes, folder)
    daemon = on_demand(processes, folder, 1.5, parties.env)
    daemon.send("PreToolUse", desc=CALL)
    assert daemon.process.wait(60) == 0
    parties.assert_strict(daemon.record(), key=daemon.key_json)
    daemon.start()
    daemon.send("PostToolUse", desc=CALL)
    daemon.stop()

    assert closers(daemon)[0] == "idle"
    assert daemon.all_records() == [daemon.record()]
    assert verdict(daemon.record()).summary.completed == 1
    parties.assert_strict(daemon.record(), key=daemon.key_json)


def test_a_killed_daemons_records_are_closed_by_the_next_on_its_socket_and_by_no_other(processes, folder):
    daemon = on_demand(processes, folder, 600)
    for session in ("left", "taken"):
        daemon.send("SessionStart", session)
    daemon.kill()
    other = on_demand(processes, folder, 600, name="other", data=daemon.data)
    other.send("Ping", "taken")
    other.kill()
    daemon.start()
    daemon.stop()
    assert (closers(daemon, "left"), closers(daemon, "taken")) == (["shutdown"], [])
    verdict(daemon.record("left"))


@pytest.mark.parametrize("end", ["by itself", "on SIGTERM"])
def test_a_daemon_whose_folder_was_deleted_leaves_its_successors_socket_and_records_alone(processes, folder, end):
    old, new = (on_demand(processes, folder, 600, start=False) for _ in range(2))
    old.socket = new.socket = old.env["HIVE_RECORDER_SOCKET"] = new.env["HIVE_RECORDER_SOCKET"] = old.data / "d.sock"
    old.start()
    old.send("Old")
    old.process.send_signal(signal.SIGSTOP)
    shutil.rmtree(old.data)
    new.start()
    new.send("New")
    if end == "on SIGTERM":
        old.process.terminate()
    old.process.send_signal(signal.SIGCONT)
    wait_for(lambda: old.process.poll() == 0)
    new.send("Still")
    assert new.events() == ["RecorderKey", "Admission", "New", "Still"]


def test_a_record_whose_session_went_on_without_its_witness_is_closed_by_its_own_daemon(processes, folder):
    parties = Attested(processes, folder)
    own = on_demand(processes, folder, 600, parties.env)
    own.send("SessionStart")
    wait_for(lambda: all(lines_of(own.records / f"s.{kind}.jsonl") for kind in ("witness", "timestamps")))
    own.kill()
    other = on_demand(processes, folder, 600, name="other", data=own.data)
    other.send("SessionStart")
    own.start()
    own.stop()
    assert labels(own.lines("s~2")[0])["successor"] == "attesters"
    parties.assert_strict(own.record(), key=own.key_json)
    assert recorderd("verify", own.records).returncode == 0
