"""With no socket configured, the hook starts a daemon of the user's own."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from recorderd.datadir.layout import DataFolder
from recorderd_hook.spool import Spool
from tests.support import HOOK, run, wait_for
from tests.support.daemon import labels, lines_of, verdict


@pytest.fixture
def data(monkeypatch):
    monkeypatch.setenv("HIVE_IDLE_SECONDS", "1.5")
    folder = DataFolder()
    yield folder
    wait_for(lambda: not any(folder.root.glob("*.sock")))


def hook(event, session, project, **fields):
    sent = {"session_id": session, "hook_event_name": event, "cwd": str(project), **fields}
    assert run(HOOK, input=json.dumps(sent), env={"CLAUDE_PROJECT_DIR": project}).returncode == 0


def read(session, project):
    hook("PreToolUse", session, project, tool_name="Read", tool_input={"file_path": "a"}, tool_use_id="1")


def project_with(folder, name, policy):
    (folder / name / ".claude").mkdir(parents=True, exist_ok=True)
    (folder / name / ".claude/hive-admission.json").write_text(policy)
    return folder / name


def lines(data, session, count):
    return wait_for(lambda: len(found := lines_of(data.records / f"{session}.jsonl")) >= count and found)


def test_racing_hooks_start_one_daemon_which_leaves_when_idle(data, folder):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda number: hook(f"E{number}", "s", folder), range(8)))
    assert sorted(line["event"] for line in lines(data, "s", 9)[1:]) == [f"E{number}" for number in range(8)]
    wait_for(lambda: "stopped" in data.log.read_text())
    assert data.log.read_text().count(" recording ") == 1


def test_each_session_has_its_projects_policy_as_it_was_at_the_start_and_a_bad_one_stops_no_other(data, folder):
    good = project_with(folder, "good", '{"tools": ["Read"], "paths": ["**"]}')
    bad = project_with(folder, "bad", '{"tool": ["Read"]}')
    for session, project in (("bad", bad), ("good", good), ("none", folder)):
        read(session, project)
    assert labels(lines(data, "bad", 3)[0])["bad_policy"] is True
    assert lines(data, "none", 2)[1]["event"] == "PreToolUse"
    assert [verdict(data.records / f"{session}.jsonl").exit_code for session in ("bad", "good")] == [3, 0]
    (complaint,) = data.bad_policies.iterdir()
    assert 'did you mean "tools"' in json.loads(complaint.read_text())["error"]

    project_with(folder, "good", "{}")
    wait_for(lambda: not any(data.root.glob("*.sock")))
    read("good", good)
    assert lines(data, "good", 6)[5]["scope"]["outside"]["tool"] is False
    hook("SessionStart", "good", good, source="resume")
    assert labels(lines(data, "good~2", 3)[0])["successor"] == "admission"


def test_a_configured_socket_is_never_replaced_by_a_daemon_of_the_hooks_own(data, folder):
    run(
        HOOK, input='{"session_id": "s", "hook_event_name": "Stop"}', env={"HIVE_RECORDER_SOCKET": folder / "none.sock"}
    )
    assert not data.log.exists()
    hook("Stop", "own", folder)
    lines(data, "own", 3)
    assert len(list(data.root.glob("hook-*/spool.jsonl"))) == len(list(data.records.iterdir())) == 1


def test_a_loss_is_counted_in_the_record_that_is_under_the_projects_policy_however_that_is_named(data, folder):
    project = project_with(folder, "仕事\u3000メモ", "{}")
    run(HOOK, input="junk")
    [losses] = data.root.glob("hook/spool-*/lost.jsonl")
    with Spool(losses.parent).delivering(wait=0):  # as a new daemon does, and then the count is left to the next hook
        read("s", project)
        assert lines(data, "s", 3)[-1]["event"] == "PreToolUse"
    wait_for(lambda: hook("Notification", "s", project) or not losses.exists())
    wait_for(lambda: "recorderd.Lost" in (data.records / "s.jsonl").read_text())
    events = [line["event"] for line in lines(data, "s", 5)[1:]]
    assert [event for event in events if event != "Notification"] == ["Admission", "PreToolUse", "recorderd.Lost"]


def test_when_the_daemon_cannot_start_its_log_says_why_and_the_event_waits(data):
    run(HOOK, input='{"session_id": "s", "hook_event_name": "Stop"}', env={"HIVE_WITNESS_URL": "nonsense"})
    wait_for(lambda: "nonsense is not" in data.log.read_text())
    assert any(data.root.glob("hook/spool-*/spool.jsonl"))
