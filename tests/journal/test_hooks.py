"""The real hook and daemon, with the journal on."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from recorderd import read_events, verify_chain
from recorderd.audit.disclosure.journal_binding import journal_values
from recorderd.audit.packs.layout import write_pack
from recorderd_format.fingerprint import parse_key
from tests.journal.support import answer, chained, command, everything_in, payloads, types
from tests.support import HOOK, PAYLOADS, recorderd, run
from tests.support.daemon import Daemon, lines_of, verdict
from tests.support.machine import Machine


@pytest.fixture
def daemon(processes, folder):
    daemon = Daemon(processes, folder)
    daemon.traces = folder / "traces"
    daemon.traces.mkdir()
    daemon.hook_env["HIVE_JOURNAL"] = str(daemon.traces)
    daemon.key_file = daemon.hook_dir / "fingerprint.key"
    return daemon


def event(name, session="s", **fields):
    return {"session_id": session, "cwd": "/project", "hook_event_name": name, **fields}


def call(name, given, use_id="c", **fields):
    return event(name, tool_name="Bash", tool_input=given, tool_use_id=use_id, **fields)


def stream(daemon, *events):
    daemon.hook("".join(json.dumps(event) + "\n" for event in events).encode(), "--stream")


def verdicts(daemon, record):
    """For each fingerprint of a record: its line's event, its name, and what the journal makes of it."""
    lines = lines_of(record)
    values, key = journal_values(daemon.traces, lines[0]["session"]), parse_key(daemon.key_file.read_bytes())
    fields = [(line, name) for line in lines for name in [*line.get("fp", ()), *["cwd"] * ("fp_cwd" in line)]]
    return [(line["event"], name, values.find(line, name, key)[0]) for line, name in fields]


def found_for(daemon, name, field):
    values, key = journal_values(daemon.traces, "s"), parse_key(daemon.key_file.read_bytes())
    return [values.find(line, field, key) for line in daemon.lines() if line["event"] == name]


def against_record(daemon, *more):
    usual = {"--record": daemon.record(), "--fingerprint-key": daemon.key_file}
    flags = [*more, *(word for flag in usual if flag not in more for word in (flag, usual[flag]))]
    return answer("trace", daemon.traces / "s.jsonl", "--verify", *flags)


@pytest.mark.parametrize("name", ["claude-code-full", "claude-code-input-rewritten", "codex-session", "gemini-session"])
def test_the_journal_holds_the_value_behind_every_fingerprint_of_a_real_session(daemon, name):
    daemon.hook((PAYLOADS / f"{name}.jsonl").read_bytes(), "--stream", "--runtime", name.rsplit("-session")[0][:11])
    (record,) = daemon.all_records()
    found = verdicts(daemon, record)
    assert {said for _, _, said in found} == {"checked"}
    assert {"input", "response", "cwd"} <= {field for _, field, _ in found}
    assert b"[script:" in everything_in(daemon.traces)
    assert b"[script:" not in everything_in(daemon.data)


def test_a_redacted_value_is_not_checkable_and_an_edited_one_is_a_mismatch(daemon):
    given = [{"command": "API_TOKEN=abcdefgh123 make"}, {"command": "ls"}, {"command": "pwd"}]
    stream(daemon, *(call("PreToolUse", command, str(n)) for n, command in enumerate(given)))
    journal = daemon.traces / "s.jsonl"
    journal.write_text(journal.read_text().replace('"ls"', '"id"'))
    found = [said for _, field, said in verdicts(daemon, daemon.record()) if field == "input"]
    assert found == ["redacted", "mismatch", "checked"]
    assert found_for(daemon, "PreToolUse", "input")[0] == ("redacted", {"command": "API_TOKEN=[REDACTED] make"})


def test_each_event_without_an_id_is_paired_with_its_own_line(daemon):
    prompts = ["one TOKEN=hush-hush-1", "two TOKEN=hush-hush-2", "three", "four"]
    stream(daemon, *(event("UserPromptSubmit", prompt=prompt) for prompt in prompts))
    del daemon.hook_env["HIVE_JOURNAL"]
    daemon.hook(event("UserPromptSubmit", prompt="never journaled", cwd="/elsewhere"))
    shown = [("redacted", f"{word} TOKEN=[REDACTED]") for word in ("one", "two")] + [("checked", "three")]
    assert found_for(daemon, "UserPromptSubmit", "prompt") == [*shown, ("checked", "four"), ("missing", None)]
    assert found_for(daemon, "UserPromptSubmit", "cwd")[-1] == ("missing", None)
    journal = daemon.traces / "s.jsonl"
    journal.write_text(journal.read_text().replace('"four"', '"five"'))
    assert found_for(daemon, "UserPromptSubmit", "prompt") == [*shown, ("mismatch", "five"), ("missing", None)]


