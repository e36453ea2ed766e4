"""Sessions that go on while their records are archived, or afterwards."""

import json
import signal
import threading
from itertools import count

import pytest

from recorderd.control import Control
from recorderd.datadir.layout import DataFolder
from recorderd.fleet.archive import archiver, removing
from recorderd.fleet.archive.ledger import ArchiveLedger
from recorderd_durable.paths import SPOOL_NAME
from recorderd_format import limits
from tests.daemon.test_boundary_record import batch, read
from tests.daemon.test_run_boundary import Run
from tests.fleet.archive.archiving import archive, members, packs, traces
from tests.support import HOOK, RECORDERD, need, recorderd, wait_for
from tests.support.attested import Attested
from tests.support.daemon import Daemon, Wire, labels, lines_of, message
from tests.support.relay import Relay


@pytest.fixture
def to(folder):
    return folder / "archive"


def session(daemon, name="s"):
    for event in ("SessionStart", "PreToolUse", "SessionEnd"):
        daemon.send(event, name)
    wait_for(lambda: not any(daemon.data.glob("unvouched/*")))


def assert_intact(*where):
    done = recorderd("verify", *where)
    assert done.returncode == 0, done.stdout + done.stderr


def test_a_resumed_session_names_its_archived_head_and_satisfies_the_witness(processes, folder, to):
    attested = Attested(processes, folder)
    with Relay(attested.authority.url) as authority:
        daemon = Daemon(processes, folder, env={**attested.env, "HIVE_TSA_URL": authority.url, "HIVE_TSA_INTERVAL": 0})
        authority.away(600)
        daemon.send("SessionEnd")
        assert archive(daemon.data, to, remove=True) == {"s.jsonl": "awaiting"} and not packs(to)
        authority.away(0)
        wait_for(lambda: archive(daemon.data, to) == {"s.jsonl": "packed"})
        session(daemon)  # in the same record, which is then packed again
        for earlier, later in (("s", "s~2"), ("s~2", "s~3")):
            last = daemon.lines(earlier)[-1]
            assert archive(daemon.data, to, remove=True) == {f"{earlier}.jsonl": "removed"}
            assert traces(daemon.data) == []
            session(daemon)
            follows = {"follows": earlier, "follows_count": last["seq"] + 1, "follows_head": last["hash"]}
            assert {"successor": "moved", **follows}.items() <= labels(daemon.lines(later)[0]).items()
    assert_intact(daemon.data)
    archive(daemon.data, to, remove=True)
    assert len(packs(to)) == 4
    attested.assert_strict(to, "--max-lag", 120, key=daemon.key_json)


def test_without_a_witness_no_id_is_used_twice_and_another_owner_learns_nothing(processes, folder, to):
    daemon = Daemon(processes, folder, "--close-on-exit", policy={"tools": ["Read"]})
    session(daemon)
    archive(daemon.data, to, remove=True)
    with Wire(Control(daemon.control).open("box")["socket"]) as wire:
        wire.ask(message("SessionStart"))
    [record] = daemon.all_records()
    assert record.name.startswith("s~o") and "follows" not in labels(lines_of(record)[0])
    daemon.stop()  # it closes all the records that it ever began
    assert [path.name for path in traces(daemon.data)] == [record.name] * 2


def test_a_live_successor_goes_on_when_the_record_before_it_is_archived(processes, folder, to):
    daemon = Daemon(processes, folder)
    daemon.send("SessionStart")
    daemon.admit({"tools": ["Read"]})
    daemon.restart()
    daemon.send("PreToolUse")
    assert archive(daemon.data, to, remove=True) == {"s.jsonl": "removed", "s~2.jsonl": "open"}
    daemon.restart()
    daemon.send("SessionEnd")
    assert daemon.all_records() == [daemon.record("s~2")] and daemon.events("s~2")[-2] == "SessionEnd"


