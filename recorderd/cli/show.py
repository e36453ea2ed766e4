"""`recorderd show`."""

import json
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

import click

from recorderd.audit import Demands, check_record
from recorderd.audit.collection.live_placement import LivePlacement
from recorderd.audit.collection.placement import Placed, Placement, boundary_of
from recorderd.audit.disclosure.document import Disclosure, fingerprint_keys
from recorderd.audit.disclosure.values import ProofStatus, ShownValue, ValuesFromDisclosures, ValuesFromJournal
from recorderd.audit.render import boundary_sentences, sentences
from recorderd.audit.verify.boundary_files import identity
from recorderd.audit.verify.follow import follow as follow_record
from recorderd.audit.verify.reading import first_line
from recorderd.audit.verify.storage import Storage
from recorderd.audit.verify.timeline import Step
from recorderd.cli import audit_output
from recorderd.cli.audit_options import checker_options, disclosures_option, record_and_journal
from recorderd.cli.options import fingerprint_key_option
from recorderd.cli.printing import say
from recorderd.datadir.record_names import is_boundary
from recorderd_format.errors import BadData
from recorderd_format.lines import format_time
from recorderd_format.text import printable

_PROOF_COLOURS = {ProofStatus.PROVEN: "cyan", ProofStatus.NOT_CHECKABLE: None, ProofStatus.MISMATCH: "red"}


@click.command()
@record_and_journal
@click.option("--follow", "-f", is_flag=True, help="Show new lines as they come, until the session is closed.")
@click.option("--outside", is_flag=True, help="Only the calls and observations outside the admission.")
@disclosures_option
@fingerprint_key_option
@checker_options
def show(
    record: str,
    storage: Storage,
    follow: bool,
    outside: bool,
    disclosures: tuple[Path, ...],
    journal: Path | None,
    fingerprint_key: Path | None,
    demands: Demands,
    data_dir: Path | None,
    as_json: bool,
) -> None:
    """Read one session as a timeline. RECORD is a file, or the start of a session's id. Exits 1 if a check fails."""
    if follow and journal:
        raise BadData("--journal reads the journal once, so it cannot go with --follow")
    if follow and not os.path.exists(record):
        raise BadData(f"{record} is in a pack or a store, where it does not grow: leave --follow out")
    sources: list[ValuesFromDisclosures | ValuesFromJournal]
    sources = [ValuesFromDisclosures(map(Disclosure.read, disclosures))] if disclosures else []
    if journal and isinstance(session := first_line(record, storage).get("session"), str):
        sources.append(
            ValuesFromJournal(journal, session, fingerprint_keys(record, fingerprint_key, data_dir, storage))
        )
    screen = _JsonOutput(follow) if as_json else _TextOutput(follow)

    placement = None if follow else Placement.of(record, storage)
    own, labels = identity(first_line(record, storage)) if (boundary := boundary_of(record, storage)) else ("", {})
    screen.of_boundary = is_boundary(own, labels)
    live = LivePlacement(record, own, boundary) if follow and boundary and not screen.of_boundary else None
    last_seq = 0

    def on_idle() -> None:
        for placed in live.new() if live else ():
            if placed.recorded.outside or not outside:
                screen.observation(placed, elsewhere=bool(placed.call and (outside or placed.call.seq != last_seq)))
        sys.stdout.flush()

    def on_step(step: Step) -> None:
        nonlocal last_seq
        last_seq = step.seq
        if live:
            live.add(step)
        values = [value for source in sources for value in source.values(step)]
        look_up = placement and (placement.in_line if screen.of_boundary else placement.after)
        found = (one for one in (look_up(own, step) if look_up else ()) if one.recorded.outside or not outside)
        first = next(found, None)
        holds_them = first and screen.of_boundary
        if (step.outside or not outside or (first and first.call)) and not holds_them:
            screen.step(step, values)
        for placed in chain([first], found) if first else ():
            screen.observation(placed)
        if follow:
            sys.stdout.flush()

    stopped_at = None
    if follow:
        with suppress(KeyboardInterrupt):
            stopped_at = follow_record(record, demands, on_step, on_idle)
    verdict = check_record(record, demands, storage=storage, on_step=None if follow else on_step)
    if placement:
        for placed in () if screen.of_boundary else placement.outside_elsewhere(own):
            screen.observation(placed, elsewhere=True)
        placement.close()
    if stopped_at and verdict.ok:
        verdict.failures.append(stopped_at)
    faults = [fault for source in sources for fault in source.faults()]
    if isinstance(screen, _JsonOutput):
        screen.end({**verdict.as_json(), "value_faults": faults})
    else:
        if verdict.boundary:
            audit_output.print_observed(verdict.boundary, outside=follow)
        audit_output.print_remarks(verdict)
        say()
        audit_output.print_headline(verdict)
        audit_output.print_failures(verdict.failures)
        for fault in faults:
            say(f"FAILED: {fault}", "red")
    sys.exit(1 if faults or not verdict.ok else 0)


