"""The owner moves, deletes or replaces a record while the daemon has it open."""

import json
import os
import shutil
import time

import pytest

from recorderd.control import Control
from tests.support import recorderd, run, wait_for
from tests.support.attested import Attested
from tests.support.daemon import Daemon, Wire, labels, lines_of, message, verdict


def replace_by_copy(path):
    run("cp", "-p", path, f"{path}.copy", check=True)
    os.rename(f"{path}.copy", path)


def test_a_session_goes_on_in_a_copy_of_its_record_or_folder_and_passes_strict(processes, folder):
    parties = Attested(processes, folder)
    daemon = Daemon(processes, folder, env=parties.env, policy={"tools": ["*"]})
    daemon.send("SessionStart")
    replace_by_copy(daemon.record())
    assert daemon.send("Identical") == 3
    older = shutil.copy(daemon.record(), folder / "older")
    daemon.send("AfterTheCopy")
    os.rename(older, daemon.record())
    daemon.send("Older")
    wait_for(lambda: lines_of(daemon.records / "s.timestamps.jsonl"))
    shutil.copytree(daemon.records, daemon.data / "copy")
    os.rename(daemon.records, folder / "original")
    os.rename(daemon.data / "copy", daemon.records)
    daemon.send("SessionEnd")
    health = Control(daemon.control).health()
    daemon.stop()

    assert daemon.events()[2:] == ["SessionStart", "Identical", "AfterTheCopy", "Older", "SessionEnd", "Seal"]
    assert (health["ok"], health["warnings"]) == (True, [])
    parties.assert_strict(daemon.record(), key=daemon.key_json)


def test_an_older_copy_gets_the_answered_lines_even_if_no_event_follows(daemon, folder):
    daemon.send("One")
    older = shutil.copy(daemon.record(), folder / "older")
    daemon.send("Two")
    os.rename(older, daemon.record())
    daemon.stop()
    assert daemon.events() == ["RecorderKey", "One", "Two"]


@pytest.mark.parametrize("gone", ["record", "folder", "record, while no daemon ran"])
def test_after_a_deletion_the_session_goes_on_in_a_successor_that_passes_strict(processes, folder, gone):
    parties = Attested(processes, folder)
    daemon = Daemon(processes, folder, env=parties.env, policy={"tools": ["*"]})
    daemon.send("SessionStart")
    wait_for(lambda: all(lines_of(daemon.records / f"s.{kind}.jsonl") for kind in ("witness", "timestamps")))
    if "no daemon" in gone:
        daemon.kill()
    shutil.rmtree(daemon.records) if gone == "folder" else daemon.record().unlink()
    if "no daemon" in gone:
        daemon.start()
    seq = daemon.send("SessionEnd")
    daemon.stop()

    [successor] = daemon.all_records()
    assert lines_of(successor)[seq]["event"] == "SessionEnd"
    assert labels(lines_of(successor)[0])["successor"] == "moved"
    parties.assert_strict(successor, key=daemon.key_json)


def test_a_moved_record_gets_no_more_lines_and_events_keep_their_order(daemon, folder):
    daemon.send("Before")
    os.rename(daemon.record(), folder / "moved.jsonl")
    with daemon.connect() as wire:
        for number in range(50):
            wire.send(message(f"E{number}"))
        assert [wire.answer()["seq"] for _ in range(50)] == list(range(1, 51))
    assert [line["event"] for line in lines_of(folder / "moved.jsonl")] == ["RecorderKey", "Before"]
    assert [line["event"] for line in lines_of(*daemon.all_records())[1:]] == [f"E{number}" for number in range(50)]


def test_a_record_overwritten_with_its_own_start_is_not_signed_on(daemon):
    daemon.send("One")
    older = daemon.record().read_bytes()
    daemon.send("Two")
    daemon.record().write_bytes(older)
    daemon.send("Three")
    assert daemon.record().read_bytes() == older
    assert daemon.events("s~2") == ["RecorderKey", "Three"]
    verdict(daemon.record("s~2"))


def test_health_notices_a_deleted_record_before_any_event_does(daemon):
    daemon.send("One")
    daemon.record().unlink()
    health = Control(daemon.control).health()
    assert (health["ok"], len(health["warnings"])) == (False, 1)
    assert "warning: 1 open record moved, deleted" in recorderd("health", "--dir", daemon.data).stdout


def test_without_its_data_folder_the_daemon_answers_no_ok_and_is_unhealthy(processes, folder):
    daemon = Daemon(processes, folder, "--control", folder / "control.sock")
    daemon.send("One")
    shutil.rmtree(daemon.data)
    assert [daemon.ask(message("Two", session)).get("retry") for session in ("s", "s", "new")] == [True] * 3
    assert not Control(folder / "control.sock").health()["ok"]
    assert not daemon.data.exists()


def test_a_daemon_whose_socket_was_deleted_is_unhealthy(daemon):
    daemon.socket.unlink()
    assert "socket was deleted" in Control(daemon.control).health()["error"]


def test_a_sandbox_whose_open_record_was_deleted_is_not_said_to_have_sent_nothing(daemon):
    control = Control(daemon.control)
    with Wire(control.open("a")["socket"]) as wire:
        assert wire.ask(message("One"))["ok"]
    daemon.record().unlink()
    assert (control.close("a")["records"], daemon.all_records()) == ([], [])


def test_records_that_share_a_round_in_a_quiet_folder_are_checked_as_well(daemon):
    sessions = ["replaced", "overwritten", "kept"]

    def one_round(event):
        wire.send(b"\n".join(json.dumps(message(event, session)).encode() for session in sessions))
        assert all(wire.answer()["ok"] for _ in sessions)

    with daemon.connect() as wire:
        one_round("One")
        older = daemon.record("overwritten").read_bytes()
        time.sleep(2.1)
        one_round("Two")
        replace_by_copy(daemon.record("replaced"))
        time.sleep(2.1)
        one_round("Three")
        time.sleep(2.1)
        one_round("Four")
        daemon.record("overwritten").write_bytes(older)
        one_round("Five")
    assert daemon.events("replaced") == daemon.events("kept") == ["RecorderKey", "One", "Two", "Three", "Four", "Five"]
    assert daemon.events("overwritten~2") == ["RecorderKey", "Five"]
