import json
import os
import socket
import tempfile

import pytest

from recorderd_durable import outbox
from recorderd_durable.outbox import Outbox
from recorderd_format import limits


@pytest.fixture
def spool(monkeypatch):
    monkeypatch.setattr(outbox, "_RETRY_SECONDS", 0)
    with tempfile.TemporaryFile() as file:
        yield file.fileno()


@pytest.fixture
def pair():
    ours, daemon = socket.socketpair()
    with ours, daemon:
        daemon.settimeout(10)
        yield ours, daemon


def answer(daemon, *answers):
    daemon.sendall(b"".join(json.dumps(each).encode() + b"\n" for each in answers))


def test_a_batch_stays_in_the_spool_until_it_is_answered(spool, pair):
    box, daemon = Outbox(spool, pair[0]), pair[1]
    box.put(b"a\n")
    assert (daemon.recv(99), box.exchange(), os.pread(spool, 99, 0)) == (b"a\n", False, b"a\n")
    answer(daemon, {"forget": True}, {"ok": True})
    assert (box.exchange(), os.pread(spool, 99, 0)) == (True, b"")


def test_what_the_daemon_could_not_write_is_sent_again(spool, pair):
    box, daemon = Outbox(spool, pair[0]), pair[1]
    for batch in (b"a\n", b"b\n", b"c\n"):
        box.put(batch)
    daemon.recv(99)
    answer(daemon, {"ok": True}, {"ok": False, "retry": True}, {"ok": True})
    box.exchange()
    assert (daemon.recv(99), box.has_lost) == (b"b\nc\n", False)


def test_the_next_daemon_gets_what_the_last_did_not_answer(spool, pair):
    first, gone = socket.socketpair()
    box = Outbox(spool, first, lambda: pair[0])
    box.put(b"a\n")
    box.put(b"b\n")
    gone.recv(99)
    answer(gone, {"ok": True})
    gone.close()
    box.put(b"c\n")
    for _ in range(3):
        box.exchange()
    assert pair[1].recv(99) == b"b\nc\n"


def test_a_daemon_that_reads_nothing_holds_nobody_up_and_later_gets_it_all(spool, pair):
    box, daemon = Outbox(spool, pair[0]), pair[1]
    batches = [b"%099999d\n" % number for number in range(30)]
    for batch in batches:
        box.put(batch)
    received = b""
    while len(received) < 3_000_000:
        received += daemon.recv(1 << 20)
        box.exchange()
    answer(daemon, *[{"ok": True}] * 30)
    assert (received == b"".join(batches), box.drain(10)) == (True, True)


def test_a_full_spool_is_a_loss_that_is_known(spool, monkeypatch):
    monkeypatch.setattr(limits, "OBSERVER_SPOOL_BYTES", 1)
    box = Outbox(spool, None)
    box.put(b"a\n")
    assert not box.has_lost
    box.put(b"b\n")
    assert (box.has_lost, os.pread(spool, 99, 0)) == (True, b"a\n")
