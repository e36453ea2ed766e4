"""Redaction that would never finish."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from recorderd import Journal, Redaction, materialize, verify_chain
from recorderd_journal.redaction.patterns import matches
from tests.journal.support import calls, command, everything_in, payloads, user
from tests.support.daemon import Daemon

ENDLESS = "private " + "a" * 60


@pytest.mark.parametrize(("pattern", "text"), [("(a+)+b", ENDLESS), ("[a-z]+@", "private " + "a" * 900_000)], ids=len)
def test_on_any_thread_the_content_is_left_out_and_the_run_goes_on(folder, pattern, text):
    with Journal("h", trace_dir=folder, redact=Redaction(patterns=[pattern], keys=["pin"])) as journal:
        with ThreadPoolExecutor(1) as pool:
            pool.submit(journal.tool_result, "t", {"text": text, "pin": "12345678"}, id="1").result(timeout=60)
        journal.tool_result("t", "12345678, aab@ 1", id="2")
    first, second = payloads(journal.path, "tool_result")
    assert (first["id"], first["content"]) == ("1", "[REDACTED]")
    assert second["content"].startswith("[REDACTED], [REDACTED]") and b"private" not in everything_in(folder)
    assert [gap["left_out"] for gap in payloads(journal.path, "journal_gap")] == [1]
    shown = command("trace", journal.path)
    assert "patterns took more than" in shown.stdout and "content of 1 event is left out" in shown.stderr


def test_a_request_that_was_left_out_still_folds_and_is_not_called_faithful(folder):
    with Journal("h", trace_dir=folder, input=ENDLESS, redact=Redaction(patterns=["(a+)+b"])) as journal:
        journal.model_call(messages=[user("one"), user(ENDLESS), user("three")])
    found = materialize(journal.path, calls(journal.path)[0])
    assert (found.state.messages, found.context_faithful) == ([user("one"), user("[REDACTED]"), user("three")], False)
    assert sum(gap["left_out"] for gap in payloads(journal.path, "journal_gap")) == 2
    assert verify_chain(journal.path).ok and b"private" not in everything_in(folder)


def test_the_hook_records_the_event_and_journals_the_gap(processes, folder):
    daemon, traces = Daemon(processes, folder), folder / "traces"
    traces.mkdir()
    (traces / "rules.json").write_text('{"redact": {"patterns": ["(a+)+b"]}}')
    for prompt in (ENDLESS, "then aab"):
        event = {"session_id": "s", "hook_event_name": "UserPromptSubmit", "prompt": prompt}
        daemon.hook(event, env={"HIVE_JOURNAL": traces})
    assert daemon.events().count("UserPromptSubmit") == 2
    assert payloads(traces / "s.jsonl", "user_prompt")[-1]["prompt"] == "then [REDACTED]"
    assert len(payloads(traces / "s.jsonl", "journal_gap")) == 1 and b"private" not in everything_in(traces)


def test_threads_and_a_forked_process_each_get_their_own_answers():
    def is_right(number):
        return matches(["x"], ["." * number + "X"]) == [[(number, number + 1)]]

    assert is_right(0)
    if not (child := os.fork()):
        os._exit(not all(map(is_right, range(200))))
    with ThreadPoolExecutor(3) as pool:
        assert all(pool.map(is_right, range(200, 400)))
    assert os.waitpid(child, 0)[1] == 0


def test_the_search_for_a_long_secret_that_repeats_itself_is_bounded_too(folder):
    with Journal("h", trace_dir=folder) as journal:
        journal.tool_result("t", "TOKEN=" + "aB3dE5gH" * 30_000, id="1")
        journal.tool_result("t", "aB3dE5gH" * 60_000, id="2")
    assert [result["content"] for result in payloads(journal.path, "tool_result")] == ["TOKEN=[REDACTED]", "[REDACTED]"]
    assert [gap["left_out"] for gap in payloads(journal.path, "journal_gap")] == [1]
