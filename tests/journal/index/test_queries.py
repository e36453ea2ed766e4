import json
import os
import shutil
import sqlite3
import stat
import sys
from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import recorderd
from recorderd_journal.index.run_rows import INDEXED_EVENTS
from tests.journal.runs import (
    SPEC,
    TRACES,
    answer,
    converse,
    journal_command,
    make_harness,
    refusal,
    rewrite,
    start,
    write_run,
)
from tests.support import RECORDERD, run


def run_ids(*words):
    return [found["run_id"] for found in answer("search", *words)["runs"]]


def everything():
    return [answer(*query) for query in (["search"], ["stats", "--include-friction"], ["friction", "list"])]


def test_queries_pick_up_journals_that_appear_grow_and_go(harness):
    path = write_run(harness, "first")
    assert run_ids() == ["first"]
    with start(harness, "second"):
        assert answer("search")["runs"][0]["status"] == "incomplete"
    assert answer("search")["runs"][0]["status"] == "success"
    path.unlink()
    assert run_ids() == ["second"]
    assert stat.S_IMODE((harness / TRACES / "index.sqlite").stat().st_mode) == 0o600


def test_reading_again_changes_nothing(harness):
    path = write_run(harness, "a", "verify_failed", feedback="off by 3")
    write_run(harness, "b", feedback="off by 4")
    expected, database = everything(), harness / TRACES / "index.sqlite"

    def another_version():
        with closing(sqlite3.connect(database)) as db:
            db.executescript("PRAGMA user_version = 99; ALTER TABLE runs DROP COLUMN turns")

    for disturb in (
        path.touch,
        lambda: answer("reindex"),
        database.unlink,
        lambda: database.write_text("no database" * 100),
        another_version,
        lambda: shutil.copy(path, path.with_name("a copy.jsonl")),
        lambda: path.with_name("construction.jsonl").write_text('{"type": "construction_event"}\n'),
        lambda: path.with_name("folder.jsonl").mkdir(),
        lambda: os.mkfifo(path.with_name("pipe.jsonl")),
    ):
        disturb()
        assert everything() == expected
    path.unlink()
    assert answer("lineage", "a")["run"]["trace_path"].endswith("a copy.jsonl")


def test_commands_that_race_to_build_the_index_agree(harness, processes):
    for number in range(30):
        write_run(harness, f"run{number}")
    racing = [processes.start(RECORDERD, "journal", "stats", "--json", stdout=-1) for _ in range(4)]
    assert [json.load(process.stdout)["total_runs"] for process in racing] == [30] * 4


def test_a_folder_that_cannot_be_written_can_be_queried(harness):
    traces = write_run(harness).parent
    run("chmod", "-R", "a=rX", harness / ".hiveloom", check=True)
    query = (
        "import os; from recorderd import RunIndex; os.getuid() or os.setuid(65534);"
        "print(RunIndex().stats()['total_runs'])"
    )
    done = run(sys.executable, "-c", query)
    run("chmod", "-R", "u+w", harness, check=True)
    assert done.stdout == "1\n", done.stderr
    assert not (traces / "index.sqlite").exists()


def test_search_matches_words_as_text_in_any_case(harness):
    write_run(harness, "a", task="Reconcile the STRASSE invoices: 100%")
    write_run(harness, "b", task="Écrire 1000 lignes" + " x" * 2000 + " hidden")
    assert run_ids("straße", "reconcile") == run_ids("0%") == ["a"]
    assert run_ids("écrire") == ["b"]
    assert run_ids("hidden") == run_ids("_") == run_ids("' OR 1 --") == []
    assert run_ids("--limit", "1") == ["b"]


def test_a_harness_is_named_only_where_there_are_several(harness, folder):
    write_run(harness, "a")
    write_run(make_harness(folder / "other", "name: other\nid: hl-1\n"), "b", trace_dir=harness / TRACES)
    assert "one of: books, other" in refusal("stats")
    assert answer("stats", "other")["harness_key"] == answer("stats", "hl-1")["harness_key"] == "hl-1"
    assert "no run of the harness 'absent'" in refusal("stats", "absent")
    assert run_ids("--harness", "books") == ["a"]
    assert "holds no runs" in refusal("stats", folder / "other")
    assert not (folder / "other/index.sqlite").exists()