def test_a_result_that_missed_the_journal_is_not_held_against_its_calls_input(daemon):
    daemon.hook(call("PreToolUse", {"command": "ls"}))
    del daemon.hook_env["HIVE_JOURNAL"]
    daemon.hook(call("PostToolUse", {"command": "ls -l"}, tool_response=""))
    assert found_for(daemon, "PostToolUse", "input") == [("missing", None)]


def test_sessions_from_hooks_are_neither_successes_nor_failures(daemon):
    stream(daemon, event("SessionStart"), event("SessionEnd", reason="other"), event("SessionStart", "under-way"))
    stats = answer("stats", "-d", daemon.traces)[1]
    assert (stats["total_runs"], stats["runs_without_verdict"], stats["success_rate"]) == (2, 2, None)
    assert stats["recent_failures"] == stats["failure_signatures"]["statuses"] == []
    assert [run["status"] for run in answer("search", "-d", daemon.traces)[1]["runs"]] == ["open", "ended"]
    for query in (["stats"], ["compare", "s", "s"], ["trace", "s"]):
        done = command(*query, "-d", daemon.traces)
        assert (done.exit_code, "%" in done.stdout) == (0, False)


@pytest.mark.parametrize("session", ["../../x", "a~b", "two words", "é" * 300])
def test_an_odd_session_id_stays_inside_the_folder_and_is_found_from_its_record(daemon, session):
    daemon.hook(event("UserPromptSubmit", session, prompt="cut \ud83d \u2028"))
    assert verdicts(daemon, daemon.all_records()[0])[0] == ("UserPromptSubmit", "prompt", "checked")
    (journal,) = daemon.traces.glob("session-*.jsonl")
    assert verify_chain(journal).ok
    assert [command("trace", journal, *flags).exit_code for flags in ([], ["--json"], ["-m", 1])] == [0, 0, 0]


def test_a_secret_stays_out_across_processes_and_is_stored_nowhere(daemon):
    (daemon.traces / "rules.json").write_text('{"redact": {"keys": ["password"]}}')
    daemon.hook(call("PreToolUse", {"password": 'tr0ub"4dor&3'}))
    daemon.hook(call("PostToolUse", {}, tool_response="logged in: " + json.dumps(['tr0ub"4dor&3'])))
    daemon.hook(event("Stop", last_assistant_message='I used tr0ub"4dor&3.'))
    assert payloads(daemon.traces / "s.jsonl", "turn_finished")[0]["output"] == "I used [REDACTED]."
    stored = everything_in(daemon.traces)
    assert not any(part in stored for part in (b"tr0ub", b"4dor", b"tr0ub".hex().encode()))


def test_with_a_bad_rule_the_hook_journals_nothing_says_why_and_still_records(daemon):
    (daemon.traces / "rules.json").write_text('{"redact": {"patterns": ["("]}}')
    assert b"no regular expression" in daemon.hook(event("UserPromptSubmit", prompt="private")).stderr
    assert b"private" not in everything_in(daemon.traces)
    assert "UserPromptSubmit" in daemon.events()


def test_parallel_hooks_share_one_chain(daemon):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: daemon.hook(call("PreToolUse", {"n": n}, str(n))), range(24)))
    events = read_events(daemon.traces / "s.jsonl")
    assert [event["seq"] for event in events] == list(range(25))
    assert verify_chain(daemon.traces / "s.jsonl").ok


def test_a_hook_goes_on_after_a_torn_line_and_past_any_nesting(daemon):
    daemon.hook(event("SessionStart"))
    journal = daemon.traces / "s.jsonl"
    journal.write_bytes(journal.read_bytes() + b'{"run_id')
    daemon.hook(json.dumps(call("PreToolUse", "X")).replace('"X"', "[" * 5000 + "]" * 5000).encode())
    assert types(journal) == ["run_started", "session_event", "journal_gap", "tool_call"]
    assert verify_chain(journal).ok


def test_journaling_costs_the_hook_no_slow_import(daemon):
    payload = json.dumps(call("PostToolUse", {"command": "ls"}, tool_response="a"))
    done = run(
        sys.executable,
        "-X",
        "importtime",
        HOOK,
        input=payload,
        env=daemon.hook_env,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        capture_output=False,
    )
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "recorderd_journal.redaction.redactor" in imported
    assert not imported & {"re", "json", "typing", "pathlib", "dataclasses", "msgspec", "collections"}


