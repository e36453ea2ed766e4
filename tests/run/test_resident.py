"""The resident hook under `recorderd run`, with these tests in the place of Claude Code."""

import errno
import fcntl
import json
import os
import shlex
import shutil
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest

from recorderd import read_events
from recorderd.datadir.layout import DataFolder
from recorderd.install.runtimes.claude_code import ClaudeCode
from recorderd.install.runtimes.claude_http import EVENTS, HttpHooks
from recorderd.run.resident.requests import ANSWER, REFUSAL
from recorderd_boundary import procfs
from tests.support import HOOK, recorderd, wait_for
from tests.support.daemon import labels, lines_of, verdict
from tests.support.processes import accepts
from tests.support.resident import ResidentRun, stand_in
from tests.support.users import AGENT_UID, STRANGER_UID, as_user, own_folder


@pytest.fixture(autouse=True)
def project(folder, monkeypatch):
    (folder / "project/.claude").mkdir(parents=True)
    monkeypatch.chdir(folder / "project")
    monkeypatch.setenv("HOME", str(folder))
    monkeypatch.delenv("CLAUDE_CONFIG_DIR", raising=False)
    return folder / "project"


@pytest.fixture
def start(processes, folder):
    return lambda *flags, **options: ResidentRun(processes, stand_in(folder), *flags, **options)


def call(use_id, event="PreToolUse", **more):
    asked = {"tool_name": "Read", "tool_input": {"file_path": "~/notes"}, "tool_use_id": use_id}
    return {"session_id": "s", "hook_event_name": event, **asked, **more}


def record(data=None):
    [found] = [path for path in DataFolder(data).records.glob("*.jsonl") if not path.name.startswith("boundary")]
    return found


def calls(data=None):
    return [line["tool"]["use_id"] for line in lines_of(record(data)) if "tool" in line]


def kill(*processes):
    for process in processes:
        with suppress(ProcessLookupError):  # it has followed one of the others
            os.kill(process, signal.SIGKILL)
    wait_for(lambda: not any(map(is_alive, processes)))


def is_alive(process):
    try:
        return procfs.stat(process)[0] != b"Z"
    except OSError:
        return False


def by_bash(run, request):
    """A command that sends it, and prints the answer's status."""
    talk = f"exec 9<>/dev/tcp/{run.url.hostname}/{run.url.port}; printf %b {shlex.quote(repr(request)[2:-1])} >&9"
    return f"{talk}; read -r _ status _ <&9; exec 9<&-; echo $status"


def test_it_answers_once_the_line_is_there_with_nothing_and_describes_as_the_command_hook_does(start):
    run = start()
    large = call("large", "PostToolUse", tool_response="unheard-of \u2028 text " * 400_000)
    with run.connect() as connection:
        for number, payload in enumerate((call("small"), large), 1):
            connection.sendall(run.request(payload))
            assert connection.recv(4096) == ANSWER
            assert len(calls()) == number or (run.settings.parent / "spool.jsonl").exists()
        for bad in (b"", b"[1]", b'{"session_id": "s", "hook_event_name": "PreToolUse", "tool_name": "Re'):
            connection.sendall(run.request(bad))
            assert connection.recv(4096) == ANSWER
    Path("small").write_text(json.dumps(call("small")))
    Path("large").write_text(json.dumps(large))
    run.shell(f"for copy in small large; do {HOOK} --via=user < $copy; done; echo")

    run.end()

    summary = verdict(record()).summary
    assert [line["tool"].get("use_id") for line in lines_of(record()) if "tool" in line] == ["small", "large", None]
    assert (summary.lost, summary.anomalies()["partial_events"]) == (2, 1)
    assert not any(b"unheard-of" in path.read_bytes() for path in DataFolder().root.rglob("*") if path.is_file())
    assert not list(DataFolder().runs.glob("*/resident"))


def test_a_web_page_is_refused_and_idle_connections_keep_no_hook_out(start):
    run = start()
    idle = [run.connect() for _ in range(300)]
    for connection in idle[:40]:
        connection.sendall(b"GET / HTTP/1.1\r\nHost: example.org\r\nAccept: text/html\r\n\r\n")
    refused = (
        run.request(call("no"), path="/" + "0" * 32),
        run.request(call("no"), "Origin: http://example.org"),
        run.request(call("no"), host=f"example.org:{run.url.port}"),
    )
    assert [run.send(request) for request in refused] == [REFUSAL] * 3
    assert run.send(run.request(call("yes"))) == ANSWER
    assert run.send(run.request(call("no"), "Transfer-Encoding: chunked")) == REFUSAL
    for connection in idle:
        connection.close()
    assert run.shell(f"cat /proc/$$/cmdline /proc/$$/environ | grep -c {run.url.path[1:]}") == "0"

    run.end()

    assert (calls(), verdict(record()).summary.lost) == (["yes"], 1)


