import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from recorderd_format import limits
from recorderd_format.errors import BadData
from recorderd_hook import runtimes
from recorderd_hook.settings import HookSettings
from tests.support import PAYLOADS, SHARED
from tests.support.daemon import Daemon, lines_of, verdict


@pytest.fixture
def translate(folder):
    def translated(runtime, name, session="s", **fields):
        payload = {"session_id": session, "hook_event_name": name, "cwd": "/p", **fields}
        return runtimes.translate(payload, HookSettings(runtime=runtime, hook_dir=str(folder)))

    return translated


def use_id(translate, name, given, tool="glob"):
    return translate("gemini", name, tool_name=tool, tool_input=given).get("tool_use_id")


def test_every_captured_session_gives_a_record_that_verifies_with_a_line_for_each_payload(processes, folder):
    daemon = Daemon(processes, folder, policy={"tools": ["*"], "paths": ["**"]})
    sent = 0
    for path in sorted(PAYLOADS.glob("*.jsonl")):
        runtime = "claude-code" if path.name.startswith("claude") else path.name.partition("-")[0]
        assert daemon.hook(path.read_bytes(), "--stream", "--runtime", runtime).stderr == b""
        sent += len(lines_of(path))
    daemon.stop()

    recorded = [line for record in daemon.all_records() for line in lines_of(record)]
    assert sum("recorderd.id" in line.get("labels", ()) for line in recorded) == sent
    assert not any("recorderd.partial" in line.get("labels", ()) for line in recorded)
    summaries = {record.stem: verdict(record).summary for record in daemon.all_records()}
    for name, expected in {"codex-session": (10, 7, 0), "gemini-session": (11, 9, 2)}.items():
        summary = summaries[lines_of(PAYLOADS / f"{name}.jsonl")[0]["session_id"]]
        assert (summary.asked, summary.completed, summary.failed, summary.without_call.count) == (*expected, 0)


def test_an_unknown_runtime_is_refused_by_name():
    with pytest.raises(BadData, match="claude-code, codex, gemini"):
        runtimes.translate({}, HookSettings(runtime="cursor"))


def test_geminis_calls_are_paired_by_tool_and_input_in_order(translate):
    asked = [use_id(translate, "BeforeTool", given) for given in ("a", "b", "a")]
    assert len(set(asked)) == 3
    assert use_id(translate, "AfterTool", "a", tool="other") is None
    assert [use_id(translate, "AfterTool", given) for given in ("b", "a", "a")] == [asked[1], asked[0], asked[2]]
    assert use_id(translate, "AfterTool", "a") is None


def test_a_gemini_call_whose_input_was_rewritten_is_still_paired(translate):
    assert use_id(translate, "BeforeTool", "a") == use_id(translate, "AfterTool", "rewritten")


def test_a_denied_gemini_call_does_not_take_the_outcome_of_a_later_turns(translate):
    use_id(translate, "BeforeTool", "a")
    translate("gemini", "AfterAgent")
    assert use_id(translate, "BeforeTool", "a") == use_id(translate, "AfterTool", "a")


def test_parallel_gemini_hooks_give_each_call_one_outcome(translate):
    with ThreadPoolExecutor(8) as pool:
        asked = list(pool.map(lambda _: use_id(translate, "BeforeTool", "a"), range(64)))
        ended = list(pool.map(lambda _: use_id(translate, "AfterTool", "a"), range(64)))
    assert sorted(ended) == sorted(set(asked))


def test_what_hooks_remember_is_bounded_and_holds_no_content(translate, folder, monkeypatch):
    monkeypatch.setattr(limits, "REMEMBERED_SESSIONS", 8)
    monkeypatch.setattr(limits, "OPEN_CALLS", 4)
    for number in range(200):
        translate("gemini", "BeforeTool", session=str(number // 10), tool_name="t", tool_input="secret")
    kept = list(folder.glob("sessions/*/*"))
    assert 0 < len(kept) <= 8 * (2 * 4 + 1)
    assert "secret" not in json.dumps([(path.name, path.read_text()) for path in kept])


def test_the_project_is_where_the_session_started_until_it_is_resumed_elsewhere(translate):
    translate("codex", "SessionStart", source="startup")
    assert translate("codex", "PreToolUse", cwd="/etc", project_dir="/")["project_dir"] == "/p"
    assert translate("codex", "SessionStart", cwd="/etc", source="compact")["project_dir"] == "/p"
    assert translate("codex", "SessionStart", cwd="/q", source="resume")["project_dir"] == "/q"


def test_a_hook_folder_that_cannot_be_made_costs_no_event(folder):
    (folder / "file").touch()
    payload = {"session_id": "s", "hook_event_name": "BeforeTool", "cwd": "/p"}
    event = runtimes.translate(payload, HookSettings(runtime="gemini", hook_dir=str(folder / "file/hook")))
    assert (event["hook_event_name"], event["project_dir"]) == ("PreToolUse", "")


def test_codex_names_its_turn_and_its_mcp_server_and_an_mcp_error_is_a_failure(translate):
    event = translate("codex", "PostToolUse", turn_id="t", tool_name="mcp__demo__f", tool_response={"isError": True})
    assert (event["prompt_id"], event["mcp_server"]) == ("t", {"name": "demo"})
    assert (event["hook_event_name"], event["error"]) == ("PostToolUseFailure", {"isError": True})


@pytest.mark.interop
def test_calls_under_another_runtimes_event_names_are_counted_and_judged(processes, folder):
    daemon = Daemon(processes, folder, policy={"tools": ["*"], "paths": ["**"], "hosts": []})
    sent = (SHARED / "data/cases/unknown-event-names.jsonl").read_bytes()
    daemon.hook(sent, "--stream", "--project-dir=/home/dev/project")
    summary = verdict(daemon.record("cur")).summary
    outside = [call["outside"]["paths"] + call["outside"]["hosts"] for call in summary.outside.first]
    assert (summary.asked, summary.closed, outside) == (4, True, [["/srv/a"], ["/srv/b"], ["a.example"], ["/srv"]])


@pytest.mark.parametrize(
    ("name", "fields", "expected"),
    [
        ("pre_tool_use", {"tool_name": "Read", "tool_input": {"file_path": "/p/a"}}, (1, 0, 0)),
        ("Invoke", {"tool_name": "Read", "tool_input": {"file_path": "/srv/a"}}, (1, 0, 1)),
        (None, {"tool_name": "Read", "tool_input": {"file_path": "/srv/a"}}, (1, 0, 1)),
        ("preToolUse", {"toolName": "Read", "toolArgs": "{}"}, (1, 0, 1)),
        ("beforeShellExecution", {"command": "ls"}, (1, 0, 1)),
        ("afterMCPExecution", {"tool_name": "x", "tool_output": ""}, (0, 1, 0)),
        ("PermissionRequest", {"tool_name": "Read", "tool_input": {}}, (0, 0, 0)),
    ],
)
def test_an_event_that_looks_like_a_call_is_one_and_is_outside_if_it_cannot_be_read(
    processes, folder, name, fields, expected
):
    daemon = Daemon(processes, folder, policy={"tools": ["*"], "paths": ["**"]})
    daemon.hook({"session_id": "s", "hook_event_name": name, "cwd": "/p", **fields})
    summary = verdict(daemon.record()).summary
    assert (summary.asked, summary.completed, summary.outside.count) == expected
