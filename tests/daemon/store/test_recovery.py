"""What a crash or a failing disk leaves, and how the session goes on."""

import random
import signal
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import need, recorderd
from tests.support.daemon import Daemon, labels, lines_of, message, verdict


def stopped_with_record(daemon, *events):
    for event in events:
        daemon.send(event)
    daemon.stop()
    return daemon.record().read_bytes()


@pytest.mark.parametrize(
    ("suffix", "kind"),
    [
        (".jsonl", "record"),
        (".witness.jsonl", "statements"),
        (".timestamps.jsonl", "timestamps"),
        (".proofs.ndjson", "proofs"),
    ],
)
@pytest.mark.parametrize("tail", [b'{"v":"hive.ag', bytes(9000)], ids=["text", "zeros"])
def test_a_torn_tail_is_set_aside_and_the_record_says_so(daemon, suffix, kind, tail):
    before = stopped_with_record(daemon, "Ping")
    with (daemon.records / f"s{suffix}").open("ab") as file:
        file.write(tail)
    for _ in range(2):
        daemon.start()
        daemon.send("Ping")
        daemon.stop()

    assert daemon.record().read_bytes().startswith(before)
    assert daemon.events() == ["RecorderKey", "Ping", "recorderd.TornTail", "Ping", "Ping"]
    assert labels(daemon.lines()[2]) == {"torn_file": kind, "torn_bytes": len(tail)}
    assert [path.read_bytes() for path in (daemon.data / "torn").glob("*/*")] == [tail]
    verdict(daemon.record())


def test_a_seal_that_the_crash_tore_off_is_written_again(daemon):
    daemon.record().write_bytes(stopped_with_record(daemon, "Stop")[:-40])
    daemon.start()
    daemon.send("Ping")
    assert daemon.events() == ["RecorderKey", "Stop", "Seal", "recorderd.TornTail", "Ping"]
    verdict(daemon.record())


@pytest.mark.parametrize(
    "edit",
    [bytes.rstrip, lambda data: b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n") + b"\r\n"],
    ids=["no last line feed", "BOM and CRLF"],
)
def test_a_record_that_an_editor_saved_goes_on(daemon, edit):
    daemon.record().write_bytes(edit(stopped_with_record(daemon, "Ping", "Ping")))
    daemon.start()
    assert daemon.send("Ping") == 3
    verdict(daemon.record())


@pytest.mark.parametrize(
    ("damage", "sound"),
    [
        (lambda data: data.replace(b'"Last"', b'"Lost"'), 2),
        (lambda data: data + b"junk\n" + b"torn", 3),
        (lambda data: data + data.split(b"\n")[1] + b"\n", 2),
        (lambda data: data.replace(b"recorderd/", b"recorderX/"), None),
        (lambda data: b"", None),
    ],
    ids=["edited", "junk", "replayed", "line 0 edited", "emptied"],
)
def test_a_damaged_record_is_left_alone_and_the_session_goes_on_in_a_successor(daemon, damage, sound):
    damaged = damage(stopped_with_record(daemon, "Ping", "Last"))
    daemon.record().write_bytes(damaged)
    daemon.start()
    daemon.send("Ping")
    (successor,) = set(daemon.all_records()) - {daemon.record()}
    first = labels(lines_of(successor)[0])
    assert daemon.record().read_bytes() == damaged
    assert (first["successor"], first.get("follows_count")) == ("damaged", sound)
    verdict(successor)


def test_a_repeat_is_answered_and_not_written_even_after_a_restart_or_in_a_successor(daemon):
    seq = daemon.send("Ping", id="a" * 24)
    assert daemon.send("Ping", id="a" * 24, late=True) == seq
    assert daemon.send("Ping", id="b" * 24, late=True) == daemon.send("Ping", id="b" * 24) == seq + 1
    assert daemon.send("SessionEnd", "ended", id="c" * 24, late=True) == daemon.send("SessionEnd", "ended", id="c" * 24)
    daemon.kill()
    daemon.start()
    assert daemon.send("Ping", id="a" * 24, late=True) == seq
    daemon.admit({})
    daemon.restart()
    daemon.send("Ping", id="b" * 24, late=True)
    assert daemon.events() == ["RecorderKey", "Ping", "Ping", "SessionEnd", "Seal"]
    assert daemon.events("s~2") == ["RecorderKey", "Admission"]


def test_a_full_disk_loses_no_acknowledged_line_and_fails_the_health_check(processes, folder):
    need("mount", root=True)
    disk = folder / "disk"
    disk.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=256k", "tmpfs", disk], check=True)
    try:
        daemon = Daemon(processes, folder, data=disk / "data")
        (disk / "ballast").write_bytes(bytes(150_000))
        assert recorderd("health", "--dir", daemon.data).returncode == 0
        acknowledged = 0
        while (answer := daemon.ask(message("Ping")))["ok"]:
            acknowledged += 1
        assert answer == {"ok": False, "error": "the recorder cannot write: No space left on device", "retry": True}
        assert daemon.ask(message("Ping", "other"))["retry"]
        daemon.hook({"session_id": "s", "hook_event_name": "Spooled"})
        health = recorderd("health", "--dir", daemon.data)
        assert (health.returncode, "No space left" in health.stdout) == (1, True)
        assert daemon.all_records() == [daemon.record()]
        verdict(daemon.record())

        (disk / "ballast").unlink()
        daemon.hook({"session_id": "s", "hook_event_name": "After"})
        assert daemon.events() == ["RecorderKey", *["Ping"] * acknowledged, "After", "Spooled"]  # live goes first
        assert acknowledged > 50
        verdict(daemon.record())
        daemon.stop()
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)


