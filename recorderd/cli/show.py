"""`recorderd show`."""

import json
import os
import sys
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import click

from recorderd.audit import Demands, check_record
from recorderd.audit.collection.discovery import whole_session
from recorderd.audit.collection.live_placement import LivePlacement
from recorderd.audit.collection.placement import Placed, Placement, boundary_of
from recorderd.audit.disclosure.document import Disclosure, fingerprint_keys
from recorderd.audit.disclosure.values import ShownValue, ValuesFromDisclosures, ValuesFromJournal
from recorderd.audit.render import sentences
from recorderd.audit.transcript.housekeeping import is_housekeeping
from recorderd.audit.transcript.transcript import Transcript, find_journal
from recorderd.audit.verify.follow import follow as follow_record
from recorderd.audit.verify.reading import first_line
from recorderd.audit.verify.related_files import identity
from recorderd.audit.verify.storage import Storage
from recorderd.audit.verify.timeline import Step
from recorderd.cli import audit_output
from recorderd.cli.audit_options import checker_options, disclosures_option, record_and_journal
from recorderd.cli.options import fingerprint_key_option
from recorderd.cli.printing import say
from recorderd.cli.show_text import TimelineText, TranscriptText
from recorderd.datadir.record_names import is_boundary
from recorderd_format import names
from recorderd_format.errors import BadData
from recorderd_format.text import counted

_VOUCHERS = (names.JOURNAL_HEAD, names.JOURNAL_FORK, names.JOURNAL_SNAPSHOT, names.JOURNAL_COMMIT)


@click.command()
@record_and_journal
@click.option("--follow", "-f", is_flag=True, help="Show new lines as they come, until the session is closed.")
@click.option("--outside", is_flag=True, help="Only the calls and observations outside the admission.")
@click.option(
    "--all",
    "every",
    is_flag=True,
    help="Also housekeeping events, such as seals, and the policy's unrecorded lists. --json always has them.",
)
@click.option("--full", is_flag=True, help="With --journal: every value whole, every field and every observation.")
@disclosures_option
@fingerprint_key_option
@checker_options
def show(
    record: str,
    storage: Storage,
    follow: bool,
    outside: bool,
    every: bool,
    full: bool,
    disclosures: tuple[Path, ...],
    journal: Path | None,
    fingerprint_key: Path | None,
    demands: Demands,
    data_dir: Path | None,
    as_json: bool,
) -> None:
    """Read one session as a timeline, or with --journal as a transcript.

    RECORD is a file, or the start of a session's id. Exits 1 if a check fails.
    """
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
    screen = _JsonOutput(follow) if as_json else TimelineText(follow)

    placement = None if follow else Placement.of(record, storage)
    own, labels = identity(first_line(record, storage)) if (boundary := boundary_of(record, storage)) else ("", {})
    screen.of_boundary = is_boundary(own, labels)
    live = LivePlacement(record, own, boundary) if follow and boundary and not screen.of_boundary else None
    last_seq = left_out = 0
    as_transcript = bool(journal and not as_json and not screen.of_boundary and len(sources) > bool(disclosures))
    steps: list[Step] = []
    further: dict[int, list[ShownValue]] = {}

    def keep(step: Step) -> None:
        steps.append(step)
        *disclosed, journaled = (source.values(step) for source in sources)
        if found := [*chain(*disclosed), *(journaled if step.event in _VOUCHERS else ())]:
            further[step.seq] = found

    def on_idle() -> None:
        for placed in live.new() if live else ():
            if placed.recorded.outside or not outside:
                screen.observation(placed, elsewhere=bool(placed.call and (outside or placed.call.seq != last_seq)))
        sys.stdout.flush()

    def on_step(step: Step) -> None:
        nonlocal last_seq, left_out
        last_seq = step.seq
        if live:
            live.add(step)
        values = [value for source in sources for value in source.values(step)]
        look_up = placement and (placement.in_line if screen.of_boundary else placement.after)
        found = (one for one in (look_up(own, step) if look_up else ()) if one.recorded.outside or not outside)
        first = next(found, None)
        holds_them = first and screen.of_boundary
        if is_housekeeping(step) and not (every or as_json or values or outside):
            left_out += 1
        elif (step.outside or not outside or (first and first.call)) and not holds_them:
            screen.step(step, values)
        for placed in chain([first], found) if first else ():
            screen.observation(placed)
        if follow:
            sys.stdout.flush()

    stopped_at = None
    if follow:
        with suppress(KeyboardInterrupt):
            stopped_at = follow_record(record, demands, on_step, on_idle)
    verdict = check_record(
        record, demands, storage=storage, on_step=None if follow else keep if as_transcript else on_step
    )
    elsewhere = placement.outside_elsewhere(own) if placement and not screen.of_boundary else ()
    faults = [fault for source in sources for fault in source.faults()]
    if journal and as_transcript and steps:
        transcript = Transcript(
            verdict, steps, find_journal(verdict, journal, fingerprint_key, data_dir, storage), every=every
        )
        further = further if verdict.ok else {seq: [one.unproven() for one in found] for seq, found in further.items()}
        text = TranscriptText(further, outside=outside, full=full)
        text.transcript(transcript, partial(_observed, placement, own, steps), [*elsewhere])
        faults = faults or transcript.faults
    else:
        for placed in elsewhere:
            screen.observation(placed, elsewhere=True)
    if placement:
        placement.close()
    if stopped_at and verdict.ok:
        verdict.failures.append(stopped_at)
    if isinstance(screen, _JsonOutput):
        screen.end({**verdict.as_json(), "value_faults": faults})
    else:
        if left_out:
            say(f"{'':8}{counted(left_out, 'housekeeping event')} left out; --all shows every step", "bright_black")
        if verdict.boundary:
            audit_output.print_observed(verdict.boundary, outside=follow, whole_lists=every)
        audit_output.print_remarks(verdict)
        say()
        audit_output.print_headline(verdict)
        audit_output.print_failures(verdict.failures)
        for fault in faults:
            say(f"FAILED: {fault}", "red")
        if outside and not screen.of_boundary:
            _print_others(record, demands, storage, data_dir)
    sys.exit(1 if faults or not verdict.ok else 0)


def _print_others(record: str, demands: Demands, storage: Storage, data_dir: Path | None) -> None:
    """Or a clean record would pass for a clean session."""
    whole = whole_session([record], storage, data_dir)
    if whole.absent:
        say(whole.advice(), "yellow")
    for other in whole.records[1:]:
        if (verdict := check_record(other, demands, storage=storage)).exit_code:
            say("Another record of this session has findings, which `recorderd show FILE --outside` lists:")
            audit_output.print_headline(verdict)


def _observed(
    placement: Placement | None, session: str, steps: Sequence[Step], first: int, last: int
) -> Iterator[tuple[int, Placed]]:
    start, stop = (bisect_right(steps, seq, key=lambda step: step.seq) for seq in (first - 1, last))
    if placement:
        yield from ((step.seq, placed) for step in steps[start:stop] for placed in placement.after(session, step))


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
