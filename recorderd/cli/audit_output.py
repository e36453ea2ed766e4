"""How the auditor's commands print a verdict, and write their files."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import click

from recorderd.audit import Verdict
from recorderd.audit.collection.totals import Totals
from recorderd.audit.disclosure.document import Disclosure
from recorderd.audit.render import boundary_sentences, gateway_sentences, overview, sentences
from recorderd.audit.render.text_blocks import in_blocks
from recorderd.audit.verify.failure import Failure, Gate
from recorderd.audit.verify.observed import Observed
from recorderd.audit.verify.summary import Summary
from recorderd.cli.printing import say
from recorderd_durable import files
from recorderd_format.errors import BadData
from recorderd_format.local_time import local_time
from recorderd_format.names import PROOFS_SUFFIX, RECORD_SUFFIX
from recorderd_format.text import counted, some

COLOURS = {0: "green", 3: "yellow", 1: "red"}


def write_output(path: Path, chunks: Iterable[str], mode: int = 0o644) -> None:
    if path.exists() and (
        not path.is_file() or path.name.endswith((RECORD_SUFFIX, PROOFS_SUFFIX, ".key", ".pem", ".seed"))
    ):
        raise BadData(f"{path} is not a file to write over; choose another name")
    if not path.parent.is_dir():
        raise BadData(f"there is no folder {path.parent} to write {path.name} in")
    files.replace(path, in_blocks(chunks), mode)


def write_disclosure(path: Path, disclosure: Disclosure, key_is_shared: bool) -> None:
    if key_is_shared:
        raise BadData(
            "the value matches, but this record has one key for all its values, so whoever gets the disclosure"
            " can test guesses at every other. Nothing was written; --disclose-shared-key writes it anyway"
        )
    write_output(path, [disclosure.as_bytes().decode()], 0o600)


def print_failures(failures: Iterable[Failure], *, err: bool = False) -> None:
    for failure in failures:
        say(f"  {failure.gate} fails ({failure.kind}): {failure.why}.", "red", err=err)
        say(f"    {failure.next_step}", err=err)


def print_problems(totals: Totals, *, err: bool = False) -> None:
    for file, kind, failures in totals.failed:
        say(f"{file}: FAILED: {sentences.KINDS[kind]}", "red", err=err)
        print_failures(failures, err=err)
    print_missing(totals, err=err)


def print_missing(totals: Totals, *, err: bool = False) -> None:
    for what in overview.missing(totals):
        say(f"MISSING: {what}", "red", err=err)
    for what in overview.unread(totals):
        say(f"NOT READ: {what}", "red", err=err)
    for fork in totals.forks.items():
        say(f"FAILED: {sentences.forked(*fork)}", "red", err=err)
        say(f"    {sentences.AFTER_A_FORK}", err=err)
    for why in totals.unanswered:
        say(f"FAILED: no list of sessions: {why}", "red", err=err)


def print_not_checked(doubts: Iterable[str]) -> None:
    for doubt in doubts:
        say(f"Not checked: {doubt}", err=True)


def print_headline(verdict: Verdict) -> None:
    colour = "yellow" if verdict.ok and sentences.shortcomings(verdict) else COLOURS[verdict.exit_code]
    say(f"{verdict.file}: {sentences.headline(verdict)}", colour)


def print_verdict(verdict: Verdict) -> None:
    print_headline(verdict)
    print_failures(verdict.failures)
    say()
    for gate, state in verdict.gates.items():
        in_part = gate == Gate.KEY_PIN and state == "PASS" and not verdict.pinned
        remark = "one key throughout, and none was pinned" if in_part else verdict.skipped.get(gate, "")
        colour = {"PASS": "green" if verdict.ok else None, "FAIL": "red"}.get(state)
        click.echo(f"  {gate:13}{click.style(state, colour)}  {remark}".rstrip())
    if verdict.summary.last:
        print_section("What happened" if verdict.ok else "What the record claims", _what_happened(verdict))
    if not (verdict.is_boundary and verdict.boundary):
        print_section("Outside the admission", outside_calls(verdict), "yellow")
    if verdict.boundary:
        print_observed(verdict.boundary)
    print_remarks(verdict)


def print_observed(observed: Observed, *, outside: bool = True, whole_lists: bool = True) -> None:
    unrecorded = boundary_sentences.unrecorded if whole_lists else boundary_sentences.unrecorded_counts
    print_section("Observed outside the admission", boundary_sentences.outside(observed) if outside else (), "yellow")
    print_section("At the boundary", [*boundary_sentences.watched(observed), *unrecorded(observed)])
    if observed.gateway:
        print_section("Not reported as the model issued it", gateway_sentences.findings(observed.gateway), "yellow")
        print_section("At the gateway", gateway_sentences.passed(observed.gateway))


def print_remarks(verdict: Verdict) -> None:
    print_section("Notes", verdict.notes)
    print_section("Not checked", verdict.not_checked)
    print_section("Warning", verdict.warnings, "yellow")


def print_section(title: str, lines: Iterable[str], colour: str | None = None) -> None:
    for number, line in enumerate(lines):
        if not number:
            click.secho(f"\n{title}", bold=True)
        say(f"  {line}", colour)


def _what_happened(verdict: Verdict) -> Iterator[str]:
    summary = verdict.summary
    yield f"Session {summary.session}" + (f", model {summary.model}" if summary.model else "")
    if summary.last and summary.started_ms is not None:
        span = f"{local_time(summary.started_ms)} to {local_time(summary.last.at_ms)}"
        yield f"{span}: {counted(verdict.entries, 'line')}, {counted(summary.prompts, 'prompt')}"
    if labels := summary.own_labels:
        yield "Labels: " + ", ".join(sentences.label_words(labels))
    if not verdict.is_boundary:
        yield from _calls(summary)
    yield from gateway_sentences.tokens(summary.usage)
    for key, count in verdict.witnesses.counted.items():
        yield f"{counted(count, 'statement')} of the witness {key}"
    for signer, count in verdict.timestamps.counted.items():
        yield f"{counted(count, 'timestamp')} of {signer}"


def _calls(summary: Summary) -> Iterator[str]:
    unanswered = summary.without_outcome
    yield (
        f"{sentences.at_least(summary.lost).capitalize()}{counted(summary.asked, 'call')} asked: "
        f"{summary.completed:,} completed, {summary.failed:,} failed, {unanswered.count:,} without outcome"
    )
    if unanswered.count:
        calls = [f"line {call['seq']} {call['tool']}" for call in unanswered.first[:8]]
        yield f"Without outcome: {some(calls, unanswered.count)}"


def outside_calls(verdict: Verdict) -> Iterator[str]:
    outside = verdict.summary.outside
    for call in outside.first:
        result = "completed" if call["ran"] else "failed" if call["failed"] else "no outcome"
        yield f"line {call['seq']}  {call['tool']} ({result}): {', '.join(sentences.outside_words(call['outside']))}"
    if more := outside.count - len(outside.first):
        yield f"and {more:,} more, which `recorderd show --outside` lists"
