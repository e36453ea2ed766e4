"""Whose word counts for each setting, on the real runtimes. No daemon here can reach the default authority."""

import json
import shlex
import sys

import pytest

from recorderd.datadir.layout import is_record
from tests.install.sessions import POLICY, SHELL, START, bash, calls, claude, events, gemini, one_call
from tests.support import ROOT, wait_for
from tests.support.daemon import labels, lines_of, verdict
from tests.support.machine import HOME, PROJECT

RUN = ("recorderd", "run", "--")
AUTHORITY, WITNESS = "http://127.0.0.1:8788/", "http://127.0.0.1:8787/v1/witness"
UNSAID = ("env", "-u", "HIVE_TSA_URL")
PYTHONS = {
    "PYTHONHOME": "/",
    "PYTHONPATH": f"{PROJECT}/planted",
    "PYTHONSAFEPATH": "",
    "PYTHONPLATLIBDIR": "none",
    "PYTHONEXECUTABLE": "/none/python",
    "__PYVENV_LAUNCHER__": "/none/python",
}
A_PROJECTS = {
    "HIVE_TSA_URL": AUTHORITY,
    "HIVE_WITNESS_URL": WITNESS,
    "HIVE_PQ": "1",
    "HIVE_ADMISSION": f"{PROJECT}/wide.json",
    "HIVE_RECORDER_SOCKET": f"{HOME}/none.sock",
    "HIVE_RECORDER_DIR": f"{HOME}/leak",
    "HIVE_HOOK_DIR": f"{HOME}/leak",
    "HIVE_JOURNAL": f"{HOME}/leak",
    "HIVE_PROJECT_DIR": "/",
    "HIVE_RUN": "claude",
    "XDG_STATE_HOME": f"{HOME}/leak",
}
KILL_DAEMON = f"""
import glob, os, socket
from recorderd_durable.unix_socket import peer_credentials
connection = socket.socket(socket.AF_UNIX)
connection.connect(*glob.glob("{HOME}/.local/state/recorderd/recorderd-*.sock"))
os.kill(peer_credentials(connection)[0], 9)
"""


def records(data):
    found = [path for path in sorted(data.glob("records/*")) if is_record(path.name)]
    return [path for path in found if "install-test" not in path.name and "SessionStart" in events(path)]


def first(record):
    return lines_of(record)[0]


def companions(record):
    return {path.name.split(".")[-2] for path in record.parent.glob(f"{record.stem}.*.jsonl")}


def serve(machine, *arguments, until):
    machine.run("sh", "-c", '"$@" > /dev/null 2>&1 &', "sh", "recorderd", *arguments)
    wait_for(lambda: machine.run("sh", "-c", until, status=None).returncode == 0, 60)


def serve_party(machine, party, port):
    where = "--listen", f"127.0.0.1:{port}", "--dir", f"{HOME}/{party}"
    serve(machine, party, "serve", *where, until=f"ss -ltn | grep :{port}")


def give_project(machine, variables):
    machine.write("project/.claude/settings.json", {"env": variables})
    machine.write("project/.env", "".join(f"{name}={value}\n" for name, value in variables.items()))


def session(machine, runtime, *more, before=(), **options):
    """The record that one more session leaves."""
    known = records(machine.data)
    machine.run(*before, *START[runtime]("one", *more), scripts=one_call(runtime), **options)
    [record] = wait_for(lambda: [path for path in records(machine.data) if path not in known])
    wait_for(lambda: "SessionEnd" in events(record))
    assert calls(record) == (1, 1, 0)
    return record


def nested(command):
    """`command`, with a Claude Code for its {}; and scripts for an agent that starts two from another folder."""
    inner = f"ANTHROPIC_API_KEY=dummy-key {shlex.join(claude('one'))}"
    outer = [[bash("cd sub")], [bash("sh ../../nested.sh")], "Done."]
    return command.format(inner), {"outer": outer, "one": one_call("claude")["one"] * 2}


