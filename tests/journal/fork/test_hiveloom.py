"""Against hiveloom 1.3.0: the answers that it gave, and the program itself."""

import json
import shutil
import sys
from pathlib import Path

import pytest
import yaml

import recorderd
from tests.journal.providers.clients import Messages
from tests.journal.runs import THEIRS, TRACES, answer, converse, refusal, their_harness, writable_copy
from tests.support import run
from tests.support.model_apis import model_server

pytestmark = pytest.mark.interop

OF_ONE_MACHINE = ("friction_id", "trace_path", "recorded_at")
# hiveloom's answers have none of these.
OURS_ALONE = """cost_source input_tokens output_tokens cache_read_tokens cache_write_tokens avg_prompt_tokens
    avg_output_tokens runs_without_cost runs_with_estimated_cost swapped_path""".split()


def theirs(name):
    return json.loads((THEIRS / name).read_text())


def comparable(value):
    if isinstance(value, dict):
        return {key: comparable(item) for key, item in value.items() if key not in (*OF_ONE_MACHINE, *OURS_ALONE)}
    if isinstance(value, list):
        return [comparable(item) for item in value]
    return float(f"{value:.12g}") if isinstance(value, float) else value  # sums depend on their order


def answers_by_run():
    found = {path.name.split(".")[0]: theirs(path.name) for path in THEIRS.glob("*.answers.json")}
    assert len(found) == 20
    return found


@pytest.fixture
def books(folder, monkeypatch):
    monkeypatch.chdir(their_harness(folder, "books"))


def test_fork_lists_lineage_and_friction_equal_theirs(books):
    for run_id, answers in answers_by_run().items():
        assert answer("fork", run_id, "--list") == answers["fork_list"]["json"], run_id
        lineage = answer("lineage", run_id)
        friction = answer("friction", "list", lineage["run"]["harness_key"])["friction"]
        assert comparable([row for row in friction if row["run_id"] == run_id]) == comparable(answers["friction"])
        del lineage["tree"]
        if run_id == "run_torn":  # hiveloom says that a run with no end cost nothing
            assert lineage["run"]["cost_usd"] > 0
            lineage["run"]["cost_usd"] = 0.0
        if run_id != "run_u2028":  # hiveloom cannot read the lines that hold U+2028
            assert comparable(lineage) == comparable(answers["lineage"]["json"]), run_id


def test_stats_friction_and_metrics_equal_theirs(books):
    for asked in (theirs("stats.books.json"), theirs("friction_list.books.json"), *theirs("metrics.json")[1:]):
        argv = ["books" if word.endswith("/books") else word for word in asked["argv"]]
        if asked["exit"]:
            assert "metric_11b28e9674f7e659ca791723830f72d2" in refusal(*argv)
        else:
            ours = answer(*argv)
            for aggregate in ours.get("aggregates", ()):  # hiveloom pools the versions, and so counts all their runs
                for name in ("version", "population_count", "missing_value_count"):
                    del aggregate[name]
            for aggregate in asked["json"].get("aggregates", ()):
                del aggregate["population_count"], aggregate["missing_value_count"]
            assert comparable(ours) == comparable(asked["json"])


def test_the_metric_schema_asks_what_theirs_does():
    ours, expected = answer("metrics", "schema")["schema"], theirs("metrics.json")[0]["json"]["schema"]
    assert (ours["required"], list(ours["properties"])) == (expected["required"], list(expected["properties"]))


def test_every_fork_holds_the_messages_that_the_provider_received(books, folder):
    refused = {"run_broken_edited", "run_broken_removed", "run_summary", "run_unchained"}
    for run_id in answers_by_run().keys() - {"run_redaction"}:
        journal, elsewhere = THEIRS / f"{run_id}.jsonl", ("--from", folder)
        if run_id in refused:
            refusal("fork", journal, *elsewhere)
            continue
        wire = theirs(f"{run_id}.wire.json")
        for point in recorderd.fork_points(journal):
            copy = shutil.copyfile(journal, folder / journal.name)
            made = recorderd.fork(copy, at=point.seq, source=folder)
            assert recorderd.resume(made.directory).messages == wire[str(point.seq)]["messages"], (run_id, point)


