"""Tokens from Claude Code's transcript, through the hook's reporter and a daemon to the verdict."""

import json
import os

import pytest

from recorderd_format import limits, names
from recorderd_format.lines import format_time, now_ms
from recorderd_format.transcript_totals import TranscriptTotals
from recorderd_hook.reporter import Reporter
from recorderd_hook.runtimes.transcript import RuntimeTranscript
from recorderd_hook.settings import HookSettings
from tests.support import recorderd
from tests.support.daemon import Daemon, lines_of, message, verdict


class Session:
    def __init__(self, daemon, folder, name):
        self.daemon, self.name, self.path = daemon, name, folder / f"{name}.jsonl"
        self.environment = {}

    def hook(self, *events, **more):
        reporter = Reporter(HookSettings(environment=self.daemon.hook_env | self.environment))
        for event in events:
            reporter.report(
                {"session_id": self.name, "transcript_path": str(self.path), "hook_event_name": event, **more}
            )
        reporter.close()

    def start(self, source="startup"):
        self.hook("SessionStart", "UserPromptSubmit", source=source)

    def write(self, *rows, path=None):
        (path := path or self.path).parent.mkdir(parents=True, exist_ok=True)
        with path.open("a") as file:
            file.writelines(row if isinstance(row, str) else json.dumps(row) + "\n" for row in rows)

    def used(self):
        """The calls and output tokens of each model, and whether that is all."""
        usage = verdict(self.daemon.record(self.name)).summary.usage
        return {model: (n["calls"], n["output_tokens"]) for model, n in usage.models.items()}, not usage.uncounted


@pytest.fixture
def session(processes, folder):
    daemon = Daemon(processes, folder)
    return lambda name="s": Session(daemon, folder, name)


def answer(key, output=5, model="big", ago_ms=0):
    said = {"id": key, "model": model, "role": "assistant", "usage": {"input_tokens": 10, "output_tokens": output}}
    return {"type": "assistant", "timestamp": format_time(now_ms() - ago_ms), "message": said}


def totals(**outputs):
    none = dict.fromkeys(("inputTokens", "cacheReadInputTokens", "cacheCreationInputTokens"), 0)
    return {
        "type": "cost-state",
        "modelUsage": {f"{model}[1m]": none | {"outputTokens": n} for model, n in outputs.items()},
    }


def test_a_session_whose_transcript_ends_in_an_api_error_gives_that_as_its_reason(session):
    error, asked = answer("m0", model="<synthetic>") | {"isApiErrorMessage": True}, {"type": "user"}
    for name, (before, rows, reason) in {
        "failed": ([], [asked, error, totals()], "api_error"),
        "recovered": ([], [error, answer("m1")], "other"),
        "asked-again": ([], [error, asked], "other"),
        "failed-earlier": ([error], [], "other"),
    }.items():
        (one := session(name)).write(*before)
        one.start()
        one.write(*rows)
        one.hook("SessionEnd", reason="other")
        ends = [line for line in lines_of(one.daemon.record(name)) if line["event"] == "SessionEnd"]
        assert f'"reason": "{reason}"' in json.dumps(ends[0]), name


def test_each_model_call_counts_once_across_blocks_turns_subagents_resumes_and_forks(session):
    one, fork = session(), session("fork")
    one.start()
    one.write(answer("m1", 1), answer("m1"), answer("m0", model="<synthetic>"), {"type": "user", "text": '"assistant"'})
    one.write(answer("m1"), answer("m2", model="small"), path=one.path.with_suffix("") / "subagents/agent-a.jsonl")
    half = json.dumps(answer("m3", 1)) + "\n"
    one.write(half[:60])
    one.hook("Stop", "Stop")
    assert one.used() == ({"big": (1, 5), "small": (1, 5)}, True)
    one.write(half[60:], totals(big=10, small=5, title=2))
    one.hook("SessionEnd")
    one.start("resume")
    one.write(answer("m4", 1), totals(big=15, small=5, title=2))
    one.hook("Stop", "SessionEnd")
    assert one.used() == ({"big": (3, 15), "small": (1, 5), "title": (1, 2)}, True)

    fork.start("fork")
    fork.write(answer("m1", ago_ms=60_000), answer("m5"), totals(big=20))
    fork.hook("Stop")
    assert fork.used() == ({"big": (1, 5)}, True)
    assert [verdict(each.daemon.record(each.name)).summary.usage.at_least for each in (one, fork)] == [False, True]
    assert "big: at least 1 model call, 10 tokens in" in recorderd("verify", fork.daemon.record("fork")).stdout


def turn(prompt, key, after=None):
    """A user's row, an attachment, and the model's answer."""
    return (
        {"type": "user", "uuid": f"{key}-u", "parentUuid": after, "promptId": prompt},
        {"type": "attachment", "uuid": f"{key}-t", "parentUuid": f"{key}-u"},
        answer(key) | {"uuid": key, "parentUuid": f"{key}-t"},
    )


def test_the_calls_and_errors_of_another_process_in_the_same_transcript_are_left_out(session):
    one = session()
    subagent = one.path.with_suffix("") / "subagents/agent-a.jsonl"
    one.hook("SessionStart", source="startup")
    one.hook("UserPromptSubmit", prompt_id="interrupted")
    one.write(*turn("interrupted", "m1"), answer("late") | {"uuid": "late", "parentUuid": "before-the-start"})
    one.hook("UserPromptSubmit", prompt_id="mine")
    one.write(*turn("mine", "m2", "m1"), *turn("theirs", "x1", "m2"))
    one.write(*turn("mine", "m3"), path=subagent)
    one.write(*turn("theirs", "x2"), path=subagent.with_stem("agent-b"))
    one.hook("Stop", prompt_id="mine")
    assert one.used() == ({"big": (3, 15)}, True)

    one.write(*turn("a-local-command", "m4", "m3"), path=subagent)
    *asked, error = turn("theirs", "x3", "x1")
    one.write(*asked, error | answer("x3", model="<synthetic>") | {"isApiErrorMessage": True}, totals(big=40))
    one.hook("SessionEnd", prompt_id="mine", reason="other")
    assert one.used() == ({"big": (4, 20)}, True)
    assert verdict(one.daemon.record("s")).summary.usage.at_least
    assert "api_error" not in one.daemon.record("s").read_text()


