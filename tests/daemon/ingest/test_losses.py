"""Where events were lost, the watcher is told, and no count passes for whole."""

import json
import sys

from recorderd.control import Control
from recorderd_format import names
from tests.support import recorderd
from tests.support.attested import Attested
from tests.support.daemon import Daemon, Wire, message, verdict

POLICY = {"tools": ["Read"], "paths": ["**"]}


def use_up(wire, session="s"):
    while wire.ask(message("PreToolUse", session, paths=["inside"]))["ok"]:
        pass


def test_past_its_bytes_the_watcher_is_told_in_the_shape_of_a_call_and_no_count_is_whole(daemon, folder):
    control = Control(daemon.control)
    opened = control.open("a", admission=POLICY, max_bytes=20_000)
    with Wire(daemon.control) as watch, Wire(opened["socket"]) as wire:
        watch.ask({"op": "watch", "name": "a"})
        use_up(wire)
        told = watch.answer()
    assert told.keys() == {"sandbox", "session", "record", "seq", "t", "tool", "use_id", "outside", "lost"}
    assert (told["lost"], told["outside"]) == (1, {"tool": False, "paths": [names.PARTIAL_PATH], "hosts": []})
    assert daemon.events()[told["seq"]] == told["tool"] == "recorderd.Lost"
    assert "used up its quota" in control.health()["warnings"][-1]

    calls = daemon.events().count("PreToolUse")
    closed = recorderd("sandbox", "close", "a", "--dir", daemon.data).stdout
    assert f"at least {calls} calls, at least 0 outside the admission, 1 event lost" in closed
    checked = recorderd("verify", daemon.record()).stdout
    assert "INCOMPLETE, with 1 event lost" in checked and f"At least {calls} calls asked" in checked
    assert {f"{calls}+", "0+"} <= set(recorderd("ls", daemon.records).stdout.split())
    assert "1 event lost" in recorderd("ls", daemon.records, "--outside").stderr
    assert json.loads(recorderd("ls", daemon.records, "--json").stdout)["lost"] == 1
    daemon.send("Stop", "whole")
    assert f"at least {calls} calls" in recorderd("verify", daemon.records).stdout
    recorderd("report", daemon.record(), "-o", folder / "report.html", check=True)
    page = (folder / "report.html").read_text()
    assert "intact but incomplete" in page and "<dd>0+</dd>" in page and "No reported call went outside" not in page


def test_a_loss_is_counted_in_its_own_sessions_record_even_if_that_is_not_open(daemon):
    control = Control(daemon.control)
    opened = control.open("a", admission=POLICY, max_bytes=40_000)
    with Wire(opened["socket"]) as wire:
        assert wire.ask(message("SessionEnd", "quiet"))["ok"]
        use_up(wire)
        assert wire.ask(message("PreToolUse", "quiet", paths=["/etc/shadow"]))["counted"]
    assert [record["summary"]["lost_events"] for record in control.close("a")["records"]] == [1, 1]


def test_a_count_that_cannot_be_written_is_kept_for_the_next_try(daemon):
    control = Control(daemon.control)
    opened = control.open("a", admission=POLICY, max_bytes=20_000)
    with Wire(opened["socket"]) as wire:
        use_up(wire)
        assert all(wire.ask(message("Ping"))["counted"] for _ in range(4))
    aside = daemon.records.rename(daemon.data / "aside")
    daemon.records.touch()
    with Wire(daemon.control) as orchestrator:
        assert not orchestrator.ask({"op": "close", "name": "a"})["ok"]
    daemon.records.unlink()
    aside.rename(daemon.records)
    assert sum(record["summary"]["lost_events"] for record in control.close("a")["records"]) == 5


def test_the_last_words_of_run_give_no_count_as_whole(folder):
    (folder / "policy.json").write_text(json.dumps(POLICY))
    agent = (
        "import os, socket; s = socket.socket(socket.AF_UNIX); s.connect(os.environ['HIVE_RECORDER_SOCKET']);"
        """s.sendall(b'{"session_id": "s", "lost": 2}\\n'); s.recv(99)"""
    )
    done = recorderd("run", "--admission", folder / "policy.json", "--", sys.executable, "-c", agent, cwd=folder)
    assert "at least 0 calls, at least 0 outside the admission, 2 events lost" in done.stderr


def test_opening_a_sandbox_without_an_admission_warns(processes, folder, daemon):
    admitting = Daemon(processes, folder, name="admitting", policy=POLICY)
    without, with_ = (recorderd("sandbox", "open", "a", "--json", "--dir", one.data) for one in (daemon, admitting))
    assert ("no admission" in without.stderr, with_.stderr) == (True, "")
    assert json.loads(without.stdout)["policy_sha256"] is None


def test_an_agent_can_claim_a_loss_which_strict_calls_a_gap_and_not_tampering(processes, folder):
    parties = Attested(processes, folder)
    daemon = Daemon(processes, folder, env=parties.env, policy=POLICY)
    assert daemon.ask({"session_id": "s", "lost": 1})["ok"]
    daemon.send("SessionEnd")
    daemon.stop()
    verdict(daemon.record())
    assert "FAILED: there is a gap" in parties.strict(daemon.record(), key=daemon.key_json).stdout
