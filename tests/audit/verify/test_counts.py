"""Each call counts once, with the right outcome, in whatever order its lines came."""

from itertools import permutations

import pytest

from recorderd.audit import check_record
from recorderd_format import names
from tests.support.forger import Forger

TOOL = {"name": "Bash", "use_id": "c"}
LATE = {"labels": {names.LATE: True}}


def counts(summary):
    return summary.asked, summary.completed, summary.failed, summary.without_call.count, summary.without_outcome.count


def test_three_failed_calls_under_managed_hooks_are_three_failed_calls(folder):
    forger, steps = Forger(), []
    for _ in range(3):
        forger.call("Bash", failed=True).answer()
    summary = check_record(forger.save(folder), on_step=steps.append).summary
    assert (counts(summary), summary.tools_completed) == ((3, 0, 3, 0, 0), {})
    assert [step.result for step in steps if step.is_tool] == ["failed"] * 3


@pytest.mark.parametrize("order", list(permutations(range(3))))
def test_a_call_its_failure_and_the_echo_are_one_failed_call_whichever_were_spooled(folder, order):
    forger = Forger()
    for place, which in enumerate(order):
        late = LATE if any(earlier > which for earlier in order[:place]) else {}
        if which:
            event = ("PostToolUseFailure", "PostToolUse")[which - 1]
            forger.add(event, tool=TOOL, values={"input": "x"}, **late)
        else:
            forger.ask("Bash", use_id="c", input="x", paths=["/etc/shadow"], **late)
    steps = []
    summary = check_record(forger.save(folder), on_step=steps.append).summary
    assert (counts(summary), summary.tools_completed) == ((1, 0, 1, 0, 0), {})
    assert [(call["ran"], call["failed"]) for call in summary.outside.first] == [(False, True)]
    assert {step.result for step in steps if step.is_tool} == {"failed"}


def test_a_late_call_is_shown_once_with_the_outcome_that_overtook_it(folder):
    forger, steps = Forger().add("PostToolUse", tool=TOOL), []
    for _ in range(900):
        forger.add("Notification")
    summary = check_record(forger.ask("Bash", use_id="c", **LATE).save(folder), on_step=steps.append).summary
    assert counts(summary) == (1, 1, 0, 0, 0)
    assert [(step.seq, step.outcome.seq) for step in steps if step.is_tool] == [(903, 2)]


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda: Forger().add("PostToolUse", tool=TOOL).ask("Bash", use_id="c"), (1, 1, 0, 1, 1)),
        (lambda: Forger().call(failed=True).answer().answer(), (1, 1, 1, 1, 0)),
        (lambda: Forger().call(failed=True).answer(values={"input": "another"}), (1, 1, 1, 1, 0)),
        (lambda: Forger().call().answer(failed=True), (1, 1, 1, 1, 0)),
        (lambda: Forger().call(failed=True).ask(use_id="call-2", input={"line": 2}).answer(), (2, 1, 1, 0, 0)),
    ],
    ids=["a live call after its outcome", "a second echo", "another input", "a live failure", "a retry under one id"],
)
def test_no_other_outcome_is_explained_away(folder, make, expected):
    assert counts(check_record(make().save(folder)).summary) == expected


@pytest.mark.parametrize(
    ("event", "tool"), [("preToolUse", None), ("BeforeTool", None), ("beforeShellExecution", None), ("Invoke", TOOL)]
)
def test_a_stored_call_under_an_unknown_event_name_does_not_pass_the_admission(folder, cli, verify, event, tool):
    record = Forger().add(event, tool=tool).close().save(folder)
    said = verify(record)
    assert (said["gates"]["ADMISSION"], said["summary"]["unchecked_calls"]) == ("NONE", 1)
    assert "1 call that could not be checked" in cli("verify", record).output


def test_events_that_are_only_about_a_call_are_no_calls(folder, verify):
    forger = Forger().add("PermissionRequest", tool=TOOL).add("PreCompact").add("PreviewFile").add("PostToolBatch")
    assert verify(forger.save(folder))["gates"]["ADMISSION"] == "PASS"
