"""`recorderd export`."""

import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import click

from recorderd.audit import Demands
from recorderd.audit.collection.discovery import find_records
from recorderd.audit.collection.handover import hand_over
from recorderd.audit.collection.totals import Totals
from recorderd.audit.render import overview
from recorderd.audit.render.csv_export import calls_csv
from recorderd.cli import audit_output
from recorderd.cli.audit_options import checker_options
from recorderd.cli.options import PathType
from recorderd.cli.printing import print_json, say, warn
from recorderd_durable import files
from recorderd_format.errors import BadData
from recorderd_format.text import counted


@click.command()
@click.argument("named", nargs=-1, required=True, metavar="RECORD|DIR...")
@click.option("-o", "--output", type=PathType(), metavar="DIR", help="A new folder, or FILE.csv.")
@click.option("--format", "form", type=click.Choice(["records", "csv"]), help="csv gives one row a call.")
@checker_options
def export(
    named: Sequence[str], output: Path | None, form: str | None, demands: Demands, data_dir: Path | None, as_json: bool
) -> None:
    """Gather records with their statements, tokens and public keys, and a note on how to check them.

    With --format csv the calls go to FILE.csv, to DIR/calls.csv, or without -o to standard output.
    Exits 1 if a record fails its check; it is exported all the same, and marked.
    """
    # An export may be of any part of what a witness saw, so only the folders themselves can show a lack.
    totals = Totals.before_checking(find_records(named, demands, data_dir), replace(demands, ask_witness=()))
    if not (records := totals.survey.records):
        audit_output.print_missing(totals, err=True)
        raise BadData(f"there is no record in {', '.join(named)}")
    names_a_csv = output and output.suffix.lower() == ".csv"
    if not output:
        if form != "csv" or as_json:
            raise BadData("name where to write with -o")
        sys.stdout.writelines(calls_csv(records, demands, totals))
    elif form == "csv" or (names_a_csv and not form):
        if not (names_a_csv or output.is_file()):
            files.make_dir(output, 0o755)
            output /= "calls.csv"
        audit_output.write_output(output, calls_csv(records, demands, totals))
    else:
        for brief in hand_over(records, output, demands):
            totals.add(brief)

    failed = totals.exit_code == 1
    if as_json:
        print_json({"output": str(output), **totals.as_json(), "exit_code": int(failed)})
    else:
        audit_output.print_problems(totals, err=not output)
        audit_output.print_not_checked([*overview.unlisted(demands), *overview.passed_over(totals)])
        if output:
            say(f"Wrote {output}: {counted(totals.records, 'record')}, {totals.intact:,} intact.")
    if demands.keys:
        warn(*totals.warnings)
    sys.exit(int(failed))