def test_a_late_event_of_an_archived_session_gets_a_successor_that_is_closed_again(daemon, to):
    daemon.stop()
    daemon.hook({"session_id": "s", "hook_event_name": "UserPromptSubmit"})
    daemon.start()
    session(daemon)
    archive(daemon.data, to, remove=True)
    daemon.hook(b"", "--flush")
    wait_for(lambda: daemon.events("s~2") == ["RecorderKey", "UserPromptSubmit", "SessionEnd", "Seal"])
    assert labels(daemon.lines("s~2")[2]) == {"closed_by": "stragglers"}


def test_a_spooled_repeat_of_an_archived_event_is_recorded_once(daemon, to, monkeypatch):
    def again(delivery):
        return daemon.send("PreToolUse", id=delivery * 16, late=True)

    daemon.send("SessionStart")
    first = daemon.send("PreToolUse", id="a" * 16)
    daemon.send("SessionEnd")
    archive(daemon.data, to, remove=True)
    assert again("a") == first and traces(daemon.data) == []
    again("b"), again("a"), daemon.send("SessionEnd")
    assert daemon.events("s~2") == ["RecorderKey", "PreToolUse", "SessionEnd", "Seal"]
    archive(daemon.data, to, remove=True)
    assert (again("a"), again("b"), traces(daemon.data)) == (first, 1, [])
    with Wire(Control(daemon.control).open("box")["socket"]) as wire:  # another owner, with the same ids
        wire.ask(message("PreToolUse", id="a" * 16, late=True))
    assert len(daemon.all_records()) == 1

    monkeypatch.setattr(limits, "ARCHIVED_IDS_DAYS", 0)
    session(daemon, "other")
    archive(daemon.data, to, remove=True)
    again("a")
    assert daemon.events("s~3")[1] == "PreToolUse"


@pytest.mark.parametrize("ends", [False, True])
@pytest.mark.parametrize("step", [(removing, "remove"), (ArchiveLedger, "note_removal")])
def test_a_record_that_goes_on_between_packing_and_removal_stays(daemon, to, monkeypatch, step, ends):
    def resumed(*args):
        monkeypatch.undo()
        daemon.send("SessionEnd" if ends else "SessionStart")
        return getattr(*step)(*args)

    session(daemon)
    monkeypatch.setattr(*step, resumed)
    assert archive(daemon.data, to, remove=True) == {"s.jsonl": "recent"}
    daemon.send("SessionEnd")
    whole = daemon.record().read_bytes()
    assert archive(daemon.data, to, remove=True) == {"s.jsonl": "removed"}
    assert ("s.jsonl", whole) in members(to)
    assert_intact(to)


def test_a_record_that_goes_just_as_the_daemon_opens_it_is_followed_without_an_alarm(daemon, processes, folder, to):
    need("strace", root=True)
    session(daemon)
    (trace := folder / "trace").touch()
    stopping = "-P", daemon.record(), "-e", "trace=openat", "-e", "inject=openat:signal=STOP:when=2"  # to write to it
    processes.start("strace", "-qq", "-o", trace, *stopping, "-p", daemon.process.pid)
    wait_for(lambda: daemon.process.send_signal(signal.SIGWINCH) or "SIGWINCH" in trace.read_text())
    with daemon.connect() as wire:
        wire.send(message("SessionStart"))
        wait_for(lambda: "stopped by SIGSTOP" in trace.read_text())
        assert "O_RDWR" in trace.read_text() and archive(daemon.data, to, remove=True) == {"s.jsonl": "removed"}
        daemon.process.send_signal(signal.SIGCONT)
        assert wire.answer() == {"ok": True, "seq": 1}
    assert labels(daemon.lines("s~2")[0])["follows_count"] == 5 and Control(daemon.control).health()["ok"]