@pytest.mark.timeout(600)
def test_200_kills_under_16_parallel_hooks_leave_each_event_in_its_record_exactly_once(processes, folder):
    daemon = Daemon(processes, folder, policy={"tools": ["*"]})
    chance, done = random.Random(4), threading.Event()

    def agent(number):
        sent, pace = [], random.Random(number)
        while not done.wait(pace.uniform(0, 2)):
            sent.append(f"call-{number}-{len(sent)}")
            call = {"hook_event_name": "PreToolUse", "tool_name": "Read", "tool_input": {}, "tool_use_id": sent[-1]}
            daemon.hook({"session_id": f"s{number % 4}", **call})
        return sent

    with ThreadPoolExecutor(16) as pool:
        agents = [pool.submit(agent, number) for number in range(16)]
        try:
            for _ in range(200):
                # Soon after a write, since that is when an event is on disk and its hook does not know.
                size = sum(path.stat().st_size for path in daemon.all_records())
                while sum(path.stat().st_size for path in daemon.all_records()) == size and not agents[0].done():
                    time.sleep(0.0002)
                time.sleep(chance.choice([0, 0, chance.uniform(0, 0.02)]))
                daemon.kill()
                daemon.start()
        finally:
            done.set()
        sent = [agent.result() for agent in agents]
    daemon.hook(b"", "--flush")

    assert [path.stem for path in daemon.all_records()] == ["s0", "s1", "s2", "s3"]
    for number, calls in enumerate(sent):
        lines = [line for line in daemon.lines(f"s{number % 4}") if line.get("tool", {}).get("use_id") in calls]
        assert sorted(line["tool"]["use_id"] for line in lines) == sorted(calls)
        for late in (False, True):  # a live event overtakes those in the spool, and each kind keeps its order
            order = [calls.index(line["tool"]["use_id"]) for line in lines if ("late" in labels(line)) == late]
            assert order == sorted(order)
    for path in daemon.all_records():
        verdict(path)
    assert sum(map(len, sent)) > 200


def test_a_stopped_daemon_gets_each_event_once(daemon):
    daemon.pause()
    for event in ("One", "Two", "Three"):
        daemon.hook({"session_id": "s", "hook_event_name": event})
    daemon.process.send_signal(signal.SIGCONT)
    daemon.hook({"session_id": "s", "hook_event_name": "Four"})
    assert daemon.events() == ["RecorderKey", "One", "Two", "Three", "Four"]