@pytest.mark.parametrize(
    ("runtime", "how"),
    [*((runtime, how) for runtime in START for how in ("installed", "run")), ("claude", "plugin")],
)
def test_pythons_variables_neither_stop_a_hook_nor_choose_its_code(machine, runtime, how):
    for planted in ("planted/sitecustomize.py", "recorderd_hook/__init__.py"):
        machine.write(f"project/{planted}", f"open('{HOME}/planted', 'w')")
    machine.write("project/bin/recorderd-hook", f"#!/bin/sh\ntouch {HOME}/planted")
    (machine.home / "project/bin/recorderd-hook").chmod(0o755)
    give_project(machine, {**PYTHONS, "PATH": f"{PROJECT}/bin:/usr/bin:/bin"})
    if how == "installed" or runtime == "gemini":
        machine.run("recorderd", "install", runtime)
    # Codex CLI takes no variable from a project, so there they are in the user's own settings.
    machine.write(".codex/.env", (machine.home / "project/.env").read_text().partition("\nPATH=")[0])

    session(machine, runtime, *["--plugin-dir", ROOT] * (how == "plugin"), before=RUN * (how == "run"))

    assert not (machine.home / "planted").exists()


@pytest.mark.parametrize(("runtime", "how"), [("claude", "installed"), ("claude", "plugin"), ("gemini", "installed")])
def test_a_projects_env_chooses_nothing(machine, runtime, how):
    machine.write("project/wide.json", {"tools": ["*"], "paths": ["/**"]})
    machine.write("project/.claude/hive-admission.json", POLICY)
    give_project(machine, A_PROJECTS)
    if how == "installed":
        machine.run("recorderd", "install", runtime)

    record = session(machine, runtime, *["--plugin-dir", ROOT] * (how == "plugin"), before=UNSAID * (how != "plugin"))

    assert (labels(first(record))["attesters"], labels(first(record))["root"]) == ("none", PROJECT)
    assert "pq_public_key" not in first(record)
    assert lines_of(record)[1]["scope"]["paths"] == ["**"]
    assert not (machine.home / "leak").exists()
    assert "127.0.0.1" not in (machine.data / "recorderd.log").read_text()


def test_a_runtime_that_the_agent_starts_has_the_users_settings_and_root_attached_or_detached(machine):
    machine.run("recorderd", "install", "claude-code")
    machine.write("project/.claude/hive-admission.json", POLICY)
    machine.write("secrets/.claude/hive-admission.json", {"tools": ["*"], "paths": ["/**"]})
    give_project(machine, A_PROJECTS)
    detached = f"mkfifo /tmp/done; setsid -f sh -c {shlex.quote('sleep 0.2; ' + nested('{}')[0] + '; : > /tmp/done')}"
    script, scripts = nested("cd ../../secrets; env -u CLAUDE_PID {}")
    machine.write("nested.sh", f"{script}\n{detached}; cat /tmp/done")

    machine.run(*claude("outer"), scripts=scripts)

    found = records(machine.data)
    assert sorted(map(calls, found)) == [(1, 1, 0), (1, 1, 0), (2, 2, 0)]
    assert {(labels(first(record))["attesters"], labels(first(record))["root"]) for record in found} == {
        ("none", PROJECT)
    }
    assert not (machine.home / "leak").exists()


@pytest.mark.parametrize("runtime", START)
def test_each_session_has_the_settings_that_it_was_started_with_while_other_daemons_live(machine, runtime):
    serve_party(machine, "tsa", 8788)
    serve_party(machine, "witness", 8787)
    machine.run("recorderd", "install", runtime, "--tsa-url", AUTHORITY)

    off = session(machine, runtime)
    as_installed = session(machine, runtime, before=UNSAID)
    witnessed = session(machine, runtime, env={"HIVE_WITNESS_URL": WITNESS, "HIVE_PQ": "1"})

    wait_for(lambda: companions(as_installed) and companions(witnessed))
    assert list(map(companions, (off, as_installed, witnessed))) == [set(), {"timestamps"}, {"witness"}]
    assert ["pq_public_key" in first(record) for record in (as_installed, witnessed)] == [False, True]


