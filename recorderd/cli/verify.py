"""`recorderd verify`."""

import os
import sys
from pathlib import Path
from typing import Any

import click

from recorderd.audit import Demands
from recorderd.audit.collection.survey import Check, Outline, Totals, survey
from recorderd.audit.render import overview
from recorderd.audit.verify.failure import Kind
from recorderd.cli import checking
from recorderd.cli.audit_options import demand_options, gathered
from recorderd.cli.checking import COLOURS
from recorderd.cli.options import dir_option, json_option, span_options
from recorderd.cli.printing import print_json, say
from recorderd_format.spans import Span
from recorderd_format.text import counted

_KINDS = {
    Kind.CONTRADICTION: "with a contradiction",
    Kind.GAP: "with a gap",
    Kind.CLOCK: "with a clock fault",
    Kind.UNREADABLE: "unreadable",
    Kind.UNSUPPORTED: "unsupported",
}


@click.command()
@click.argument("named", nargs=-1, required=True, metavar="RECORD|DIR...")
@demand_options
@span_options
@dir_option
@json_option
def verify(named: tuple[str, ...], demands: Demands, span: Span, data_dir: Path | None, as_json: bool) -> None:
    """Check records: files, whole folders, or sessions by the start of their id.

    For a folder, --ask-witness also finds the sessions between --since and --until that the folder lacks.

    Exits 0 if all are intact, 3 if a call fell outside its admission, 1 if a check fails, 2 for a wrong call.
    """
    records, totals = gathered(named, demands, span, data_dir)
    folders = any(map(os.path.isdir, named))

    def look(check: Check) -> tuple[Outline, Any]:
        verdict = check()
        return Outline.of(verdict), verdict.as_json() if as_json else None if folders else verdict

    results, notable = survey(records, demands, look), []
    bar = folders and not (as_json and sys.stdout.isatty())
    for outline, whole in checking.with_progress(results, len(records)) if bar else results:
        totals.add(outline)
        if as_json:
            print_json(whole)
        elif not folders:
            checking.print_verdict(whole)
            if totals.records < len(records):
                say()
        elif outline.exit_code:
            notable.append(outline)
    if folders:
        if as_json:
            print_json({**totals.as_json(), "not_checked": list(overview.not_checked(totals, demands, span))})
        else:
            _print_totals(totals, notable, demands, span)
    else:
        checking.print_missing(totals, err=as_json)
    sys.exit(totals.exit_code)


def _print_totals(totals: Totals, notable: list[Outline], demands: Demands, span: Span) -> None:
    for outline in notable:
        if not outline.kind:
            say(f"{outline.file}: {counted(outline.counts['calls_outside'], 'call')} outside the admission", "yellow")
    checking.print_failed(notable)
    checking.print_missing(totals)
    if notable or totals.exit_code:
        say()
    counts = totals.counts
    size = (
        f"{counted(totals.records, 'record')}, {counted(counts['lines'], 'line')}, {counted(counts['calls'], 'call')}"
    )
    say(f"{'FAILED' if totals.exit_code == 1 else 'INTACT'}: {size}", COLOURS[totals.exit_code])
    say(f"  {totals.intact:,} intact, {totals.with_outside:,} of them with calls outside the admission")
    for kind, text in _KINDS.items():
        if totals.kinds[kind] or kind in (Kind.CONTRADICTION, Kind.GAP):
            say(f"  {totals.kinds[kind]:,} {text}")
    if totals.forks:
        say(f"  {len(totals.forks):,} contradicted by another record")
    if totals.missing or (demands.ask_witness and not totals.unanswered):
        say(f"  {len(totals.missing):,} missing")
    checking.print_section("Notes", overview.notes(totals))
    checking.print_section("Not checked", overview.not_checked(totals, demands, span))
    checking.print_section("Warning", totals.warnings, "yellow")
