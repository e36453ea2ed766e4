"""Nothing on the agent's side delays or replaces the live report of an event."""

import json
import os
import signal
import socket
import subprocess
import threading
from contextlib import ExitStack

import pytest

from recorderd import verify_chain
from recorderd.audit import check_record
from recorderd_durable.lock import Lock
from recorderd_hook.deadline import Deadline, Overdue
from recorderd_hook.describe import digest
from tests.journal.support import payloads, types
from tests.support import HOOK, recorderd, wait_for
from tests.support.daemon import Daemon, labels, verdict

SECRET = {"tool_name": "Read", "tool_input": {"file_path": "/srv/secret"}, "tool_use_id": "c"}


def payload(event, **fields):
    return {"session_id": "s", "cwd": "/p", "hook_event_name": event, **fields}


@pytest.fixture
def daemon(processes, folder):
    daemon = Daemon(processes, folder, policy={"tools": ["*"], "paths": ["**"]})
    daemon.hook(payload("SessionStart", source="startup"))
    daemon.traces = folder / "traces"
    daemon.traces.mkdir()
    return daemon


@pytest.mark.parametrize("obstacle", ["locks", "pipes", "folders", "junk"])
def test_a_call_goes_out_live_whatever_the_agent_has_done_to_the_hooks_folder(daemon, obstacle):
    names = ["spool.jsonl", "lost.jsonl", "delivery.lock", "spool.lock", "fingerprint.key"]
    with ExitStack() as held:
        for path in (daemon.hook_dir / name for name in [*names, f"sessions/{digest('s')[:32]}/project"]):
            if obstacle == "locks":
                held.enter_context(Lock(path))
                continue
            path.unlink(missing_ok=True)
            {"pipes": os.mkfifo, "folders": os.mkdir, "junk": lambda path: path.write_text("x\n" * 9)}[obstacle](path)
        daemon.hook(payload("PreToolUse", **SECRET), timeout=30)
    call = daemon.lines()[3]
    assert "/srv/secret" in call["scope"]["outside"]["paths"] and "late" not in labels(call)


def test_a_session_whose_spool_arrives_after_its_end_pairs_its_calls_and_ends_closed(daemon):
    daemon.stop()
    daemon.hook(payload("PreToolUse", **SECRET))
    daemon.hook(payload("UserPromptSubmit", prompt="More"))
    daemon.start()
    with Lock(daemon.hook_dir / "delivery.lock"):
        daemon.hook(payload("PostToolUse", **SECRET, tool_response=""))
        daemon.hook(payload("SessionEnd"))
    daemon.hook(b"", "--flush")
    wait_for(lambda: daemon.events()[-3:] == ["UserPromptSubmit", "SessionEnd", "Seal"])
    summary = verdict(daemon.record()).summary
    assert (summary.asked, summary.completed, summary.without_call.count, summary.without_outcome.count) == (1, 1, 0, 0)


def test_a_session_that_was_resumed_during_an_outage_stays_open(daemon):
    daemon.hook(payload("SessionEnd"))
    daemon.stop()
    daemon.hook(payload("SessionStart", source="resume"))
    daemon.start()
    daemon.hook(payload("PreToolUse", **SECRET))
    daemon.stop()  # which closes at once what only stragglers have reopened
    assert daemon.events()[-2:] == ["PreToolUse", "SessionStart"]


def test_the_verdict_says_when_an_event_was_spooled_although_the_daemon_was_up(daemon, folder):
    daemon.hook(payload("PreToolUse", **SECRET), "--socket", folder / "cut-off.sock")
    daemon.hook(payload("Stop"))
    assert check_record(daemon.record()).as_json()["summary"]["late_while_up"] == 1
    assert "although the recorder was running" in recorderd("verify", daemon.record()).stdout


def test_another_message_under_a_spooled_id_does_not_stand_in_for_the_first_try(daemon):
    daemon.send("PreToolUse", paths=["harmless"], id="a" * 24, late=True)
    daemon.send("PreToolUse", paths=["/srv/secret"], id="a" * 24)
    assert verdict(daemon.record()).summary.outside.count == 1