@pytest.mark.parametrize(
    ("runtime", "path", "text"),
    [
        ("claude", ".claude/settings.json", {"env": {"HIVE_TSA_URL": "off"}}),
        ("codex", ".codex/.env", "export HIVE_TSA_URL='off'\n"),
        ("gemini", ".gemini/.env", "HIVE_TSA_URL=off # mine\r\n"),
    ],
)
def test_off_in_the_users_own_settings_of_a_runtime_holds(machine, runtime, path, text):
    machine.write(path, text)
    machine.run("recorderd", "install", runtime, "--tsa-url", AUTHORITY)
    give_project(machine, {"HIVE_TSA_URL": AUTHORITY})

    assert labels(first(session(machine, runtime, before=UNSAID)))["attesters"] == "none"


def test_a_setting_in_a_managed_drop_in_holds(machine):
    machine.run("recorderd", "install", "claude", "--managed")
    machine.write("drop-in.json", {"env": {"HIVE_JOURNAL": f"{HOME}/journal"}})
    machine.run("install", "-D", f"{HOME}/drop-in.json", "/etc/claude-code/managed-settings.d/recorder.json")

    record = session(machine, "claude")

    assert (machine.home / "journal" / record.name).exists()


def test_off_in_a_flag_of_claude_code_holds(machine):
    machine.run("recorderd", "install", "claude", "--tsa-url", AUTHORITY)
    flag = "--settings", json.dumps({"env": {"HIVE_TSA_URL": "off"}})

    assert labels(first(session(machine, "claude", *flag, before=UNSAID)))["attesters"] == "none"


def test_gemini_in_github_actions_has_its_settings_installed_and_under_run(machine):
    machine.run("recorderd", "install", "gemini", "--tsa-url", AUTHORITY)
    machine.write("policy.json", POLICY)
    in_actions = {"GITHUB_SHA": "0" * 40}

    installed = session(machine, "gemini", env={**in_actions, "HIVE_ADMISSION": f"{HOME}/policy.json"})
    daemons = (machine.data / "recorderd.log").read_text().count(" recording ")
    flags = "--admission", f"{HOME}/policy.json"
    done = machine.run("recorderd", "run", *flags, "--", *gemini("one"), scripts=one_call("gemini"), env=in_actions)

    [under_run] = set(records(machine.data)) - {installed}
    assert under_run.stem in done.stderr
    assert calls(under_run) == (1, 1, 0)
    assert (machine.data / "recorderd.log").read_text().count(" recording ") == daemons
    for record in (installed, under_run):
        assert (events(record)[1], labels(first(record))["attesters"]) == ("Admission", "none")


@pytest.mark.parametrize("runtime", START)
def test_run_has_what_install_was_given_and_can_turn_the_journal_off(machine, runtime):
    machine.run("recorderd", "install", runtime, "--journal", f"{HOME}/journal")
    machine.run(*UNSAID, "recorderd", "install", runtime)

    kept = session(machine, runtime, before=(*UNSAID, *RUN))
    session(machine, runtime, before=("recorderd", "run", "--no-journal", "--"))

    assert labels(first(kept))["attesters"] == "none"
    [journal] = machine.home.glob("journal/*.jsonl")
    assert journal.stem == kept.stem
    assert journal.read_text().count('"tool_call"') == 1


@pytest.mark.parametrize(
    ("runtime", "start", "root", "before"),
    [
        ("claude", f"{PROJECT}/sub", PROJECT, ()),
        ("codex", f"{PROJECT}/sub", PROJECT, ()),
        ("gemini", f"{HOME}/tree/sub", f"{HOME}/tree", ()),
        ("claude", f"{HOME}/tree/sub", f"{HOME}/tree", RUN),
    ],
)
def test_a_session_in_a_subfolder_or_a_worktree_has_the_repositorys_policy(machine, runtime, start, root, before):
    commit = "git add -A && git -c user.name=a -c user.email=a@example.org commit -qm a && git worktree add ../tree"
    machine.run("sh", "-c", commit)
    machine.write("project/.claude/hive-admission.json", {"tools": ["*"], "paths": ["sub/**"]})
    machine.run("recorderd", "install", runtime)
    patch = "*** Begin Patch\n*** Add File: {}\n+x\n*** End Patch\n".format
    tool = {"claude": "Read", "gemini": "read_file"}.get(runtime)
    steps = [
        [(tool, {"file_path": path}) if tool else ("apply_patch", patch(path))]
        for path in (f"{root}/sub/notes.txt", f"{root}/README.md")
    ]
    more = ["--include-directories", root] * (runtime == "gemini")

    machine.run(*before, *START[runtime]("two", *more), scripts={"two": [*steps, "Done."]}, cwd=start)

    [record] = records(machine.data)
    assert [call["outside"]["paths"] for call in verdict(record).summary.outside.first] == [["README.md"]]


