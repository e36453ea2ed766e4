import copy
import hashlib
import json
import os
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from recorderd import BadData, Harness, Journal, materialize, read_events, verify_chain
from recorderd_durable import files
from recorderd_journal.hashes import hashed
from tests.journal.support import calls, payloads, types, user
from tests.support import need, run

# Half a surrogate pair, but no two that JSON would join.
texts = st.text(st.characters(exclude_categories=["Cs"]) | st.sampled_from("\u2028\x85\ud800\n"), max_size=6)
scalars = st.sampled_from([None, True, False, 0, 1, 1.0, -0.0, 2**70]) | st.floats(-1e30, 1e30) | texts
values = st.recursive(
    scalars, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3), max_leaves=5
)
blocks = st.fixed_dictionaries({"type": st.sampled_from(["text", "thinking"]), "text": values})
messages = st.fixed_dictionaries(
    {"role": st.sampled_from(["user", "assistant"]), "content": texts | st.lists(blocks, max_size=2)}
)
steps = st.fixed_dictionaries(
    {
        "keep": st.tuples(st.none() | st.integers(0, 3), st.none() | st.integers(-2, 3)),
        "add": st.lists(messages, max_size=3),
        "edit": st.none() | values,
        "system": st.sampled_from(["", "a", [{"type": "text", "text": "a"}]]) | texts,
        "tools": st.lists(st.dictionaries(texts, values, max_size=2), max_size=2),
        "model": st.sampled_from(["a", "a", "b"]),
        "aside": st.sampled_from([False, False, False, True]),
    }
)


@settings(max_examples=120)
@given(st.lists(steps, min_size=1, max_size=6), st.booleans())
def test_any_sequence_of_requests_folds_back_equal(steps, rewinding):
    held, sent = [], []
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        if rewinding:
            patch.setattr("recorderd_format.limits.JOURNAL_REPEATED_BYTES", -(10**9))
        with Journal("h", trace_dir=folder) as journal:
            for step in copy.deepcopy(steps):
                held[:] = held[slice(*step["keep"])] + step["add"]
                if held and step["edit"] is not None:
                    held[0]["edited"] = step["edit"]  # in place, as agent loops do
                request = {"system": step["system"], "messages": held, "tools": step["tools"]}
                journal.model_call(**request, model=step["model"], aside=step["aside"])
                sent.append(copy.deepcopy(request))
        assert verify_chain(journal.path).ok
        folded = [materialize(journal.path, seq) for seq in calls(journal.path)]
        assert json.dumps([found.state.as_request() for found in folded]) == json.dumps(sent)
        assert all(found.context_faithful for found in folded)
        assert [call["request_hash"] for call in payloads(journal.path, "model_call")] == [hashed(r).hash for r in sent]


@pytest.mark.parametrize(("before", "after"), [(1, 1.0), (1, True), ({"a": 1, "b": 2}, {"b": 2, "a": 1})])
def test_a_change_that_python_calls_equal_is_still_a_change(folder, before, after):
    with Journal("h", trace_dir=folder) as journal:
        for value in (before, after):
            journal.model_call(messages=[user([value])])
    assert repr(materialize(journal.path, calls(journal.path)[1]).state.messages) == repr([user([after])])


@pytest.mark.parametrize("moving_cache_marker", [False, True])
def test_the_file_grows_linearly(folder, moving_cache_marker):
    def size(turns):
        held = []
        with Journal("h", trace_dir=folder) as journal:
            for turn in range(turns):
                held.append(user(f"{turn} " + "x" * 4000))
                last = {**held[-1], "cache_control": {"type": "ephemeral"}} if moving_cache_marker else held[-1]
                journal.model_call(system="s" * 5000, messages=[*held[:-1], last])
        assert materialize(journal.path, calls(journal.path)[-1]).context_faithful
        return journal.path.stat().st_size

    assert size(200) < 11 * size(20)


def test_a_swap_keeps_the_thinking_that_it_drops_from_the_fold(folder):
    thinking = {"role": "assistant", "content": [{"type": "thinking", "signature": "x"}]}
    with Journal("h", trace_dir=folder, model="a") as journal:
        journal.model_swap("b", messages=[user("a"), thinking])
        journal.model_call(messages=[user("a")])
    assert types(journal.path)[1:5] == ["context_append", "context_append", "model_swap", "model_call"]
    assert materialize(journal.path, 4).state.messages == [user("a")]


