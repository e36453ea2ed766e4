"""Journals, forks and an index that recorderd 0.1.0 wrote."""

import json

import pytest

from tests.released.host import FIRST_KEY, HOME, JOURNALED, PINS, PROJECT, SOCKET, prompt

TRACES = f"{PROJECT}/.hiveloom/traces"
_READ_INHERITED = """
import re, recorderd
fork = recorderd.resume()
journal = fork.start_journal()
handle = re.search("handle=(tr_[0-9a-f]+)", str(fork.messages))[1]
print(journal.run_tool("read_tool_result", {"handle": handle, "offset": 24000}))
print(journal.run_tool("notes", {"action": "read", "name": "todo"}))
"""


def against_record(host, run):
    return host.json("journal", "trace", run, "--verify", "--record", run, "--key", FIRST_KEY)


@pytest.mark.parametrize(("run", "lines"), [("run_books", 18), ("closed", 7)])
def test_a_journal_is_intact_and_its_record_vouches_for_all_of_it(host, run, lines):
    checked = against_record(host, run)
    assert (checked["ok"], checked["checked"], checked["record"]["vouched"]) == (True, lines, lines)


def test_a_request_is_rebuilt_as_it_was_sent_and_said_to_lack_its_parameters(host):
    rebuilt = host.json("journal", "trace", "run_books", "--materialize", 13)
    request = rebuilt["request"]
    assert (rebuilt["context_faithful"], rebuilt["faithful"], "body" in rebuilt) == (True, False, False)
    assert "did not keep the other parameters" in rebuilt["reason"]
    assert (request["system"], [tool["name"] for tool in request["tools"]]) == ("You keep the books.", ["ledger"])
    question, _, result = request["messages"]
    assert question == {"role": "user", "content": "What does Zoë owe?"}
    assert result["content"][0]["content"].endswith("credit 60\n")


def test_a_value_from_a_hooks_journal_is_disclosed_and_checked(host):
    disclosure = f"{HOME}/prompt.json"
    host.run("recorderd", "reveal", "closed", "--seq", 3, "--field", "prompt", "--journal", "-o", disclosure)
    assert "Read the README." in host.run("recorderd", "reveal", "closed", "--check", disclosure, *PINS)


def test_a_hooks_open_journal_goes_on(host):
    host.daemon()
    host.record("open", prompt("And now?"), "Stop", "SessionEnd", env=JOURNALED)

    checked = against_record(host, "open")
    assert (checked["ok"], checked["checked"], checked["record"]["vouched"]) == (True, 11, 11)  # with 2 snapshots
    shown = host.run("recorderd", "show", "open", "--journal")
    assert "(proven): Read the README." in shown
    assert "(proven): And now?" in shown


@pytest.mark.parametrize("fork", ["waiting", "new"])
def test_a_stored_fork_and_a_new_fork_of_a_stored_run_resume_as_trusted(host, fork):
    if fork == "new":
        host.run("recorderd", "journal", "fork", "run_books", "--name", fork)
    host.daemon()
    resume = "recorderd", "journal", "resume", fork, "--", "python"
    host.run(*resume, "agent.py", "run_today", env={"HIVE_RECORDER_SOCKET": SOCKET})
    host.flush()

    assert "JournalFork" in host.events("run_today")
    family = host.json("journal", "lineage", "run_books")["forks"]
    resumed = {run["run_id"]: (run["status"], run["forked_at_seq"]) for run in family if run["status"] != "not_resumed"}
    assert resumed == {"run_large": ("success", 13), "run_today": ("success", 13)}
    inherited = host.run(*resume, "-c", _READ_INHERITED)
    assert "credit 60" in inherited
    assert "Look for credit notes." in inherited


@pytest.mark.parametrize("cached", [True, False])
def test_the_index_keeps_its_runs_and_metrics_and_takes_more(host, cached):
    if not cached:
        host.path(f"{TRACES}/index.sqlite").unlink()

    found = {run["run_id"]: run["status"] for run in host.json("journal", "search", "zoë")["runs"]}
    assert found == {"run_pruned": "verify_failed", "run_books": "verify_failed", "run_large": "success"}
    versions = host.json("journal", "stats")["versions"]
    assert sorted((version["runs"], version["avg_cost_usd"]) for version in versions) == [(1, 0.25), (2, 0.5)]
    assert {row["run_id"] for row in host.json("journal", "friction", "list")["friction"]} == {
        "run_pruned",
        "run_books",
    }

    kind = {"name": "recall", "direction": "maximize", "unit": "ratio", "source": "eval", "scope": "case"}
    rows = [{"run_id": "run_books", "value": 0.4, **kind}, {"run_id": "run_large", "value": 0.9, **kind}]
    host.path(f"{HOME}/scores.ndjson").write_text("\n".join(map(json.dumps, rows)))  # the first is there already
    host.run("recorderd", "journal", "metrics", "import", f"{HOME}/scores.ndjson")
    metrics = sorted((row["run_id"], row["value"]) for row in host.json("journal", "metrics", "list")["metrics"])
    assert metrics == [("run_books", 0.4), ("run_large", 0.9), ("run_pruned", 0.2)]
