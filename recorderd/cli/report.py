"""`recorderd report`."""

import sys
from collections.abc import Container
from contextlib import closing
from functools import partial
from itertools import chain
from pathlib import Path

import click
from msgspec.structs import replace

from recorderd.audit import Demands, Verdict
from recorderd.audit.collection.discovery import Within
from recorderd.audit.collection.placement import Placement
from recorderd.audit.collection.stored_steps import StoredSteps
from recorderd.audit.collection.survey import Survey
from recorderd.audit.collection.totals import BriefVerdict
from recorderd.audit.collection.verifier import RecordCheck, verify_each
from recorderd.audit.disclosure.document import Disclosure
from recorderd.audit.disclosure.values import ValuesFromDisclosures
from recorderd.audit.packs.scratch import Scratch
from recorderd.audit.render import overview
from recorderd.audit.render.record_section import RecordSection
from recorderd.audit.render.report import Report
from recorderd.audit.render.sentences import with_remarks
from recorderd.audit.transcript.transcript import find_journal
from recorderd.audit.verify.related_files import beside
from recorderd.audit.verify.storage import Storage
from recorderd.audit.verify.timeline import Step
from recorderd.cli import audit_output
from recorderd.cli.audit_options import (
    data_folder_in,
    demand_options,
    disclosures_option,
    journal_folder,
    records_to_check,
    repeat_command,
    within_option,
)
from recorderd.cli.options import PathType, fingerprint_key_option, journal_option, json_option, span_options
from recorderd.cli.printing import print_json, say, warn
from recorderd_format import names
from recorderd_format.errors import BadData
from recorderd_format.local_time import local_time
from recorderd_format.progress import with_progress
from recorderd_format.spans import Span
from recorderd_format.text import counted

_KEPT = 8


@click.command()
@click.argument("named", nargs=-1, metavar="RECORD|DIR...")
@click.option("-o", "--output", required=True, type=PathType(), metavar="FILE", help="The page.")
@journal_option("named", "Add each session's transcript, with its content, from the journal in")
@fingerprint_key_option
@disclosures_option
@demand_options
@span_options
@within_option
@json_option
def report(
    named: tuple[str, ...],
    output: Path,
    journal: str | None,
    fingerprint_key: Path | None,
    disclosures: tuple[Path, ...],
    demands: Demands,
    span: Span,
    data_dir: Within,
    as_json: bool,
) -> None:
    """Write one HTML page that needs no network. Exits 1 if a check fails; the page then shows the failure."""
    if not named:
        raise click.UsageError("Missing argument 'RECORD|DIR...'.")
    journals, without_journal, why_not = journal_folder(journal, data_folder_in(data_dir)), 0, None
    selects = span != (None, None) and not demands.ask_witness  # a witness's list is held against every record
    records, totals = records_to_check(named, demands, (None, None) if selects else span, data_dir)
    selection = ""
    if selects:
        records, selection = _within(span, totals.survey, demands, data_dir)
    disclosed, scratch = ValuesFromDisclosures(map(Disclosure.read, disclosures)), Scratch()
    page = click.get_current_context().with_resource(closing(Report(totals, demands, scratch)))
    listed, storage = set(records), totals.survey.storage
    placements: dict[str, Placement] = {}  # the latest few, since the sessions of one run share theirs
    for verdict, steps in with_progress(verify_each(records, demands, partial(_whole, scratch), storage), len(records)):
        values = (
            {step.seq: found for step in steps.read(scratch) if (found := disclosed.values(step))}
            if disclosures
            else {}
        )
        totals.add(brief := BriefVerdict.of(verdict))
        if brief.annex and verdict.ok and _has_a_session_among(verdict, listed, storage):
            continue
        placement = None
        if boundary := verdict.boundary and verdict.boundary.files[:1]:
            if len(placements) > _KEPT:
                placements.pop(next(iter(placements))).close()
            placement = placements.get(boundary[0]) or Placement.of(verdict.file, storage)
            placements |= {boundary[0]: placement} if placement else {}
        content = None
        if journals and steps and not verdict.is_boundary:
            try:
                content = find_journal(verdict, journals, fingerprint_key, data_folder_in(data_dir), storage)
            except BadData as error:
                without_journal, why_not = without_journal + 1, why_not or error
        section = RecordSection(with_remarks(verdict, demands), steps.read(scratch), len(steps), values, placement)
        page.add(section, steps, content)
    if why_not and not page.with_content:
        raise why_not
    faults = disclosed.faults() + page.complete()
    command = repeat_command([*totals.survey.folders, *totals.survey.singly])
    unlisted = [] if totals.survey.folders else list(overview.unlisted(demands))
    unknown = list(overview.completeness(totals, demands, span)) if totals.survey.folders else unlisted
    mode = 0o600 if page.with_content else 0o644
    audit_output.write_output(output, page.render(faults, unknown, command, selection), mode)

    failed = totals.exit_code == 1 or bool(faults)
    if as_json:
        verdicts = {"ok": not failed, "exit_code": int(failed), "value_faults": faults, "selection": selection or None}
        print_json({"output": str(output), **totals.as_json(), **verdicts})
    else:
        audit_output.print_problems(totals)
        audit_output.print_not_checked([*unlisted, *overview.other_keys(totals), *overview.passed_over(totals)])
        for fault in faults:
            say(f"FAILED: {fault}", "red")
        say(f"Wrote {output}: {counted(totals.records, 'record')}, {totals.intact:,} intact.")
        if selection:
            say(selection)
        if page.with_content:
            say("It holds content from the journal, and only you can read it.")
    if without_journal:
        warn(f"no transcript for {counted(without_journal, 'record')}: {why_not}")
    warn(*totals.warnings)
    sys.exit(int(failed))


def _within(span: Span, survey: Survey, demands: Demands, data_dir: Within) -> tuple[list[str], str]:
    """The records for a report of that time, and a sentence that says so."""
    from recorderd.cli.selection import select
    from recorderd.fleet.index.filters import SessionFilter

    found = select(survey, SessionFilter(span), demands, data_dir)
    ends = zip(("from", "until"), span, strict=True)
    when = " ".join(f"{word} {local_time(at_ms)}" for word, at_ms in ends if at_ms is not None)
    if not (records := [*dict.fromkeys(chain(*found))]):
        raise BadData(f"no session was active {when}, so no report was written")
    return records, (
        f"Only the sessions that were active {when} are here, by the times that their records state, "
        "and any other record that fails or contradicts one of them."
    )


def _whole(scratch: Scratch, check: RecordCheck) -> tuple[Verdict, StoredSteps]:
    steps = StoredSteps()

    def keep(step: Step) -> None:
        if step.is_call and names.AT_MS in (step.labels or ()):  # observations, which `Placement` holds on disk
            step = replace(step, labels=None, touched=None, outside=None)
        steps.add(scratch, step)

    return check(on_step=keep), steps


def _has_a_session_among(verdict: Verdict, records: Container[str], storage: Storage) -> bool:
    return any(
        beside(verdict.file, name, storage) in records
        for name in (verdict.boundary.sessions if verdict.boundary else ())
    )