def test_context_head_names_the_last_context_event(folder):
    with Journal("h", trace_dir=folder) as journal:
        journal.model_call(system="s", messages=[user("a")])
        journal.model_call(system="s", messages=[user("a")])
    assert types(journal.path)[1:5] == ["context_append", "context_system", "model_call", "model_call"]
    assert [call["context_head"] for call in payloads(journal.path, "model_call")] == [2, 2]


def test_the_snapshot_inlines_bodies_up_to_the_limit_and_names_the_rest(folder):
    bodies = {"a.py": b"a" * 200_000, "b.py": b"b" * 100_000, "c.bin": b"\xff", "d/e.txt": "é".encode()}
    for name, body in bodies.items():
        (folder / "h" / name).parent.mkdir(exist_ok=True)
        (folder / "h" / name).write_bytes(body)
    (folder / "outside").write_text("private")
    (folder / "h/d/link").symlink_to(folder / "outside")
    (folder / "h/harness.yaml").write_text("files: [a.py, b.py, c.bin, d, ../outside]\nlogging: {snapshot_files: true}")
    Journal(Harness.load(folder / "h"), run_id="r").finish()
    described = payloads(folder / "h/.hiveloom/traces/r.jsonl", "run_started")[0]["harness"]
    assert described["files"] == {name: hashlib.sha256(body).hexdigest() for name, body in bodies.items()}
    assert (list(described["contents"]), described["skipped"]) == (["a.py", "d/e.txt"], ["b.py", "c.bin"])


def test_the_confinement_found_is_that_of_the_process_whatever_was_declared(folder):
    need("bwrap")
    program = """import recorderd, sys
recorderd.Journal('h', trace_dir=sys.argv[1], run_id=sys.argv[2], confinement={'mode': 'auto'})"""
    sandbox = ["bwrap", "--ro-bind", "/", "/", "--bind", folder, folder, "--unshare-all", "--proc", "/proc"]
    assert run(*sandbox, sys.executable, "-c", program, folder, "in").returncode == 0
    assert run(sys.executable, "-c", program, folder, "out").returncode == 0
    inside, outside = (payloads(folder / f"{name}.jsonl", "run_started")[0]["confinement"] for name in ("in", "out"))
    assert inside["mode"] == outside["mode"] == "auto"
    assert (inside["backend"], inside["network_isolated"], inside["root_read_only"]) == ("bubblewrap", True, True)
    assert outside["backend"] != "bubblewrap"


def test_the_envelope_keeps_models_apart_sums_usage_and_tells_recovery(folder):
    with Journal("h", trace_dir=folder, requested_model="cheap", model="small", provider="p") as journal:
        journal.model_response(usage={"input_tokens": 3, "output_tokens": 1}, cost_usd=0.5, billed=True)
        journal.verification("schema", False, "no total")
        journal.guardrail("allowlist", "block", "no such tool")
        journal.model_swap("large", provider="q", reason="harder")
        journal.model_response(usage={"input_tokens": 4}, cost_usd=0.25, model="large-0601")
        journal.verification("schema", True)
        journal.finish(output="241")
    (finished,) = payloads(journal.path, "run_finished")
    execution = finished["execution"]
    assert (finished["output"], finished["turns"], finished["model_path"]) == ("241", 2, "p:small>q:large")
    assert finished["verdicts"] == [{"verifier": "schema", "passed": True, "feedback": ""}]
    assert [execution[f"{which}_model"] for which in ("requested", "resolved", "effective")] == [
        "cheap",
        "small",
        "large-0601",
    ]
    assert (execution["usage"]["input_tokens"], execution["cost_usd"], execution["cost_source"]) == (7, 0.75, "mixed")
    assert list(execution["verification"].values()) == [2, False, True, True, "passed"]


@pytest.mark.parametrize(
    ("error", "status"), [(KeyError("x"), "error"), (KeyboardInterrupt(), "stopped"), (SystemExit(0), "success")]
)
def test_an_exception_ends_the_run_and_goes_on_its_way(folder, error, status):
    with pytest.raises(type(error)), Journal("h", trace_dir=folder) as journal:
        raise error
    assert payloads(journal.path, "run_finished")[0]["status"] == status


