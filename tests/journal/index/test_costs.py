"""Prices are dollars a million tokens, from the makers' lists."""

import json
import sys
from pathlib import Path

import pytest

from recorderd import Journal, Retention, RunIndex, read_events
from recorderd_journal.retention import prune
from tests.journal.runs import TRACES, answer, journal_command, rewrite
from tests.support import run

HAIKU = "claude-haiku-4-5"
USAGE = {
    "input_tokens": 1000,
    "output_tokens": 200,
    "cache_read_input_tokens": 50_000,
    "cache_creation_input_tokens": 4000,
}
HAIKU_COST = (1000 * 1 + 200 * 5 + 50_000 * 0.1 + 4000 * 1.25) / 1e6

pytestmark = pytest.mark.usefixtures("harness")


def spend(run_id, *answers, model=HAIKU, **options):
    with Journal("h", run_id=run_id, model=model, **options) as journal:
        for given in answers:
            journal.model_call(messages=[])
            journal.model_response(**given)
    return journal.path


def cost_of(run_id):
    """As `trace` has it, which every other answer must agree with."""
    with RunIndex() as index:
        rows = [answer("trace", run_id)["run"], answer("lineage", run_id)["run"], index.get_run(run_id)]
    rows += [row for row in answer("search")["runs"] if row["run_id"] == run_id]
    [(cost, source)] = {(row["cost_usd"], row["cost_source"]) for row in rows}
    return cost and pytest.approx(cost), source


def as_released(events):
    for event in events:
        if event["type"] in ("model_response", "run_finished"):
            event["payload"].setdefault("cost_usd", 0.0)
            event["payload"].get("execution", {}).pop("unpriced", None)


@pytest.mark.parametrize("level", ["journal", "summary"])
@pytest.mark.parametrize("released", [False, True])
def test_a_cost_is_estimated_from_usage_with_cache_reads_and_writes(level, released):
    path = spend("r", {"usage": USAGE}, {"usage": USAGE}, level=level)
    if released:
        rewrite(path, as_released)
    assert cost_of("r") == (2 * HAIKU_COST, "estimated")
    shown = "$0.0240 estimated, 110,000 tokens in (100,000 read from the cache, 8,000 written to the cache), 400 out"
    assert shown in journal_command("trace", "r").stdout


def test_openai_s_cached_tokens_are_paid_for_once():
    usage = {"prompt_tokens": 1000, "completion_tokens": 100, "prompt_tokens_details": {"cached_tokens": 800}}
    spend("r", {"usage": usage}, model="gpt-4o", provider="openai")
    assert cost_of("r") == ((200 * 2.5 + 800 * 1.25 + 100 * 10) / 1e6, "estimated")


@pytest.mark.parametrize("level", ["journal", "summary"])
def test_each_call_has_the_price_of_its_own_model_size_and_day(level):
    with Journal("h", run_id="r", model="gemini-2.5-pro", level=level) as journal:
        for tokens in (150_000, 150_000, 250_000):
            journal.model_call(messages=[])
            journal.model_response(usage={"input_tokens": tokens})
        journal.model_response(usage=USAGE, call=journal.model_call(messages=[], model=HAIKU, aside=True))
        journal.model_response(usage=USAGE, cost_usd=1, billed=True)
    rewrite(journal.path, lambda events: events[0].update(timestamp="2025-12-01T00:00:00.000000+00:00"))
    assert cost_of("r") == (0.3 * 1.25 + 0.25 * 2.5 + HAIKU_COST + 1, "mixed")


