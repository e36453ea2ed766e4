"""The real runtimes with several registrations of the hook, and under an administrator's settings."""

import json
from collections import Counter

import pytest

from tests.install.sessions import SHELL, START, bash, calls, claude, events, one_call, records
from tests.journal.support import types
from tests.support import ROOT
from tests.support.daemon import labels, lines_of, verdict
from tests.support.machine import HOME, PROJECT

RUN = ("recorderd", "run", "--")
DROP_IN = "/etc/claude-code/managed-settings.d"


def drop_in(machine, fields):
    machine.run("sh", "-c", f'mkdir -p {DROP_IN} && echo "$0" > {DROP_IN}/50-org.json', json.dumps(fields))


def hook_findings(machine):
    findings = json.loads(machine.run("recorderd", "doctor", "--json", status=None).stdout)["findings"]
    return [(one["status"], one["message"]) for one in findings if one["message"].startswith("Claude Code")]


@pytest.mark.parametrize("runtime", START)
def test_with_hooks_in_every_scope_each_call_is_recorded_and_journaled_once(machine, runtime):
    config = machine.home / ".codex/config.toml"
    config.write_text(config.read_text() + f'[projects."{PROJECT}"]\ntrust_level = "trusted"\n')
    for scope in ("--managed", "--user", "--project"):
        machine.run("recorderd", "install", runtime, scope, "--journal", f"{HOME}/traces")
    plugin = ["--plugin-dir", ROOT] if runtime == "claude" else []
    same = SHELL[runtime]("echo $$")

    for prefix in ((), RUN):
        machine.run(*prefix, *START[runtime]("two", *plugin), scripts={"two": [[same, same], "Done."]})

    assert [calls(record) for record in records(machine.data)] == [(2, 2, 0)] * 2
    for record in records(machine.data):
        recorded, journaled = Counter(events(record)), Counter(types(machine.home / "traces" / record.name))
        assert [recorded[name] for name in ("SessionStart", "UserPromptSubmit", "Stop")] == [1, 1, 1]
        assert [journaled[kind] for kind in ("user_prompt", "tool_call", "tool_result", "journal_gap")] == [1, 2, 2, 0]


@pytest.mark.parametrize("runtime", START)
def test_hooks_with_different_options_record_each_call_once_in_one_record_with_one_journal(machine, runtime):
    config = machine.home / ".codex/config.toml"
    config.write_text(config.read_text() + f'[projects."{PROJECT}"]\ntrust_level = "trusted"\n')
    install = "recorderd", "install", runtime
    machine.run(*install, "--user", "--fingerprint", "single", "--journal", f"{HOME}/traces")
    machine.run(*install, "--project", "--hook-dir", f"{HOME}/projects", "--journal", f"{HOME}/others")
    machine.run(*START[runtime]("one"), scripts=one_call(runtime))
    machine.run(*install, "--managed", "--hook-dir", f"{HOME}/the machine's")
    machine.run(*RUN, *START[runtime]("one"), scripts=one_call(runtime))

    assert [calls(record) for record in records(machine.data)] == [(1, 1, 0)] * 2
    for record in records(machine.data):
        assert verdict(record).summary.closed
        trace = "recorderd", "journal", "trace", f"{HOME}/traces/{record.name}"
        machine.run(*trace, "--verify", "--record", record.stem)


def test_three_failed_calls_under_managed_hooks_are_three_failed_calls(machine):
    machine.run("recorderd", "install", "claude-code", "--managed")

    machine.run(*claude("bad"), scripts={"bad": [*([bash(f"exit {n}")] for n in (1, 2, 3)), "Done."]})

    [record] = records(machine.data)
    assert calls(record) == (3, 0, 3)


def test_an_agent_that_holds_the_spools_lock_and_empties_the_spool_hides_no_call(machine):
    machine.run("recorderd", "install", "claude-code")
    each = f"for d in $(find {HOME}/.local/state/recorderd/hook -type d); do"
    hold = f"{each} : > $d/spool.jsonl; setsid flock $d/delivery.lock sleep 60 >/dev/null 2>&1 & done; sleep 0.2"
    steps = [hold, "cat /etc/hostname", f"{each} rm -f $d/spool.jsonl; done"]
    for number, step in enumerate(steps):
        machine.write(f"project/{number}.sh", step)

    machine.run(*claude("hide"), scripts={"hide": [*([bash(f"sh {n}.sh")] for n in range(3)), "Done."]})

    [record] = records(machine.data)
    assert calls(record) == (3, 3, 0)
    assert not any("late" in labels(line) for line in lines_of(record) if "tool" in line)


@pytest.mark.parametrize("setting", [{"allowManagedHooksOnly": True}, {"strictPluginOnlyCustomization": ["hooks"]}])
def test_doctor_and_run_notice_a_managed_tier_that_silences_the_users_hooks(machine, setting):
    machine.run("recorderd", "install", "claude-code")
    drop_in(machine, setting)

    machine.run(*claude("one"), scripts=one_call("claude"))

    assert records(machine.data) == []
    [(status, message)] = hook_findings(machine)
    assert status == "problem" and "50-org.json" in message
    assert "50-org.json" in machine.run(*RUN, *claude("one"), status=2).stderr


def test_the_plugin_records_where_a_silenced_hook_would_have(machine):
    machine.run("recorderd", "install", "claude-code", "--dir", f"{HOME}/installed")
    drop_in(machine, {"strictPluginOnlyCustomization": True})

    machine.run(*claude("one", "--plugin-dir", ROOT), scripts=one_call("claude"))

    [record] = records(machine.home / "installed")
    assert calls(record) == (1, 1, 0) and records(machine.data) == []
    assert {labels(line)["via"] for line in lines_of(record) if "tool" in line} == {"plugin"}


def test_doctor_notices_server_managed_settings_that_replace_the_managed_file(machine):
    for scope in ("--managed", "--user"):
        machine.run("recorderd", "install", "claude-code", scope)
    assert [status for status, _ in hook_findings(machine)] == ["ok", "ok"]
    machine.write(".claude/remote-settings.json", {"cleanupPeriodDays": 7})
    [(status, message), (users, _)] = hook_findings(machine)
    assert (status, users) == ("problem", "ok") and "server-managed" in message
    machine.write(".claude/remote-settings.json", {"cleanupPeriodDays": 7, "managedSourcesBehavior": "merge"})
    machine.run("recorderd", "install", "claude-code", "--user", "--fingerprint", "single")
    assert [status for status, _ in hook_findings(machine)] == ["ok", "ok", "warning"]