def test_compare_gives_deltas_and_the_failures_that_stopped_and_started(harness):
    for number in range(5):
        write_run(harness, f"old{number}", "success" if number else "error", feedback=f"row {number} is wrong")
    left = recorderd.Harness.load(harness).version_hash
    make_harness(harness, SPEC + "max_turns: 3\n")
    for number in range(4):
        write_run(harness, f"new{number}", feedback=f"no '{number}' column")
    with start(harness, "swapped") as journal:
        journal.model_swap("large")
        journal.verification("total", False, "only when swapped")
    compared = answer("compare", left[:6].upper(), "new0")
    tokens = {"avg_prompt_tokens": None, "avg_output_tokens": None}
    assert compared["delta"] == pytest.approx(
        {"runs": -1, "success_rate": 0.2, "avg_cost_usd": 0, "avg_turns": 0, **tokens}
    )
    assert (compared["fixed_failures"], compared["new_failures"]) == (["row <num> is wrong"], ["no <str> column"])
    assert compared["underpowered"] and compared["right"]["swapped_runs"] == 1
    assert "Held out: 1 run" in journal_command("stats").stdout
    assert [row["runs"] for row in answer("stats", "--include-swapped")["versions"]] == [5, 5]
    write_run(harness, "new4")
    assert not answer("compare", "books", left, "new0")["underpowered"]
    assert "no version" in refusal("compare", left, "xyz")


def test_friction_is_filtered(harness):
    write_run(harness, "a", feedback="wrong")
    with start(harness, "b", model="large") as journal:
        journal.tool_result("read", "a body that stays out", id="1", is_error=True)
        journal.finish("max_turns")
    rows = answer("friction", "list")["friction"]
    assert "stays out" not in json.dumps(rows)

    def categories(*options):
        return [row["category"] for row in answer("friction", "list", *options)["friction"]]

    assert categories("--recovered", "false") == categories("--model", "large") == ["loop_limit", "tool_error"]
    assert categories("--component", "read") == categories("--category", "tool_error") == ["tool_error"]
    assert categories("--since", rows[0]["timestamp"]) == categories("--limit", 1) == ["loop_limit"]
    assert categories("--until", rows[-1]["timestamp"].replace("+00:00", "Z")) == ["verifier_failure"]
    assert categories("--until", rows[0]["timestamp"].replace("+00:00", "+01:00")) == []
    assert len(categories("--until", rows[0]["timestamp"][:10])) == 3
    assert "no time" in refusal("friction", "list", "--since", "01/02/2026")


def resume_as(run_id, fork, *said):
    resumed = recorderd.resume(fork.directory)
    with resumed.start_journal(run_id=run_id) as journal:
        converse(journal, resumed.messages, *said)
        journal.finish(output=said[-1])


def test_lineage_shows_the_whole_tree_and_where_each_arm_parted(harness, folder, monkeypatch):
    write_run(harness)
    seq = recorderd.fork_points("run")[1].seq
    resume_as("same", recorderd.fork("run", at=seq, name="a", model="large"), "two", "three")
    resume_as("other", recorderd.fork("run", at=seq, name="b"), "two", "four")
    recorderd.fork("other", name="waits")
    resume_as("far", recorderd.fork("run", directory=folder / "far"), "five")
    monkeypatch.chdir(harness / ".hiveloom/forks/a")
    lineage = answer("lineage", "other")
    assert [run["run_id"] for run in lineage["ancestors"]] == ["run"]
    tree = lineage["tree"]
    assert [(node["depth"], node["run_id"]) for node in tree] == [
        (0, "run"),
        (1, "same"),
        (1, "other"),
        (2, None),
        (1, "far"),
    ]
    assert tree[1]["diverged"] == {"changed": ["model"], "parent": None, "fork": None}
    parted = tree[2]["diverged"]
    assert (parted["changed"], parted["parent"]["summary"]) == ([], '{"text": "three"}')
    assert parted["fork"]["summary"] == '{"text": "four"}'
    assert (tree[3]["status"], tree[3]["directory"]) == ("not_resumed", str(harness / ".hiveloom/forks/waits"))
    assert "[waits]  not resumed" in journal_command("lineage", "far").stdout
    (harness / TRACES / "run.jsonl").unlink()
    assert answer("lineage", "other")["ancestors"] == [{"run_id": "run", "missing": True}]


def test_a_run_that_claims_to_be_its_own_ancestor_ends_the_walk(harness):
    for run_id, parent in (("a", "b"), ("b", "a")):
        write_run(harness, run_id, lineage={"parent_run_id": parent})
    assert len(answer("lineage", "a")["tree"]) == 2


