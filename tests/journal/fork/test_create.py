import json
import os
import shutil
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml

import recorderd
from recorderd import BadData
from tests.journal.runs import (
    SPEC,
    THINKING,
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
from tests.support import HOOK, PAYLOADS, run


def forks_in(harness):
    return sorted(path.name for path in harness.glob(".hiveloom/forks/*"))


def harness_of(events):
    return events[0]["payload"]["harness"]


def test_a_fork_holds_the_request_of_each_model_call(harness):
    path = write_run(harness)
    points = answer("fork", "run", "--list")["fork_points"]
    assert [(point["turn"], point["num_messages"]) for point in points] == [(0, 1), (1, 3), (2, 5)]
    for point in points:
        made = recorderd.fork("run", at=point["seq"])
        assert made.directory == harness / f".hiveloom/forks/run-{point['seq']}"
        context = json.loads((made.directory / ".hiveloom/fork-context.json").read_text())
        assert context == recorderd.state_at_model_call(path, point["seq"]).as_request()
        assert (made.directory / "harness.yaml").read_text() == SPEC
        assert made.version_hash == recorderd.Harness.load(harness).version_hash


def test_any_other_seq_snaps_back_and_says_so(harness):
    write_run(harness)
    first, second, last = (point.seq for point in recorderd.fork_points("run"))
    made = answer("fork", "run", "--at", last - 1)
    assert (made["at_seq"], made["messages"]) == (second, 3)
    assert f"snapped back to seq {second}" in made["warnings"][0]
    assert answer("fork", "run")["at_seq"] == last
    assert f"first model call, which is seq {first}" in refusal("fork", "run", "--at", first - 1)


@pytest.mark.parametrize("name", ["..", ".", "a/b", "../x", "", "x" * 65, "é", "a\n", ".draft-1"])
def test_a_name_is_no_path(harness, name):
    write_run(harness)
    assert "cannot name a fork" in refusal("fork", "run", "--name", name)


def test_journals_that_cannot_be_forked_are_refused_with_the_reason(harness):
    assert "no run" in refusal("fork", "absent")
    path = write_run(harness)
    rewrite(path, lambda events: events[0]["payload"].pop("harness"))
    assert "no harness snapshot" in refusal("fork", "run")
    path.write_text(path.read_text().replace('"two"', '"owt"'))
    assert "BROKEN" in refusal("fork", "run")
    path.write_text("")
    assert "no events" in refusal("fork", "run")
    write_run(harness, "brief", level="summary")
    assert "holds no model calls" in refusal("fork", "brief")
    assert forks_in(harness) == []


def test_a_journal_from_hooks_with_no_transcript_is_not_forked_but_can_be_searched(folder, monkeypatch):
    payloads = (PAYLOADS / "codex-session.jsonl").read_text()
    settings = {"HIVE_JOURNAL": folder / "j", "HIVE_RECORDER_SOCKET": folder / "away.sock", "HIVE_HOOK_DIR": folder}
    run(HOOK, "--stream", "--runtime", "codex", input=payloads, env=settings)
    [path] = (folder / "j").glob("*.jsonl")
    monkeypatch.setenv("CODEX_HOME", str(folder))
    assert f"is not in {folder}, and it resumes from nothing else" in refusal("fork", path)
    prompt = next(event["prompt"] for event in map(json.loads, payloads.splitlines()) if "prompt" in event)
    assert answer("search", prompt, "--trace-dir", folder / "j")["count"] == 1


def test_a_torn_unchained_or_redacted_journal_forks_with_a_warning(harness):
    path = write_run(harness, "torn")
    path.write_bytes(path.read_bytes()[:-40])
    assert "torn" in answer("fork", "torn")["warnings"][0]
    path = write_run(harness, "old")
    events = [{key: value for key, value in event.items() if key != "prev"} for event in recorderd.read_events(path)]
    path.write_text("".join(json.dumps(event) + "\n" for event in events))
    assert "unchained" in answer("fork", "old")["warnings"][0]
    write_run(harness, "private", redact=recorderd.Redaction(patterns=["invoices"]))
    assert "[REDACTED]" in answer("fork", "private")["warnings"][0]
    rewrite(write_run(harness, "edited"), lambda events: events[1]["payload"]["message"].update(content="other"))
    assert "not identical" in answer("fork", "edited")["warnings"][0]


def test_a_changed_file_refuses_unless_drift_is_allowed(harness):
    write_run(harness)
    journal_command("trust")
    (harness / "tool.py").write_text("changed")
    assert "--allow-drift" in refusal("fork", "run")
    assert forks_in(harness) == []
    made = recorderd.fork("run", allow_drift=True)
    assert (made.directory / "tool.py").read_text() == "changed"
    assert not made.trust_inherited
    (harness / "tool.py").unlink()
    made = recorderd.fork("run", name="lacking")
    assert "lacks it" in made.warnings[0] and not made.trust_inherited


def test_a_target_must_be_missing_or_an_empty_folder(harness, folder):
    write_run(harness)
    (folder / "empty").mkdir()
    (folder / "link").symlink_to("empty")
    assert "not an empty folder" in refusal("fork", "run", "--dir", folder / "link")
    answer("fork", "run", "--dir", folder / "empty")
    assert "not an empty folder" in refusal("fork", "run", "--dir", folder / "empty")
    assert "not both" in refusal("fork", "run", "--dir", folder / "x", "--name", "x")


def test_of_forks_that_race_for_a_name_one_appears(harness):
    write_run(harness)
    with ThreadPoolExecutor(4) as pool:
        attempts = [pool.submit(recorderd.fork, "run", name="same") for _ in range(4)]
    assert sorted(type(attempt.exception()).__name__ for attempt in attempts) == [*["BadData"] * 3, "NoneType"]
    assert forks_in(harness) == ["same"]


def test_a_fork_that_is_killed_half_built_is_not_there(harness):
    write_run(harness)
    dies = "import os, recorderd; os.rename = lambda *_: os.kill(os.getpid(), 9); recorderd.fork('run', name='probe')"
    assert run(sys.executable, "-c", dies).returncode == -signal.SIGKILL
    assert not (harness / ".hiveloom/forks/probe").exists()
    assert len(answer("lineage", "run")["tree"]) == 1
    assert recorderd.fork("run", name="probe").directory.is_dir()


def test_the_working_copy_comes_along_without_what_is_hidden_built_or_outside(harness, folder):
    write_run(harness)
    for name in ("data/rows.csv", ".env", "env/pyvenv.cfg", "__pycache__/x.pyc", "../secret"):
        (harness / name).parent.mkdir(exist_ok=True)
        (harness / name).write_text(name)
    (harness / "latest").symlink_to(harness / "data/rows.csv")
    (harness / "out").symlink_to(folder / "secret")
    (harness / "up").symlink_to(folder)
    os.mkfifo(harness / "pipe")
    made = recorderd.fork("run")
    assert set(os.listdir(made.directory)) == {".hiveloom", "data", "fork.yaml", "harness.yaml", "latest", "tool.py"}
    assert (made.directory / "latest").resolve() == made.directory / "data/rows.csv"
    assert [warning.split(":")[0] for warning in made.warnings[:2]] == ["out was left out", "up was left out"]


@pytest.mark.parametrize(
    "name", ["../escape", "a/../../escape", "{folder}/escape", "", "a\0", "fork.yaml", ".hiveloom/x"]
)
@pytest.mark.parametrize("part", ["files", "contents"])
def test_no_manifest_path_leaves_the_fork(harness, folder, name, part):
    path = write_run(harness, snapshot_files=True)
    rewrite(path, lambda events: harness_of(events)[part].update({name.format(folder=folder): "x"}))
    assert "manifest names" in refusal("fork", "run", "--allow-drift")
    assert forks_in(harness) == [] and not list(folder.rglob("escape"))


def test_no_link_is_followed_out_of_the_harness(harness, folder):
    write_run(harness)
    (harness / "tool.py").rename(folder / "tool.py")
    (harness / "tool.py").symlink_to(folder / "tool.py")
    assert "symbolic link" in refusal("fork", "run")
    os.replace(folder / "tool.py", harness / "tool.py")
    (harness / ".hiveloom/forks").rmdir()
    (harness / ".hiveloom/forks").symlink_to(folder)
    assert "symbolic link" in refusal("fork", "run", "--name", "escape")
    assert not (folder / "escape").exists()


def test_inlined_bodies_are_checked_and_then_need_no_harness(harness, folder, monkeypatch):
    handed = folder / "inbox/handed.jsonl"
    handed.parent.mkdir()
    shutil.copy(write_run(harness, snapshot_files=True), handed)
    journal_command("trust")
    assert not recorderd.fork("run").trust_inherited
    monkeypatch.chdir(handed.parent)
    shutil.rmtree(harness)
    made = recorderd.fork(handed, name="probe")
    assert (made.directory / "tool.py").read_text() == "print('tool')\n"
    assert recorderd.resume(made.directory).parent == handed
    rewrite(handed, lambda events: harness_of(events)["contents"].update({"tool.py": "other"}))
    assert "does not match" in refusal("fork", handed, "--allow-drift")


def test_trust_passes_only_to_a_fork_that_matches_a_trusted_folder(harness):
    path = write_run(harness)
    assert not recorderd.fork("run", name="before").trust_inherited
    journal_command("trust", harness)
    made = recorderd.fork("run", name="probe")
    assert made.trust_inherited and made.warnings == []
    shutil.rmtree(made.directory)
    rewrite(path, lambda events: harness_of(events).update(spec=SPEC + "mcp_servers: [{command: other}]\n"))
    assert "spec differs" in recorderd.fork("run", name="probe").warnings[0]
    assert not answer("resume", "probe")["trusted"]
    write_run(harness, "next")
    journal_command("trust", "--revoke")
    assert not recorderd.fork("next").trust_inherited


def test_another_model_changes_one_word_of_the_spec(harness):
    write_run(harness)
    made = recorderd.fork("run", model="large")
    assert (made.directory / "harness.yaml").read_text() == SPEC.replace("small", "large")
    assert made.model_override == {"from": "lab:small", "provider": "lab", "model": "large"}
    assert made.version_hash != recorderd.Harness.load(harness).version_hash


@pytest.mark.parametrize(
    "model", ["", "model: {id: 'é', provider: lab}", "model:\r\n  id: a\r\n", "x: &m a\nmodel: {provider: b, id: *m}"]
)
@pytest.mark.parametrize("wanted", ["llama3:8b", "1.5", "no"])
def test_the_model_is_set_however_the_spec_spells_it(harness, model, wanted):
    write_run(make_harness(harness, f"name: böoks\n{model}\n"))
    made = recorderd.fork("run", model=wanted, provider="other")
    expected = {**yaml.safe_load(f"name: böoks\n{model}\n"), "model": {"id": wanted, "provider": "other"}}
    assert recorderd.Harness.load(made.directory).settings == expected


def test_an_unknown_model_leaves_no_fork(harness):
    write_run(make_harness(harness, SPEC + "models: [small, 'other:large']\n"))
    for model in ("large", "a b", ""):
        assert "unknown model" in refusal("fork", "run", "--model", model)
    assert forks_in(harness) == []
    answer("fork", "run", "--model", "large", "--provider", "other")


def test_thinking_stays_for_its_own_model_alone(harness):
    with start(harness) as journal:
        converse(journal, [{"role": "user", "content": "Go."}], [THINKING, {"type": "text", "text": "a"}], "b")
    assert THINKING in recorderd.resume(recorderd.fork("run").directory).messages[1]["content"]
    made = recorderd.fork("run", name="other", model="large")
    assert "only lab:small accepts" in str(made.warnings)
    assert recorderd.resume(made.directory).messages[1]["content"] == [{"type": "text", "text": "a"}]


def spilling_run(harness):
    with start(harness) as journal:
        preview = journal.for_model("read", "row\n" * 50_000, id="1")
        journal.for_model("read", "never quoted\n" * 50_000, id="2")
        for name in ("plan", "dropped"):
            journal.notes.write(name, "first")
        journal.notes.delete("dropped")
        converse(journal, [{"role": "user", "content": preview}], "one")
        journal.notes.write("plan", "too late")
    return journal


def test_spills_and_notes_as_held_reach_a_fork_and_its_fork(harness):
    handle = spilling_run(harness).spills.handles[0]
    parent = "run"
    for generation in ("child", "grandchild"):
        made = recorderd.fork(parent, name=generation)
        assert made.directory.parent == harness / ".hiveloom/forks"
        resumed = recorderd.resume(made.directory)
        with resumed.start_journal(run_id=generation) as journal:
            assert journal.spills.handles == [handle] and journal.spills.read(handle, 100_000, 4) == "row\n"
            assert journal.notes.names == ["plan"] and journal.notes.read("plan") == "first"
            converse(journal, resumed.messages, "again")
        parent = generation


@pytest.mark.parametrize(("kind", "key"), [("tool_spilled", "handle"), ("note_written", "name")])
def test_no_handle_or_note_name_leaves_the_fork(harness, kind, key):
    path = spilling_run(harness).path
    rewrite(path, lambda events: next(e for e in events if e["type"] == kind)["payload"].update({key: "../../x"}))
    assert "lead out of the fork" in refusal("fork", "run")
    assert forks_in(harness) == []


def test_a_spill_that_changed_is_left_behind_and_one_linked_outside_refuses(harness, folder):
    stored = harness / TRACES / "spill/run" / f"{spilling_run(harness).spills.handles[0]}.txt"
    shutil.copy(stored, folder / "copy")
    stored.write_text("wor\n" * 50_000)
    assert "gone or has changed" in recorderd.fork("run", name="lacking").warnings[0]
    stored.unlink()
    stored.symlink_to(folder / "copy")
    with pytest.raises(BadData, match="symbolic link"):
        recorderd.fork("run")


def test_a_trace_folder_outside_the_harness_is_not_written_by_its_forks(harness, folder):
    spilling_run(make_harness(harness, SPEC + f"logging: {{trace_dir: {folder}/central}}\n"))
    made = recorderd.fork("run", trace_dir=folder / "central")
    assert (made.directory / TRACES / "spill/notes-inherited/plan.txt").read_text() == "first"
    assert os.listdir(folder / "central/spill") == ["run"]
    recorderd.resume(made.directory).start_journal(run_id="child").finish()
    assert answer("lineage", "run", "--trace-dir", folder / "central")["forks"][0]["run_id"] == "child"


def test_a_model_that_the_spec_does_not_name_gets_a_warning(harness):
    write_run(make_harness(harness, SPEC + "playbooks: [{name: decide, model: large}]\n"))
    made = [recorderd.fork("run", name=str(n), model=model) for n, model in enumerate(("lab:large", "lrage"))]
    assert [fork.model_override["model"] for fork in made] == ["large", "lrage"]
    assert ["only the provider can tell" in str(fork.warnings) for fork in made] == [False, True]


def test_a_run_that_names_its_model_only_in_a_request_resumes_on_it(harness):
    messages = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": [THINKING]}]
    with recorderd.Journal("bare", run_id="run") as journal:
        journal.model_call(messages=messages, model="small")
    resumed = recorderd.resume(recorderd.fork("run").directory)
    assert (resumed.model, resumed.messages) == ("small", messages)
    with resumed.start_journal() as journal:
        journal.model_call(messages=messages, model="small")
    assert answer("lineage", "run")["tree"][1]["diverged"]["changed"] == []


@pytest.mark.parametrize("named", ["[.]", "[tool.py, lib]", "lib"])
def test_running_a_harness_changes_neither_its_version_nor_what_a_fork_checks(harness, named):
    make_harness(harness, SPEC.replace("[tool.py]", named))
    (harness / "lib/__pycache__").mkdir(parents=True)
    (harness / "lib/sums.py").write_text("pass")
    before = recorderd.Harness.load(harness)
    (harness / "lib/__pycache__/sums.pyc").write_text("built")
    (harness / ".env").write_text("private")
    write_run(harness)
    assert "lib/sums.py" in before.files
    assert recorderd.Harness.load(harness).version_hash == before.version_hash == recorderd.fork("run").version_hash
