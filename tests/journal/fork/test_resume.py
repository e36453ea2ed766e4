import json
import os
import pty
import sys

import pytest

import recorderd
from recorderd import BadData
from tests.journal.runs import TRACES, answer, converse, make_harness, refusal, rewrite, start, write_run
from tests.support import RECORDERD, run
from tests.support.daemon import Daemon, verdict

SHOW = (sys.executable, "-c", "import os, recorderd; print(os.getcwd(), len(recorderd.resume().messages)); exit(7)")


@pytest.fixture
def fork(harness):
    write_run(harness)
    return recorderd.fork("run", name="probe").directory


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def test_a_resumed_journal_records_its_lineage_and_messages(fork, harness, monkeypatch, folder):
    monkeypatch.setenv("HIVE_JOURNAL", str(folder / "elsewhere"))
    edit(fork / "harness.yaml", "small", "large")
    resumed = recorderd.resume(fork)
    assert resumed.parent == harness / TRACES / "run.jsonl"
    with resumed.start_journal() as journal:
        converse(journal, list(resumed.messages), "four")
    assert journal.path.parent == fork / TRACES
    started = recorderd.read_events(journal.path)[0]["payload"]
    assert (started["input"], started["model"], started["resumed"]) == ("Total the invoices.", "large", True)
    seq = started["lineage"]["forked_at_seq"]
    assert started["lineage"]["parent_line_hash"] == recorderd.read_events(resumed.parent)[seq + 1]["prev"]
    [point] = recorderd.fork_points(journal.path)
    assert recorderd.state_at_model_call(journal.path, point.seq) == recorderd.state_at_model_call(resumed.parent, seq)


def test_the_record_of_a_resumed_run_fingerprints_its_parent(fork, processes, folder):
    daemon = Daemon(processes, folder)
    resumed, where = recorderd.resume(fork), {"socket": daemon.socket, "hook_dir": daemon.hook_dir}
    recorderd.Session(journal=resumed.start_journal(run_id="child"), **where).close()
    with recorderd.Session("same", **where) as session:
        fields = ("parent_run_id", "forked_at_seq", "parent_line_hash")
        session.event("JournalFork", {name: resumed.lineage[name] for name in fields})
        session.event("JournalFork", {**{name: resumed.lineage[name] for name in fields}, "forked_at_seq": 0})
    verdict(daemon.record("child"))
    [ours], [same, other] = (
        [line["fp"]["event_fields"] for line in daemon.lines(name) if line["event"] == "JournalFork"]
        for name in ("child", "same")
    )
    assert ours == same != other


@pytest.mark.parametrize(
    ("name", "old", "new", "reason"),
    [
        (".hiveloom/fork-context.json", '"two"', '"owt"', "messages are not those"),
        (".hiveloom/fork-context.json", '"messages"', '"other"', "no list of messages"),
        ("fork.yaml", "parent_line_hash: ", "parent_line_hash: 0", "does not have the line"),
        ("fork.yaml", "at_seq: ", "at_seq: 9", "does not have the line"),
        ("fork.yaml", "at_seq: ", "at_seq: x", "at_seq"),
        ("fork.yaml", ".hiveloom/fork-context.json", "../../../harness.yaml", "no path inside"),
        ("fork.yaml", "parent_run_id: run", "parent_run_id: ../run", "no run id"),
        ("fork.yaml", "notes_manifest: []", "notes_manifest: [{name: ../x, bytes: 1}]", "lead out"),
        ("fork.yaml", "spill_manifest: []", "spill_manifest: [{handle: ../x, bytes: 1}]", "lead out"),
    ],
)
def test_a_fork_that_departs_from_its_parent_is_refused(fork, name, old, new, reason):
    edit(fork / name, old, new)
    assert reason in refusal("resume", fork)


def test_a_parent_that_was_chained_again_no_longer_vouches(fork, harness):
    rewrite(harness / TRACES / "run.jsonl", lambda events: events[0]["payload"].update(input="other"))
    assert "does not have the line" in refusal("resume", "probe")


def test_a_changed_note_is_refused(harness):
    with start(harness) as journal:
        journal.notes.write("plan", "first")
        converse(journal, [], "one")
    fork = recorderd.fork("run").directory
    edit(fork / TRACES / "spill/notes-inherited/plan.txt", "first", "other")
    with pytest.raises(BadData, match="note plan"):
        recorderd.resume(fork)


def test_without_its_parent_a_fork_resumes_and_says_it_was_not_checked(fork, harness):
    (harness / TRACES / "run.jsonl").unlink()
    assert not answer("resume", fork)["checked"]
    resumed = recorderd.resume(fork)
    assert (resumed.parent, resumed.task, len(resumed.messages)) == (None, "Total the invoices.", 5)


def test_a_fork_record_reads_the_same_however_it_was_saved(fork):
    expected = answer("resume", fork)
    text = (fork / "fork.yaml").read_text()
    (fork / "fork.yaml").write_bytes(b"\xef\xbb\xbf" + text.replace("\n", "  \r\n\r\n").encode())
    assert answer("resume", fork) == expected


def test_a_run_with_no_harness_folder_or_name_keeps_its_harness_when_resumed(folder, monkeypatch):
    monkeypatch.chdir(folder)
    with recorderd.Journal("bare", run_id="run", provider="lab", model="small") as journal:
        converse(journal, [], "one")
    resumed = recorderd.resume(recorderd.fork("run").directory)
    assert (resumed.harness.name, resumed.provider, resumed.model) == ("bare", "lab", "small")
    path = write_run(make_harness(folder / "unnamed", "system_prompt: Add up.\n"))
    assert recorderd.resume(recorderd.fork(path).directory).harness.name == "unnamed"


def test_the_trace_folders_redaction_rules_hold_in_the_fork(harness):
    write_run(harness)
    (harness / TRACES / "rules.json").write_text(json.dumps({"redact": {"patterns": ["swordfish"]}}))
    with recorderd.resume(recorderd.fork("run").directory).start_journal() as journal:
        journal.tool_result("read", "it is swordfish", id="1")
    assert "it is [REDACTED]" in journal.path.read_text()


def test_an_untrusted_fork_is_not_run_without_a_yes(fork):
    done = run(RECORDERD, "journal", "resume", "probe", "--", *SHOW, input="y\n")
    assert (done.returncode, done.stdout) == (3, "") and "--trust" in done.stderr
    for reply, status in ((b"\n", 3), (b"y\n", 7)):
        keyboard, terminal = pty.openpty()
        os.write(keyboard, reply)
        done = run(RECORDERD, "journal", "resume", "probe", "--", *SHOW, stdin=terminal)
        os.close(keyboard), os.close(terminal)
        assert done.returncode == status and "Trust it" in done.stderr
    assert done.stdout.strip() == f"{fork} 5"
    assert answer("resume", "probe")["trusted"]


def test_the_command_runs_in_the_fork_under_the_projects_policy(fork, harness):
    (harness / ".claude").mkdir()
    (harness / ".claude/hive-admission.json").write_text("{}")
    (harness / ".claude/sh").symlink_to("/bin/sh")
    done = run(RECORDERD, "journal", "resume", fork, "--trust", "--", ".claude/sh", "-c", "pwd; echo $HIVE_ADMISSION")
    assert done.stdout.split() == [str(fork), str(harness / ".claude/hive-admission.json")]
    done = run(RECORDERD, "journal", "resume", fork, "--", "./absent")
    assert done.returncode == 3 and "cannot run ./absent" in done.stderr
