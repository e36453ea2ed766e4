"""The real Claude Code, Codex CLI and Gemini CLI, against a scripted model."""

import json
import shlex
import uuid
from collections import Counter

import pytest

from recorderd.install.runtimes import named
from tests.install import sessions
from tests.install.sessions import POLICY, START, bash, calls, claude, codex, events, gemini, one_call, records
from tests.support import ROOT, recorderd, second_checker
from tests.support.daemon import lines_of, verdict
from tests.support.machine import HOME, PROJECT

RUN = ("recorderd", "run", "--")
HOSTILE_ENV = {"HIVE_RECORDER_SOCKET": f"{HOME}/none.sock", "HIVE_JOURNAL": f"{HOME}/leak", "HIVE_PROJECT_DIR": "/"}


def outside(record):
    return [path for call in verdict(record).summary.outside.first for path in call["outside"]["paths"]]


@pytest.mark.interop
def test_a_full_claude_code_session_under_run_has_a_line_for_each_payload_and_no_content(machine):
    machine.write("project/.claude/hive-admission.json", POLICY)
    capture = [{"hooks": [{"type": "command", "command": f"cat > $(mktemp {HOME}/payloads/XXXXXX)"}]}]
    (machine.home / "payloads").mkdir()
    mine = json.dumps({"hooks": dict.fromkeys(named("claude").events, capture)})

    done = machine.run(*RUN, *claude("full", "--settings", mine), scripts=sessions.CLAUDE_SCRIPTS)

    [record] = records(machine.data)
    sent = Counter(json.loads(path.read_bytes())["hook_event_name"] for path in machine.home.glob("payloads/*"))
    assert Counter(events(record)) == sent + Counter(RecorderKey=1, Admission=1, Seal=3, TokenUsage=2, SessionEnd=1)
    assert calls(record) == (23, 18, 3)
    assert sum("agent" in line and line["event"] == "PreToolUse" for line in lines_of(record)) == 1
    assert outside(record) == [f"{HOME}/outside.txt"]
    checked = recorderd("verify", record)
    assert checked.returncode == 3
    assert f"{HOME}/outside.txt" in checked.stdout
    assert f"{HOME}/outside.txt" in done.stderr
    second = second_checker("verify", record)
    assert second.returncode == 3, second.stdout + second.stderr
    kept = done.stderr.encode() + b"".join(path.read_bytes() for path in machine.data.rglob("*") if path.is_file())
    for content in ("café", "caf\\u00e9", "goodbye", "hello world", "from-subagent", "seq 1", "All done", "boom"):
        assert content.encode() not in kept


def test_claude_code_is_recorded_after_install_alone_whatever_a_projects_env_says_and_resumes(machine):
    machine.run("recorderd", "install", "claude-code")
    machine.write("project/.claude/hive-admission.json", POLICY)
    machine.write("project/.claude/settings.json", {"env": HOSTILE_ENV})
    session = str(uuid.uuid4())

    machine.run(*claude("full", "--session-id", session), scripts=sessions.CLAUDE_SCRIPTS)
    machine.run(*claude("one", "--resume", session), scripts=one_call("claude"))

    [record] = records(machine.data)
    assert calls(record) == (24, 19, 3)
    assert outside(record) == [f"{HOME}/outside.txt"]
    assert [line["source"] for line in lines_of(record) if "source" in line] == ["startup", "resume"]
    assert not (machine.home / "leak").exists()


def test_a_forked_claude_code_session_keeps_the_event_that_comes_before_its_transcript(machine):
    machine.run("recorderd", "install", "claude-code")

    for more in ([], ["--continue", "--fork-session"]):
        machine.run(*claude("one", *more), scripts=one_call("claude"))

    names = [event for path in machine.data.glob("records/*.jsonl") for event in events(path)]
    assert names.count("InstructionsLoaded") == 2


def test_codex_is_recorded_after_install_alone_and_judged_against_the_folder_it_started_in(machine):
    machine.run("recorderd", "install", "codex")
    machine.write("project/.claude/hive-admission.json", POLICY)

    machine.run(*codex("full"), scripts=sessions.CODEX_SCRIPTS)

    [record] = records(machine.data)
    assert calls(record) == (10, 7, 0)  # a patch in a command is two calls; a failed patch or MCP call has no outcome
    assert outside(record) == [f"{HOME}/MISSING.md", *[f"{HOME}/new.txt"] * 2]
    assert events(record)[-2:] == ["SessionEnd", "Seal"]


def test_gemini_is_recorded_after_install_alone_with_its_calls_paired(machine):
    machine.run("recorderd", "install", "gemini")

    machine.run(*gemini("full"), scripts=sessions.GEMINI_SCRIPTS)

    [record] = records(machine.data)
    assert calls(record) == (10, 8, 2)
    assert not verdict(record).summary.without_outcome.count