def test_another_user_cannot_read_the_address_nor_use_it(start, folder, public_bin):
    home = own_folder(folder / "home", AGENT_UID)
    env = {"HOME": home, "XDG_STATE_HOME": home, "XDG_CONFIG_HOME": home}
    run = start(programs=public_bin, env=env, **as_user(AGENT_UID) | {"cwd": home})
    # The refusal may close the connection before the request is written.
    script = f"trap '' PIPE; cat {run.settings}; {by_bash(run, run.request(call('stranger')))}"

    stranger = subprocess.run(["bash", "-c", script], capture_output=True, check=False, **as_user(STRANGER_UID))

    assert stranger.stdout in (b"403\n", b"\n") and b"Permission denied" in stranger.stderr
    assert run.shell(by_bash(run, run.request(call("own")))) == "200"
    run.end()
    assert calls(home / "recorderd") == ["own"]


def test_a_held_journal_delays_no_other_events_line_and_all_reach_the_journal(start):
    run = start("--journal")
    run.send(run.request(call("first")))
    [journal] = DataFolder().journal.glob("*.jsonl")
    ids = [f"call-{number}" for number in range(6)]
    with ThreadPoolExecutor(len(ids)) as pool, journal.open("rb") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        answers = [pool.submit(run.send, run.request(call(use_id))) for use_id in ids]
        wait_for(lambda: len(calls()) == 1 + len(ids))
        assert not any(answer.done() for answer in answers)
    Path("new.txt").write_text("text")
    run.send(run.request(call("write", "PostToolUse", tool_name="Write")))
    run.end()

    kinds = [event["type"] for event in read_events(journal)]
    assert (kinds.count("tool_call"), kinds.count("snapshot")) == (1 + len(ids), 1)
    assert "JournalSnapshot" in [line["event"] for line in lines_of(record())]


def test_what_is_killed_or_stopped_comes_back_and_only_what_may_be_lost_is_counted(start):
    run = start()
    with run.connect() as connection:

        def ask(use_id):
            connection.sendall(run.request(call(use_id)))
            assert connection.recv(4096) == ANSWER

        ask("first")
        kill(*run.residents()[1:])
        ask("worker")
        for process in run.residents():
            os.kill(process, signal.SIGSTOP)
        ask("stop")
        connection.sendall(run.request(call("half"))[:-1])
        queued = f":{run.url.port:04X} 0100007F:{connection.getsockname()[1]:04X} 01 00000000:00000000"
        wait_for(lambda: queued in Path("/proc/net/tcp").read_text())
        kill(*run.residents()[1:])
        assert connection.recv(4096) == b""
    run.send(run.request(call("busy")))
    assert verdict(record()).summary.lost == 1
    kill(*run.residents())
    run.send(run.request(call("dispatcher")))
    kill(int(procfs.read(run.process.pid, f"task/{run.process.pid}/children").split()[0]))
    assert run.send(run.request(call("daemon"))) == ANSWER

    assert "the resident hook was stopped" in run.end()

    assert calls() == ["first", "worker", "stop", "busy", "dispatcher", "daemon"]
    assert verdict(record()).summary.lost == 2


def test_a_worker_that_is_stuck_is_killed_and_restarts_have_an_end(start, folder, project):
    lower = "from recorderd_format import limits; limits.RESIDENT_EVENT_SECONDS = 2; limits.RESIDENT_RESTARTS = 0"
    (folder / "recorderd").write_text(f"#!{sys.executable}\n{lower}\nfrom recorderd.cli.main import main\nmain()")
    (folder / "recorderd").chmod(0o755)
    run = start(programs=folder)

    assert run.send(run.request(call("half"))[:-1]) == b""
    assert run.send(run.request(call("next"))) == ANSWER
    kill(*run.residents())
    wait_for(lambda: not accepts(run.url.port))
    shutil.rmtree(project)

    assert "the resident hook was stopped" in run.end()
    assert (calls(), verdict(record()).summary.lost) == (["next"], 3)


