import json
import signal
import stat
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from recorderd.datadir.keys import Keyring
from recorderd.datadir.layout import DataFolder
from recorderd_format import names
from recorderd_format.fingerprint import key_that_proves
from recorderd_format.lines import format_time, sign_line
from tests.support import SHARED, recorderd, run, second_checker, wait_for
from tests.support.daemon import Daemon, labels, lines_of, message, verdict

POLICY = {
    "purpose": "Mend the till.",
    "tools": ["Read"],
    "paths": ["**"],
    "hosts": ["*.example"],
    "labels": {"team": "a"},
}


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_the_first_start_makes_private_keys(daemon):
    assert mode(daemon.data) == mode(daemon.data / "keys") == mode(daemon.records) == 0o700
    assert mode(daemon.data / "keys/recorder-ed25519.pem") == 0o600


def test_a_session_becomes_a_sealed_record_that_verifies(processes, folder):
    daemon = Daemon(processes, folder, policy=POLICY)
    sent = [
        daemon.send("SessionStart"),
        daemon.send("PreToolUse", paths=["b", "/etc/passwd", "b"], hosts=["A.example"]),
    ]
    sent += [daemon.send("SubagentStop"), daemon.send("Stop"), daemon.send("SessionEnd")]

    lines = daemon.lines()
    assert sent == [2, 3, 4, 5, 7]
    assert daemon.events() == [
        *("RecorderKey", "Admission", "SessionStart", "PreToolUse", "SubagentStop"),
        *("Stop", "Seal", "SessionEnd", "Seal"),
    ]
    assert lines[1]["labels"] == {"team": "a"}
    assert lines[3]["scope"] == {
        "touched": {"paths": ["/etc/passwd", "b"], "hosts": ["a.example"]},
        "outside": {"tool": False, "paths": ["/etc/passwd"], "hosts": []},
    }
    key = bytes.fromhex((daemon.data / "keys/fingerprint.key").read_text())
    assert key_that_proves(lines[1]["fp_purpose"], key, "Mend the till.") not in (None, key)
    assert recorderd("verify", daemon.record(), "--key", daemon.key_json, "--admission", daemon.policy).returncode == 3


def test_without_an_admission_no_path_or_host_is_kept(daemon):
    daemon.send("PreToolUse", paths=["secret-path"], hosts=["secret.example"])
    assert b"secret" not in daemon.record().read_bytes()


@pytest.mark.parametrize(("policy", "kept"), [({}, None), ({"datasets": ["a.*"]}, [names.MALFORMED_NAME, "a.b"])])
def test_datasets_are_kept_only_when_the_admission_lists_some(processes, folder, policy, kept):
    daemon = Daemon(processes, folder, policy=policy)
    daemon.send("PreToolUse", touched={"datasets": ["a.b", "select my secret"]})
    assert daemon.lines()[2]["scope"]["touched"].get("datasets") == kept


def test_a_malformed_host_counts_as_outside_and_its_text_is_not_kept(processes, folder):
    daemon = Daemon(processes, folder, policy={"tools": ["*"], "hosts": ["**"]})
    daemon.send("PreToolUse", hosts=["user:secret@db", "ok.example"])
    assert daemon.lines()[2]["scope"]["outside"]["hosts"] == [names.MALFORMED_NAME]
    assert b"secret" not in daemon.record().read_bytes()


@pytest.mark.parametrize("lacking", [{"touched": None}, {"partial": True}, {"desc": {"event": "PreToolUse"}}])
def test_a_call_that_is_not_described_in_full_counts_as_outside(processes, folder, lacking):
    daemon = Daemon(processes, folder, policy={"tools": ["*"], "paths": ["**", "/**"], "hosts": ["**"]})
    assert daemon.ask({**message("PreToolUse"), **lacking})["ok"]
    assert labels(daemon.lines()[2])["partial"] is True
    assert verdict(daemon.record()).exit_code == 3


def test_a_model_named_later_is_noted_once(daemon):
    for event in ("SessionStart", "PreToolUse", "PostToolUse"):
        daemon.send(event, desc={} if event == "SessionStart" else {"model": "m1"})
    assert [labels(line).get("model") for line in daemon.lines()[1:]] == [None, "m1", None]
    assert not any("model" in line for line in daemon.lines())


