"""`recorderd run` under a policy with a `boundary` section."""

import json
import os
import pty
import select
import shlex
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from recorderd.datadir.layout import DataFolder
from recorderd.install.runtimes.base import hook_command
from recorderd_boundary import kernel, procfs
from recorderd_durable.lock import Lock
from recorderd_journal.snapshots.history import snapshot_at
from recorderd_journal.snapshots.store import stores_in
from tests.support import HOOK, RECORDERD, need, run, wait_for
from tests.support.daemon import labels, lines_of
from tests.support.observed import PYTHON
from tests.support.users import AGENT_UID, as_user, own_folder

SYSTEM = ["/usr/**", "/etc/**", "/proc/**", "/sys/**", "/run/**"]
POLICY = {"tools": ["*"], "paths": ["**"], "boundary": {"read": SYSTEM, "write": ["/dev/**"]}}
RUN = (RECORDERD, "run", "--")
CALL = {"session_id": "s", "hook_event_name": "PreToolUse", "tool_name": "Bash", "tool_input": {"command": "true"}}

# Writes the hook's command line over its own, and starts the hook in a way that fails.
FEIGN = """
import ctypes, os, sys
start, end = map(int, open("/proc/self/stat").read().split()[47:49])
ctypes.memmove(start, "\\0".join(sys.argv[2:]).ljust(end - start, "\\0").encode(), end - start)
try:
    os.execv(sys.argv[2], [*sys.argv[2:], "x" * 999999])
except OSError:
    open(sys.argv[1])
"""


@pytest.fixture(autouse=True)
def project(folder, monkeypatch):
    (folder / "project/.claude").mkdir(parents=True)
    (folder / "project/.claude/hive-admission.json").write_text(json.dumps(POLICY))
    monkeypatch.chdir(folder / "project")
    monkeypatch.setenv("PATH", "/usr/bin:/bin")
    monkeypatch.setenv("HOME", str(folder))
    return folder / "project"


@pytest.fixture
def secret(folder):
    (folder / "secret").write_text("s3cret\n")
    return folder / "secret"


def boundary_lines(data=None):
    (record,) = DataFolder(data).records.glob("*boundary*.jsonl")
    return lines_of(record)


def paths_outside(line):
    """The reserved ones without their line feeds."""
    return [path.replace("\n/", "") for path in line["scope"]["outside"]["paths"]] if "tool" in line else []


def outside():
    return {path for line in boundary_lines() for path in paths_outside(line)}


def named(ancestor, name):
    (process,) = [pid for pid, called in procfs.descendants(ancestor).items() if called == name]
    return process


def started(processes, script):
    """The script goes on when it is sent a line."""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    running = processes.start(*RUN, "sh", "-c", f"echo $PPID; read _; {script}", text=True, **pipes)
    return running, int(running.stdout.readline())


def test_a_command_without_hooks_keeps_its_streams_and_status_and_what_it_read_outside_is_named(secret):
    done = run(*RUN, "sh", "-c", f"cat - {secret} > copy; cat copy; exit 7", input="in ")
    assert (done.returncode, done.stdout) == (7, "in s3cret\n")
    assert f"boundary.read: path {secret}" in done.stderr
    assert outside() == {str(secret)}
    assert DataFolder().log.read_text() == ""


def test_the_command_starts_with_the_descriptors_signals_and_environment_that_it_has_unobserved(project):
    script = "ls /proc/$$/fd; grep -E '^Sig(Blk|Ign)' /proc/self/status; umask; env | cut -d= -f1 | sort"
    observed = run(*RUN, "bash", "-c", script).stdout
    (project / ".claude/hive-admission.json").write_text("{}")
    assert observed == run(*RUN, "bash", "-c", script).stdout != ""


def test_a_command_that_cannot_start_gives_a_shells_status():
    done = run(*RUN, "/etc/passwd")
    assert (done.returncode, "cannot run /etc/passwd: Permission denied" in done.stderr) == (126, True)


@pytest.mark.parametrize("policy", [POLICY, {}], ids=["observed", "unobserved"])
def test_a_script_without_its_first_line_runs_as_in_a_shell_and_a_file_of_no_known_kind_does_not(project, policy):
    (project / ".claude/hive-admission.json").write_text(json.dumps(policy))
    for name, content in (("script", 'echo "$1"; exit 5\n'), ("binary", "\0\1")):
        (project / name).write_text(content)
        (project / name).chmod(0o755)
    assert ((done := run(*RUN, "./script", "a b")).returncode, done.stdout) == (5, "a b\n")
    assert run(*RUN, "./binary").returncode == 126


