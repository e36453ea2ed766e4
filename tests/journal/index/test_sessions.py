"""Sessions that the real hook journaled."""

import json
from pathlib import Path

import pytest
from click.testing import CliRunner

from recorderd import Retention
from recorderd.cli.main import main
from recorderd_journal.retention import prune
from tests.journal.runs import answer, journal_command
from tests.journal.test_hooks import against_record, event, stream
from tests.support import PAYLOADS
from tests.support.daemon import Daemon


@pytest.fixture
def daemon(processes, folder, monkeypatch):
    daemon = Daemon(processes, folder)
    daemon.traces, daemon.key_file = folder / "traces", daemon.hook_dir / "fingerprint.key"
    daemon.hook_env["HIVE_JOURNAL"] = str(daemon.traces)
    monkeypatch.setenv("HIVE_JOURNAL", str(daemon.traces))
    return daemon


def turn(prompt, session="s"):
    return event("UserPromptSubmit", session, prompt=prompt), event("Stop", session, last_assistant_message="done")


def test_search_finds_every_prompt_of_a_session_until_it_is_pruned(daemon):
    stream(daemon, *turn("first " * 1000), *turn("Now the Zebra"), event("SessionEnd"))
    assert [run["task"][:5] for run in answer("search", "zebra")["runs"]] == ["first"]
    prune(daemon.traces, Retention(max_bytes=1))
    assert "Zebra" not in (daemon.traces / "kept.ndjson").read_text()


def test_a_session_that_an_api_error_ended_says_so_and_has_friction(daemon):
    daemon.hook((PAYLOADS / "claude-code-api-error.jsonl").read_bytes(), "--stream")
    [run], [row] = answer("search")["runs"], answer("friction", "list")["friction"]
    assert (run["status"], run["reason"]) == ("api_error", "unknown: API Error: 400 scripted")
    assert (row["category"], row["component"], row["recovered"]) == ("provider_error", "claude-opus-5", False)
    assert answer("stats")["success_rate"] is None  # beside sessions with no verdict, it would make the rate 0
    assert all("api_error" in journal_command(*query).stdout for query in (["stats"], ["trace", run["run_id"]]))


def test_an_api_error_that_only_the_ends_reason_tells_of_is_no_interrupt(daemon):
    stream(daemon, event("UserPromptSubmit", prompt="Go"), event("SessionEnd", reason="api_error"))
    assert [run["status"] for run in answer("search")["runs"]] == ["api_error"]


def test_an_api_error_that_a_session_got_over_is_friction_and_a_missing_stop_is_not_healthy(daemon):
    failure = event("StopFailure", error="rate_limit")
    stream(daemon, turn("one")[0], failure, *turn("again"), event("SessionEnd"))
    stream(daemon, turn("one", "silent")[0], event("SessionEnd", "silent"))
    assert {run["run_id"]: run["status"] for run in answer("search")["runs"]} == {"s": "ended", "silent": "interrupted"}
    rows = {(row["run_id"], row["category"], row["recovered"]) for row in answer("friction", "list")["friction"]}
    assert rows == {("s", "provider_error", True), ("silent", "unfinished_turn", False)}


def edit_kept(daemon, change):
    kept = Path(daemon.traces, "kept.ndjson")
    kind, rows = json.loads(kept.read_text())
    change(rows)
    kept.write_text(json.dumps([kind, rows], separators=(",", ":")) + "\n")


@pytest.mark.parametrize("how", ["today", "by 0.1.0", "before its heads were recorded"])
def test_a_journal_that_was_pruned_and_resumed_is_whole_but_one_cut_or_replaced_is_not(daemon, how):
    journal = daemon.traces / "s.jsonl"
    stream(daemon, *turn("one"), event("SessionEnd"))
    earlier = journal.read_bytes()
    assert prune(daemon.traces, Retention(max_bytes=1))["deleted"] == ["s"]
    if how == "by 0.1.0":
        edit_kept(daemon, lambda rows: rows.pop("heads"))
    elif how != "today":
        edit_kept(daemon, lambda rows: rows["runs"][0].update(trace_pruned_at="2020-01-01T00:00:00+00:00"))
    daemon.hook(event("SessionStart", source="resume"))
    status, said = against_record(daemon)
    assert (status, "was pruned" in said["error"]) == (3, True)

    stream(daemon, *turn("two"), *turn("three"))
    status, said = against_record(daemon)
    assert (status, said["record"]["vouched"], said["record"]["pruned"]) == (0, 6, 2)
    show = ["show", daemon.record(), "--journal", daemon.traces, "--fingerprint-key", daemon.key_file]
    shown = CliRunner().invoke(main, list(map(str, show)))
    assert (shown.exit_code, "three" in shown.output, "mismatch" in shown.output.lower()) == (0, True, False)

    for forged in (b"".join(journal.read_bytes().splitlines(True)[:-1]), earlier):
        journal.write_bytes(forged)
        assert against_record(daemon)[0] == 4
    journal.unlink()
    stream(daemon, *turn("four"))
    assert against_record(daemon)[0] == 4