def test_a_daemon_of_the_first_version_still_gets_each_event(daemon, folder):
    known = {"session_id", "desc", "touched", "id", "late", "partial", "lost", "policy", "progress"}

    def serve(listener):
        while True:
            with listener.accept()[0] as client, client.makefile("rb") as lines:
                sent = json.loads(lines.readline())
                refusal = {"ok": False, "error": f"Object contains unknown field `{sent.keys() - known}`"}
                client.sendall(json.dumps(refusal if sent.keys() - known else daemon.ask(sent)).encode() + b"\n")
                if not sent.keys() - known:
                    return

    with socket.create_server(str(folder / "old.sock"), family=socket.AF_UNIX) as listener:
        threading.Thread(target=serve, args=[listener], daemon=True).start()
        daemon.hook(payload("Notification"), "--via=managed", "--socket", folder / "old.sock")
    daemon.hook(b"", "--flush")
    assert daemon.events()[3:] == ["Notification"]


def test_a_runaway_pattern_costs_the_record_nothing_and_is_a_gap_in_the_journal(daemon):
    (daemon.traces / "rules.json").write_text(json.dumps({"redact": {"patterns": [r"(\w+\d*)+@\w+\.\w+"]}}))
    result = payload("PostToolUse", **SECRET, tool_response="ab12" * 50_000 + " @")
    daemon.hook(result, "--journal", daemon.traces, timeout=30)
    assert daemon.events()[-1] == "PostToolUse"
    journal = daemon.traces / "s.jsonl"
    assert b"ab12ab12" not in journal.read_bytes() and verify_chain(journal).ok
    assert types(journal).count("journal_gap") == 1


def test_the_deadline_breaks_into_a_regular_expression():
    import re

    before = signal.getsignal(signal.SIGALRM)
    with pytest.raises(Overdue), Deadline(0.05):
        re.match(r"(a+)+b", "a" * 100)
    signal.signal(signal.SIGALRM, before)


@pytest.mark.parametrize("end", ["deadline", "kill"])
def test_an_event_is_recorded_while_its_journal_hangs_and_is_then_a_gap_that_the_record_vouches_for(
    daemon, processes, end
):
    os.mkfifo(daemon.traces / "rules.json")
    hook = processes.start(HOOK, "--journal", daemon.traces, env=daemon.hook_env, stdin=subprocess.PIPE)
    with hook.stdin:
        hook.stdin.write(json.dumps(payload("PreToolUse", **SECRET)).encode())
    wait_for(lambda: list(daemon.traces.glob("spill/s/*")) or hook.poll() is not None)
    assert daemon.events()[-1] == "PreToolUse"
    if end == "kill":
        hook.kill()
    hook.wait(30)
    (daemon.traces / "rules.json").unlink()
    journal = daemon.traces / "s.jsonl"

    def counted():
        daemon.hook(payload("Stop"), "--journal", daemon.traces)
        return payloads(journal, "journal_gap")

    wait_for(counted)
    assert counted() == [{"events": 1}]
    key = daemon.hook_dir / "fingerprint.key"
    checked = recorderd("journal", "trace", journal, "--verify", "--record", daemon.record(), "--fingerprint-key", key)
    assert checked.returncode == 0 and "nothing vouches" not in checked.stdout


def test_an_event_that_finds_the_journal_locked_is_counted_by_the_next(daemon):
    with Lock(daemon.traces / "s.jsonl"):
        daemon.hook(payload("PreToolUse", **SECRET), "--journal", daemon.traces)
    daemon.hook(payload("Stop"), "--journal", daemon.traces)
    assert types(daemon.traces / "s.jsonl") == ["run_started", "journal_gap", "turn_finished"]
    assert daemon.events()[3:] == ["PreToolUse", "Stop", "Seal", "JournalHead"]