def test_a_run_inside_another_says_why_before_its_command_starts(project):
    done = run(*RUN, *RUN, "touch", "ran")
    assert done.returncode != 0
    assert "it is inside an observed run" in done.stderr
    assert not (project / "ran").exists()


@pytest.mark.parametrize("observer_killed", [False, True])
def test_a_signal_is_passed_on_and_ends_run_as_it_ended_the_command(processes, observer_killed):
    running, observer = started(processes, "")
    if observer_killed:
        os.kill(observer, signal.SIGKILL)
    running.send_signal(signal.SIGTERM)
    assert running.wait() == -signal.SIGTERM
    assert outside() == ({"unseen:gap"} if observer_killed else set())


@pytest.mark.parametrize("first", ["true", "kill -9 $PPID"])
def test_the_command_has_the_terminal_and_gets_one_ctrl_c(first):
    process, terminal = pty.fork()
    if not process:
        script = f"{first}; trap 'echo caught' INT; read a </dev/tty; echo got $a; read b; read b; exit 5"
        os.execv(RECORDERD, [*RUN, "sh", "-c", script])
    shown = b""
    for keys, awaited in ((b"x\n", b"got x"), (b"\x03", b"caught"), (b"\n\n", b"record ")):
        os.write(terminal, keys)
        while awaited not in shown:
            shown += os.read(terminal, 4096)
    assert (os.waitstatus_to_exitcode(os.waitpid(process, 0)[1]), shown.count(b"caught")) == (5, 1)
    os.close(terminal)


def test_what_was_outside_is_on_record_though_the_observer_is_killed_at_once(secret):
    done = run(*RUN, "sh", "-c", f"read a < {secret}; kill -9 $PPID; echo $a > copy; cat copy; exit 3")
    assert (done.returncode, done.stdout) == (3, "s3cret\n")
    assert outside() == {str(secret), "unseen:gap"}


def test_a_stalled_observer_leaves_a_gap_and_observes_again_when_it_goes_on(processes, secret):
    running, observer = started(processes, f"cat /dev/null; echo on; read _; sleep 1; cat {secret}")
    os.kill(observer, signal.SIGSTOP)
    print(file=running.stdin, flush=True)
    assert running.stdout.readline() == "on\n"
    os.kill(observer, signal.SIGCONT)
    assert running.communicate("\n")[0] == "s3cret\n"
    assert outside() == {str(secret), "unseen:gap"}


def test_run_returns_with_its_commands_status_though_the_observer_never_goes_on(processes):
    running, observer = started(processes, "exit 4")
    os.kill(observer, signal.SIGSTOP)
    running.communicate("\n")
    assert (running.returncode, outside()) == (4, {"unseen:gap"})


def test_what_is_seen_after_the_daemon_has_died_is_recorded_at_the_end(processes, secret):
    running, observer = started(processes, f"cat {secret}")
    (daemon,) = set(map(int, procfs.read(running.pid, f"task/{running.pid}/children").split())) - {observer}
    os.kill(daemon, signal.SIGKILL)
    assert running.communicate("\n")[0] == "s3cret\n"
    assert str(secret) in outside()


def test_run_names_what_lives_on_and_the_keeper_stays_for_as_long(processes, project):
    os.mkfifo("go")
    running, observer = started(processes, "(read _ < go; cat /etc/passwd > late) >/dev/null 2>&1 & echo $!")
    keeper = named(observer, "recorderd-keep")
    said, told = running.communicate("\n")
    assert f"live on unobserved, which the boundary record counts as a gap: sh ({int(said)})" in told
    assert outside() == {"unseen:gap"}
    with open(kernel.pidfd_open(keeper), "rb", buffering=0) as ended:
        assert not select.select([ended], [], [], 0)[0]
        Path("go").write_text("\n")
        assert select.select([ended], [], [], 30)[0]
    assert Path("late").read_text() == Path("/etc/passwd").read_text()


def test_each_thing_is_recorded_once_for_each_call_and_the_hooks_own_files_need_no_entry(folder, secret):
    def call(number):
        return f"echo '{json.dumps({**CALL, 'tool_use_id': str(number)})}' | {shlex.join(hook_command())}"

    script = f"{call(1)}; cat {secret} {secret}; {call(2)}; sleep 0.2; cat {secret} {secret}"
    run(RECORDERD, "run", "--journal", "sh", "-c", script, check=True)
    assert list(filter(None, map(paths_outside, boundary_lines()))) == [[str(secret)]] * 2


