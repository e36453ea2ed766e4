"""The real daemon, with one of its functions made to raise."""

import sys

import pytest

from tests.support import wait_for
from tests.support.daemon import Daemon, message, verdict

_FAILING = """
import os, pkgutil, sys
owner, name, trigger = pkgutil.resolve_name(sys.argv.pop(1)), sys.argv.pop(1), sys.argv.pop(1)
real = getattr(owner, name)
def failing(*args, **options):
    if os.path.exists(trigger):
        os.unlink(trigger)
        raise RuntimeError("planted")
    return real(*args, **options)
setattr(owner, name, failing)
from recorderd.cli.main import main
main()
"""


def failing(processes, folder, function, **options):
    """A daemon in which `function` raises once each time that the file `trigger` is made."""
    daemon = Daemon(processes, folder, start=False, **options)
    daemon.trigger = folder / "trigger"
    daemon.command[:1] = sys.executable, "-c", _FAILING, *f"recorderd.daemon.{function}".rsplit(".", 1), daemon.trigger
    daemon.start()
    return daemon


@pytest.mark.parametrize(
    ("function", "pq"),
    [("store.record.signed", "0"), ("store.record.signed", "1"), ("store.record.canonical_body", "0")],
)
@pytest.mark.parametrize("before", [[], ["One"]], ids=["first line", "later line"])
def test_an_event_that_cannot_be_signed_is_answered_and_the_chain_stays_whole(processes, folder, function, pq, before):
    daemon = failing(processes, folder, function, env={"HIVE_PQ": pq})
    for event in before:
        daemon.send(event)
    daemon.trigger.touch()
    assert daemon.ask(message("Two", id="a" * 24))["retry"]
    daemon.send("Two", id="a" * 24, late=True)
    daemon.send("Three")
    assert daemon.events() == ["RecorderKey", *before, "Two", "Three"]
    assert "planted" in daemon.log.read_text()
    verdict(daemon.record())


def test_a_subscriber_that_raises_costs_no_answer(processes, folder):
    daemon = failing(processes, folder, "store.open_records.OpenRecords.mark")
    daemon.trigger.touch()
    assert [daemon.send("One"), daemon.send("Two")] == [1, 2]
    assert "planted" in daemon.log.read_text()


def test_a_periodic_task_that_raises_runs_again(processes, folder):
    daemon = failing(processes, folder, "store.open_records.OpenRecords.release_idle")
    for _ in range(2):
        daemon.trigger.touch()
        wait_for(lambda: not daemon.trigger.exists())
    daemon.stop()
    assert daemon.log.read_text().count("upkeep failed") == 2


def test_a_timer_that_raises_is_logged_as_one_line(processes, folder):
    daemon = failing(processes, folder, "ingest.closing.Closer._close_again")
    daemon.trigger.touch()
    daemon.send("SessionEnd")
    daemon.send("Straggler")
    [line] = wait_for(lambda: [line for line in daemon.log.read_text().splitlines() if "planted" in line])
    assert "a callback failed" in line
    daemon.stop()
    assert daemon.events()[-3:] == ["Straggler", "SessionEnd", "Seal"]


def test_an_event_that_cannot_be_read_is_counted_as_lost(processes, folder):
    daemon = failing(processes, folder, "ingest.pipeline.read_message")
    daemon.trigger.touch()
    for event in ("One", "Two"):
        daemon.hook({"session_id": "s", "hook_event_name": event})
    assert sorted(daemon.events()[1:]) == ["Two", "recorderd.Lost"]
