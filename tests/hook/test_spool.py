"""The hook when the daemon is away, or its own surroundings are."""

import json
import os
import socket
import subprocess
import sys
import threading

import pytest

from recorderd_format import limits
from recorderd_hook.spool import Spool
from tests.support import HOOK, ROOT, run, wait_for
from tests.support.daemon import Daemon, labels, verdict
from tests.support.users import AGENT_UID, as_user


def payload(event, session="s", **fields):
    return {"session_id": session, "hook_event_name": event, **fields}


def stream(*payloads):
    return b"".join(json.dumps(each).encode() + b"\n" for each in payloads)


@pytest.fixture
def away(processes, folder):
    return Daemon(processes, folder, start=False)


@pytest.mark.parametrize("deliver", ["flush", "next hook"])
def test_spooled_events_are_delivered_in_order_and_marked_late(away, deliver):
    away.hook(payload("UserPromptSubmit", prompt="my secret"))
    away.hook(payload("Two"))
    assert Spool(away.hook_dir).backlog() == (2, 0)
    assert b"my secret" not in b"".join(path.read_bytes() for path in away.hook_dir.iterdir())
    away.start()
    if deliver == "flush":
        away.hook(b"", "--flush")
        assert len(away.lines()) == 3
    away.hook(payload("Three"))
    seen = [(line["event"], "late" in labels(line)) for line in away.lines()[1:]]
    late, live = [("UserPromptSubmit", True), ("Two", True)], [("Three", False)]
    assert seen == (late + live if deliver == "flush" else live + late)
    assert not verdict(away.record()).summary.anomalies()["late_while_up"]
    assert Spool(away.hook_dir).backlog() == (0, 0)


def test_an_event_whose_answer_was_lost_is_written_once(daemon, folder):
    with socket.create_server(str(folder / "lossy.sock"), family=socket.AF_UNIX) as lossy:

        def swallow_the_answer():
            with lossy.accept()[0] as client:
                daemon.ask(client.makefile("rb").readline().strip())
                lossy.close()

        threading.Thread(target=swallow_the_answer).start()
        daemon.hook(payload("Once"), "--socket", folder / "lossy.sock")
    assert Spool(daemon.hook_dir).backlog() == (1, 0)
    daemon.restart()
    daemon.hook(payload("Next"))
    assert daemon.events() == ["RecorderKey", "Once", "Next"]


def test_the_spool_holds_over_10000_events_and_what_it_drops_is_counted(away):
    call = payload(
        "PostToolUse", tool_name="Read", tool_input={}, tool_response="", tool_use_id="toolu_" + "0" * 24, cwd="/"
    )
    away.hook(call)
    spool = away.hook_dir / "spool.jsonl"
    line = spool.read_bytes()
    room = limits.SPOOL_BYTES // len(line)
    spool.write_bytes(b"".join(line.replace(json.loads(line)["id"].encode(), b"%024x" % n) for n in range(room - 2)))
    away.hook(stream(*[call] * 5), "--stream")
    assert room > 10_000
    assert Spool(away.hook_dir).backlog() == (room, 3)

    away.start()
    away.hook(b"", "--flush")
    lines = away.lines()
    assert [labels(line)["id"] for line in lines[1 : room - 1]] == [f"{n:024x}" for n in range(room - 2)]
    assert (len(lines), labels(lines[-1])["lost"]) == (room + 2, 3)


@pytest.mark.parametrize("junk", [b"", b"[]", b"not json", b'"text"'])
def test_input_that_is_no_json_object_is_counted_as_lost_in_the_next_record(daemon, junk):
    daemon.hook(junk)
    daemon.hook(payload("Stop"))
    assert [labels(line).get("lost") for line in daemon.lines()] == [None, None, None, 1]


def test_a_line_that_a_dying_hook_tore_is_counted_as_lost(away):
    away.hook(payload("One"))
    with (away.hook_dir / "spool.jsonl").open("ab") as spool:
        spool.write(b'{"desc":{"ev')
    away.hook(payload("Two"))
    away.start()
    away.hook(payload("Three"))
    assert away.events()[1:] == ["Three", "One", "recorderd.Lost", "Two"]