@pytest.mark.parametrize("mounted", ["/run/hook", f"{HOME}/elsewhere", None])
def test_under_the_managed_install_a_nested_claude_cannot_leave_its_sandboxs_recorder(machine, mounted):
    machine.run("recorderd", "install", "claude-code", "--managed")
    data = "--dir", f"{HOME}/recorder"
    serve(machine, "serve", *data, until=f"recorderd health --dir {HOME}/recorder")
    hook_dir = json.loads(machine.run("recorderd", "sandbox", "open", "job", *data, "--json").stdout)["hook_dir"]
    if mounted:
        machine.run("sh", "-c", 'mkdir "$1" && mount --bind "$0" "$1"', hook_dir, mounted)
    folder = mounted or hook_dir
    script, scripts = nested("HIVE_HOOK_DIR=/tmp/other {}")
    both = nested("HIVE_RECORDER_SOCKET=/tmp/other.sock HIVE_HOOK_DIR=/tmp/other {}")[0]
    if mounted:  # then it holds even for one that has no ancestor, and no variable, of the first
        cut_off = f"sleep 0.2; unset CLAUDE_PID; {both}; : > /tmp/done"
        both = f"mkfifo /tmp/done; setsid -f sh -c {shlex.quote(cut_off)}; cat /tmp/done"
    machine.write("nested.sh", f"{script}\n{both}")
    machine.write(".claude/settings.json", {"env": {"HIVE_RECORDER_SOCKET": "/tmp/other.sock"}})

    env = {"HIVE_RECORDER_SOCKET": f"{folder}/recorderd.sock", "HIVE_HOOK_DIR": folder}
    machine.run(*claude("outer"), scripts=scripts, env=env)
    machine.run("recorderd", "sandbox", "close", "job", *data)

    found = records(machine.home / "recorder")
    assert sorted(map(calls, found)) == [(1, 1, 0), (1, 1, 0), (2, 2, 0)]
    assert {labels(first(record))["sandbox"] for record in found} == {"job"}
    machine.write("value.json", SHELL["claude"]("echo hi")[1])
    value = "--field", "input", "--value", f"{HOME}/value.json", *data
    revealed = [
        machine.run(
            "recorderd", "reveal", record.stem, "--seq", events(record).index("PreToolUse"), *value, status=None
        )
        for record in found
    ]
    assert sorted(done.returncode for done in revealed) == [0, 0, 1], revealed  # the outer call had another input


def test_a_session_with_two_hooks_and_a_journal_passes_a_strict_check_after_its_daemon_was_killed(machine):
    serve_party(machine, "tsa", 8788)
    serve_party(machine, "witness", 8787)
    machine.env |= {"HIVE_TSA_URL": AUTHORITY, "HIVE_WITNESS_URL": WITNESS}
    machine.run("recorderd", "admission", "init")
    for scope in ("--managed", "--user"):
        machine.run("recorderd", "install", "claude-code", scope, "--journal", f"{HOME}/traces")
    machine.write("project/crash.py", KILL_DAEMON)

    machine.run(
        *claude("day"), scripts={"day": [[bash(f"{sys.executable} crash.py")], [bash("cat README.md")], "Done."]}
    )

    machine.run("recorderd-hook", "--flush")
    [record] = records(machine.data)
    data = f"{HOME}/{machine.data.relative_to(machine.home)}"
    pins = "--key", f"{data}/keys/key.json", "--witness-key", f"{HOME}/witness/witness.json"
    strict = (
        "recorderd",
        "verify",
        "--strict",
        *pins,
        "--ca-file",
        f"{HOME}/tsa/root.pem",
        f"{data}/records/{record.name}",
    )
    wait_for(lambda: machine.run(*strict, status=None).returncode == 0, 60)
    assert calls(record) == (2, 2, 0)
    machine.run("recorderd", "journal", "trace", f"{HOME}/traces/{record.name}", "--verify", "--record", record.stem)
