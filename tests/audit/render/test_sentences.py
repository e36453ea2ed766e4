"""What every verdict states of how its record came to be."""

import pytest

from recorderd.audit import check_record
from recorderd_format import limits, names
from tests.support.forger import Forger

FOLLOWING = {names.SUCCESSOR: "keys", names.FOLLOWS: "s0", names.FOLLOWS_COUNT: 9}
TORN = {names.TORN_FILE: "record", names.TORN_BYTES: 40}
MISHAPS = {
    "7 events lost": ("lost_events", 7, lambda: Forger().add(names.LOST_EVENTS, labels={names.LOST: 7})),
    "1 event recorded only in part": ("partial_events", 1, lambda: Forger().add("Stop", labels={names.PARTIAL: True})),
    "2 events delivered late": ("late_events", 2, lambda: Forger().call(labels={names.LATE: True})),
    "1 torn tail": ("torn_tails", 1, lambda: Forger().add(names.TORN_TAIL, labels=TORN)),
    "recorder closed the session": ("closed_by_recorder", 1, lambda: Forger().close(labels={names.CLOSED_BY: "run"})),
    "other keys. It follows 9 lines of s0": ("successor", "keys", lambda: Forger(labels=FOLLOWING)),
    "1 step back": ("clock_steps", 1, lambda: Forger().add("Stop", after_ms=-9000, labels={names.CLOCK_BACK_MS: 9000})),
    "policy could not be read": ("bad_policy", True, lambda: Forger(labels={names.BAD_POLICY: True})),
    "agent's own user": ("mode", "plugin", lambda: Forger(labels={names.MODE: names.MODE_PLUGIN})),
    "under another user": ("mode", "service", Forger),
    "sent no event": ("tool_calls_asked", 0, lambda: Forger().add(names.NOTHING_SENT)),
}


@pytest.mark.parametrize("sentence", MISHAPS)
def test_a_mishap_is_stated_and_fails_no_gate(sentence, folder, cli, verify):
    field, value, make = MISHAPS[sentence]
    record = make().save(folder)
    assert verify(record)["summary"][field] == value
    for command in ("verify", "show"):
        done = cli(command, record)
        assert done.exit_code == 0 and sentence in done.output


def test_reserved_entries_are_shown_in_words(folder, cli):
    done = cli("verify", Forger().ask(paths=[names.PARTIAL_PATH], hosts=[names.MALFORMED_NAME]).save(folder))
    assert done.exit_code == 3 and "(malformed name), (call recorded in part)" in done.output


def test_calls_without_an_id_pair_by_tool_and_input_in_order(folder):
    forger = Forger().ask(use_id=None, input="a").ask(use_id=None, input="b").ask(use_id=None, input="b")
    summary = check_record(forger.answer().save(folder)).summary
    assert [call["seq"] for call in summary.without_outcome.first] == [2, 4]


def test_an_outcome_finds_its_call_however_much_lies_between(folder):
    forger = Forger().ask("Agent", use_id="long")
    for _ in range(900):
        forger.call()
    record, steps = forger.answer(tool={"name": "Agent", "use_id": "long"}).save(folder), []
    summary = check_record(record, on_step=steps.append, hold=10_000).summary
    assert (summary.without_outcome.count, summary.without_call.count, summary.completed) == (0, 0, 901)
    assert [step.seq for step in steps] == [0, 1, 2, *range(3, 1803, 2), 1803]
    assert steps[-1].answers == 2


def test_past_the_limits_calls_are_still_counted(folder, monkeypatch, cli):
    monkeypatch.setattr(limits, "LISTED", 3)
    monkeypatch.setattr(limits, "OPEN_CALL_BYTES", 2000)
    forger = Forger()
    for _ in range(20):
        forger.ask("Curl")
    output = cli("verify", forger.save(folder)).output
    assert "20 without outcome" in output and "20 calls outside" in output and "and 17 more, which" in output