def test_a_real_session_under_run_is_journaled_bound_and_shown(folder):
    session = "11111111-1111-4111-8111-111111111111"
    claude = ["claude", "-p", "[script:main] Go", "--allowedTools", "Bash", "--session-id", session]
    script = [
        [("Bash", {"command": "echo plain-$((6*7))"})],
        [("Bash", {"command": "echo TOKEN=hush-hush-42"})],
        "Done",
    ]
    with Machine(folder) as machine:
        machine.run("recorderd", "run", "--journal", "--", *claude, scripts={"main": script})
        data = "/home/dev/.local/state/recorderd"
        record = f"{data}/records/{session}.jsonl"
        assert "the record vouches" in machine.run("recorderd", "journal", "trace", session, "--record", record).stdout
        shown = machine.run("recorderd", "show", record, "--journal", f"{data}/journal").stdout
    assert "plain-42" in shown and "redacted)" in shown and "mismatch" not in shown.lower()
    assert b"hush-hush-42" not in everything_in(machine.data)


@pytest.fixture(params=["", "single"])
def closed(daemon, request):
    daemon.hook_env["HIVE_FINGERPRINT"] = request.param
    turn = [event("UserPromptSubmit", prompt="one"), event("Stop", last_assistant_message="done")]
    stream(daemon, event("SessionStart"), *turn, call("PreToolUse", {}), event("SessionEnd", reason="other"))
    return daemon


def test_a_record_in_a_pack_vouches_for_its_journal(closed, folder, monkeypatch):
    with open(folder / "pack.zip", "wb") as pack:
        write_pack(pack, [("s.jsonl", closed.record())])
    status, said = against_record(closed)
    assert status == 0 and said["record"]["vouched"]
    assert against_record(closed, "--record", folder / "pack.zip/s.jsonl") == (status, said)
    monkeypatch.setenv("HIVE_RECORDER_DIR", str(folder / "pack.zip"))
    assert against_record(closed, "--record", "s") == (status, said)


def test_a_resumed_sessions_later_record_vouches_for_the_rest_of_its_journal(closed, monkeypatch):
    first = against_record(closed)[1]["record"]["vouched"]
    assert recorderd("keys", "rotate", "--dir", closed.data).returncode == 0
    stream(closed, event("SessionStart", source="resume"), event("UserPromptSubmit", prompt="two"), event("Stop"))
    monkeypatch.setenv("HIVE_RECORDER_DIR", str(closed.data))
    status, said = against_record(closed, "--record", "s")
    assert status == 0 and first < said["record"]["vouched"] == said["checked"]
    assert answer("trace", "s~2", "--dir", closed.traces)[1]["run"]["run_id"] == "s"

    journal = closed.traces / "s.jsonl"
    journal.write_bytes(b"".join(journal.read_bytes().splitlines(keepends=True)[:-1]))
    assert not against_record(closed, "--record", "s")[1]["ok"]


def test_a_head_goes_into_the_record_after_each_stop_and_end_and_leaves_it_closed(closed):
    events = [name for name in closed.events() if name != "Seal"]
    assert events[3:] == ["Stop", "JournalHead", "PreToolUse", "SessionEnd", "JournalHead", "SessionEnd"]
    summary = verdict(closed.record()).summary
    assert summary.closed and not any(summary.anomalies().values())
    status, said = against_record(closed, "--key", closed.key_json)
    assert (status, said["record"]) == (0, {"heads": 2, "vouched": 6, "unmatched": [], "pinned": True})
    closed.hook(event("Notification"))
    shown = command(
        "trace", "s", "-d", closed.traces, "--record", closed.record(), "--fingerprint-key", closed.key_file
    )
    assert "nothing vouches for the 1 line after them" in shown.stdout


def test_the_record_catches_what_a_bare_chain_cannot(closed):
    journal = closed.traces / "s.jsonl"
    whole, events = journal.read_bytes(), read_events(journal)
    events[2]["payload"]["prompt"] = "two"
    forgeries = [
        (whole.replace(b'"other"', b'"crash"'), 4),
        (b"".join(whole.splitlines(True)[:-2]), 4),
        (chained(events), 0),
    ]
    for forged, at in forgeries:
        journal.write_bytes(forged)
        assert verify_chain(journal).ok
        status, said = against_record(closed)
        assert (status, said["ok"], said["broken_at"]) == (4, False, at)


def test_a_record_that_cannot_vouch_is_refused(daemon, processes, folder):
    daemon.hook(event("SessionStart"))
    assert "no JournalHead" in against_record(daemon)[1]["error"]
    stream(daemon, event("Stop"), event("Stop", "other"))
    assert "of the session other" in against_record(daemon, "--record", daemon.record("other"))[1]["error"]
    assert "fails at" in against_record(daemon, "--key", Daemon(processes, folder, name="x").key_json)[1]["error"]
    daemon.record().write_text(daemon.record().read_text().replace('"Stop"', '"Stip"'))
    assert against_record(daemon)[0] == 3
