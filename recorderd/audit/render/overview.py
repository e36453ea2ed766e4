"""Many verdicts in sentences: what `sentences` says of each record, counted."""

import os
from collections import Counter
from collections.abc import Iterator
from itertools import islice

from recorderd.audit.collection.totals import Totals
from recorderd.audit.render import sentences
from recorderd.audit.verify.demands import Demands
from recorderd.audit.verify.failure import FailureKind
from recorderd_format import limits
from recorderd_format.observations import COVERAGE
from recorderd_format.spans import Span
from recorderd_format.text import counted, some

_NOTES = {
    "lost_events": ("event", "lost"),
    "partial_events": ("event", "recorded only in part"),
    "late_events": ("event", "delivered late"),
    "late_while_up": ("event", sentences.LATE_WHILE_UP),
    "unchecked_calls": ("call", sentences.UNCHECKED),
    "outcomes_without_call": ("outcome", sentences.WITHOUT_CALL),
    "inputs_changed": ("input", sentences.INPUT_CHANGED),
    "other_inputs": ("call", "reported with another input than the model issued"),
    "torn_tails": ("torn tail", "set aside"),
    "clock_steps": ("step", "back of the recorder's clock"),
    "closed_by_recorder": ("session", "closed by the recorder"),
    "nothing_sent": ("sandbox session", "without any event: the hook may never have run"),
    "unobserved": ("session", "not observed, although the policy asks for it"),
    "not_closed": ("record", "not closed"),
    "not_witnessed": ("record", "not witnessed to the end"),
    "keys_in_reach": ("record", "where the agent may have been able to read the keys"),
}
_KINDS = {
    FailureKind.CONTRADICTION: "with a contradiction",
    FailureKind.GAP: "with a gap",
    FailureKind.CLOCK: "with a clock fault",
    FailureKind.UNREADABLE: "unreadable",
    FailureKind.UNSUPPORTED: "unsupported",
}


def headline(totals: Totals) -> str:
    counts, least = totals.counts, sentences.at_least(totals.counts["lost_events"])
    state = "FAILED" if totals.exit_code == 1 else "INTACT"
    size = f"{counted(counts['lines'], 'line')}, {least}{counted(counts['calls'], 'call')}"
    unclosed = f"; {counts['not_closed']:,} NOT CLOSED" if counts["not_closed"] else ""
    return f"{state}: {counted(totals.records, 'record')}, {size}{unclosed}"


def figures(totals: Totals, demands: Demands) -> Iterator[str]:
    counts, least = totals.counts, sentences.at_least(totals.counts["lost_events"])
    what = "calls or observations" if counts["boundary_records"] else "calls"
    intact = "intact, taken one by one" if totals.forks else "intact"
    yield f"{totals.intact:,} {intact}, {least}{totals.with_outside:,} of them with {what} outside the admission"
    if boundaries := counts["boundary_records"]:
        seen = f"{counted(counts['observations'], 'observation')}, {counts['observations_outside']:,} outside"
        yield f"{counted(boundaries, 'boundary record')}: {seen}"
    if counts["gateways"]:
        issued = f"{counted(counts['issued_calls'], 'call')} passed a gateway"
        yield f"{issued}: {counts['reported_calls']:,} reported, {counts['unreported_calls']:,} ran unreported"
    for kind, text in _KINDS.items():
        if totals.kinds[kind] or kind in (FailureKind.CONTRADICTION, FailureKind.GAP):
            yield f"{totals.kinds[kind]:,} {text}"
    if totals.forks:
        yield f"{len(totals.forks):,} contradicted by another record"
    if totals.missing or (demands.ask_witness and not totals.unanswered):
        later = len(totals.completeness.successors)
        yield f"{len(totals.missing):,} missing" + f", with {counted(later, 'successor key')} asked about" * bool(later)
    for url, others in totals.completeness.under_other_keys.items():
        if others is not None:
            yield f"{others:,} seen under other keys by {url}"
    if totals.survey.unread:
        yield f"{len(totals.survey.unread):,} not read, that may hold records"


def notes(totals: Totals) -> Iterator[str]:
    counts = totals.counts
    return (f"{counted(counts[name], noun)} {what}." for name, (noun, what) in _NOTES.items() if counts[name])