class _JsonOutput:
    """The verdict's object with `steps` first; when following, each step on a line of its own before it."""

    of_boundary = False

    def __init__(self, follow: bool) -> None:
        self._follow = follow
        self._lead = '{"steps": ['

    def step(self, step: Step, values: Sequence[ShownValue]) -> None:
        self._write({**step.as_json(), "marks": sentences.marks(step), "values": [v._asdict() for v in values]})

    def observation(self, placed: Placed, *, elsewhere: bool = False) -> None:
        self._write({"event": "recorderd.Observation", **placed.as_json()})

    def _write(self, step: dict[str, Any]) -> None:
        text = json.dumps(step)
        sys.stdout.write(f"{text}\n" if self._follow else self._lead + text)
        self._lead = ", "

    def end(self, verdict: dict[str, Any]) -> None:
        lead = "{" if self._follow else f"{self._lead.removesuffix(', ')}], "
        sys.stdout.write(f"{lead}{json.dumps(verdict)[1:]}\n")


class _TextOutput:
    of_boundary = False

    def __init__(self, follow: bool) -> None:
        self._follow = follow
        self._coloured = sys.stdout.isatty()
        self._day = ""
        self._agent: tuple[str, str] | None = None

    def step(self, step: Step, values: Sequence[ShownValue]) -> None:
        day, time = format_time(step.at_ms)[:-1].split("T")
        if day != self._day:
            self._print(f"{'LINE':>6}  {day} UTC")
        if step.agent and step.agent != self._agent:
            self._print(f"{'':22}┌ subagent {step.agent[1]} {step.agent[0]}")
        self._day, self._agent = day, step.agent

        nest, marks = "│ " if step.agent else "", sentences.marks(step)
        what, details = nest + sentences.title(step), [f"[{mark}]" for mark in marks]
        if step.is_tool:
            took, result = step.took_ms, "asked" if self._follow and step.is_call else step.result
            what = f"{what:20} {result:10} {'' if took is None else sentences.duration(took):>8}"
            if step.outside:
                details.insert(0, f"OUTSIDE: {', '.join(sentences.outside_words(step.outside))}")
            details += sentences.inside_names(step)
        elif step.cause:
            what += f" ({step.cause})"
        plain = None if step.is_tool else "bright_black"
        colour = "yellow" if step.outside else "magenta" if marks and step.answers is None else plain
        self._print(f"{step.seq:6}  {time}  {what}  {'  '.join(details)}".rstrip(), colour)
        for value in values:
            self._print(f"{'':22}{nest}  {value.field} ({value.proof}): {value.text}", _PROOF_COLOURS[value.proof])

    def observation(self, placed: Placed, *, elsewhere: bool = False) -> None:
        seen, in_timeline = placed.as_json(), not (elsewhere or self.of_boundary)
        marks = boundary_sentences.place(placed, in_timeline=in_timeline) + [f"in {placed.session}"] * (
            elsewhere and not placed.call
        )
        lead = "  ↳ " if placed.call and in_timeline else "· "
        what = lead + "OUTSIDE: " * seen["outside"] + boundary_sentences.action(seen)
        text = f"{placed.seq if self.of_boundary else '':6}  {seen['t'][11:-1]}  {what}"
        self._print("  ".join([text, *(f"[{mark}]" for mark in marks)]), "yellow" if seen["outside"] else None)

    def _print(self, text: str, colour: str | None = None) -> None:
        text = printable(text)
        sys.stdout.write(f"{click.style(text, colour) if colour and self._coloured else text}\n")
