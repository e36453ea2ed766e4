"""`recorderd verify`."""

import sys
from collections import Counter
from typing import Any

import click

from recorderd.audit import Demands
from recorderd.audit.collection.discovery import Within
from recorderd.audit.collection.totals import BriefVerdict, Totals
from recorderd.audit.collection.verifier import RecordCheck, verify_each
from recorderd.audit.render import overview
from recorderd.audit.render.sentences import at_least, outside_counts, with_remarks
from recorderd.cli import audit_output
from recorderd.cli.audit_options import demand_options, records_to_check, within_option
from recorderd.cli.audit_output import COLOURS
from recorderd.cli.options import json_option, span_options
from recorderd.cli.printing import print_json, say
from recorderd_format.progress import with_progress
from recorderd_format.spans import Span


@click.command()
@click.argument("named", nargs=-1, required=True, metavar="RECORD|DIR...")
@demand_options
@span_options
@click.option("--cluster", metavar="ADDRESS", help="Check the packs on the workers of this Dask scheduler.")
@within_option
@json_option
def verify(
    named: tuple[str, ...], demands: Demands, span: Span, cluster: str | None, data_dir: Within, as_json: bool
) -> None:
    """Check records: files, whole folders, ZIP packs, stores by URL, or sessions by the start of their id or `last`.

    For a folder, --ask-witness also finds the sessions between --since and --until that the folder lacks.

    Exits 0 if all are intact, 3 if a call or an observation fell outside its admission, 1 if a check fails, 2 for a
    wrong call. A session's boundary record is checked with it.
    """
    records, totals = records_to_check(named, demands, span, data_dir)
    folders = bool(totals.survey.folders)

    def extract(check: RecordCheck) -> tuple[BriefVerdict, Any]:
        verdict = check() if folders and not as_json else with_remarks(check(), demands)
        return BriefVerdict.of(verdict), verdict.as_json() if as_json else None if folders else verdict

    if cluster is None:
        results = verify_each(records, demands, extract, totals.survey.storage)
    else:
        from recorderd.audit.collection.cluster import verify_on_cluster

        results = verify_on_cluster(cluster, totals.survey, demands, extract)
    outside = []
    for brief, whole in with_progress(results, len(records)):
        totals.add(brief)
        if as_json:
            print_json(whole)
        elif not folders:
            audit_output.print_verdict(whole)
            if totals.records < len(records):
                say()
        elif brief.exit_code == 3 and not brief.annex:
            outside.append(brief)
    if folders:
        if as_json:
            print_json({**totals.as_json(), "not_checked": list(overview.not_checked(totals, demands, span))})
        else:
            _print_totals(totals, outside, demands, span)
    else:
        audit_output.print_missing(totals, err=as_json)
        audit_output.print_not_checked(overview.unlisted(demands))
    sys.exit(totals.exit_code)


def _print_totals(totals: Totals, outside: list[BriefVerdict], demands: Demands, span: Span) -> None:
    for brief in outside:
        least = at_least(brief.counts["lost_events"])
        seen = Counter(brief.observed[1] if brief.observed else {})
        found = outside_counts(brief.counts["calls_outside"], seen["observations_outside"], seen["unreported_calls"])
        say(f"{brief.file}: {least}{found} outside the admission", "yellow")
    audit_output.print_problems(totals)
    if outside or totals.exit_code:
        say()
    say(overview.headline(totals), COLOURS[totals.exit_code or 3 * bool(totals.counts["not_closed"])])
    for line in overview.figures(totals, demands):
        say(f"  {line}")
    audit_output.print_section("Notes", overview.notes(totals))
    audit_output.print_section("Not checked", overview.not_checked(totals, demands, span))
    audit_output.print_section("Warning", totals.warnings, "yellow")
