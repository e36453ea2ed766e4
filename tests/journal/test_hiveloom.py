"""Each implementation reads the other's journals."""

import json
import sys
from pathlib import Path

import pytest

from recorderd import Harness, Journal, read_events, state_at_model_call
from recorderd_journal.harness.spec import named_files, parse_spec, read_files, version_hash
from tests.journal.support import JOURNALS, answer, calls, command, user
from tests.support import run

RUNS = """broken_edited broken_removed compaction fork1 fork2 friction halt lastline_edited provider_error redaction
rewound snapshot_files spill_notes summary swap_operator tools torn u2028 unchained verify_failed""".split()


@pytest.mark.interop
def test_every_shared_journal_is_covered():
    assert sorted(path.stem for path in JOURNALS.glob("*.jsonl")) == [f"run_{name}" for name in RUNS]


@pytest.mark.interop
@pytest.mark.parametrize("name", RUNS)
def test_the_verdict_is_hiveloom_s_where_that_can_read_the_file(name):
    theirs = json.loads((JOURNALS / f"run_{name}.answers.json").read_text())["verify"]
    status, ours = answer("trace", f"run_{name}", "--dir", JOURNALS, "--verify")
    if name in ("u2028", "torn"):
        assert (status, ours["checked"], ours.get("torn_bytes")) == ((0, 16, None) if name == "u2028" else (0, 15, 200))
    else:
        assert (status, ours) == (theirs["exit"], theirs["json"])


@pytest.mark.interop
@pytest.mark.parametrize("name", RUNS)
def test_each_model_call_gives_what_was_on_the_wire_or_says_that_it_cannot(name):
    path = JOURNALS / f"run_{name}.jsonl"
    wire = json.loads(path.with_suffix(".wire.json").read_text())
    assert list(map(int, wire)) == calls(path)
    for seq, sent in wire.items():
        sent = {part: sent[part] for part in ("system", "messages", "tools")}
        _, ours = answer("trace", path, "--materialize", seq)
        same = json.dumps(ours["request"], sort_keys=True) == json.dumps(sent, sort_keys=True)
        assert same == ours["context_faithful"] == (name != "redaction" or seq == "6")
        assert state_at_model_call(read_events(path), int(seq)).as_request() == ours["request"]


@pytest.mark.interop
def test_the_summary_has_hiveloom_s_fields_and_values():
    theirs = json.loads((JOURNALS / "run_tools.answers.json").read_text())["lineage"]["json"]["run"]
    _, ours = answer("trace", JOURNALS / "run_tools.jsonl")
    assert ours["events"] == read_events(JOURNALS / "run_tools.jsonl")
    assert {**{name: ours["run"][name] for name in theirs}, "trace_path": ""} == {**theirs, "trace_path": ""}
    assert "run_tools  books @ ee91be5e32c9  success" in command("trace", JOURNALS / "run_tools.jsonl").stdout


@pytest.mark.interop
def test_the_manifest_and_version_hash_are_hiveloom_s():
    theirs = read_events(JOURNALS / "run_tools.jsonl")[0]["payload"]["harness"]
    files = read_files(JOURNALS / "harness/books", named_files(parse_spec(theirs["spec"])))
    assert version_hash(theirs["spec"], files) == "ee91be5e32c9"
    assert Harness("books", theirs["spec"], files).describe() == theirs


def test_the_real_hiveloom_verifies_and_materializes_our_journals(folder):
    (folder / "harness.yaml").write_text("name: ours\ndescription: A test.\nsystem_prompt: Be brief.\n")
    tools = [{"name": "add", "description": "Adds.", "input_schema": {"type": "object"}}]
    odd = user([{"type": "text", "text": "Zoë 🧾 \u2028 \x85 \u2029 \x7f", "n": [1.0, 1e-7, 2**63, -0.0]}])
    requests = [
        {"system": "Be brief.", "messages": [user("one")], "tools": tools},
        {"system": "Be brief.", "messages": [user("one"), odd], "tools": tools},
        {"system": "Be briefer.", "messages": [user("a summary"), odd], "tools": []},
    ]
    with Journal(Harness.load(folder), input="one", model="m", provider="p", run_id="run_ours") as journal:
        for request in requests:
            journal.model_call(**request)
            journal.model_response("fine", usage={"input_tokens": 3}, cost_usd=0.25)
            journal.tool_call("add", {"a": 1}, id="c")
            journal.tool_result("add", {"sum": 1}, id="c")
        journal.verification("schema", True)

    def hiveloom(*args):
        env = {"HIVELOOM_HOME": folder / "home", "HIVELOOM_TRUST": "always"}
        done = run(Path(sys.executable).with_name("hiveloom"), "trace", "run_ours", "--json", *args, env=env)
        assert done.returncode == 0, done.stdout + done.stderr
        return json.loads(done.stdout)

    assert hiveloom("--dir", folder, "--verify") == answer("trace", journal.path, "--verify")[1]
    for seq, request in zip(calls(journal.path), requests, strict=True):
        theirs = hiveloom("--materialize", seq)
        assert (theirs["faithful"], theirs["request"]) == (True, request)
    summary = hiveloom()["run"]
    assert (summary["status"], summary["turns"], summary["cost_usd"], summary["task"]) == ("success", 3, 0.75, "one")