def test_our_forks_equal_theirs_but_keep_inherited_spills(folder, monkeypatch):
    monkeypatch.chdir(their_harness(folder, "ledger"))
    inherited = yaml.safe_load((THEIRS / "forks/probe/fork.yaml").read_text())["spill_manifest"]
    for name in ("probe", "probe2"):
        asked = theirs(f"forks/{name}.answer.json")
        made = answer(*asked["argv"])
        same = asked["json"].keys() - {"directory", "warnings", "trust_inherited"}
        assert {key: made[key] for key in same} == {key: asked["json"][key] for key in same}
        ours, expected = Path(made["directory"]), THEIRS / "forks" / name
        assert (ours / "harness.yaml").read_text() == (expected / "harness.yaml").read_text()
        record = yaml.safe_load((ours / "fork.yaml").read_text())
        assert record["spill_manifest"] == inherited
        for key, value in yaml.safe_load((expected / "fork.yaml").read_text()).items():
            assert key.startswith(("created", "spill")) or record[key] == value


def test_hiveloom_resumes_our_fork_of_its_run(folder):
    ledger = their_harness(folder, "ledger")
    made = recorderd.fork("run_spill_notes", at=45, trace_dir=ledger)
    calls = [("read_tool_result", {"handle": "tr_0d14e7be72655adf"}), ("notes", {"action": "read", "name": "plan"})]
    script = [
        {"blocks": [{"type": "tool_use", "id": name, "name": name, "input": given} for name, given in calls]},
        {"blocks": [{"type": "text", "text": '{"total": 241.0}'}]},
    ]
    (folder / "script").write_text(json.dumps(script))
    settings = {"HOME": folder, "HIVELOOM_HOME": folder / "home", "SCRIPT": folder / "script", "WIRE": folder / "wire"}
    hiveloom = Path(sys.executable).with_name("hiveloom")
    done = run(hiveloom, "run", made.directory, "--resume", "--approve", "--json", env=settings, cwd=folder)
    assert done.returncode == 0, done.stdout + done.stderr
    first, second = (json.loads(line)["messages"] for line in (folder / "wire").read_text().splitlines())
    assert first == theirs("run_spill_notes.wire.json")["45"]["messages"]
    spill, note = second[-1]["content"]
    assert not spill["is_error"] and "v1: sum rows" in note["content"]
    arms = answer("lineage", "run_spill_notes", "--trace-dir", ledger)["tree"]
    assert [arm["status"] for arm in arms if arm["directory"] == str(made.directory)] == ["success"]


def test_we_resume_its_fork(folder):
    ledger = their_harness(folder, "ledger")
    resumed = recorderd.resume(writable_copy(THEIRS / "forks/probe", ledger / ".hiveloom/forks/probe"))
    assert resumed.parent == ledger / TRACES / "run_spill_notes.jsonl"
    assert resumed.messages == theirs("run_spill_notes.wire.json")["45"]["messages"]
    with resumed.start_journal() as journal:
        assert journal.notes.read("plan") == "v1: sum rows" and journal.spills.read("tr_9a3cef66e520c75d")
        converse(journal, resumed.messages, "done")
    lineage = recorderd.read_events(journal.path)[0]["payload"]["lineage"]
    assert lineage == recorderd.read_events(THEIRS / "run_fork1.jsonl")[0]["payload"]["lineage"]


def test_hiveloom_verifies_a_wrapped_client_s_journal_and_resumes_our_fork_of_it(folder):
    ledger, api = their_harness(folder, "ledger"), Messages()
    with model_server(["one", "beside", 400, "two"]) as server, recorderd.Journal(ledger) as journal:
        client = journal.wrap(api.client(server))
        with api.ask(client, [api.user("a")], stream=True, model=journal.model) as stream:
            api.ask(client, [api.user("b")], model="other")
            list(stream)
        with pytest.raises(Exception, match="scripted"):
            api.ask(client, [api.user("a")], model=journal.model)
        api.ask(client, [api.user("a"), *api.turn()], model=journal.model)
    made = recorderd.fork(journal.path)
    (folder / "script").write_text(json.dumps([{"blocks": [{"type": "text", "text": '{"total": 241.0}'}]}]))
    settings = {"HOME": folder, "HIVELOOM_HOME": folder / "home", "SCRIPT": folder / "script", "WIRE": folder / "wire"}

    def hiveloom(*args):
        env = {**settings, "HIVELOOM_TRUST": "always"}
        done = run(Path(sys.executable).with_name("hiveloom"), *args, "--json", env=env, cwd=folder)
        assert done.returncode == 0, done.stdout + done.stderr
        return json.loads(done.stdout)

    assert hiveloom("trace", journal.run_id, "--dir", ledger, "--verify") == answer("trace", journal.path, "--verify")
    rebuilt = hiveloom("trace", journal.run_id, "--dir", ledger, "--materialize", made.at_seq)
    assert (rebuilt["faithful"], rebuilt["request"]["messages"]) == (True, server.bodies[-1]["messages"])
    hiveloom("run", made.directory, "--resume", "--approve")
    assert json.loads((folder / "wire").read_text().splitlines()[0])["messages"] == server.bodies[-1]["messages"]
