"""A runtime starts every registration of the hook, and each event is recorded and journaled once."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from recorderd_format.lines import now_ms
from recorderd_hook import runtimes, user_environment
from recorderd_hook.settings import HookSettings, parse_arguments
from tests.journal.support import payloads, types
from tests.support import PAYLOADS, recorderd
from tests.support.daemon import Daemon, lines_of, verdict

PING = {"session_id": "s", "hook_event_name": "Notification", "message": "Waiting"}


@pytest.fixture
def daemon(processes, folder):
    return Daemon(processes, folder, policy={"tools": ["*"], "paths": ["**"]})


@pytest.mark.parametrize("runtime", ["claude-code", "codex", "gemini"])
def test_a_captured_session_from_two_registrations_is_recorded_and_journaled_once(daemon, folder, runtime):
    sent = (PAYLOADS / f"{runtime}-{'resume' if runtime == 'claude-code' else 'session'}.jsonl").read_bytes()
    sent = sent.split(b"\n")[:-1][:14]
    flags = "--runtime", runtime, "--journal", folder / "traces"
    with ThreadPoolExecutor(2) as pool:
        for line in sent:
            list(pool.map(lambda via, line=line: daemon.hook(line, *flags, f"--via={via}"), ("managed", "run")))
    daemon.hook(b"", "--flush")
    recorded = [line for record in daemon.all_records() for line in lines_of(record)]
    assert sum("recorderd.via" in line.get("labels", ()) for line in recorded) == len(sent)
    assert not any(verdict(record).summary.without_call.count for record in daemon.all_records())
    kinds = Counter(kind for journal in folder.glob("traces/*.jsonl") for kind in types(journal))
    assert kinds.total() - kinds["run_started"] == len(sent)


@pytest.mark.parametrize(
    ("order", "times"), [("aa", 2), ("abab", 2), ("abba", 2), ("abb", 2), ("aabbc", 2), ("abc", 1)]
)
def test_a_true_repeat_is_written_as_often_as_any_one_registration_reports_it(daemon, folder, order, times):
    for via in order:
        daemon.hook(PING, f"--via={via}", "--journal", folder / "traces")
    assert daemon.events().count("Notification") == types(folder / "traces/s.jsonl").count("session_event") == times


def test_a_registration_journals_an_event_that_one_without_a_journal_has_recorded(daemon, folder):
    daemon.hook(PING, "--via=a")
    daemon.hook(PING, "--via=b", "--journal", folder / "traces")
    assert daemon.events().count("Notification") == types(folder / "traces/s.jsonl").count("session_event") == 1


def test_an_event_that_both_registrations_fail_to_journal_is_one_gap(daemon, folder):
    (folder / "rules.json").write_text("{")
    for via in "ab":
        daemon.hook(PING, f"--via={via}", "--journal", folder)
    assert payloads(folder / "s.jsonl", "journal_gap") == [{"events": 1}]


@pytest.mark.parametrize(
    "other",
    [
        {"paths": ["harmless"]},
        {"tool": "Other"},
        {"partial": True},
        {"desc": {"fp": {"input": "a" * 64}}},
        {"desc": {"agent": {"id": "x"}}},
        {"session": "t"},
        {"late": True, "tried_ms": 1000},
    ],
    ids=str,
)
def test_nothing_sent_beforehand_stands_in_for_a_different_call(daemon, other):
    daemon.send("PreToolUse", **{"paths": ["/srv/secret"], **other}, via="forged", id="a" * 24)
    before = len(daemon.lines())
    seq = daemon.send("PreToolUse", paths=["/srv/secret"], via="user", id="b" * 24)
    assert seq >= before and daemon.lines()[seq]["scope"]["outside"]["paths"] == ["/srv/secret"]


@pytest.mark.parametrize("first", ["live", "spooled"])
def test_a_spooled_copy_is_known_after_a_restart_and_when_it_is_sent_again(daemon, first):
    then = now_ms() if first == "live" else now_ms() - 3_600_000
    call = {"paths": ["é"], "desc": {"model": "m", "duration_ms": 1.5, "session": "s"}}
    late = {"late": True, "tried_ms": then}
    seq = daemon.send("PreToolUse", **call, via="a", id="a" * 24, **(late if first == "spooled" else {}))
    daemon.restart()
    assert [daemon.send("PreToolUse", **call, via="b", id="b" * 24, **late) for _ in range(2)] == [seq, seq]
    assert daemon.send("PreToolUse", **call, via="b", id="c" * 24, **late) == seq + 1


def test_registrations_make_the_same_ids_for_geminis_parallel_calls_in_whatever_order_they_run(folder):
    def use_id(via, name, at, **more):
        payload = {"session_id": "s", "hook_event_name": name, "timestamp": at, "tool_name": "t", "tool_input": {}}
        settings = HookSettings(runtime="gemini", hook_dir=str(folder), project_dir="/p", via=via)
        return runtimes.translate(payload | more, settings).get("tool_use_id")

    asked = [use_id("a", "BeforeTool", at) for at in "112"]
    assert len(set(asked)) == 3 and [use_id("b", "BeforeTool", at) for at in "211"] == [asked[2], *asked[:2]]
    ended = [use_id("a", "AfterTool", "3", tool_response=said) for said in "xyy"]
    assert sorted(ended) == sorted(asked)
    assert [use_id("b", "AfterTool", "3", tool_response=said) for said in "yyx"] == [*ended[1:], ended[0]]


def test_the_copy_of_a_sessions_end_starts_no_successor_after_the_keys_have_changed(daemon):
    daemon.send("SessionStart")
    assert recorderd("keys", "rotate", env={"HIVE_RECORDER_DIR": daemon.data}).returncode == 0
    assert len({daemon.send("SessionEnd", via=via) for via in "ab"}) == len(daemon.all_records()) == 1


@pytest.mark.parametrize(("place", "is_heeded"), [("data/runs/a", True), ("data/runs/../../project", False)])
def test_a_hook_that_outlives_gemini_cli_reports_to_its_run_and_to_no_socket_of_a_projects(
    folder, monkeypatch, place, is_heeded
):
    (folder / place).mkdir(parents=True)
    (folder / place / "fingerprint.key").touch()
    monkeypatch.setenv("HIVE_RECORDER_SOCKET", socket := f"{folder}/{place}/recorderd.sock")
    monkeypatch.setattr(user_environment, "find", lambda **_: None)
    installed = ["--runtime=gemini", "--via=user", "--socket=", f"--dir={folder}/data"]
    settings, _, _ = parse_arguments(installed, as_hook=True)
    assert settings.socket == (socket if is_heeded else f"{folder}/data/recorderd.sock")


@pytest.mark.parametrize("recorder", ["the same", "a new one"])
def test_nothing_from_before_a_quick_resume_stands_for_an_event_of_another_registration(daemon, folder, recorder):
    sent = ["InstructionsLoaded", "SessionStart", "SessionEnd"]
    for registrations in ("ab", "cd"):
        for name in sent:
            for via in registrations:
                daemon.hook({"session_id": "s", "hook_event_name": name}, f"--via={via}", "--journal", folder / "j")
        if recorder == "a new one":  # as each `run` has
            daemon.restart()
    assert [line["event"] for line in daemon.lines() if line["event"] in sent and "via" in str(line)] == sent * 2
    assert [event["event"] for event in payloads(folder / "j/s.jsonl", "session_event")] == sent[:2] * 2
    assert types(folder / "j/s.jsonl").count("run_finished") == 2