@pytest.mark.parametrize("obstacle", ["flock {hook_dir}/spool.lock", "prlimit --fsize=0"])
def test_a_spool_that_cannot_be_written_costs_no_event_while_the_daemon_is_well(daemon, obstacle):
    daemon.hook(payload("One"))
    daemon.hook(b"junk")
    run(*obstacle.format(hook_dir=daemon.hook_dir).split(), HOOK, input=json.dumps(payload("Two")), env=daemon.hook_env)
    daemon.hook(payload("Three"))
    assert daemon.events()[1:] == ["One", "Two", "Three", "recorderd.Lost"]


def test_a_stream_finds_a_restarted_daemon_without_being_late(daemon, processes):
    hook = processes.start(HOOK, "--stream", env=daemon.hook_env, stdin=subprocess.PIPE, bufsize=0)
    hook.stdin.write(stream(payload("One")))
    wait_for(daemon.lines)
    daemon.restart()
    hook.communicate(b"\r\n\n" + stream(payload("Two")).rstrip())
    assert [(line["event"], "late" in labels(line)) for line in daemon.lines()[1:]] == [("One", False), ("Two", False)]


@pytest.mark.parametrize(("sent", "partial"), [(b'"prompt": "x"}', False), (b'"prompt": "x', True)])
def test_stdin_that_never_closes_still_gives_a_line(daemon, processes, sent, partial):
    hook = processes.start(HOOK, env=daemon.hook_env, stdin=subprocess.PIPE, bufsize=0)
    hook.stdin.write(b'{"session_id": "s", "hook_event_name": "UserPromptSubmit", ' + sent)
    assert hook.wait(20) == 0
    daemon.hook(b"", "--flush")
    assert labels(daemon.lines()[1]).get("partial", False) == partial


@pytest.mark.parametrize(
    "arguments", ["--nonsense", "--runtime", "--runtime nonsense", ">&-", "2>&-", ">&- 2>&- --nonsense"]
)
def test_a_wrong_flag_or_closed_output_costs_no_event(daemon, arguments):
    done = run("sh", "-c", f"{HOOK} {arguments}", input=json.dumps(payload("Ping")), env=daemon.hook_env)
    assert (done.returncode, done.stdout) == (0, "")
    assert daemon.events() == ["RecorderKey", "Ping"]


def test_a_home_that_cannot_be_written_gives_a_partial_line(daemon, public_bin):
    env = {"HIVE_RECORDER_SOCKET": daemon.socket, "HOME": "/", "XDG_STATE_HOME": ""}
    sent = json.dumps(payload("UserPromptSubmit", prompt="x"))
    for _ in range(2):
        done = run(public_bin / "recorderd-hook", input=sent, env=env, **as_user(AGENT_UID))
        assert (done.returncode, done.stdout) == (0, "")
        daemon.kill()
    assert labels(daemon.lines()[1])["partial"] is True
    assert "neither delivered nor spooled" in done.stderr


def test_the_usual_path_imports_only_light_parts_of_the_standard_library(daemon):
    call = payload("PreToolUse", tool_name="Read", tool_input={"file_path": "a"}, cwd="/")
    paths = os.pathsep.join(str(ROOT / part) for part in ("format", "durable", "hook"))
    daemon.hook(call)
    command = sys.executable, "-S", "-X", "importtime", ROOT / "hook/recorderd-hook"
    done = run(*command, input=json.dumps(call), env={**daemon.hook_env, "PYTHONPATH": paths})
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "recorderd_hook.delivery" in imported
    assert not imported & {"re", "json", "enum", "typing", "socket", "collections", "functools", "hashlib"}
    assert len(daemon.lines()) == 3


def test_a_loss_of_no_session_goes_to_the_next_even_if_that_is_spooled(away):
    away.hook(b"junk")
    away.hook(payload("One"))
    away.start()
    away.hook(b"", "--flush")
    assert away.events()[1:] == ["One", "recorderd.Lost"]