@pytest.mark.parametrize(
    ("level", "seqs"),
    [("journal", [0, 1, 2, 3, 4]), ("full", [0, 1, 2, 3, 4]), ("summary", [0, 3, 4]), ("tool_calls_only", [0, 3, 4])],
)
def test_a_summary_has_gaps_in_seq_and_none_in_the_chain(folder, level, seqs):
    with Journal("h", trace_dir=folder, level=level) as journal:
        journal.model_call(messages=[user("a")])
        journal.tool_call("t", {}, id="c")
    assert [event["seq"] for event in read_events(journal.path)] == seqs
    assert verify_chain(journal.path).ok


@pytest.mark.parametrize("wrong", [{"level": "all"}, {"run_id": "../x"}, {"run_id": "inherited"}, {"run_id": "taken"}])
def test_a_bad_setting_is_refused_and_harms_no_file(folder, wrong):
    Journal("h", trace_dir=folder, run_id="taken").finish()
    before = {path: path.read_bytes() for path in folder.iterdir()}
    with pytest.raises(BadData):
        Journal("h", trace_dir=folder, **wrong)
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_files_are_private_under_any_umask(folder):
    umask = os.umask(0)
    try:
        with Journal("h", trace_dir=folder / "t") as journal:
            journal.notes.write("n", "x")
            journal.for_model("t", "x" * 20_000, id="c")
            journal.lessons.propose("t", "c")
    finally:
        os.umask(umask)
    assert {path.stat().st_mode & 0o777 for path in folder.rglob("*") if path.name != ".gitignore"} == {0o600, 0o700}


def test_the_file_is_synced_at_the_start_at_each_model_call_and_at_the_end(folder, monkeypatch):
    synced = []
    monkeypatch.setattr(os, "fdatasync", lambda descriptor: synced.append(os.pread(descriptor, 99_999, 0)))
    with Journal("h", trace_dir=folder) as journal:
        journal.model_call(messages=[user("a")])
        journal.tool_call("t", {}, id="c")
    assert [json.loads(data.splitlines()[-1])["type"] for data in synced] == [
        "run_started",
        "model_call",
        "run_finished",
    ]


def test_parallel_tool_calls_keep_one_chain(folder):
    with Journal("h", trace_dir=folder) as journal, ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: journal.tool_result("t", "x" * n, id=str(n)), range(800)))
    assert [event["seq"] for event in read_events(journal.path)] == list(range(802))
    assert verify_chain(journal.path).ok


@pytest.mark.parametrize(("module", "step"), [(files, "write_all"), (os, "fdatasync")])
def test_a_full_disk_raises_nothing_and_the_journal_says_what_it_lost(folder, monkeypatch, caplog, module, step):
    def full(*_):
        raise OSError(28, "No space left on device")

    with Journal("h", trace_dir=folder) as journal:
        journal.model_call(system="s", messages=[user("a")])
        journal.tool_call("t", {}, id="c")
        with monkeypatch.context() as patch:
            patch.setattr(module, step, full)
            journal.model_call(system="s", messages=[user("a"), user("b")])
            journal.model_call(system="s", messages=[user("a"), user("b")])
        journal.model_call(system="s", messages=[user("a"), user("b"), user("c")])
    assert "No space left" in caplog.text
    assert verify_chain(journal.path).ok
    events = read_events(journal.path)
    assert payloads(journal.path, "journal_gap") == [{"events": 7}]
    assert materialize(journal.path, calls(journal.path)[-1]).context_faithful
    assert events[-2]["payload"]["context_head"] == events[-3]["seq"]


def test_a_response_answers_the_call_that_it_is_given_or_else_the_latest(folder):
    with Journal("h", trace_dir=folder) as journal:
        main = journal.model_call(messages=[user("a")])
        journal.model_call(messages=[user("sum up")], aside=True)
        journal.model_response("main", call=main)
        journal.model_response("summary")
    assert [answer["phase"] for answer in payloads(journal.path, "model_response")] == ["act", "compaction"]
