import asyncio
import os
import signal
import socket
import struct
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

import recorderd
from recorderd import AsyncSession, Journal, Session
from recorderd.audit.disclosure.journal_binding import journal_values
from recorderd_hook.spool import Spool
from tests.api.support import assert_bound, holds, key_of, told
from tests.journal.support import payloads, user
from tests.support import run, wait_for


def test_a_block_records_the_call_before_it_runs_and_its_outcome_after(daemon):
    with Session("s", model="small") as session:
        session.prompt("Fix it")
        given = {"file_path": "src/a.py"}
        with session.tool("Read", given, id="c1") as call:
            assert daemon.events()[-1] == "PreToolUse"
            given.clear()
            call.result = None
        with pytest.raises(KeyError), session.tool("Read", {"file_path": "../secret"}):
            raise KeyError("no")
        with session.tool("Quiet", {}) as call:
            call.error = "exit 3"
    assert told(daemon.record()) == [
        *("SessionStart", "UserPromptSubmit", "PreToolUse Read", "PostToolUse Read", "PreToolUse Read"),
        *("PostToolUseFailure Read", "PreToolUse Quiet", "PostToolUseFailure Quiet", "Stop", "SessionEnd"),
    ]
    assert holds(daemon, "s", "PostToolUse", "input", {"file_path": "src/a.py"})
    assert holds(daemon, "s", "PostToolUse", "response", None)
    assert holds(daemon, "s", "PostToolUseFailure", "error", "KeyError: 'no'")
    outside = [line["scope"]["outside"]["paths"] for line in daemon.lines() if line["event"] == "PreToolUse"]
    assert outside == [[], [str(daemon.socket.with_name("secret"))], []]
    assert not any("recorderd.partial" in line.get("labels", ()) for line in daemon.lines())


def test_one_call_feeds_the_journal_and_the_record(daemon, folder):
    lineage = {"parent_run_id": "p", "forked_at_seq": 4, "parent_line_hash": "ab"}
    journal = Journal("h", input="Fix it", trace_dir=folder / "t", run_id="s", lineage=lineage)
    with Session(journal=journal) as session:
        journal.model_call(messages=[user("Fix it")])
        with session.tool("dump", {"n": 1.0}) as call:
            call.result = {"rows": ["x" * 100] * 200}
        assert journal.spills.handles == [] and "tr_" in call.for_model()
        session.close("Done", status="max_turns")
    assert told(daemon.record()) == [
        *("SessionStart", "JournalFork", "UserPromptSubmit", "PreToolUse dump", "PostToolUse dump"),
        *("Stop", "JournalHead", "SessionEnd", "JournalHead", "SessionEnd"),
    ]
    assert holds(daemon, "s", "JournalFork", "event_fields", lineage)
    assert [(end["status"], end["output"]) for end in payloads(journal.path, "run_finished")] == [("max_turns", "Done")]
    assert_bound(daemon, "s", journal.path)


def test_the_end_of_a_turn_and_of_a_session_are_recorded_before_they_are_journaled(daemon, folder):
    recorded = {}

    def note(event):
        recorded[event["type"]] = daemon.events() if event["type"].endswith("finished") else []

    with Session(journal=Journal("h", input="Go", trace_dir=folder, run_id="s", on_event=note)) as session:
        session.close("Done")
    assert "Stop" in recorded["turn_finished"] and "SessionEnd" in recorded["run_finished"]
    assert daemon.events()[-1] == "Seal"
    assert_bound(daemon, "s", folder / "s.jsonl")


def test_a_journaled_event_that_gets_no_answer_is_spooled_before_its_method_returns(daemon, folder):
    with Session(journal=Journal("h", trace_dir=folder, run_id="s")) as session:
        daemon.pause()
        session.event("Unanswered", {})
        backlog = Spool(daemon.hook_dir).backlog()
        daemon.process.send_signal(signal.SIGCONT)
    assert backlog == (1, 0) and daemon.events().count("Unanswered") == 1
    assert_bound(daemon, "s", folder / "s.jsonl")


def test_what_a_summary_leaves_out_is_missing_and_no_mismatch(daemon, folder):
    with Session(journal=Journal("h", input="one", trace_dir=folder, run_id="s", level="summary")) as session:
        session.prompt("two")
    values, prompts = journal_values(folder, "s"), [line for line in daemon.lines() if "prompt" in line.get("fp", ())]
    assert [values.find(line, "prompt", key_of(daemon)) for line in prompts] == [("checked", "one"), ("missing", None)]


def test_a_folder_journals_as_the_hook_does(daemon, folder):
    with Session("s", journal=folder / "t") as session, session.tool("t", b"\xff") as call:
        call.result = {1, 2}
    assert_bound(daemon, "s", folder / "t/s.jsonl")