def test_with_all_of_run_killed_the_port_stays_the_commands_and_the_record_counts_a_loss(start):
    run = start()
    run.send(run.request(call("first")))
    command = int(run.shell("echo $$"))
    everything = [run.process.pid, *procfs.descendants(run.process.pid).keys() - {command}]
    kill(*everything)

    assert not accepts(run.url.port)
    for shares in (False, True):
        with pytest.raises(OSError) as refusal:
            socket.create_server(("127.0.0.1", run.url.port), reuse_port=shares)
        assert refusal.value.errno == errno.EADDRINUSE
    kill(command)
    recorderd("run", "true")
    assert verdict(record()).summary.lost == 1


def test_it_outlasts_a_killed_supervisor_and_spools_for_a_process_that_outlives_the_command(start):
    run = start()
    run.send(run.request(call("first")))
    straggler = int(run.shell("sleep 100 >/dev/null 2>&1 & echo $!"))
    kill(run.process.pid)
    assert run.send(run.request(call("second"))) == ANSWER
    run.process.stdin.close()
    wait_for(lambda: not run.settings.exists())
    assert lines_of(record())[-1]["event"] == "Seal"

    assert run.send(run.request(call("late"))) == ANSWER
    kill(straggler)
    wait_for(lambda: not accepts(run.url.port))
    wait_for(lambda: recorderd("run", "true") and len(calls()) == 3)
    assert (calls(), verdict(record()).summary.lost) == (["first", "second", "late"], 0)


@pytest.mark.parametrize("sender", ["runtime", "tool", "unobserved"])
def test_the_observer_passes_over_the_runtimes_own_hooks_alone(start, project, sender):
    policy = {"tools": ["*"], "paths": ["**"], "boundary": {"read": ["/**"], "write": ["/dev/**"]}}
    (project / ".claude/hive-admission.json").write_text(json.dumps(policy))
    run = start()
    request = run.request(call("one"))

    if sender == "unobserved":
        run.send(request)
    else:
        assert run.shell(("{}" if sender == "runtime" else "({})").format(by_bash(run, request))) == "200"
    said = run.end()

    [boundary] = DataFolder().records.glob("boundary*.jsonl")
    seen = [labels(line) for line in lines_of(boundary)]
    assert [each["unseen"] for each in seen if "unseen" in each] == ["unwatched"] * (sender == "unobserved")
    assert sum(f",{run.url.port}" in each.get("peers", "") for each in seen) == (sender == "tool")
    assert calls() == ["one"] and "recorderd-hooks" not in said


def planned(folder, *words, version="2.1.358"):
    argv = ClaudeCode().launch([str(stand_in(folder, version)), *words], [], folder).argv
    return HttpHooks.of(argv, {"USER": "dev"}), Path(argv[2])


@pytest.mark.parametrize(
    ("path", "fields"),
    [
        (".claude/settings.json", {"sandbox": {"enabled": True}}),
        ("project/.claude/settings.local.json", {"sandbox": {"enabled": False}}),
        ("project/.claude/settings.json", {"env": {"USER": "other"}}),
        ("project/.claude/settings.json", []),
        (".claude/remote-settings.json", {"model": "any"}),
    ],
)
def test_command_hooks_stay_where_a_setting_could_come_between(folder, path, fields):
    (folder / path).parent.mkdir(exist_ok=True)
    (folder / path).write_text(json.dumps(fields))
    assert planned(folder)[0] is None


@pytest.mark.parametrize(("version", "words"), [("2.1.357", []), ("wrapper", []), ("2.2.0", ["--worktree", "x"])])
def test_command_hooks_stay_for_an_older_or_unknown_program_and_for_another_folders_settings(folder, version, words):
    assert planned(folder, *words, version=version)[0] is None


@pytest.mark.parametrize(("listed", "allowed"), [({}, ["*"]), ({"allowedHttpHookUrls": []}, ["http://ours"])])
def test_the_users_own_hooks_stay_and_may_go_where_they_could_before(folder, project, listed, allowed):
    (project / ".claude/settings.json").write_text(json.dumps(listed))
    own = {"hooks": [{"type": "command", "command": "true"}]}
    hooks, path = planned(folder, "--settings", json.dumps({"hooks": {"PreToolUse": [own]}}))

    hooks.register("http://ours")

    fields = json.loads(path.read_text())
    assert (fields["allowedHttpHookUrls"], fields["hooks"]["PreToolUse"][0]) == (allowed, own)
    assert {event for event, groups in fields["hooks"].items() if "url" in groups[-1]["hooks"][0]} == set(EVENTS)
    assert path.stat().st_mode & 0o077 == 0