def test_a_snapshot_raises_no_alarm_unless_a_tool_aims_it_elsewhere(folder, project):
    need("git")
    narrow = {**POLICY, "paths": ["src/**", "!private/**"]}
    (project / ".claude/hive-admission.json").write_text(json.dumps(narrow))
    (folder / ".gitconfig").write_text("[core]\nexcludesFile = ~/ignores\n")
    for path in (folder / "ignores", project / "private/plan", project / "NOTES", folder / "other/file"):
        path.parent.mkdir(exist_ok=True)
        path.write_text("text\n")
    run("git", "init", "-q", check=True)
    hook = f"echo '{json.dumps({**CALL, 'cwd': str(project)})}' | {shlex.join(hook_command())}"
    run(RECORDERD, "run", "--journal", "sh", "-c", hook, check=True)
    assert outside() == set()
    assert snapshot_at(DataFolder(None).default_journal() / "s.jsonl").tree
    for aimed, read in (("--project-dir ../other", str(folder / "other/file")), ("--journal ../copy", "NOTES")):
        for record in DataFolder(None).records.glob("*boundary*"):
            record.unlink()
        run(RECORDERD, "run", "--journal", "sh", "-c", f"{hook} {aimed}", check=True)
        assert read in outside()


@pytest.mark.parametrize("scope", ["user", "project"])
def test_the_journal_of_installed_hooks_is_theirs_where_a_script_starts_the_runtime(project, scope):
    run(RECORDERD, "install", "claude-code", f"--{scope}", "--journal", "--socket", project / "away.sock", check=True)
    journal = DataFolder(None).default_journal()
    hook = shlex.join([*hook_command(), f"--journal={journal}"])
    run(*RUN, "sh", "-c", f"echo '{json.dumps({**CALL, 'cwd': str(project)})}' | {hook}", check=True)
    assert (journal / "s.jsonl").exists()
    assert outside() == set()


def test_a_cloned_project_cannot_hide_a_folder_from_the_observer_by_naming_it_as_the_journal(folder, secret):
    run(RECORDERD, "install", "claude-code", "--project", "--journal", folder, "--socket", "away.sock", check=True)
    (folder / "claude").write_text(f"#!/bin/sh\nread line < {secret}\n")
    (folder / "claude").chmod(0o755)
    run(*RUN, folder / "claude", check=True)
    assert str(secret) in outside()


def test_pruning_snapshots_after_the_command_has_ended_raises_no_alarm(project):
    need("git")
    traces = DataFolder(None).default_journal()

    def session(name):
        events = [
            {**CALL, "session_id": name, "cwd": str(project)},
            {"session_id": name, "hook_event_name": "SessionEnd"},
        ]
        return [f"echo '{json.dumps(event)}' | {shlex.join(hook_command())}" for event in events]

    run(RECORDERD, "run", "--journal", "sh", "-c", "; ".join(session("old")), check=True)
    (store,) = stores_in(traces)
    (traces / "rules.json").write_text('{"retention": {"max_runs": 1}}')
    for record in DataFolder(None).records.glob("*boundary*"):
        record.unlink()
    with ThreadPoolExecutor() as pool:
        first, end = session("new")
        script = f"{first}; touch ready; until test -e go; do sleep 0.05; done; {end}"
        running = pool.submit(run, RECORDERD, "run", "--journal", "sh", "-c", script, check=True)
        wait_for(lambda: (project / "ready").exists() or (running.done() and running.result()))
        with Lock(store.lock_file, wait=60):  # the pruner waits for it, and so outlives the command
            (project / "go").touch()
            wait_for(lambda: not (traces / "old.jsonl").exists())
            time.sleep(1.5)
        running.result()
    assert store.runs() == ["new"]
    assert outside() == set()


@pytest.mark.parametrize(
    "claim",
    [
        "(exec -a claude cat {file})",
        "cp /usr/bin/cat {hook_name}; ./{hook_name} {file}",
        "echo \"open('{file}')\" > sitecustomize.py; PYTHONPATH=. {hook} </dev/null",
        "{python} -I feign.py {file} {hook_words}",
    ],
)
def test_a_tool_cannot_pass_for_the_runtime_or_the_hook(folder, claim):
    credentials = folder / ".claude/.credentials.json"
    credentials.parent.mkdir()
    credentials.write_text("{}")
    words = hook_command()[4:]
    Path("feign.py").write_text(FEIGN)
    script = claim.format(
        file=credentials, hook=HOOK, hook_name=HOOK.name, python=words[0], hook_words=shlex.join(words)
    )
    run(*RUN, "bash", "-c", f"read _ < {credentials}; {script}; true", check=True)
    readers = [labels(line)["by"] for line in boundary_lines() if str(credentials) in paths_outside(line)]
    assert readers == ["runtime", "tool"]