def test_threads_share_a_session(daemon, folder):
    def work(number):
        with session.tool("t", {"n": number}) as call:
            call.result = number

    session = Session(journal=Journal("h", trace_dir=folder / "t", run_id="s"))
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(100)))
    session.close()
    events = told(daemon.record())
    assert (events[0], events.count("PreToolUse t"), events.count("PostToolUse t")) == ("SessionStart", 100, 100)
    assert_bound(daemon, "s", folder / "t/s.jsonl")


async def test_an_async_session_leaves_the_loop_free_and_records_a_cancelled_call(daemon):
    entered = asyncio.Event()

    async def work():
        async with session.tool("wait", {}):
            entered.set()
            await asyncio.Event().wait()

    async with AsyncSession("s") as session:
        daemon.pause()
        prompting = asyncio.create_task(session.prompt("go"))
        await asyncio.sleep(0.05)
        assert not prompting.done()
        daemon.process.send_signal(signal.SIGCONT)
        await prompting
        task = asyncio.create_task(work())
        await entered.wait()
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
    assert told(daemon.record())[1:4] == ["UserPromptSubmit", "PreToolUse wait", "PostToolUseFailure wait"]
    assert [line["interrupted"] for line in daemon.lines() if "interrupted" in line] == [True]


def test_events_wait_for_a_daemon_that_is_away(daemon):
    daemon.stop()
    with Session("s") as session:
        with session.tool("t", {}):
            pass
        daemon.start()
    assert told(daemon.record()) == ["Stop", "SessionStart", "PreToolUse t", "PostToolUse t", "SessionEnd"]


def test_events_are_spooled_though_the_package_was_replaced_under_the_running_agent(daemon):
    daemon.stop()
    agent = "import sys; from recorderd import Session; sys.meta_path.clear(); Session('s').open()"
    assert run(sys.executable, "-c", agent).returncode == 0
    assert Spool(daemon.hook_dir).backlog() == (1, 0)


class Hostile(Exception):
    def __repr__(self):
        raise RuntimeError

    __str__ = __repr__


def test_nothing_raises_into_the_agent(daemon, folder):
    (folder / "file").touch()
    broken = Session(socket=folder / "none", hook_dir=folder / "file/x", journal=folder / "file/y")
    finished = Journal("h", trace_dir=folder / "t", on_event=lambda event: 1 / 0)
    finished.finish()
    os.rmdir(os.getcwd())
    for session in (broken, Session(journal=finished), Session("s")):
        with pytest.raises(Hostile), session:
            session.event("Seal", None)
            session.prompt(10**5000)
            with session.tool(None, Hostile()) as call:
                call.result = 10**5000
                call.for_model()
                raise Hostile
    assert told(daemon.record())[-1] == "SessionEnd"


def test_with_no_setting_at_all_a_session_starts_the_user_s_own_daemon(folder):
    program = "import recorderd\nwith recorderd.Session('s') as s, s.tool('t', {}): pass"
    assert run(sys.executable, "-c", program, cwd=folder).stderr == ""
    data = folder / "state/recorderd"
    with socket.socket(socket.AF_UNIX) as probe:
        probe.connect(str(next(data.glob("recorderd-*.sock"))))
        pid, _, _ = struct.unpack("3i", probe.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    os.kill(pid, signal.SIGTERM)
    wait_for(lambda: not any(data.glob("*.sock")) and "stopped" in (data / "recorderd.log").read_text())
    assert "PostToolUse t" in told(data / "records/s.jsonl")


def test_the_public_names_resolve_and_cost_nothing_until_used():
    assert all(getattr(recorderd, name) for name in dir(recorderd))
    loaded = run(sys.executable, "-c", "import recorderd, sys; print([m for m in sys.modules if 'recorderd' in m])")
    assert [name for name in eval(loaded.stdout) if name.startswith("recorderd")] == ["recorderd"]


def test_a_session_journaled_to_a_folder_counts_with_its_own_status(daemon, folder):
    for status in ("success", "verify_failed"):
        Session(journal=folder / "t").close(status=status)
    Session(journal=folder / "t").open()
    with recorderd.RunIndex(folder / "t") as index:
        assert (index.stats()["success_rate"], index.stats()["runs_without_verdict"]) == (0.5, 1)


def test_an_id_may_be_a_uuid_and_a_misspelt_option_is_refused(daemon):
    given = uuid.UUID(int=7)
    Session(given).close()
    assert told(daemon.record(str(given))) == ["SessionStart", "SessionEnd"]
    with pytest.raises(TypeError, match="sokcet"):
        AsyncSession(sokcet="elsewhere.sock")