def test_two_processes_that_resume_at_the_same_size_have_counts_of_their_own(folder, monkeypatch):
    (path := folder / "s.jsonl").write_text("{}\n")

    def usage(pid, name):
        monkeypatch.setenv("CLAUDE_PID", pid)
        event = {"session_id": "s", "transcript_path": str(path), "hook_event_name": name, "prompt_id": pid}
        found = (transcript := RuntimeTranscript(event, str(folder / pid))).usage()
        transcript.save()
        return found

    usage("101", "SessionStart"), usage("202", "SessionStart")
    with path.open("a") as file:
        file.writelines(json.dumps(row) + "\n" for row in (*turn("101", "m1"), *turn("202", "m2")))
    totals = TranscriptTotals()
    assert [totals.add(usage(pid, "Stop"))["big"]["calls"] for pid in ("101", "202")] == [1, 1]


def test_calls_of_a_prompt_that_no_hook_named_count_once_the_runtimes_totals_include_them(session):
    (one := session()).hook("SessionStart", source="startup")
    one.write(*turn("unnamed", "m1"), *turn("named", "m2", "m1"))
    one.hook("Stop", prompt_id="named")
    assert one.used() == ({"big": (1, 5)}, True)
    one.write(totals(big=30))
    one.hook("SessionEnd")
    assert one.used() == ({"big": (2, 30)}, True)
    assert not verdict(one.daemon.record("s")).summary.usage.at_least


@pytest.mark.parametrize("journal", [False, True])
def test_an_end_is_recorded_before_the_transcript_is_read_and_the_record_ends_as_usual(session, monkeypatch, journal):
    one = session()
    one.environment = {"HIVE_JOURNAL": str(one.path.parent / "journal")} if journal else {}
    one.start()
    one.write(answer("m1", model="claude-sonnet-4-5"))
    recorded, usage = [], RuntimeTranscript.usage
    monkeypatch.setattr(
        RuntimeTranscript, "usage", lambda self: recorded.append(one.daemon.events("s")[-2:]) or usage(self)
    )
    one.hook("Stop")
    assert "≥$" in recorderd("ls", one.daemon.records).stdout
    one.write(totals(**{"claude-sonnet-4-5": 1000}))
    one.hook("SessionEnd")
    assert recorded == [["Stop", "Seal"], ["SessionEnd", "Seal"]]
    carrier = names.JOURNAL_HEAD if journal else names.TOKEN_USAGE
    assert one.daemon.events("s")[-3:] == [carrier, "SessionEnd", "Seal"]
    summary = verdict(one.daemon.record("s")).summary
    assert (summary.closed, summary.anomalies()["closed_by_recorder"], summary.usage.at_least) == (True, 0, False)
    assert one.used() == ({"claude-sonnet-4-5": (1, 1000)}, True)
    if journal:
        asked = "journal", "costs", "--runs", "--json", "-d", one.path.parent / "journal"
        [run] = json.loads(recorderd(*asked).stdout)["runs"]
        assert (run["output_tokens"], run["cost_usd"]) == (1000, pytest.approx((10 * 3 + 1000 * 15) / 1e6))
        one.start("resume")  # and a turn that is never counted
        assert [run["cost_usd"] for run in json.loads(recorderd(*asked).stdout)["runs"]] == [None]


def test_a_transcript_that_is_missing_or_in_another_form_gives_unknown(session):
    forms = {
        "missing": lambda each: None,
        "pipe": lambda each: os.mkfifo(each.path),
        "text": lambda each: each.write("hello\n"),
        "renamed": lambda each: each.write(answer("m1"), answer("m2") | {"message": {"id": "m2", "model": "big"}}),
        "prose": lambda each: each.write(answer("m1", model="the plan is secret")),
    }
    for name, make in forms.items():
        (each := session(name)).start()
        make(each)
        each.hook("Stop")
        assert each.used() == ({}, False), name
        assert names.TOKEN_USAGE not in each.daemon.events(name)


def test_a_turn_that_was_killed_or_not_yet_read_leaves_the_tokens_incomplete(session, monkeypatch):
    slow = session()
    slow.start()
    slow.write(answer("m1"))
    with monkeypatch.context() as patched:
        patched.setattr(limits, "TRANSCRIPT_SECONDS", 0)
        slow.hook("Stop")
    assert slow.used() == ({}, False)
    slow.hook("Stop")
    assert slow.used() == ({"big": (1, 5)}, True)
    slow.hook("UserPromptSubmit")
    slow.write(answer("m2"))
    slow.start("resume")
    slow.write(answer("m3"))
    slow.hook("Stop")
    assert slow.used() == ({"big": (2, 10)}, False)


def test_a_tool_call_carries_no_totals_and_the_daemon_takes_no_prose_for_them(session):
    (one := session()).write(answer("m1"))
    one.hook("PreToolUse", "PostToolUse", tool_name="Read", tool_input={})
    assert names.USAGE not in one.daemon.record("s").read_text()
    assert not one.daemon.ask(message("Stop", usage="0 the plan is secret"))["ok"]
