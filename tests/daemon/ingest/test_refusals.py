"""What other senders than our hook send, and what is refused."""

import http.client
import json
from contextlib import closing

import pytest

from recorderd_format import limits
from tests.support.daemon import Daemon, labels, lines_of, message, verdict
from tests.support.processes import free_port


def lost(daemon, session="s"):
    return verdict(daemon.record(session)).summary.lost


def post(port, sent):
    with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        connection.request("POST", "/v1/event", json.dumps(sent), {"Content-Type": "application/json"})
        return json.load(connection.getresponse())


def test_the_later_fields_of_the_references_hook_are_dropped_and_its_refused_events_counted(processes, folder):
    daemon = Daemon(processes, folder, env={"HIVE_RECORDERD_PORT": (port := free_port())})
    salted = "5a17ed" * 10
    later = {
        "PostToolUse": {"nonce": salted, "vals": [salted], "vals_fk": [{"k": salted}], "delivery_fp": salted},
        "Stop": {"nonce": salted, "answer_fp": salted, "answer_vals_fk": None},
    }
    assert all(post(port, message(event, desc=fields))["ok"] for event, fields in later.items())
    assert daemon.events() == ["RecorderKey", "PostToolUse", "Stop", "Seal"]
    assert not any(word in daemon.record().read_text() for word in ("5a17ed", "nonce", "vals", "answer_"))
    for desc in ({"newer_still": 1}, {"vals": ["x" * limits.MESSAGE_BYTES]}):
        assert post(port, message("PostToolUse", desc=desc))["counted"]
    assert lost(daemon) == 2


@pytest.mark.parametrize(
    "refused",
    [
        message("Entitlement"),
        message("Stop", extra=1),
        message("Stop", policy=7),
        json.dumps(message("Stop")).encode()[:-9],
        message("PreToolUse", paths=["x" * 4000] * 100),
    ],
    ids=["reserved", "unknown field", "bad policy", "cut", "too long"],
)
def test_a_refused_event_is_lost_in_its_own_session(daemon, refused):
    daemon.send("SessionStart", "other")
    assert daemon.ask(refused)["counted"]
    assert (lost(daemon), lost(daemon, "other")) == (1, 0)


def test_a_refused_event_counts_once_however_often_it_is_sent_and_can_be_mended(daemon):
    daemon.ask(message("Seal", id="a" * 24))
    for _ in range(2):
        daemon.ask(message("Seal", id="a" * 24, late=True))
        daemon.restart()
    daemon.send("Mended", id="a" * 24, late=True)
    assert daemon.events() == ["RecorderKey", "recorderd.Lost", "Mended"]


def test_the_hook_does_not_count_again_what_the_daemon_has_counted(daemon):
    daemon.hook_dir.mkdir()
    (daemon.hook_dir / "spool.jsonl").write_text(json.dumps(message("Seal", "t")) + "\n")
    daemon.hook({"session_id": "s", "hook_event_name": "Stop"})
    daemon.hook(b"", "--flush")
    assert (lost(daemon), lost(daemon, "t")) == (0, 1)


@pytest.mark.parametrize("sessions", [1, 3000])
def test_a_flood_of_junk_is_all_counted_in_few_lines_and_records(daemon, sessions):
    with daemon.connect() as wire:
        for number in range(3000):
            assert wire.ask(message("Seal", f"s{number % sessions}"))["counted"]
    daemon.send("SessionEnd", "s0")
    assert lost(daemon, "s0") == 3000 // sessions and daemon.events("s0")[-2:] == ["SessionEnd", "Seal"]
    daemon.stop()
    counts = [labels(line).get("lost") for record in daemon.all_records() for line in lines_of(record)]
    assert sum(filter(None, counts)) == 3000
    assert len(counts) < limits.REFUSAL_LINES + 20 and len(daemon.all_records()) < 30


def test_another_senders_call_under_an_unknown_name_counts_as_outside(processes, folder):
    daemon = Daemon(processes, folder, policy={"tools": ["*"], "paths": ["**"]})
    daemon.ask({"session_id": "s", "desc": {"event": "preToolUse", "fp": {"event_fields": "a" * 64}}})
    assert (verdict(daemon.record()).summary.asked, verdict(daemon.record()).exit_code) == (1, 3)
