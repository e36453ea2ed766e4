"""`recorderd move`, and records that are moved by other means."""

import json
import os
import shutil
import tempfile
from pathlib import Path

import pytest

from recorderd.control import Control
from recorderd.datadir.layout import DataFolder
from recorderd.datadir.moving import move_complete
from recorderd_format import limits
from tests.support import recorderd, wait_for
from tests.support.daemon import Daemon, Wire, labels, lines_of, message
from tests.support.forger import BoundaryForger, Forger


def move(data, to, *flags):
    done = recorderd("move", to, "--dir", data, "--json", *flags)
    return {line["record"]: line["state"] for line in map(json.loads, done.stdout.splitlines())}


def settled(daemon, session="s"):
    return not (daemon.data / f"unvouched/{session}.jsonl").exists()


def test_a_record_is_moved_only_with_its_last_statement_and_token(processes, folder, witness, authority, relay):
    stalling, out = relay(authority), folder / "out"
    daemon = Daemon(processes, folder, env={"HIVE_WITNESS_URL": witness.url, "HIVE_TSA_URL": stalling.url})
    stalling.away(600)
    daemon.send("SessionEnd")
    daemon.send("PreToolUse", "live")
    assert move(daemon.data, out, "--min-age", 0) == {"live.jsonl": "open", "s.jsonl": "awaiting"}
    stalling.away(0)
    wait_for(lambda: settled(daemon))
    assert move(daemon.data, out)["s.jsonl"] == "recent"
    assert move(daemon.data, out, "--min-age", 0, "--dry-run")["s.jsonl"] == "complete"
    assert not any(out.iterdir())

    assert "Moved 1 record" in recorderd("move", out, "--dir", daemon.data, "--min-age", 0).stdout
    assert not any(daemon.records.glob("s.*"))
    pins = "--key", daemon.key_json, "--witness-key", witness.key, "--ca-file", authority.root_pem
    assert recorderd("verify", out, "--strict", "--max-lag", 60, *pins).returncode == 0
    daemon.send("SessionStart")
    [successor] = [record for record in daemon.all_records() if record.name != "live.jsonl"]
    assert labels(lines_of(successor)[0])["successor"] == "moved"


def test_a_spooled_repeat_of_a_moved_event_is_recorded_once(daemon, folder, monkeypatch):
    def again(delivery):
        return daemon.send("PreToolUse", id=delivery * 16, late=True)

    def move_all():
        assert set(dict(move_complete(DataFolder(daemon.data), folder / "out", 0, dry_run=False)).values()) == {
            "complete"
        }

    daemon.send("SessionStart")
    first = daemon.send("PreToolUse", id="a" * 16)
    daemon.send("SessionEnd")
    wait_for((daemon.data / "closed/s.jsonl").exists)
    assert move(daemon.data, folder / "out", "--min-age", 0) == {"s.jsonl": "complete"}
    assert again("a") == first and daemon.all_records() == []
    again("b"), again("a"), daemon.send("SessionEnd")
    [successor] = daemon.all_records()
    assert daemon.events(successor.stem) == ["RecorderKey", "PreToolUse", "SessionEnd", "Seal"]
    move_all()
    assert (again("a"), again("b"), daemon.all_records()) == (first, 1, [])
    with Wire(Control(daemon.control).open("box")["socket"]) as wire:  # another owner, with the same ids
        wire.ask(message("SessionEnd", id="a" * 16, late=True))
    assert len(daemon.all_records()) == 1

    monkeypatch.setattr(limits, "ARCHIVED_IDS_DAYS", 0)
    move_all()
    again("a")
    assert [line["event"] for line in lines_of(*daemon.all_records())] == ["RecorderKey", "PreToolUse"]


