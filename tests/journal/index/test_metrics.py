import json
from concurrent.futures import ThreadPoolExecutor

import pytest

import recorderd
from tests.journal.runs import TRACES, answer, journal_command, make_harness, refusal, write_run

RECALL = {"run_id": "a", "name": "recall", "value": 0.5, "direction": "maximize", "unit": "ratio", "source": "eval"}


@pytest.fixture(autouse=True)
def runs(harness):
    write_run(harness, "a")
    write_run(harness, "b", model="large", requested_model="small")  # so that both are of one version


def saved(harness, *rows):
    path = harness / "metrics.ndjson"
    path.write_text("".join((row if isinstance(row, str) else json.dumps({**RECALL, **row})) + "\n" for row in rows))
    return path


def values(*options):
    return sorted(metric["value"] for metric in answer("metrics", "list", *options)["metrics"])


def test_the_same_metric_again_changes_nothing(harness):
    receipt = answer("metrics", "import", saved(harness, {}, {}, {"run_id": "b", "value": 1}))
    assert (receipt["received"], receipt["inserted"], receipt["duplicates"]) == (3, 2, 1)
    listed = answer("metrics", "list")
    assert answer("metrics", "import", "books", harness / "metrics.ndjson")["duplicates"] == 3
    assert answer("metrics", "list") == listed


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        ({"value": 0.6}, "another value"),
        ({"run_id": "b", "unit": "percent"}, "another unit"),
        ({"run_id": "absent"}, "no run 'absent'"),
        ({"run_id": "foreign"}, "not of the harness"),
        ({"name": "1st"}, "line 2"),
        ({"name": "a\nb"}, "line 2"),
        ({"value": "0.5"}, "line 2"),
        ({"value": True}, "line 2"),
        ({"value": float("nan")}, "line 2"),
        ({"unit": " "}, "line 2"),
        ({"unit": "\ud83d"}, "line 2"),
        ({"scop": "case"}, "scop"),
        ({"metadata": {"x": "x" * 17_000}}, "16,384 bytes"),
        ("[]", "one JSON object"),
    ],
)
def test_one_bad_row_refuses_the_whole_batch(harness, folder, row, reason):
    write_run(make_harness(folder / "other", "name: other\n"), "foreign", trace_dir=harness / TRACES)
    answer("metrics", "import", saved(harness, {}))
    assert reason in refusal("metrics", "import", saved(harness, {"run_id": "b"}, row))
    assert values("books") == [0.5]


@pytest.mark.parametrize("more", [("--value", "inf"), ("--metadata", '{"x": NaN}'), ("--metadata", "[]")])
def test_record_takes_only_finite_numbers_and_json_objects(more):
    options = [word for name, value in RECALL.items() for word in (f"--{name.replace('_', '-')}", value)]
    changed = dict([*zip(options[::2], options[1::2], strict=True), more])
    assert "not a metric" in refusal("metrics", "record", *(word for pair in changed.items() for word in pair))
    assert answer("metrics", "record", *options)["inserted"] == 1


def test_a_file_reads_the_same_however_it_was_saved(harness):
    path = saved(harness, {"source": "év"})
    answer("metrics", "import", path)
    typed = json.dumps({**RECALL, "direction": "Maximize", "unit": " ratio ", "source": "e\u0301v"})
    path.write_bytes(f"\ufeff\r\n {typed} \r\n\r\n{typed}".encode())
    assert answer("metrics", "import", path)["duplicates"] == 2
    assert "holds no metrics" in refusal("metrics", "import", saved(harness))
    path.write_bytes(typed.encode("utf-16"))
    assert "save it as UTF-8" in refusal("metrics", "import", path)


def test_aggregates_never_mix_and_count_what_is_missing(harness):
    others = [{"scope": "eval"}, {"source": "x"}, {"unit": "percent"}, {"direction": "minimize"}]
    rows = [{**other, "value": 9, "idempotency_key": str(key)} for key, other in enumerate(others)]
    answer("metrics", "import", saved(harness, {}, {"run_id": "b", "value": 1}, *rows))
    groups = answer("metrics", "list", "--limit", 1)["aggregates"]
    figures = sorted((group["mean"], group["sample_count"], group["missing_value_count"]) for group in groups)
    assert figures == [(0.75, 2, 0), (9, 1, 0), (9, 1, 1), (9, 1, 1), (9, 1, 1)]
    assert values("--model", "large") == values("--run-id", "b") == [1]
    assert values("--scope", "eval") == values("--source", "x") == [9]
    assert values("--name", "other") == values("--until", "2000-01-01") == []
    assert answer("metrics", "list", "--model", "large")["aggregates"][0]["population_count"] == 1
    assert "0.75" in journal_command("metrics", "list").stdout


def test_metrics_outlive_a_rebuild_the_database_and_their_journal(harness):
    answer("metrics", "import", saved(harness, {"metadata": {"case": 7}}))
    listed = answer("metrics", "list")
    assert answer("reindex")["metrics"] == 1
    (harness / TRACES / "index.sqlite").unlink()
    assert answer("metrics", "list") == listed
    (harness / TRACES / "a.jsonl").unlink()
    assert values() == [0.5]


def test_a_batch_that_a_crash_cut_short_is_not_there_at_all(harness):
    answer("metrics", "import", saved(harness, {}))
    answer("metrics", "import", saved(harness, {"name": "x", "value": 2}, {"name": "y", "value": 3}))
    assert values() == [0.5, 2, 3]
    kept = harness / TRACES / "kept.ndjson"
    kept.write_bytes(kept.read_bytes()[:-30])
    assert values() == [0.5]
    assert answer("metrics", "import", harness / "metrics.ndjson")["inserted"] == 2
    assert values() == [0.5, 2, 3]
    kept.write_bytes(kept.read_bytes() + b'["metrics", [{}]]\n')
    assert "damaged at byte" in refusal("metrics", "list")


def test_of_writers_that_race_for_a_key_one_wins(harness):
    def record(value):
        with recorderd.RunIndex(harness) as index:
            index.record_metrics([recorderd.Metric(**{**RECALL, "value": value})])
        return value

    with ThreadPoolExecutor(4) as pool:
        attempts = [pool.submit(record, value) for value in range(4)]
    assert [attempt.result() for attempt in attempts if not attempt.exception()] == values()
    assert len(values()) == 1
