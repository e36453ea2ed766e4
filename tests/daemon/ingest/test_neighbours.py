"""One client cannot take the daemon's time or disk from another. Turns are counted in lines, never in seconds."""

import contextlib
import json
import os
import random
import signal
import socket
import subprocess

import pytest

from recorderd.control import Control
from tests.support import need, recorderd, run
from tests.support.daemon import Daemon, labels, message, verdict
from tests.support.users import AGENT_UID, STRANGER_UID

SO_SNDBUFFORCE = 32
COSTLY = {"tools": ["*"], "paths": ["**a" + "?" * 20]}  # each character of a path leads to a state never seen before


def costly_call(seed, *more, session="greedy"):
    chance = random.Random(seed)
    return message("PreToolUse", session, paths=[*more, *("".join(chance.choices("ab", k=4000)) for _ in range(60))])


def connect_as(uid, daemon):
    need(root=True)
    os.seteuid(uid)
    try:
        return daemon.connect()
    finally:
        os.seteuid(0)


def test_the_longest_message_against_1000_patterns_is_checked_in_full(processes, folder):
    chance = random.Random(1)
    daemon = Daemon(processes, folder, policy={"tools": ["*"], "paths": [f"**/pkg{n}/**" for n in range(1000)]})
    paths = ["/".join(f"pkg{chance.randrange(1000)}" for _ in range(570)) for _ in range(62)]
    daemon.send("PreToolUse", paths=[*paths, "other"])
    line = daemon.lines()[2]
    assert (line["scope"]["outside"]["paths"], labels(line)) == (["other"], {})
    verdict(daemon.record())


def test_a_call_too_costly_to_check_counts_as_outside_and_keeps_its_short_paths(processes, folder):
    daemon = Daemon(processes, folder, policy=COSTLY)
    assert daemon.ask(costly_call(1, "/etc/shadow", session="s"))["ok"]
    line = daemon.lines()[2]
    assert labels(line) == {"partial": True}
    assert line["scope"]["touched"]["paths"][1:] == line["scope"]["outside"]["paths"][1:] == ["/etc/shadow"]
    assert verdict(daemon.record()).exit_code == 3


@pytest.mark.parametrize("load", ["costly messages", "many connections"])
def test_a_user_is_served_before_most_of_what_another_sent_earlier(processes, folder, load):
    daemon = Daemon(processes, folder, policy=COSTLY)
    if load == "costly messages":
        backlog = [json.dumps(costly_call(seed)).encode() for seed in range(10)]
    else:
        backlog = [b"\n".join([json.dumps(message("Ping", "greedy")).encode()] * 16)] * 400
    with contextlib.ExitStack() as wires:
        greedy = [wires.enter_context(connect_as(STRANGER_UID, daemon)) for _ in backlog]
        modest = wires.enter_context(connect_as(AGENT_UID, daemon))
        for wire in (*greedy, modest):
            wire.ask({"ping": True})
        daemon.pause()
        for wire, sent in zip(greedy, backlog, strict=True):
            wire.socket.setsockopt(socket.SOL_SOCKET, SO_SNDBUFFORCE, 2**20)
            wire.send(sent)
        modest.send(message("Ping", "modest"))
        daemon.process.send_signal(signal.SIGCONT)
        assert all(wire.answer()["ok"] for wire in (modest, *greedy))
    daemon.stop()
    served = daemon.lines("modest")[2]["t"]
    times = [line["t"] for line in daemon.lines("greedy")[2:]]
    assert sum(time < served for time in times) < len(times) / 3


@pytest.fixture
def small_disk(folder, request):
    need("mount", root=True)
    (disk := folder / "disk").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", request.param, "tmpfs", disk], check=True)
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


@pytest.mark.parametrize(
    ("small_disk", "flood"),
    [
        ("size=16m", lambda _: message("PreToolUse", "greedy", paths=[f"{n}" + "x" * 4000 for n in range(50)])),
        ("size=1g,nr_inodes=1000", lambda number: message("Ping", f"greedy-{number}")),
    ],
    ids=["bytes", "inodes"],
    indirect=["small_disk"],
)
def test_on_a_low_disk_the_heaviest_writer_is_refused_and_named_and_the_others_go_on(
    processes, folder, small_disk, flood
):
    daemon = Daemon(processes, folder, data=small_disk / "data", policy={"tools": ["*"], "paths": ["**"]})
    assert Control(daemon.control).health()["warnings"] == []
    with daemon.connect() as greedy:
        refusal = next(answer for number in range(2000) if not (answer := greedy.ask(flood(number)))["ok"])
    assert refusal["retry"] and "nearly full" in refusal["error"]
    with connect_as(AGENT_UID, daemon) as modest:
        assert all(modest.ask(message("Ping", "modest"))["ok"] for _ in range(100))
    health = recorderd("health", "--dir", daemon.data)
    assert (health.returncode, health.stdout.count("is refused")) == (0, 1)
    assert "the disk is low" in health.stdout and "uid 0 is refused" in health.stdout

    daemon.hook({"session_id": "s", "hook_event_name": "Spooled"})
    assert daemon.events() == []
    run("mount", "-o", "remount,size=2g,nr_inodes=1m", small_disk, check=True)
    assert Control(daemon.control).health()["warnings"] == []
    daemon.hook(b"", "--flush")
    assert daemon.events()[2:] == ["Spooled"]


@pytest.mark.parametrize("small_disk", ["size=16m"], indirect=True)
def test_a_light_writer_is_served_on_a_disk_that_something_else_has_nearly_filled(processes, folder, small_disk):
    daemon = Daemon(processes, folder, data=small_disk / "data")
    (small_disk / "ballast").write_bytes(bytes(15 * 2**20))
    assert "the disk is low" in Control(daemon.control).health()["warnings"][0]
    with daemon.connect() as wire:
        assert all(wire.ask(message("Ping"))["ok"] for _ in range(1500))