def test_no_event_is_refused_or_lost_while_its_sessions_are_removed_again_and_again(daemon, to, monkeypatch):
    def work():
        with daemon.connect() as wire:
            for number in count():
                if done.wait(0.002):
                    return
                answers[f"{number:024x}"] = wire.ask(message("SessionEnd", f"s{number % 8}", id=f"{number:024x}"))

    monkeypatch.setattr(archiver, "_QUIET_SECONDS", 0)
    daemon.send("SessionEnd")
    answers, done, removed = {}, threading.Event(), []
    (agent := threading.Thread(target=work)).start()
    try:
        while len(removed) < 30:
            outcomes = list(archiver.archive(DataFolder(daemon.data), str(to), remove=True))
            assert {"damaged", "unconfirmed"}.isdisjoint(each.state for each in outcomes)
            removed += [each for each in outcomes if each.state == "removed"]
    finally:
        done.set()
        agent.join()
    archive(daemon.data, to, remove=True)
    assert all(answer["ok"] for answer in answers.values()) and traces(daemon.data) == []
    lines = {line for _, text in members(to) for line in text.splitlines()}
    assert sorted(filter(None, (labels(json.loads(line)).get("id") for line in lines))) == sorted(answers)
    assert Control(daemon.control).health()["ok"]
    assert_intact(to)


def test_an_open_sandbox_keeps_its_records_and_a_closed_one_leaves_no_file_but_can_reveal(daemon, folder, to):
    control = Control(daemon.control)
    sandbox = control.open("box", admission={"tools": ["Edit"], "purpose": "Mend."})
    with Wire(sandbox["socket"]) as wire:
        wire.ask(message("PreToolUse")), wire.ask(message("SessionEnd"))
    assert archive(daemon.data, to, remove=True) == {"s.jsonl": "held"}
    assert control.close("box")["records"][0]["summary"]["tool_calls_outside"] == 1
    assert archive(daemon.data, to, remove=True) == {"s.jsonl": "removed"}
    [keys] = (daemon.data / "keys/sandboxes").iterdir()
    assert (keys.name, keys.stat().st_mode & 0o777) == ("archived.keys", 0o600)
    (value := folder / "value").write_text("Mend.")
    asked = "--seq", 1, "--field", "purpose", "--value", value, "--text", "--dir", daemon.data
    assert recorderd("reveal", f"{packs(to)[0]}/s.jsonl", *asked).stdout.startswith("MATCH")
    own = {"HIVE_RECORDER_DIR": daemon.data}
    assert recorderd("reveal", "s", *asked[:-1], to, env=own).stdout.startswith("MATCH")
    assert "name the archive with --dir" in recorderd("verify", "s", env=own).stderr


def test_a_run_keeps_its_records_and_a_hook_that_outlives_it_is_recorded_without_a_gap(processes, to):
    data, run = DataFolder().root, Run(processes, "a")
    run.send("SessionEnd")
    run.observe(batch(read("a.py"), last=True))
    assert archive(data, to, remove=True) == {"s.jsonl": "linked", run.path.name: "open"}
    assert [each["ok"] for each in json.loads(run.end())["records"]] == [True, True]
    assert set(archive(data, to, remove=True).values()) == {"removed"}

    (run.scratch / SPOOL_NAME).write_text(json.dumps(message("Stop", id="ab" * 12, late=True)) + "\n")
    later = Run(processes, "b")
    later.observe(batch(last=True))
    later.end()
    assert "Stop" in [line["event"] for line in lines_of(data / "records/s~2.jsonl")]
    assert set(archive(data, to, remove=True).values()) == {"removed"} and traces(data) == []
    assert_intact(to)


def test_a_real_run_reports_on_a_session_that_was_archived_while_it_ran(folder, to):
    end = json.dumps({"session_id": "s", "hook_event_name": "SessionEnd"})
    script = 'echo "$1" | "$2" && "$2" --flush && "$3" archive "$4" --to "$5" --remove'
    done = recorderd("run", "--", "sh", "-c", script, "sh", end, HOOK, RECORDERD, DataFolder().root, to, cwd=folder)
    assert (done.returncode, "kept until the run" in done.stdout, "s.jsonl" in done.stderr) == (0, True, True), done
    assert archive(DataFolder().root, to, remove=True) == {"s.jsonl": "removed"}


def test_a_damaged_ledger_stops_no_recording(daemon, to):
    (daemon.data / "ledger").mkdir()
    (daemon.data / "ledger/archived.db").write_text("junk" * 100)
    session(daemon), session(daemon, "other")
    assert daemon.log.read_text().count("the ledger is damaged") == 1
