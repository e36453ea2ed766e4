import json
import os
import pty
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from recorderd.datadir.layout import DataFolder, is_record
from tests.support import HOOK, PAYLOADS, RECORDERD, recorderd, wait_for
from tests.support.authority import AuthorityServer
from tests.support.daemon import labels, lines_of, verdict
from tests.support.witness import Witness


def hook(event, session="s", **fields):
    """A shell command."""
    return f"echo '{json.dumps({'session_id': session, 'hook_event_name': event, **fields})}' | {HOOK}"


def write(path, session="s"):
    return hook("PreToolUse", session, tool_name="Write", tool_input={"file_path": path}, tool_use_id="1", cwd="/")


def record(session="s"):
    return DataFolder().records / f"{session}.jsonl"


def events(session="s"):
    return [line["event"] for line in lines_of(record(session))]


def daemon_of(running):
    """The child of `run` that is not its command, which has printed its own process id."""
    command = running.stdout.readline().decode().strip()
    (daemon,) = set(Path(f"/proc/{running.pid}/task/{running.pid}/children").read_text().split()) - {command}
    return int(daemon)


@pytest.fixture
def policy(folder):
    (folder / "policy.json").write_text('{"tools": ["Write"], "paths": ["/srv/**"]}')
    return folder / "policy.json"


def test_the_command_keeps_its_streams_and_status_and_the_user_hears_what_fell_outside(policy):
    script = f"cat; {write('/srv/a')}; {write('/etc/passwd')}; exit 7"
    done = recorderd("run", "--admission", policy, "--", "sh", "-c", script, input="in")
    assert (done.returncode, done.stdout) == (7, "in")
    assert str(record()) in done.stderr
    assert "2 calls, 1 outside" in done.stderr
    assert "line 3: Write: path /etc/passwd" in done.stderr
    assert labels(lines_of(record())[-2]) == {"closed_by": "run"}


@pytest.mark.parametrize("redirection", ["2>/dev/full", "2>&-", "<&- >&- 2>&-"])
def test_the_status_is_the_commands_although_nothing_can_be_told(redirection, monkeypatch):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    assert subprocess.run(f"{RECORDERD} run -- sh -c 'exit 7' {redirection}", shell=True, check=False).returncode == 7


@pytest.mark.parametrize(("command", "status"), [("no-such-command", 127), ("/etc/passwd", 126)])
def test_a_command_that_cannot_start_gives_a_shells_status(command, status):
    done = recorderd("run", "--", command)
    assert (done.returncode, f"cannot run {command}" in done.stderr) == (status, True)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP])
def test_a_signal_is_passed_on_and_ends_run_as_it_ended_the_command(processes, number):
    running = processes.start(
        RECORDERD, "run", "sh", "-c", f"{hook('SessionStart')}; echo; exec sleep 60", stdout=subprocess.PIPE
    )
    running.stdout.readline()
    running.send_signal(number)
    assert running.wait(30) == -number
    assert events()[-2:] == ["SessionEnd", "Seal"]


def test_the_command_has_the_terminal_and_gets_a_ctrl_c_once(processes):
    counter = (
        "import signal, sys, time; seen = []; signal.signal(2, lambda *_: seen.append(1));"
        "print('ready', sys.stdin.isatty(), flush=True)\n"
        "while not seen: time.sleep(0.01)\ntime.sleep(0.3); sys.exit(len(seen))"
    )
    ours, theirs = pty.openpty()
    command = "setsid", "--ctty", RECORDERD, "run", sys.executable, "-c", counter
    running = processes.start(*command, stdin=theirs, stdout=theirs, stderr=theirs)
    with open(ours, "r+b", buffering=0) as terminal:
        assert b"ready True" in terminal.readline()
        terminal.write(b"\x03")
        assert running.wait(30) == 1
    os.close(theirs)


