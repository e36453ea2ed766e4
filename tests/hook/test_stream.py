"""`--stream` has several events under way while more lines are waiting."""

import json
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from recorderd_hook.spool import Spool
from tests.support import HOOK, wait_for
from tests.support.daemon import labels, verdict


def stream(names):
    return b"".join(json.dumps({"session_id": "s", "hook_event_name": name}).encode() + b"\n" for name in names)


def named(count):
    return [f"Event{number}" for number in range(count)]


@pytest.mark.parametrize("last_word", [b"", b'{"ok":false,"retry":true}\n'], ids=["hangs up", "says retry"])
def test_what_is_under_way_when_the_daemon_fails_is_recorded_once_and_in_order(daemon, folder, last_word):
    def relay(listener):
        """Takes seven events before it answers the second. Four get into the record, and two answers get back."""
        with listener, listener.accept()[0] as client, client.makefile("rb") as lines:
            client.settimeout(20)
            client.sendall(json.dumps(daemon.ask(lines.readline().strip())).encode() + b"\n")
            under_way = [lines.readline().strip() for _ in range(6)]
            answers = [daemon.ask(line) for line in under_way[:3]]
            listener.close()
            client.sendall(json.dumps(answers[0]).encode() + b"\n" + last_word)
        return under_way

    link = folder / "link.sock"
    link.symlink_to(folder / "relay.sock")
    with ThreadPoolExecutor() as pool:
        relayed = pool.submit(relay, socket.create_server(str(folder / "relay.sock"), family=socket.AF_UNIX))
        daemon.hook(stream(named(7)), "--stream", "--socket", link)
    assert all(relayed.result()) and Spool(daemon.hook_dir).backlog()[1] == 0
    link.unlink()
    link.symlink_to(daemon.socket)
    daemon.hook(b"", "--flush", "--socket", link)
    assert daemon.events()[1:] == named(7)
    assert ["late" in labels(line) for line in daemon.lines()[1:]] == [False] * 4 + [True] * 3


@pytest.mark.parametrize("last", [b"", b"junk\n"])
def test_the_end_of_a_burst_is_spooled_without_waiting_for_another_line(daemon, processes, last):
    hook = processes.start(HOOK, "--stream", env=daemon.hook_env, stdin=subprocess.PIPE, bufsize=0)
    hook.stdin.write(stream(["First"]))
    wait_for(daemon.lines)
    daemon.send("Ping", "other")  # so the first has been answered
    daemon.pause()
    hook.stdin.write(stream(named(5)) + last + b"\n")
    wait_for(lambda: Spool(daemon.hook_dir).backlog() == (5, len(last) > 0))
    daemon.process.send_signal(signal.SIGCONT)
    hook.communicate()
    assert daemon.events()[1:] == ["First", *named(5), *["recorderd.Lost"] * bool(last)]


def test_a_daemon_that_is_killed_in_a_burst_costs_no_event_and_doubles_none(daemon, processes, folder):
    (folder / "events").write_bytes(stream(named(400)))
    with (folder / "events").open("rb") as events:
        hook = processes.start(HOOK, "--stream", env=daemon.hook_env, stdin=events)
    wait_for(lambda: len(daemon.lines()) > 5)
    daemon.kill()
    hook.wait()
    daemon.start()
    daemon.hook(b"", "--flush")
    assert [event for event in daemon.events()[1:] if event != "recorderd.TornTail"] == named(400)
    verdict(daemon.record())