def test_parallel_clients_give_one_order(daemon):
    def client(number):
        with daemon.connect() as wire:
            return [wire.ask(message("Ping", id=f"{number:08x}{n:08x}"))["seq"] for n in range(25)]

    with ThreadPoolExecutor(16) as pool:
        answered = list(pool.map(client, range(16)))
    lines = daemon.lines()
    for number, seqs in enumerate(answered):
        assert [labels(lines[seq])["id"] for seq in seqs] == [f"{number:08x}{n:08x}" for n in range(25)]
    assert len(lines) == 401
    verdict(daemon.record())


def test_answers_keep_the_order_of_a_pipeline(daemon):
    with daemon.connect() as wire:
        wire.send(b"\n".join(json.dumps(message("Ping", f"s{n % 7}") if n % 5 else {}).encode() for n in range(600)))
        assert [wire.answer()["ok"] for _ in range(600)] == [bool(n % 5) for n in range(600)]


def test_a_record_goes_on_after_a_restart_and_after_a_resume(processes, folder):
    daemon = Daemon(processes, folder, policy=POLICY)
    daemon.send("SessionEnd")
    daemon.restart()
    daemon.send("SessionStart", desc={"source": "resume"})
    daemon.kill()
    daemon.start()
    assert daemon.send("PreToolUse", paths=["/x"]) == 5
    assert daemon.all_records() == [daemon.record()]
    assert verdict(daemon.record()).exit_code == 3


@pytest.mark.parametrize("reason", ["admission", "keys"])
def test_other_terms_start_a_successor_that_names_the_earlier_head(processes, folder, reason):
    daemon = Daemon(processes, folder, policy=POLICY)
    daemon.send("SessionStart")
    daemon.stop()
    earlier = daemon.record().read_bytes()
    daemon.admit({"tools": ["*"]}) if reason == "admission" else daemon.env.update(HIVE_PQ="1")
    for _ in range(2):
        daemon.start()
        daemon.send("Stop")
        daemon.stop()

    first = labels(daemon.lines("s~2")[0])
    assert (first["successor"], first["follows"], first["follows_count"]) == (reason, "s", 5)
    assert first["follows_head"] == daemon.lines()[-1]["hash"]
    assert daemon.events("s~2")[2:] == ["Stop", "Seal"] * 2
    assert daemon.record().read_bytes().startswith(earlier)
    verdict(daemon.record("s~2"))


def test_a_session_whose_closed_record_was_moved_away_never_gets_a_second_chain(daemon, folder):
    sessions = []
    for _ in range(3):
        daemon.send("SessionEnd")
        (record,) = daemon.all_records()
        sessions.append(lines_of(record)[0])
        record.rename(folder / record.name)
    assert len({first["session"] for first in sessions}) == 3
    assert [labels(first).get("successor") for first in sessions] == [None, "moved", "moved"]


def test_no_client_can_claim_a_successors_id(daemon):
    daemon.send("Ping", "s~2")
    assert lines_of(daemon.all_records()[0])[0]["session"] != "s~2"


def test_stragglers_are_followed_by_another_close(daemon):
    daemon.send("SessionEnd")
    daemon.send("PostToolUse")
    daemon.send("Stop")
    wait_for(lambda: len(daemon.events()) == 8)
    assert daemon.events()[-2:] == ["SessionEnd", "Seal"]
    assert labels(daemon.lines()[-2]) == {"closed_by": "stragglers"}


def test_a_resumed_session_is_not_closed_as_a_straggler(daemon):
    for event in ("SessionEnd", "InstructionsLoaded", "SessionStart", "PreToolUse"):
        daemon.send(event)
    daemon.stop()
    assert daemon.events()[-1] == "PreToolUse"


def test_stopping_closes_stragglers_and_with_close_on_exit_every_record(processes, folder):
    daemon = Daemon(processes, folder, "--close-on-exit")
    daemon.send("SessionStart", "before-crash")
    daemon.kill()
    daemon.start()
    daemon.send("SessionEnd")
    daemon.send("Stop")
    daemon.stop()
    assert labels(daemon.lines("before-crash")[-2]) == {"closed_by": "shutdown"}
    assert labels(daemon.lines()[-2]) == {"closed_by": "stragglers"}


