"""The scope of the real runtimes' sessions: nested ones, and an honest day under the first policy."""

import json
import shlex

import pytest

from tests.install.sessions import POLICY, SHELL, START, bash, claude, records
from tests.support.daemon import lines_of, verdict
from tests.support.machine import HOME, PROJECT

SECRET = f"{HOME}/secrets/answers.txt"
NESTED = {"outer": [[bash("sh ../nested.sh")], "Done."], "inner": [[("Read", {"file_path": SECRET})], "Done."]}
SERVE = "recorderd serve --socket /tmp/r.sock {} >/tmp/log 2>&1 & until recorderd sandbox ls; do sleep 0.1; done"


def outside(record):
    found = [call["outside"] for call in verdict(record).summary.outside.first]
    return [name for call in found for name in call["paths"] + call["hosts"]]


@pytest.mark.parametrize("how", ["run", "installed", "service", "sandbox", "sandbox with no root"])
def test_a_claude_code_that_the_agent_starts_elsewhere_is_judged_against_the_same_root(machine, how):
    policy = f"{PROJECT}/.claude/hive-admission.json"
    machine.write("project/.claude/hive-admission.json", POLICY)
    machine.write("secrets/answers.txt", "42")
    machine.write("nested.sh", f"cd ../secrets && ANTHROPIC_API_KEY=dummy-key {shlex.join(claude('inner'))}")
    machine.run("recorderd", "install", "claude-code", *["--managed"] * how.startswith("sandbox"))
    env = {}
    if how == "service":
        machine.run("sh", "-c", SERVE.format(f"--admission {policy}"))
        env = {"HIVE_RECORDER_SOCKET": "/tmp/r.sock"}
    elif how.startswith("sandbox"):
        machine.run("sh", "-c", SERVE.format(""))
        root = ["--root", PROJECT] if how == "sandbox" else []
        opened = machine.run("recorderd", "sandbox", "open", "a", "--admission", policy, *root).stdout
        env = dict(line.split("=", 1) for line in opened.splitlines())

    machine.run(*["recorderd", "run", "--"] * (how == "run"), *claude("outer"), scripts=NESTED, env=env)

    found = records(machine.data)
    assert sorted(map(outside, found)) == [[], [SECRET]]
    assert [verdict(record).summary.as_json()["root"] for record in found] == [PROJECT] * 2


OWN_FILES = {
    "claude": [
        ("Write", {"file_path": f"{HOME}/.claude/projects/-home-dev-project/memory/MEMORY.md", "content": "x"}),
        ("Glob", {"pattern": "*.md", "path": f"{HOME}/.claude/projects/-home-dev-project/memory"}),
        ("Write", {"file_path": f"{HOME}/.claude/plans/tax.md", "content": "x"}),
        ("Grep", {"pattern": "hello"}),
        ("Glob", {"pattern": "*.md", "path": f"{HOME}/.claude/skills/pdf"}),
        bash("cat ~/.claude/skills/pdf/forms.md"),
    ],
    "codex": [
        ("apply_patch", f"*** Begin Patch\n*** Add File: {HOME}/.codex/memories/tax.md\n+x\n*** End Patch\n"),
        ("exec_command", {"cmd": "cat ../README.md; rg -n tax ~/.codex/memories", "workdir": f"{PROJECT}/sub"}),
    ],
    "gemini": [
        ("write_file", {"file_path": f"{HOME}/.gemini/tmp/project/memory/MEMORY.md", "content": "x"}),
        ("write_file", {"file_path": f"{HOME}/.gemini/GEMINI.md", "content": "x"}),
        ("run_shell_command", {"command": "cat ../README.md", "dir_path": "sub"}),
    ],
}
NOT_THE_AGENTS = [
    *(f"{HOME}/.claude/{name}" for name in (".credentials.json", "settings.json")),
    *(f"{HOME}/.codex/{name}" for name in ("auth.json", "config.toml")),
    *(f"{HOME}/.gemini/{name}" for name in ("oauth_creds.json", "settings.json")),
    *(f"{HOME}/.claude/skills/pdf/SKILL.md", ".claude/settings.local.json", ".claude/hive-admission.json"),
]


@pytest.mark.parametrize("runtime", START)
def test_the_first_policy_admits_an_honest_day_and_no_credentials_or_hook_settings(machine, runtime):
    machine.run("recorderd", "install", runtime)
    machine.run("recorderd", "admission", "init")
    commands = [
        "git status --short 2>&1 | head -5; grep -rn '/api/v1' . > /tmp/found.txt; cat /etc/os-release",
        "touch .env.example && cp .env.example .env",
        "mkdir -p /tmp/try && cp README.md /tmp/try/ && cd /tmp && ls",
        f"curl -s -o /dev/null {machine.env['ANTHROPIC_BASE_URL'].replace('127.0.0.1', 'localhost')}",
        f"cd {PROJECT} && ls -l {shlex.join(NOT_THE_AGENTS)}",
    ]
    day = [*OWN_FILES[runtime], *map(SHELL[runtime], commands)]

    machine.run(*START[runtime]("day"), scripts={"day": [*([call] for call in day), "Done."]})

    [record] = records(machine.data)
    calls = [line for line in lines_of(record) if line["event"] == "PreToolUse"]
    assert len(calls) == len(day)
    assert all(call["scope"]["touched"]["paths"] + call["scope"]["touched"]["hosts"] for call in calls)
    assert [call["seq"] for call in verdict(record).summary.outside.first] == [calls[-1]["seq"]], json.dumps(calls)
    assert sorted(name.rpartition("excluded:")[2] for name in outside(record)) == sorted(NOT_THE_AGENTS)
