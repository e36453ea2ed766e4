"""Daemons with different settings share a data folder, and none sends out the head of another's session."""

import json
import os
import signal

import pytest

from recorderd.datadir.layout import DataFolder
from recorderd_hook.settings import HookSettings
from recorderd_hook.spool import Spool
from tests.support import HOOK, RECORDERD, recorderd, run, wait_for
from tests.support.authority import AuthorityServer
from tests.support.daemon import labels, lines_of, verdict
from tests.support.processes import accepts
from tests.support.witness import Witness


@pytest.fixture
def data(monkeypatch):
    monkeypatch.setenv("HIVE_IDLE_SECONDS", "1.5")
    folder = DataFolder()
    yield folder
    wait_for(lambda: not any(folder.root.glob("*.sock")), 60)


@pytest.fixture
def on(processes, folder):
    return {"HIVE_TSA_URL": AuthorityServer(processes, folder / "tsa").url}


def payload(session, event):
    return json.dumps({"session_id": session, "hook_event_name": event})


def whole_session(session, env):
    run(HOOK, "--stream", input=f"{payload(session, 'SessionStart')}\n{payload(session, 'SessionEnd')}\n", env=env)
    run(HOOK, "--flush", env=env)


def stamped(data):
    return sorted(path.name.partition(".")[0] for path in data.records.glob("*.timestamps.jsonl"))


def test_a_backlog_is_caught_up_only_with_the_parties_that_its_session_had(data, on, processes, folder):
    witness = Witness(processes, folder / "witness")
    witness.stop()
    witnessed = {"HIVE_WITNESS_URL": witness.url}
    script = f"echo '{payload('off', 'Stop')}' | {HOOK}"
    recorderd("run", "sh", "-c", script, env=witnessed)
    assert (data.unvouched / "off.jsonl").exists()

    whole_session("on", on)
    wait_for(lambda: stamped(data) and not any(data.root.glob("*.sock")), 60)
    assert stamped(data) == ["on"]

    witness.start()
    whole_session("later", witnessed)
    wait_for((data.records / "off.witness.jsonl").exists)


def test_a_spool_waits_for_a_daemon_with_its_sessions_settings(data, on):
    message = {"session_id": "off", "id": "a" * 24, "desc": {"event": "Stop"}}
    Spool(HookSettings().spool_dir).add(message, {"session_id": "off"})

    whole_session("on", on)
    wait_for(lambda: stamped(data) and not any(data.root.glob("*.sock")), 60)
    assert not (data.records / "off.jsonl").exists()
    assert "waits for a session with other settings" in recorderd("doctor", env=on).stdout

    run(HOOK, "--flush")
    assert (data.records / "off.jsonl").exists()
    assert stamped(data) == ["on"]


def test_no_event_joins_the_spool_of_an_earlier_version_which_any_daemon_takes(data, on):
    Spool(data.hook_dir).add({"session_id": "old", "id": "a" * 24, "desc": {"event": "Stop"}}, {"session_id": "old"})
    data.log.mkdir()  # so no daemon can start
    run(HOOK, input=payload("off", "Stop"))
    data.log.rmdir()

    whole_session("on", on)
    run(HOOK, "--flush")

    wait_for(lambda: len(stamped(data)) > 1 and not any(data.root.glob("*.sock")), 60)
    assert stamped(data) == ["old", "on"]
    assert verdict(data.records / "off.jsonl").exit_code == 0


def test_a_daemon_that_was_started_by_hand_gets_no_session_that_has_named_other_parties(data, on, processes):
    daemon = processes.start(RECORDERD, "serve", "--tsa-url", on["HIVE_TSA_URL"])
    wait_for(lambda: accepts(data.socket))

    whole_session("on", {"HIVE_TSA_URL": f" {on['HIVE_TSA_URL']},"})
    assert [*data.root.glob("recorderd-*.sock")] == []
    whole_session("off", {})

    wait_for(lambda: stamped(data) and not any(data.root.glob("recorderd-*.sock")), 60)
    daemon.terminate()
    daemon.wait(60)
    assert stamped(data) == ["on"]
    assert verdict(data.records / "off.jsonl").summary.closed


def test_a_session_that_resumes_under_other_parties_goes_on_in_a_successor(data, on):
    for env in ({}, {"HIVE_TSA_URL": "OFF"}, on, {}):
        whole_session("s", env)

    wait_for(lambda: stamped(data) and not any(data.root.glob("*.sock")), 60)
    assert stamped(data) == ["s~2"]
    records = [data.records / f"{session}.jsonl" for session in ("s", "s~2", "s~3")]
    assert [labels(lines_of(record)[0]).get("successor") for record in records] == [None, "attesters", "attesters"]
    assert [verdict(record).exit_code for record in records] == [0, 0, 0]


def test_a_run_that_was_cut_off_is_closed_by_the_next_without_going_to_its_authority(data, on, processes):
    script = f"echo '{payload('off', 'Notification')}' | {HOOK}; exec sleep 60"
    supervisor = processes.start(RECORDERD, "run", "sh", "-c", script)
    wait_for(lambda: len(lines_of(data.records / "off.jsonl")) == 2)
    with open(f"/proc/{supervisor.pid}/task/{supervisor.pid}/children") as children:
        started = [supervisor.pid, *map(int, children.read().split())]
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for pid in started:
            os.kill(pid, number)
    supervisor.wait()

    recorderd("run", "sh", "-c", f"echo '{payload('on', 'Stop')}' | {HOOK}", env=on)

    assert verdict(data.records / "off.jsonl").summary.closed
    assert stamped(data) == ["on"]


def test_a_session_without_ml_dsa_is_recorded_after_another_has_turned_it_on_for_the_key(data):
    for session, choice in (("on", "1"), ("off", "0")):
        whole_session(session, {"HIVE_PQ": choice})

    assert verdict(data.records / "off.jsonl").exit_code == 0
    assert "pq_public_key" in lines_of(data.records / "off.jsonl")[0]