def test_a_pruned_run_keeps_its_row_even_through_a_rebuild(harness):
    write_run(harness, "old", feedback="wrong")
    resume_as("arm", recorderd.fork("old"), "four")
    write_run(harness, "new", retention=recorderd.Retention(max_runs=1))
    assert not (harness / TRACES / "old.jsonl").exists()
    for _ in range(2):
        lineage = answer("lineage", "old")
        run = lineage["run"]
        assert (run["status"], run["trace_path"], len(run["friction"])) == ("success", None, 1)
        assert [node["run_id"] for node in lineage["tree"]] == ["old", "arm"]
        for command in ("fork", "trace"):
            assert f"pruned at {run['trace_pruned_at']}" in refusal(command, "old")
        (harness / TRACES / "index.sqlite").unlink()
    write_run(harness, "old", "error")
    assert answer("lineage", "old")["run"]["trace_pruned_at"] is None


def test_proposed_lessons_are_listed(harness):
    with start(harness) as journal:
        journal.lessons.propose("Credit", "Subtract credit notes.")
    assert answer("proposals", "list")["proposals"][0]["title"] == "Credit"
    assert "Subtract credit notes." in journal_command("proposals").stdout


def test_text_from_a_run_stays_text_on_a_terminal(harness):
    hostile = "\x1b[2J\u202e\ud83d\nline"
    write_run(harness, status=hostile, task=hostile, feedback=hostile)
    for query in (["search"], ["stats"], ["friction", "list"], ["lineage", "run"]):
        printed = journal_command(*query).stdout
        assert "\\x1b" in printed and all(line.isprintable() for line in printed.splitlines())


FIELDS = (
    "input lineage status turns cost_usd execution steps output feedback kind to from turn phase name model".split()
)
ODD = st.sampled_from([None, True, -1, 2**70, 1e308, "", "\ud83d\0", [], [{}], {"parent_run_id": 1, "kind": []}])


@settings(max_examples=60)
@given(
    st.lists(st.tuples(st.sampled_from(sorted(INDEXED_EVENTS)), st.dictionaries(st.sampled_from(FIELDS), ODD) | ODD))
)
def test_no_payload_breaks_the_index(harness, events):
    shutil.rmtree(harness / TRACES, ignore_errors=True)
    more = [{"run_id": "run", "seq": 99, "type": kind, "payload": payload} for kind, payload in events]
    rewrite(write_run(harness), lambda written: written.extend(more))
    for query in (["stats", "--include-friction"], ["lineage", "run"], ["friction", "list"]):
        journal_command(*query)
    assert run_ids() == ["run"]


def test_a_corrupt_page_is_rebuilt_wherever_a_query_meets_it(harness):
    write_run(harness, "a", "verify_failed", feedback="off by 3")
    metric = {"run_id": "a", "name": "n", "value": 1, "direction": "maximize", "unit": "u", "source": "s"}
    database, page = harness / TRACES / "index.sqlite", 4096

    def answers():
        with recorderd.RunIndex(harness) as index:
            index.record_metrics([metric])
            lists = [index.search_runs(""), index.list_friction(), index.list_metrics(), index.lineage("a")]
            return [*lists, index.stats(), index.compare_versions(None, "a", "a")]

    expected, whole = answers(), database.read_bytes()
    damaged = [whole[:at] + b"\xff" * page + whole[at + page :] for at in range(0, len(whole), page)]
    for data in (*damaged, whole.replace(b"off by 3", b"off \xff\xff 3"), whole.replace(b"[]", b"[[")):
        database.write_bytes(data)
        assert answers() == expected


@pytest.mark.parametrize("status", ["success", "error"])
def test_a_failed_model_call_is_friction_once_though_another_was_answered_after_it(folder, status):
    with recorderd.Journal("h", trace_dir=folder) as journal:
        first, second, third = [journal.model_call(messages=[{"content": name}], model=name) for name in "abc"]
        journal.model_error(TimeoutError(), call=first)
        journal.model_error(KeyboardInterrupt(), call=second)
        journal.model_response("fine", call=third)
        journal.finish(status)
    rows = recorderd.RunIndex(folder).list_friction()["friction"]
    assert [(row["category"], row["component"], row["summary"], row["recovered"]) for row in rows] == [
        ("provider_error", "a", "TimeoutError", status == "success")
    ]