def test_a_statement_for_a_record_that_was_moved_early_is_kept_and_named(processes, folder, witness, relay):
    stalling = relay(witness)
    daemon = Daemon(processes, folder, env={"HIVE_WITNESS_URL": stalling.url})
    stalling.away(600)
    daemon.send("SessionEnd")
    shutil.move(daemon.record(), folder)
    stalling.away(0)
    wait_for(lambda: settled(daemon))
    assert "moved before it was complete" in daemon.log.read_text()
    assert str(daemon.records / "s.witness.jsonl") in daemon.log.read_text()
    assert "MISSING" in recorderd("verify", daemon.records).stdout


def test_a_daemon_that_finds_an_incomplete_record_gone_says_so(processes, folder, witness):
    daemon = Daemon(processes, folder, env={"HIVE_WITNESS_URL": witness.url})
    witness.stop()
    daemon.send("SessionEnd")
    daemon.kill()
    shutil.move(daemon.record(), folder)
    daemon.start()
    wait_for(lambda: "may lack its last statement" in daemon.log.read_text())


def test_a_stopping_daemon_leaves_the_mark_of_a_record_that_went_on_in_the_next(processes, folder, witness, relay):
    first, second = relay(witness), relay(witness)
    first.away(600), second.away(600)
    old = Daemon(processes, folder, name="old", env={"HIVE_WITNESS_URL": first.url})
    new = Daemon(processes, folder, name="new", data=old.data, env={"HIVE_WITNESS_URL": second.url})
    old.send("SessionEnd")
    new.send("SessionStart"), new.send("SessionEnd")
    first.away(0)
    old.stop()
    assert lines_of(old.records / "s.witness.jsonl")
    assert move(old.data, folder / "out", "--min-age", 0) == {"s.jsonl": "awaiting"}


@pytest.fixture
def stored(folder):
    return Forger().work().witnessed().save(folder / "data/records")


def test_a_move_that_was_cut_off_is_finished_and_no_other_file_is_written_over(folder, stored):
    whole = {path.name: path.read_bytes() for path in stored.parent.iterdir()}
    (out := folder / "out").mkdir()
    (out / stored.name).symlink_to(stored)
    assert recorderd("move", out, "--dir", folder / "data", "--min-age", 0).returncode == 1
    (out / stored.name).unlink()
    (out / stored.name).write_text("another")
    assert move(folder / "data", out, "--min-age", 0) == {"s1.jsonl": "taken"}
    assert recorderd("move", stored.parent, "--dir", folder / "data", "--min-age", 0).returncode == 2
    assert {path.name: path.read_bytes() for path in stored.parent.iterdir()} == whole

    shutil.copy(stored, out)
    assert move(folder / "data", out, "--min-age", 0) == {"s1.jsonl": "complete"}
    assert {path.name: path.read_bytes() for path in out.iterdir()} == whole
    assert not any(stored.parent.iterdir()) and (folder / "data/closed/s1.jsonl").exists()


def test_records_move_to_another_file_system(folder, stored):
    if not os.access("/dev/shm", os.W_OK) or os.stat("/dev/shm").st_dev == stored.stat().st_dev:
        pytest.skip("needs a second file system at /dev/shm")
    whole = {path.name: path.read_bytes() for path in stored.parent.iterdir()}
    with tempfile.TemporaryDirectory(dir="/dev/shm") as out:
        assert move(folder / "data", out, "--min-age", 0) == {"s1.jsonl": "complete"}
        assert {path.name: path.read_bytes() for path in Path(out).iterdir()} == whole


def test_a_boundary_record_and_its_sessions_move_together(folder):
    data, agent = DataFolder(folder / "data"), (boundary := BoundaryForger()).begin().close()
    for forger in (agent, boundary, Forger("alone").close()):
        forger.save(data.records)
    states = dict(move_complete(data, folder / "old", 0, dry_run=False))
    assert states == {"alone.jsonl": "complete", "boundary~of-b1.jsonl": "open", "s1.jsonl": "linked"}
    boundary.end(agent).save(data.records)
    assert [state for _, state in move_complete(data, folder / "old", 0, dry_run=False)] == ["complete"] * 2
    assert not any(data.records.iterdir())
