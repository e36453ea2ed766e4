"""Records that are written in one round are synced by one system call, or by threads where the kernel refuses it."""

import json
import re
import signal

import pytest

from tests.support import need, run, wait_for
from tests.support.daemon import Daemon, labels, message, verdict

SESSIONS = ["a", "b", "c"]


def in_one_round(daemon, number, **more):
    sent = [message("Ping", session, id=f"{number:024x}", **more) for session in SESSIONS]
    with daemon.connect() as wire:
        wire.send("\n".join(map(json.dumps, sent)).encode())
        answers = [wire.answer()]
        return answers + [wire.answer() for _ in sent[1:] if answers[0]["ok"]]


def traced(processes, daemon, trace, *tampering):
    calls = "trace=write,fdatasync,io_setup,io_submit,io_getevents"
    trace.write_text("")
    tracer = processes.start("strace", "-fqq", "-y", "-o", trace, "-e", calls, *tampering, "-p", daemon.process.pid)
    wait_for(lambda: daemon.process.send_signal(signal.SIGWINCH) or "SIGWINCH" in trace.read_text())
    answers = in_one_round(daemon, 2)
    tracer.terminate()
    tracer.wait()
    return answers, trace.read_text()


def ids(daemon, session):
    verdict(daemon.record(session))
    return [int(labels(line)["id"], 16) for line in daemon.lines(session) if "id" in labels(line)]


@pytest.mark.parametrize(
    ("fault", "by_threads"),
    [(None, 0), ("io_getevents:error=EINTR:when=1", 0), ("io_setup:error=ENOSYS", 3), ("io_submit:error=EAGAIN", 3)],
)
def test_every_record_of_a_round_is_synced_before_the_first_answer(processes, folder, fault, by_threads):
    need("strace", root=True)
    daemon = Daemon(processes, folder)
    in_one_round(daemon, 1)
    answers, trace = traced(processes, daemon, folder / "trace", *(["-e", f"inject={fault}"] if fault else []))
    assert [answer["ok"] for answer in answers] == [True] * 3 and ("INJECTED" in trace) == bool(fault)
    before = re.split(r"write\(\d+<(?:socket:|UNIX)", trace)[0]
    after_writing = re.split(r"write\(\d+<[^>]*/records/", before)[-1]
    assert len(re.findall(r"fdatasync.* = 0$", after_writing, re.MULTILINE)) == by_threads
    assert after_writing.count("res=0,") == 3 - by_threads
    written = set(re.findall(r"write\((\d+)<[^>]*/records/", before))
    assert len(written) == 3 and set(re.findall(r"(?:fdatasync\(|aio_fildes=)(\d+)", after_writing)) == written


def test_a_round_whose_outcome_is_unknown_is_taken_back(processes, folder):
    need("strace", root=True)
    daemon = Daemon(processes, folder)
    in_one_round(daemon, 1)
    [answer], _ = traced(processes, daemon, folder / "trace", "-e", "inject=io_getevents:error=EIO")
    assert answer["retry"] and [ids(daemon, session) for session in SESSIONS] == [[1]] * 3
    assert [answer["ok"] for answer in in_one_round(daemon, 2, late=True)] == [True] * 3
    assert [ids(daemon, session) for session in SESSIONS] == [[1, 2]] * 3


def test_a_round_that_the_disk_takes_and_then_fails_to_store_is_not_acknowledged(processes, folder):
    """The disk is a file with holes on a full file system, so a write succeeds and its sync fails."""
    need("mkfs.ext4", "mount", root=True)
    outer, disk = folder / "outer", folder / "disk"
    outer.mkdir()
    disk.mkdir()
    run("mount", "-t", "tmpfs", "-o", "size=4M", "tmpfs", outer, check=True)
    try:
        run("mkfs.ext4", "-q", "-b", 4096, "-O", "^has_journal", outer / "image", "64M", check=True)
        run("mount", "-o", "loop", outer / "image", disk, check=True)
        daemon = Daemon(processes, folder, data=disk / "data", policy={"paths": ["**"]})
        in_one_round(daemon, 1)
        run("cp", "/dev/zero", outer / "filling")
        long = message("PreToolUse", paths=[f"{number}{'x' * 200}" for number in range(60)])
        with daemon.connect() as wire:
            wire.send("\n".join(json.dumps({**long, "session_id": session}) for session in SESSIONS[:2]).encode())
            assert wire.answer()["retry"]
        assert "PreToolUse" not in daemon.events("a")
        daemon.kill()
    finally:
        run("umount", "--lazy", disk)
        run("umount", "--lazy", outer)