def unpinned(totals: Totals, demands: Demands) -> Iterator[str]:
    if not demands.keys:
        yield "Whose records these are: no key was pinned (--key), and anyone can make one."
    if totals.counts["with_statements"] and not demands.witness_keys:
        yield sentences.UNPINNED_WITNESSES


def missing(totals: Totals) -> Iterator[str]:
    sessions = iter(totals.missing)
    yield from map(sentences.missing, islice(sessions, limits.SHOWN_PROBLEMS))
    if rest := Counter(session.get("recorder_key") for session in sessions):
        parts = [
            f"{count:,} under the key {key}" if key else f"{count:,} by their files" for key, count in rest.items()
        ]
        yield f"{rest.total():,} more, which --json lists: {some(parts, len(parts))}"


def unread(totals: Totals) -> Iterator[str]:
    yield from (f"{file} {why}" for file, why in islice(totals.survey.unread.items(), limits.SHOWN_PROBLEMS))
    if (more := len(totals.survey.unread) - limits.SHOWN_PROBLEMS) > 0:
        yield f"{more:,} more, which --json lists"


def passed_over(totals: Totals) -> Iterator[str]:
    if others := totals.survey.others:
        yield f"{counted(len(others), 'file')} that did not look like a record: {some(others, len(others), 4)}."
    if own := [os.path.basename(path.rstrip("/")) for path in totals.survey.own]:
        yield f"The recorder's own parts of the data folder: {some(own, len(own), 16)}."


def other_keys(totals: Totals) -> Iterator[str]:
    for url, count in totals.completeness.under_other_keys.items():
        if count is None:
            yield f"Sessions under a rotated key, or any other: the witness {url} keeps no successions. Upgrade it."
        elif count:
            yield f"{counted(count, 'session')} that the witness {url} saw under keys that follow no pinned one."


def unlisted(demands: Demands) -> Iterator[str]:
    """For a command that asked the witnesses about its records alone."""
    if demands.ask_witness:
        yield "Whether other records were withheld: that takes `recorderd verify` on a folder."


def completeness(totals: Totals, demands: Demands, span: Span) -> Iterator[str]:
    if not demands.ask_witness or totals.unanswered:
        yield "Whether a record was withheld, or cut short and closed again: that takes --ask-witness."
    else:
        if unknown := totals.counts["not_remembered"]:
            which = f"no witness that was asked remembers the end of {counted(unknown, 'record')}"
            yield f"Whether records were withheld or cut short without the witness's knowledge: {which}."
        yield from other_keys(totals)
        other = "outside --since and --until, or " if span != (None, None) else ""
        yield f"Sessions {other}of which no asked witness was told."
    yield from passed_over(totals)
    if absent := totals.absent_predecessors:
        yield f"How {counted(absent, 'session')} began: a successor record is here without the record that it follows."


def not_checked(totals: Totals, demands: Demands, span: Span) -> Iterator[str]:
    yield from unpinned(totals, demands)
    if not demands.strict:
        yield "Whether the key's holder rewrote a record (--strict)."
    if demands.outages:
        outages = " and the ".join(map(str, demands.outages))
        records = counted(totals.counts["excused_by_outage"], "record")
        yield f"When, within the accepted {outages}, lines were written: {records} would be late otherwise."
    yield from completeness(totals, demands, span)
    if without := totals.counts["without_admission"]:
        yield f"What the calls touched in {counted(without, 'record')} without an admission."
    if without < totals.records:
        if demands.admission is None:
            yield "Whether the admissions are the policies that you expect (--admission)."
        yield from _not_observed(totals)


def _not_observed(totals: Totals) -> Iterator[str]:
    counts = totals.counts
    if counts["without_admission"] + counts["observed"] + counts["boundary_records"] < totals.records:
        yield sentences.SHELL_CALLS
    for kind in COVERAGE:
        if uncovered := counts[f"{kind}_uncovered"]:
            yield f"Which {kind} were used in {counted(uncovered, 'session')}: no sensor covered them."
    if lacking := counts["gateways"] - counts["gateways_complete"]:
        yield f"Whether hooks reported every call at {counted(lacking, 'gateway')}: each verdict says why."
    if counts["with_unrecorded_lists"]:
        yield "What was used within the policies' unrecorded lists, which the verdict on each session shows."