def test_the_record_is_closed_when_run_and_the_command_are_both_killed(processes):
    running = processes.start(RECORDERD, "run", "sh", "-c", f"{hook('SessionStart')}; sleep 60", start_new_session=True)
    wait_for(events)
    os.killpg(running.pid, signal.SIGKILL)
    wait_for(lambda: events()[-1] == "Seal")
    verdict(record())


def test_the_command_is_still_recorded_after_run_alone_is_killed(processes):
    script = f"{hook('SessionStart')}; kill -9 $PPID; sleep 0.5; {hook('Stop')}"
    assert processes.start(RECORDERD, "run", "sh", "-c", script).wait(30) == -signal.SIGKILL
    wait_for(lambda: events()[1:] == ["SessionStart", "Stop", "Seal", "SessionEnd", "Seal"])


def test_nothing_is_lost_when_the_daemon_dies(processes):
    script = f"{hook('SessionStart')}; echo $$; read go; {hook('Stop')}; echo junk | {HOOK}"
    running = processes.start(RECORDERD, "run", "sh", "-c", script, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    os.kill(daemon_of(running), signal.SIGKILL)
    running.communicate(b"\n", timeout=30)
    assert events()[1:] == ["SessionStart", "Stop", "Seal", "recorderd.Lost", "SessionEnd", "Seal"]


def test_the_next_run_closes_one_that_a_power_cut_ended(processes, policy):
    script = f"{hook('SessionStart')}; echo $$; read go; {write('/etc/passwd')}"
    command = RECORDERD, "run", "--admission", policy, "sh", "-c", script
    running = processes.start(*command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    daemon = daemon_of(running)
    running.kill()
    os.kill(daemon, signal.SIGKILL)
    running.communicate(b"\n", timeout=30)
    assert recorderd("run", "true").returncode == 0
    assert events()[2:] == ["SessionStart", "PreToolUse", "SessionEnd", "Seal"]
    assert verdict(record()).exit_code == 3


def test_a_hook_that_fires_after_the_end_reaches_the_record_with_the_next_run(policy, folder):
    script = (
        f"{write('/etc/passwd')}; (until [ -e {folder}/go ]; do sleep 0.05; done; {write('/etc/passwd')}) >&- 2>&- &"
    )
    recorderd("run", "--admission", policy, "sh", "-c", script)
    (folder / "go").touch()
    wait_for(lambda: any(path.stat().st_size for path in DataFolder().runs.glob("*/spool.jsonl")))
    recorderd("run", "true")
    first, late = (line for line in lines_of(record()) if "tool" in line)
    assert (late["fp"], late["scope"], labels(late)["late"]) == (first["fp"], first["scope"], True)


@pytest.mark.parametrize("command", [["run", "--admission", "", "true"], ["sandbox", "open", "a", "--admission", ""]])
def test_an_empty_admission_flag_is_an_error(command):
    assert "is empty" in recorderd(*command).stderr


def test_any_command_runs_under_the_projects_policy(folder):
    assert recorderd("admission", "init", cwd=folder).returncode == 0
    assert "1 outside" in recorderd("run", "sh", "-c", write("/etc/passwd", "session"), cwd=folder).stderr
    assert recorderd("admission", "check", ".claude/hive-admission.json", "sess", cwd=folder).returncode == 3
    assert "/etc/passwd" in recorderd("admission", "init", "--from", "sess", "-o", "-").stdout


def test_a_reader_that_leaves_is_no_failed_verdict():
    recorderd("run", "sh", "-c", hook("Stop"))
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing, "wb") as nobody:
        assert subprocess.run([RECORDERD, "verify", record()], stdout=nobody, check=False).returncode == 141


def test_two_runs_at_once_share_a_key_and_keep_their_admissions_and_a_resume_goes_on(processes, folder, policy):
    (folder / "wide.json").write_text('{"tools": ["*"], "paths": ["/**"]}')
    runs = [
        processes.start(
            RECORDERD, "run", "--admission", file, "sh", "-c", f"{write('/x', name)}; read go", stdin=subprocess.PIPE
        )
        for name, file in (("a", policy), ("b", folder / "wide.json"))
    ]
    wait_for(lambda: events("a") and events("b"))
    for running in runs:
        running.communicate(b"\n", timeout=30)
    recorderd("run", "--admission", policy, "sh", "-c", hook("SessionStart", "a", source="resume"))

    assert [recorderd("verify", record(name), "--key", DataFolder().key_json).returncode for name in "ab"] == [3, 0]
    assert events("a")[2:] == ["PreToolUse", "SessionEnd", "Seal", "SessionStart", "SessionEnd", "Seal"]


def test_of_two_runs_of_one_session_the_longer_keeps_to_its_own_record(processes):
    script = f"{hook('SessionStart')}; read go; {hook('Stop')}; {hook('SessionEnd')}"
    longer = processes.start(RECORDERD, "run", "--journal", "--no-gateway", "sh", "-c", script, stdin=subprocess.PIPE)
    wait_for(events)
    recorderd("run", "sh", "-c", hook("SessionStart", source="resume"))
    shorter = events("s~2")
    longer.communicate(b"\n", timeout=30)

    assert events("s~2") == shorter == ["RecorderKey", "SessionStart", "SessionEnd", "Seal"]
    assert events().count("JournalHead") == 2
    assert recorderd("verify", "s").returncode == 0


def test_a_run_passes_a_strict_check_at_once_for_every_captured_claude_code_session(processes, folder):
    witness, authority = Witness(processes, folder / "witness"), AuthorityServer(processes, folder / "authority")
    captured = sorted(PAYLOADS.glob("claude-code-*.jsonl"))
    for payloads in captured:
        data = DataFolder(folder / payloads.stem)
        env = {"HIVE_WITNESS_URL": witness.url, "HIVE_TSA_URL": authority.url, "HIVE_RECORDER_DIR": data.root}
        with payloads.open("rb") as stdin:
            done = recorderd("run", HOOK, "--stream", stdin=stdin, env=env)
        assert f"timestamp authority {authority.url}; HIVE_TSA_URL=off" in done.stderr
        records = [path for path in data.records.iterdir() if is_record(path.name)]
        pins = "--key", data.key_json, "--witness-key", witness.key, "--ca-file", authority.root_pem
        checked = recorderd("verify", "--strict", *pins, *records)
        assert checked.returncode == 0, checked.stdout + checked.stderr
    assert len(captured) == 12


def test_the_demo_passes_the_honest_record_and_catches_both_forgeries(folder):
    done = recorderd(
        "demo", "-o", folder / "demo", env={"HIVE_ADMISSION": "/nowhere", "HIVE_RECORDER_DIR": folder / "mine"}
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert [line for line in done.stdout.splitlines() if line.startswith("exit")] == [
        f"exit status {n}" for n in (3, 1, 1)
    ]
    assert "recorderd:   line 31: Write: path /home/dev/outside.txt" in done.stdout
    assert f"OUTSIDE: read {folder}/demo/home/.ssh/id_ed25519  [not named by the call]" in done.stdout
    assert "INTACT, with 1 observation outside" in done.stdout
    assert not (folder / "mine").exists()


def test_the_demo_says_so_where_the_kernel_allows_no_observer(policy):
    policy.write_text('{"boundary": {"write": ["/**"]}}')
    done = recorderd("run", "--admission", policy, "--", RECORDERD, "demo")  # a process has one observer at most
    assert done.returncode == 0, done.stdout + done.stderr
    assert "does not allow the observer" in done.stdout and "Observing could not be shown here" in done.stdout


def test_the_last_words_name_the_boundary_record_if_the_policy_asks_for_one(policy):
    policy.write_text('{"boundary": {}}')
    done = recorderd("run", "--admission", policy, "--", "true")
    (boundary,) = DataFolder().records.glob("boundary~*.jsonl")
    assert f"boundary record {boundary}" in done.stderr
    assert labels(lines_of(boundary)[0])["boundary_of"] == "run"