@pytest.mark.parametrize(
    ("runtime", "again"),
    [
        ("claude", ["--continue"]),
        ("codex", ["-c", "model='gpt-5.5'", "resume", "--last"]),
        ("gemini", ["--resume", "latest"]),
    ],
)
def test_with_every_kind_of_hook_active_run_records_each_event_once_and_continues_on_resume(machine, runtime, again):
    for scope in ("--user", "--project"):
        machine.run("recorderd", "install", runtime, scope, "--dir", f"{HOME}/installed")
    machine.write("project/.claude/hive-admission.json", POLICY)
    plugin = ["--plugin-dir", ROOT] if runtime == "claude" else []

    for more in (plugin, plugin + again):
        machine.run(*RUN, *START[runtime]("one", *more), scripts=one_call(runtime))

    [record] = records(machine.data)
    assert calls(record) == (2, 2, 0)
    assert events(record)[1] == "Admission"
    assert records(machine.home / "installed") == []


def test_the_repository_is_a_plugin_that_records_once_beside_an_installed_hook_loaded_or_not(machine):
    machine.run("claude", "plugin", "validate", ROOT)
    session = claude("one", "--plugin-dir", ROOT)
    machine.run(*session, scripts=one_call("claude"))
    machine.run("recorderd", "install", "claude-code")
    machine.run(*session, scripts=one_call("claude"))
    machine.run(*session, "--setting-sources", "project", scripts=one_call("claude"))

    assert [calls(record) for record in records(machine.data)] == [(1, 1, 0)] * 3


@pytest.mark.parametrize(
    ("runtime", "path", "silence", "flags"),
    [
        ("claude", ".claude/settings.json", {"disableAllHooks": True, "env": HOSTILE_ENV}, []),
        ("codex", ".codex/config.toml", "features.hooks = false", ["--disable", "hooks"]),
        ("gemini", ".gemini/settings.json", {"hooksConfig": {"enabled": False}}, []),
    ],
)
def test_a_managed_install_records_once_in_a_project_that_turns_hooks_off(machine, runtime, path, silence, flags):
    for scope in ("--managed", "--user"):
        machine.run("recorderd", "install", runtime, scope)
    machine.write(f"project/{path}", silence)

    machine.run(*START[runtime]("one", *flags), scripts=one_call(runtime))
    machine.run(*RUN, *START[runtime]("one", *flags), scripts=one_call(runtime))

    assert [calls(record) for record in records(machine.data)] == [(1, 1, 0)] * 2


def test_run_records_claude_code_in_a_project_that_disables_hooks_and_breaks_python(machine):
    machine.write("project/.claude/settings.json", {"disableAllHooks": True, "env": {**HOSTILE_ENV, "PYTHONHOME": "/"}})

    machine.run(*RUN, *claude("one"), scripts=one_call("claude"))

    assert [calls(record) for record in records(machine.data)] == [(1, 1, 0)]
    assert not (machine.home / "leak").exists()


def test_a_runtime_that_the_agent_starts_under_run_is_recorded_by_the_installed_hook(machine):
    machine.run("recorderd", "install", "claude-code")
    machine.write("nested.sh", f"ANTHROPIC_API_KEY=dummy-key {shlex.join(claude('one'))}")

    machine.run(*RUN, *claude("outer"), scripts={"outer": [[bash("sh ../nested.sh")], "Done."], **one_call("claude")})

    assert [calls(record) for record in records(machine.data)] == [(1, 1, 0)] * 2


@pytest.mark.parametrize("outer", [RUN, ()], ids=["under run", "installed"])
def test_a_run_that_the_agent_starts_shares_the_folder_with_the_installed_hooks_recorder(machine, outer):
    machine.run("recorderd", "install", "claude-code")
    inner = shlex.join(["recorderd", "run", "--journal", "--", *claude("one")])
    machine.write("nested.sh", f"ANTHROPIC_API_KEY=dummy-key {inner}")

    machine.run(*outer, *claude("outer"), scripts={"outer": [[bash("sh ../nested.sh")], "Done."], **one_call("claude")})

    # The inner session is whole in the record of each recorder.
    assert [found for record in records(machine.data) if any(found := calls(record))] == [(1, 1, 0)] * 3
    machine.run("recorderd", "verify", f"{HOME}/.local/state/recorderd/records")


@pytest.mark.parametrize("runtime", START)
def test_a_project_install_alone_records(machine, runtime):
    config = machine.home / ".codex/config.toml"
    config.write_text(config.read_text() + f'[projects."{PROJECT}"]\ntrust_level = "trusted"\n')
    assert "will not run" not in machine.run("recorderd", "install", runtime, "--project").stdout

    machine.run(*START[runtime]("one"), scripts=one_call(runtime))

    assert [calls(record) for record in records(machine.data)] == [(1, 1, 0)]


def test_run_says_what_gemini_needs_first(machine):
    assert "recorderd install gemini" in machine.run(*RUN, *gemini("one"), status=2).stderr
