import hashlib
import json

import pytest

from recorderd import BadData, Harness, Journal
from recorderd_journal.harness.lessons import pending
from tests.journal.support import payloads

ROWS = "".join(f"row {n:05} 東京\n" for n in range(3000))


@pytest.fixture
def journal(folder):
    with Journal("h", trace_dir=folder, run_id="r") as journal:
        yield journal


def test_a_large_result_is_stored_whole_and_shown_as_a_preview_with_its_handle(journal, folder):
    assert journal.for_model("t", {"a": 1}, id="c") == '{"a":1}'
    shown = journal.for_model("ledger", ROWS, id="c")
    (spilled,) = payloads(journal.path, "tool_spilled")
    head, notice, tail = shown.split("\n\n")
    stored = folder / "spill/r" / f"{spilled['handle']}.txt"
    assert ROWS.startswith(head) and ROWS.endswith(tail) and spilled["handle"] in notice
    assert spilled["omitted_bytes"] == len(ROWS.encode()) - len((head + tail).encode())
    assert stored.read_text() == ROWS
    about = json.loads(stored.with_suffix(".json").read_text())
    assert spilled["sha256"] == about["sha256"] == hashlib.sha256(ROWS.encode()).hexdigest()


def test_the_model_reads_searches_and_narrows_a_stored_result(journal):
    journal.for_model("ledger", ROWS, id="c")
    (handle,) = journal.spills.handles
    parts = [journal.run_tool("read_tool_result", {"handle": handle, "offset": at}) for at in range(0, 60_000, 4096)]
    assert "".join(parts) == ROWS
    assert journal.run_tool("search_tool_result", {"handle": handle, "query": "ROW 00002"}).startswith("offset 34: ")
    assert journal.spills.transform(handle, "grep", pattern="02999") == "row 02999 東京"
    assert journal.spills.transform(handle, "count") == "3000"
    shown = journal.run_tool("transform_result", {"handle": handle, "op": "lines", "start": 2, "count": 2000})
    derived = payloads(journal.path, "tool_spilled")[1]
    assert (derived["name"], derived["derived_from"], derived["op"]) == ("transform_result", handle, "lines")
    assert derived["handle"] in shown
    assert journal.spills.transform(derived["handle"], "tail", count=1) == "row 02000 東京"


@pytest.mark.parametrize(
    ("name", "given"),
    [
        ("read_tool_result", {"handle": "../../r.jsonl"}),
        ("read_tool_result", {"handle": 5}),
        ("search_tool_result", {}),
        ("notes", {"action": "write", "name": "../x", "content": "x"}),
        ("notes", {"action": "read", "name": "none"}),
        ("notes", {"action": "burn"}),
        ("other", {}),
    ],
)
def test_a_wrong_call_from_the_model_is_refused_in_words(journal, name, given):
    with pytest.raises(BadData):
        journal.run_tool(name, given)


def test_each_change_to_a_note_is_an_event(journal, folder):
    for name, content in (("plan", "v1"), ("scratch", "x"), ("plan", "v2")):
        journal.run_tool("notes", {"action": "write", "name": name, "content": content})
    assert journal.run_tool("notes", {"action": "delete", "name": "scratch"}) == "notes: plan"
    written = payloads(journal.path, "note_written")
    assert [(note["content"], note["replaced"]) for note in written] == [("v1", False), ("x", False), ("v2", True)]
    assert payloads(journal.path, "note_deleted") == [{"name": "scratch"}]
    assert {path.name: path.read_text() for path in (folder / "spill/r/notes").iterdir()} == {"plan.txt": "v2"}


def test_a_resumed_run_is_granted_only_what_matches_its_manifest(folder):
    good, changed = "tr_" + "0" * 16, "tr_" + "1" * 16
    stored = {
        f"inherited/{good}": "ok",
        f"inherited/{changed}": "no",
        "notes-inherited/a": "ok",
        "notes-inherited/b": "no",
    }
    for name, text in stored.items():
        (folder / "spill" / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / "spill" / f"{name}.txt").write_text(text)
    bound = {"bytes": 2, "sha256": hashlib.sha256(b"ok").hexdigest()}
    lineage = {
        "spill_manifest": [{"handle": handle, **bound} for handle in (good, changed, "../notes-inherited/a")],
        "notes_manifest": [{"name": name, **bound} for name in "ab"],
    }
    with Journal("h", trace_dir=folder, lineage=lineage) as journal:
        assert (journal.spills.read(good), journal.notes.read("a")) == ("ok", "ok")
        journal.notes.delete("a")
    assert payloads(journal.path, "spill_inherited") == [{"handles": [good], "missing": [changed]}]
    assert payloads(journal.path, "notes_inherited")[0]["missing"] == ["b"]
    assert (folder / "spill/notes-inherited/a.txt").exists()


def test_every_proposal_is_journaled_with_its_outcome_and_only_new_ones_queue(folder):
    harness = Harness("h", settings={"memory": {"entries": [{"content": "Known  already"}]}})
    with Journal(harness, trace_dir=folder) as journal:
        outcomes = [journal.lessons.propose("t", text) for text in ("a", " A", "known already", "", "b", "c", "d")]
    assert outcomes == "queued already_pending already_known refused queued queued cap_reached".split()
    events = payloads(journal.path, "memory_proposed")
    assert [event["outcome"] for event in events] == outcomes
    assert [(p["content"], p["proposal_id"]) for p in pending(folder)] == [
        (event["content"], event["proposal_id"]) for event in events if event["outcome"] == "queued"
    ]


def test_a_closed_queue_says_why(folder):
    (folder / "proposals").touch()
    disabled = Harness("h", settings={"memory": {"enabled": False}})
    outcomes = []
    for harness, eval_run in (("h", True), (disabled, False), ("h", False)):
        with Journal(harness, trace_dir=folder, eval_run=eval_run) as journal:
            outcomes.append(journal.run_tool("propose_memory", {"title": "t", "content": "c"}))
    assert outcomes == ["eval_run", "memory_disabled", "queue_unavailable"]
