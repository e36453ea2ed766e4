"""The runtimes' settings as `recorderd install` 0.1.0 wrote them, after an upgrade in place."""

import json
import tomllib

import pytest

from tests.released.host import DATA, HOME, INSTALLS, JOURNALS, PROJECT, settings_file
from tests.support import wait_for


def handlers(host, path):
    text = host.path(path).read_text()
    hooks = (tomllib.loads if path.endswith(".toml") else json.loads)(text).get("hooks", {})
    return {event: [handler for group in groups for handler in group["hooks"]] for event, groups in hooks.items()}


def fire(host, path, event, **fields):
    """Runs an event's handlers as the runtimes do: with their arguments, or else through a shell."""
    payload = json.dumps({"session_id": "s", "cwd": PROJECT, "hook_event_name": event, **fields})
    for handler in handlers(host, path)[event]:
        argv = (handler["command"], *handler["args"]) if "args" in handler else ("sh", "-c", handler["command"])
        assert host.run(*argv, input=payload) == ""


@pytest.mark.parametrize("name", INSTALLS)
def test_installed_hooks_still_record_and_doctor_and_uninstall_know_them(empty_host, name):
    host, (runtime, scope, journal) = empty_host, INSTALLS[name]
    host.unpack(f"settings/{name}")
    path = settings_file(runtime, scope)

    findings = host.json("doctor", status=None)["findings"]  # also starts the user's daemon
    assert [(found["status"], path in found["message"]) for found in findings if found["check"] == "hooks"] == [
        ("ok", True)
    ]
    [advice] = [found["mend"] for found in findings if found["check"] == "settings"]
    assert f"`recorderd install {runtime} --{scope}` again" in advice

    prompting, calling = ("BeforeAgent", "BeforeTool") if runtime == "gemini" else ("UserPromptSubmit", "PreToolUse")
    fire(host, path, prompting, prompt="Still there?")
    fire(host, path, calling, tool_name="Read", tool_input={"file_path": "README.md"})
    host.run("recorderd-hook", "--flush")
    reported = ["RecorderKey", "UserPromptSubmit", "PreToolUse"]
    wait_for(lambda: [event for event in host.events("s") if event != "JournalSnapshot"] == reported)
    assert host.json("verify", f"{DATA}/records/s.jsonl")["ok"]
    kept = host.path(f"{JOURNALS}/s.jsonl")
    assert (kept.exists() and "Still there?" in kept.read_text()) == journal

    host.run("recorderd", "uninstall", runtime, f"--{scope}")
    assert "recorderd" not in host.path(path).read_text()
    assert "mine" in host.path(path).read_text()
    if runtime == "codex" and scope != "managed":
        config = tomllib.loads(host.path(f"{HOME}/.codex/config.toml").read_text())
        assert config == {"projects": {PROJECT: {"trust_level": "trusted"}}}


@pytest.mark.parametrize("runtime", ["claude-code", "codex", "gemini"])
def test_installing_again_replaces_the_released_hooks_and_keeps_their_journal(empty_host, runtime):
    host, path = empty_host, settings_file(runtime, "user")
    host.unpack(f"settings/{runtime}-user-journal")
    host.run("recorderd", "install", runtime)

    assert not [found for found in host.json("doctor", status=None)["findings"] if found["check"] == "settings"]
    assert f"--journal={JOURNALS}" in str(handlers(host, path)["SessionEnd"])
    theirs, _ours = handlers(host, path)["SessionStart"]
    assert theirs["command"] == "echo mine"
    assert len(handlers(host, path)["SessionEnd"]) == 1


@pytest.mark.parametrize("runtime", ["claude-code", "codex", "gemini"])
def test_released_hooks_in_every_scope_record_and_journal_a_call_once(empty_host, runtime):
    host, scopes = empty_host, ("project", "user", "managed")
    for scope in scopes:
        host.unpack(f"settings/{runtime}-{scope}-journal")
    host.json("doctor", status=None)
    call = {"tool_name": "Read", "tool_input": {"file_path": "README.md"}, "timestamp": "2027-01-02T07:15:23.682Z"}
    for scope in scopes:
        fire(host, settings_file(runtime, scope), "BeforeTool" if runtime == "gemini" else "PreToolUse", **call)
        host.run("recorderd-hook", "--flush")
        wait_for(lambda: host.events("s"))
        assert host.events("s") == ["RecorderKey", "PreToolUse"], scope
    assert host.path(f"{JOURNALS}/s.jsonl").read_text().count('"tool_call"') == 1