def test_sigterm_finishes_what_is_in_flight(daemon):
    with daemon.connect() as wire:
        wire.ask({"ping": True})
        daemon.pause()
        for _ in range(50):
            wire.send(message("Ping"))
        daemon.process.send_signal(signal.SIGTERM)
        daemon.process.send_signal(signal.SIGCONT)
        assert [wire.answer()["seq"] for _ in range(50)] == list(range(1, 51))
    assert daemon.process.wait(30) == 0
    assert not daemon.socket.exists()


def test_a_second_daemon_takes_neither_the_socket_nor_an_open_record(daemon, processes, folder):
    refused = run(*daemon.command, env={**daemon.env, "HIVE_RECORDER_DIR": folder / "other"})
    assert refused.returncode == 2
    assert f"another daemon is listening on {daemon.socket}; `kill {daemon.process.pid}`" in refused.stderr

    second = Daemon(processes, folder, name="second", data=daemon.data)
    daemon.send("First")
    second.send("Second")
    daemon.send("First")
    assert daemon.events() == ["RecorderKey", "First", "First"]
    assert labels(daemon.lines("s~2")[0])["successor"] == "busy"


@pytest.mark.parametrize(
    ("text", "cause"),
    [(None, "No such file"), ('{"host": []}', '"hosts"'), ('{"tools": "Read"}', "list of strings"), ("{", "not JSON")],
)
def test_a_bad_policy_stops_the_daemon_with_the_cause(folder, text, cause):
    if text:
        (folder / "policy.json").write_text(text)
    done = recorderd("serve", env={"HIVE_ADMISSION": folder / "policy.json"})
    assert done.returncode == 2
    assert cause in done.stderr
    assert "policy.json" in done.stderr


def test_ml_dsa_signs_every_line_and_stays_on(processes, folder):
    daemon = Daemon(processes, folder, env={"HIVE_PQ": "1"})
    daemon.send("Stop")
    del daemon.env["HIVE_PQ"]
    daemon.restart()
    daemon.send("Stop")
    assert daemon.lines()[0]["pq_public_key"] == json.loads(daemon.key_json.read_text())["pq_public_key"]
    assert recorderd("verify", daemon.record(), "--require-pq", "--key", daemon.key_json).returncode == 0
    assert len(daemon.lines()) == 5


def test_a_socket_path_of_any_length_works(processes, folder):
    deep = folder / ("d" * 150)
    env = {"HIVE_RECORDER_SOCKET": deep / "r.sock"}
    daemon = Daemon(processes, folder, env=env, start=False)
    daemon.spawn()
    wait_for((deep / "r.sock").exists)
    daemon.hook({"session_id": "s", "hook_event_name": "Stop"}, env=env)
    wait_for(lambda: daemon.events() == ["RecorderKey", "Stop", "Seal"])


def test_a_clock_that_steps_back_is_noted(daemon):
    daemon.send("Ping")
    daemon.stop()
    last = daemon.lines()[-1]
    body = {name: last[name] for name in ("v", "key", "session", "event")}
    body |= {"seq": 2, "prev": last["hash"], "t": format_time(int(time.time() + 3600) * 1000)}
    with daemon.record().open("ab") as record:
        record.write(sign_line(body, Keyring(DataFolder(daemon.data)).current().key)[0])
    daemon.start()
    daemon.send("Ping")
    assert 3_500_000 < labels(daemon.lines()[-1])["clock_back_ms"] <= 3_600_000
    verdict(daemon.record())


@pytest.mark.interop
def test_the_second_checker_agrees(processes, folder):
    daemon = Daemon(processes, folder, policy={**POLICY, "datasets": ["x"], "labels": {"n": 1.5e-7, "é🎉": True}})
    daemon.send("PreToolUse", paths=["\uffff", "🎉", "a\u2028b"], hosts=["bad host"], desc={"duration_ms": 1e-7})
    daemon.send("SessionEnd")
    assert second_checker("verify", daemon.record()).returncode == 3


@pytest.mark.interop
def test_another_recorders_record_is_left_alone_when_its_keys_are_not_here(daemon):
    theirs = (SHARED / "data/records/strict-outside/session.jsonl").read_bytes()
    session = json.loads(theirs.partition(b"\n")[0])["session"]
    daemon.record(session).write_bytes(theirs)
    daemon.send("SessionStart", session)
    assert daemon.record(session).read_bytes() == theirs
    assert labels(daemon.lines(f"{session}~2")[0])["follows_count"] == 53