@pytest.mark.parametrize("released", [False, True])
@pytest.mark.parametrize(
    ("answers", "options"),
    [
        ([{"usage": USAGE}], {"model": "our-own"}),
        ([{"usage": USAGE}], {"model": "deepseek-r1", "provider": "ollama"}),
        ([{"usage": USAGE}, {}], {}),
        ([{"cost_usd": 1}, {}], {}),
        ([{}], {"level": "summary"}),
        ([], {}),
    ],
)
def test_a_cost_that_cannot_be_estimated_is_unknown_everywhere(answers, options, released):
    path = spend("r", *answers, **options)
    assert '"cost_usd":0.0' not in path.read_text()
    if released:
        rewrite(path, as_released)
    assert cost_of("r") == (None, "unknown")
    assert answer("stats")["avg_cost_usd"] is answer("compare", "r", "r")["delta"]["avg_cost_usd"] is None
    for query in (["trace", "r"], ["stats"], ["compare", "r", "r"]):
        shown = journal_command(*query).stdout
        assert "unknown" in shown and "$" not in shown


def test_a_stated_cost_stands_however_small():
    for run_id, cost, shown in (("free", 0, " $0,"), ("small", 0.000036, " $0.000036,")):
        spend(run_id, {"usage": USAGE, "cost_usd": cost, "billed": True})
        assert cost_of(run_id) == (cost, "billed")
        assert shown in journal_command("trace", run_id).stdout


def test_a_mean_leaves_out_unknown_costs_and_says_so():
    spend("known", {"usage": USAGE})
    spend("unknown", {})
    stats = answer("stats")
    for row in (stats, *stats["versions"]):
        assert (row["avg_cost_usd"], row["runs_without_cost"]) == (pytest.approx(HAIKU_COST), 1)
    assert "cost ~$0.0120 (1 unknown), tokens in/out 55,000/200" in journal_command("stats").stdout


def test_a_pruned_run_keeps_its_estimate_and_0_1_0_s_zero_is_unknown():
    spend("new", {"usage": USAGE})
    spend("old", {})
    prune(TRACES, Retention(max_bytes=1))
    kept = Path(TRACES, "kept.ndjson")
    new, (_, old) = map(json.loads, kept.read_text().splitlines())
    added = ("cost_source", "input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens")
    old["runs"] = [{name: value for name, value in old["runs"][0].items() if name not in added} | {"cost_usd": 0.0}]
    del old["unpriced"], old["prompts"], old["heads"]
    kept.write_text(f"{json.dumps(new)}\n{json.dumps(['pruned', old])}\n")
    costs = {row["run_id"]: row["cost_usd"] for row in answer("search")["runs"]}
    assert costs == {"new": pytest.approx(HAIKU_COST), "old": None}


_WATCHED = """
import sys
from recorderd import Journal, Retention
from recorderd.cli.journal.group import journal as cli
sys.addaudithook(lambda event, _: event in ("socket.connect", "socket.getaddrinfo") and sys.exit(event))
with Journal("h", run_id="r", model="claude-haiku-4-5", retention=Retention(max_runs=5)) as journal:
    journal.model_response(usage={"input_tokens": 1})
for words in sys.argv[1:]:
    cli(words.split(), standalone_mode=False)
    print("genai_prices" in sys.modules, file=sys.stderr)
"""


def test_prices_load_only_to_show_a_cost_and_touch_no_network(harness):
    costless = ["search", "lineage r", "friction list", "metrics list", "reindex", "trace r --verify"]
    done = run(sys.executable, "-c", _WATCHED, *costless, "stats", cwd=harness)
    assert (done.returncode, done.stderr.split()) == (0, ["False"] * len(costless) + ["True"])


@pytest.mark.interop
def test_hiveloom_reads_a_run_with_no_cost_and_no_spec(harness):
    path = spend("r", {"usage": USAGE})
    (harness / "harness.yaml").write_text("{name: h, description: d, system_prompt: s}")  # for hiveloom to find the run
    env = {"HIVELOOM_HOME": harness / "home", "HIVELOOM_TRUST": "always"}
    for words in (["trace", "r", "--dir", harness], ["trace", "r", "--verify"], ["stats", "h"]):
        done = run(Path(sys.executable).with_name("hiveloom"), *words, env=env)
        assert done.returncode == 0, done.stdout + done.stderr
    assert "cost_usd" not in read_events(path)[-1]["payload"]
