"""A report keeps its steps and names out of memory, and says what it would say with all of them at hand."""

import math
from functools import partial

import pytest

from recorderd.audit import check_record
from recorderd.audit.collection.stored_steps import StoredSteps
from recorderd.audit.packs.scratch import Scratch
from recorderd.audit.render import touched_names
from recorderd_format import names
from tests.support.forger import POLICY, Forger

LATE = {names.LATE: True}


def steps_in(record, **options):
    check_record(record, on_step=(steps := []).append, **options)
    return steps


def test_stored_steps_join_outcomes_to_their_calls_at_any_distance(folder):
    forger = Forger().ask("Agent", use_id="slow", input=1).call("Bash", use_id="echoed", input=2)
    forger.add(names.POST_TOOL_USE, tool={"name": "Edit", "use_id": "spooled"}, values={"input": 3})
    for _ in range(300):
        forger.call()
    forger.add(names.POST_TOOL_USE, tool={"name": "Agent", "use_id": "slow"}, values={"input": 1})
    echoed = {"tool": {"name": "Bash", "use_id": "echoed"}, "values": {"input": 2}, "labels": LATE}
    forger.add(names.POST_TOOL_USE_FAILURE, **echoed).ask("Edit", use_id="spooled", input=3, labels=LATE)
    record = forger.close().save(folder)

    stored, scratch = StoredSteps(), Scratch()
    check_record(record, on_step=partial(stored.add, scratch), hold=0)
    found, whole = (
        [(step.seq, step.result, step.outcome and step.outcome.seq) for step in steps]
        for steps in (stored.read(scratch), steps_in(record, hold=math.inf))
    )
    assert found == whole and len(stored) == len(whole) < len(steps_in(record, hold=0))
    assert found[2:4] == [(2, "completed", 606), (3, "failed", 4)] and (608, "completed", 5) in found


@pytest.mark.parametrize("in_memory", [3, 1000])
def test_touched_names_are_those_outside_and_then_the_most_frequent(folder, monkeypatch, in_memory):
    monkeypatch.setattr(touched_names, "_IN_MEMORY", in_memory)
    forger, touched = Forger(), touched_names.TouchedNames()
    paths = [f"f{number}\ud800" for number in range(30) for _ in range(1 + (number == 20))]
    paths.insert(10, "/etc/passwd")
    for path in paths:
        forger.ask(paths=[path])
    for step in steps_in(forger.save(folder))[2:]:
        touched.add(step)
    (row,) = (row for row in touched.finish(POLICY) if row.kind == "paths")
    once = [(f"f{number}\ud800", 1, False) for number in range(23) if number != 20]
    assert (row.names, row.more) == ([("/etc/passwd", 1, True), ("f20\ud800", 2, False), *once], 7)
