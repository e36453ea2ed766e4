import os
import sys
import time

import pytest

from recorderd import Journal, Retention, RunIndex, fork, resume
from recorderd_hook.journaling import journal_event
from recorderd_hook.settings import HookSettings
from tests.journal.runs import converse, start
from tests.journal.support import answer, command, everything_in
from tests.support import run, wait_for


def age(path, days):
    os.utime(path, (time.time() - days * 86_400,) * 2)


def left(traces):
    return "".join(sorted(path.stem for path in traces.glob("*.jsonl")))


@pytest.fixture
def traces(folder):
    """Runs a to d, four days to one day old."""
    for days, run_id in zip((4, 3, 2, 1), "abcd", strict=True):
        with Journal("h", trace_dir=folder / ".hiveloom/traces", run_id=run_id, input="x" * 100_000) as journal:
            journal.notes.write("n", "x")
            journal.for_model("t", "x" * 20_000, id="c")
        age(journal.path, days)
    return journal.trace_dir


@pytest.mark.parametrize(
    ("limit", "value", "kept"), [("days", 2.5, "cd"), ("max-runs", 3, "bcd"), ("max-bytes", 150_000, "d")]
)
def test_the_oldest_go_first_with_their_spills_and_notes(traces, limit, value, kept):
    _, planned = answer("prune", traces, f"--{limit}", value, "--dry-run")
    assert (left(traces), planned["deleted"], planned["remaining_runs"]) == ("abcd", [], len(kept))
    _, done = answer("prune", "--dir", traces, f"--{limit}", value)
    assert done["selected"] == planned["selected"]
    assert left(traces) == "".join(sorted(os.listdir(traces / "spill"))) == kept


def test_a_pruned_run_keeps_its_row_and_trace_says_that_it_was_pruned(traces, folder):
    (folder / "harness.yaml").write_text("logging: {retention: {max_runs: 3}}")
    assert command("prune", folder).stdout.startswith("pruned 1 journal")
    status, said = answer("trace", "a", "--dir", traces)
    assert (status, "was pruned at" in said["error"]) == (3, True)
    with RunIndex(traces) as index:
        assert (index.get_run("a")["status"], index.get_run("a")["trace_path"]) == ("success", None)


def test_a_run_prunes_when_it_ends_and_never_itself(traces):
    Journal("h", trace_dir=traces, run_id="e", retention=Retention(max_bytes=1)).finish()
    assert left(traces) == "e"


def test_a_run_that_is_still_being_written_is_never_pruned(traces):
    with Journal("h", trace_dir=traces, run_id="o") as running:
        age(running.path, 100)
        for session, days in (("s", 6), ("t", 8)):
            stop = {"session_id": session, "hook_event_name": "Stop"}
            journal_event(stop, {}, HookSettings(journal=str(traces)), None, alarm=False)
            age(traces / f"{session}.jsonl", days)
        crash = "import os, recorderd, sys; recorderd.Journal('h', trace_dir=sys.argv[1], run_id='x'); os.abort()"
        run(sys.executable, "-c", crash, traces, cwd=traces)
        assert left(traces) == "abcdostx"
        assert answer("prune", traces, "--max-bytes", 1)[1]["limits_satisfied"] is False
        assert left(traces) == "os"


def test_only_journals_of_their_own_name_in_a_marked_folder_go(traces, folder):
    (traces / "copy.jsonl").write_bytes((traces / "a.jsonl").read_bytes())
    (traces / "construction.jsonl").write_text('{"op": "init"}\n')
    (traces / "link.jsonl").symlink_to(traces / "a.jsonl")
    assert "symbolic link" in answer("prune", traces, "--max-bytes", 1)[1]["error"]
    (traces / "link.jsonl").unlink()
    marker = (traces / ".hiveloom-trace-root").rename(folder / "marker")
    assert answer("prune", traces, "--max-bytes", 1)[0] == 3
    marker.rename(traces / ".hiveloom-trace-root")
    assert "no limits are set" in answer("prune", traces)[1]["error"]
    elsewhere = (traces / "spill/a").rename(folder / "elsewhere")
    (traces / "spill/a").symlink_to(elsewhere)
    assert answer("prune", traces, "--max-bytes", 1)[1]["deleted"] == list("abcd")
    assert left(traces) == "constructioncopy"
    assert (elsewhere / "notes/n.txt").exists()


def test_a_session_s_last_hook_applies_the_folder_s_rules(traces):
    (traces / "rules.json").write_text('{"retention": {"max_runs": 2}}')
    end = {"session_id": "s", "hook_event_name": "SessionEnd"}
    journal_event(end, {}, HookSettings(journal=str(traces)), None, alarm=False)
    wait_for(lambda: left(traces) == "ds")


@pytest.fixture
def family(harness, folder):
    """A parent, a fork that waits, one that ran, and one that ran elsewhere."""
    with start(harness, "parent") as parent:
        preview = parent.for_model("t", "Confidential " * 2000, id="c")
        converse(parent, [{"role": "user", "content": preview}], "one")
    age(parent.path, 9)
    forks = {name: fork(parent.path, name=name).directory for name in ("waits", "ran")}
    forks["far"] = fork(parent.path, directory=folder / "far").directory
    for days, name in ((5, "far"), (1, "ran")):
        journal = resume(forks[name]).start_journal(run_id=name)
        journal.finish()
        age(journal.path, days)
    return forks


def test_prune_covers_the_journals_and_copied_prefixes_of_forks(family, harness, folder):
    assert answer("prune", "--days", 10)[1]["prefixes"] == []
    planned = answer("prune", "--max-runs", 1, "--dry-run")[1]
    assert resume(family["waits"]).messages
    done = answer("prune", "--max-runs", 1)[1]
    assert done["deleted"] == ["parent", "far"]
    assert sorted(done["prefixes"]) == sorted(planned["prefixes"]) == sorted([str(family["waits"]), str(family["far"])])
    assert resume(family["ran"]).messages
    assert "pruned" in answer("resume", "waits")[1]["error"]

    assert answer("prune", "--max-bytes", 1)[1]["deleted"] == ["ran"]
    assert b"Confidential" not in everything_in(folder)
    assert (family["ran"] / "harness.yaml").exists()
    with RunIndex(harness) as index:
        assert {node["run_id"] for node in index.lineage("parent")["tree"]} == {"parent", "ran", "far", None}


def test_a_fork_s_own_limits_leave_its_parent_and_siblings_alone(family):
    assert answer("prune", family["ran"], "--max-bytes", 1)[1]["deleted"] == ["ran"]
    assert resume(family["waits"]).parent and resume(family["ran"]).parent