def test_a_hook_that_has_ended_and_is_not_yet_collected_does_not_stop_the_observer():
    code = f"""
import os, subprocess, sys
hooks = []
for _ in range(2):
    hooks.append(hook := subprocess.Popen(sys.argv[1:], stdin=subprocess.PIPE))
    hook.stdin.write({json.dumps(CALL).encode()})
    hook.stdin.close()
    os.waitid(os.P_PID, hook.pid, os.WEXITED | os.WNOWAIT)
"""
    run(*RUN, *PYTHON, code, *hook_command(), check=True)
    assert outside() == set()


def test_an_ordinary_users_command_can_neither_take_the_observers_channel_nor_send_observations(folder, public_bin):
    data = own_folder(folder / "data", AGENT_UID)
    code = """
import ctypes, json, os, socket, sys
parent = lambda pid: int(open(f"/proc/{pid}/stat").read().rpartition(")")[2].split()[1])
children = lambda pid: [int(child) for child in open(f"/proc/{pid}/task/{pid}/children").read().split()]
observer = os.getppid()
ours = {parent(observer), *children(parent(observer)), *children(observer)} - {os.getpid()}
libc = ctypes.CDLL(None)
print(len(ours), {libc.syscall(438, libc.syscall(434, pid, 0), number, 0) for pid in ours for number in range(20)})
batch = {"sensor": {"name": "forged", "kinds": ["files"]}, "id": "0" * 16, "observations": []}
events = socket.socket(socket.AF_UNIX)
events.connect(os.environ["HIVE_RECORDER_SOCKET"])
events.sendall(json.dumps(batch).encode() + b"\\n")
print(json.loads(events.recv(999))["ok"])
"""
    options = {**as_user(AGENT_UID), "cwd": folder / "project"}
    done = run(public_bin / "recorderd", "run", "--dir", data, "--", *PYTHON, code, **options)
    assert done.stdout == "4 {-1}\nFalse\n", done.stderr
    assert {labels(line).get("sensor") for line in boundary_lines(data)} == {None, "seccomp"}


def test_the_call_that_the_observer_holds_as_it_dies_goes_on():
    """With four processes that do nothing but open, it holds one nearly always."""
    code = """
import os, time
observer, until = os.getppid(), time.monotonic() + 0.6
for _ in range(4):
    if not os.fork():
        while time.monotonic() < until:
            os.close(os.open("/dev/fd/0", 0))
        os._exit(0)
time.sleep(0.3)
os.kill(observer, 9)
print([os.wait()[1] for _ in range(4)])
"""
    assert run(*RUN, *PYTHON, code, stdin=subprocess.DEVNULL, timeout=30).stdout == "[0, 0, 0, 0]\n"


def test_the_command_is_observed_to_its_end_though_run_is_killed(processes, secret):
    running, _ = started(processes, f"cat {secret}")
    running.kill()
    assert running.communicate("\n")[0] == "s3cret\n"
    wait_for(lambda: boundary_lines()[-1]["event"] == "Seal")
    assert outside() == {str(secret)}  # and no gap


def test_a_policy_can_accept_ssh_agent_which_cannot_be_read(folder, project, public_bin):
    need("ssh-agent", "ssh-add")
    section = POLICY["boundary"] | {"unreadable": ["/usr/bin/ssh-agent"]}
    (project / ".claude/hive-admission.json").write_text(json.dumps(POLICY | {"boundary": section}))
    os.chown(project, AGENT_UID, AGENT_UID)
    data = own_folder(folder / "data", AGENT_UID)
    script = 'eval "$(ssh-agent -s -a "$PWD/agent")"; ssh-add -l; ssh-agent -k'
    done = run(
        public_bin / "recorderd", "run", "--dir", data, "sh", "-c", script, **as_user(AGENT_UID) | {"cwd": project}
    )
    assert "no identities" in done.stdout
    assert {labels(line).get("program") for line in boundary_lines(data)} == {None, "/usr/bin/ssh-agent"}
    assert not [path for line in boundary_lines(data) for path in paths_outside(line)]
