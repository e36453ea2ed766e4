import pytest

import recorderd
from recorderd import Journal, RunIndex, read_events
from tests.journal.runs import answer, journal_command, rewrite

pytestmark = pytest.mark.usefixtures("harness")

NOTHING = "e3b0c44298fc"


def named_run(run_id, task="a", model="small", opening=(), level=None, swap=False, **request):
    with Journal("name", run_id=run_id, input=task, level=level) as journal:
        journal.model_call(messages=[*opening, {"role": "user", "content": task}], model=model, **request)
        journal.model_response("done")
        if swap:
            journal.model_swap("other")
    return journal.path


def versions():
    return {run["run_id"]: run["harness_version_hash"] for run in answer("search")["runs"]}


def as_released(events):
    for event in events:
        event["harness_version_hash"] = NOTHING


@pytest.mark.parametrize("kind", ["journal", "summary", "released"])
def test_without_a_spec_the_version_is_the_system_prompt_tools_and_model_whatever_the_task(kind):
    instructions = [{"opening": [{"role": "system", "content": text}]} for text in ("Add.", "Subtract.")]
    arms = [{}, {"model": "large"}, {"system": "Add."}, {"tools": [{"name": "add"}]}, *instructions]
    for number, arm in enumerate(arms):
        for task in "ab":
            path = named_run(f"{task}{number}", task, level=kind.replace("released", "journal"), **arm)
            assert NOTHING not in path.read_text()
            written = read_events(path)[-1]["harness_version_hash"]
            if kind == "released":
                rewrite(path, as_released)
            assert answer("trace", path)["run"]["harness_version_hash"] == written
    found = versions()
    assert len(set(found.values())) == len(arms)
    assert all(found[f"a{number}"] == found[f"b{number}"] for number in range(len(arms)))


def test_a_fork_of_a_run_with_no_spec_has_its_parent_s_version_until_it_differs():
    parent = named_run("parent", system="Add.")
    for name, system in (("same", "Add."), ("other", "Subtract.")):
        fork = recorderd.resume(recorderd.fork(parent, name=name).directory)
        with fork.start_journal(run_id=name) as journal:
            journal.model_call(messages=fork.messages, system=system)
    found = versions()
    assert found["parent"] == found["same"] != found["other"]


def test_compare_and_metrics_list_keep_the_arms_apart():
    for run_id in ("l1", "l2", "unscored", "r1", "swapped"):
        named_run(run_id, model="large" if run_id == "r1" else "small", swap=run_id == "swapped")
    kind = {"name": "latency", "direction": "minimize", "unit": "s", "source": "eval"}
    scores = [
        {**kind, "run_id": run, "value": value} for run, value in (("l1", 2), ("l2", 4), ("r1", 1), ("swapped", 90))
    ]
    with RunIndex() as index:
        index.record_metrics([*scores, {**scores[0], "name": "queue"}])

    latency, queue = answer("compare", "l1", "r1")["metrics"]
    assert [latency[name] for name in ("left_mean", "right_mean", "delta", "better")] == [3, 1, -2, "right"]
    assert (queue["right_mean"], queue["delta"], queue["better"]) == (None, None, None)
    assert "latency eval run s 2 3 1 1 -2 right" in " ".join(journal_command("compare", "l1", "r1").stdout.split())

    groups, version = answer("metrics", "list", "--name", "latency")["aggregates"], versions()
    assert {(row["version"], row["swapped_path"], row["mean"], row["missing_value_count"]) for row in groups} == {
        (version["l1"], None, 3, 1),
        (version["r1"], None, 1, 0),
        (version["l1"], ":small>:other", 90, 0),
    }


def test_a_run_that_overrides_the_spec_s_model_is_a_version_of_its_own(folder):
    (harness := folder / "h").mkdir()
    (harness / "harness.yaml").write_text("name: h\nmodel: {provider: local, id: small}\n")
    arms = {
        "declared": {},
        "repeated": {"model": "small", "provider": "local"},
        "resolved": {"model": "small-2027", "requested_model": "small"},
        "large": {"model": "large"},
        "again": {"model": "large"},
        "elsewhere": {"provider": "remote"},
    }
    for run_id, arm in arms.items():
        recorderd.Journal(harness, run_id=run_id, trace_dir=folder / "t", **arm).finish()
    with RunIndex(folder / "t") as index:
        found = [index.get_run(run_id)["harness_version_hash"] for run_id in arms]
        assert [found.index(version) for version in found] == [0, 0, 0, 3, 3, 5]
        compared = index.compare_versions("h", "declared", "large")
    assert (compared["left"]["runs"], compared["right"]["runs"]) == (3, 2)
