"""`recorderd export`."""

import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import click

from recorderd.audit import Demands
from recorderd.audit.collection.discovery import Within, find_records
from recorderd.audit.collection.handover import hand_over
from recorderd.audit.collection.totals import Totals
from recorderd.audit.packs.objects import SCHEMES
from recorderd.audit.render import overview
from recorderd.audit.render.csv_export import calls_csv
from recorderd.cli import audit_output
from recorderd.cli.audit_options import checker_options, filter_options
from recorderd.cli.last_session import with_last
from recorderd.cli.options import PathType
from recorderd.cli.printing import print_json, say, warn
from recorderd.cli.selection import select
from recorderd.fleet.index.filters import SessionFilter
from recorderd_durable import files
from recorderd_format.errors import BadData
from recorderd_format.spans import Span
from recorderd_format.text import counted, some


@click.command()
@click.argument("named", nargs=-1, required=True, metavar="RECORD|DIR...")
@click.option("-o", "--output", type=PathType(), metavar="DIR", help="A new folder, FILE.zip or FILE.csv.")
@click.option("--format", "form", type=click.Choice(["records", "csv", "parquet"]), help="csv and parquet give tables.")
@filter_options
@checker_options
def export(
    named: Sequence[str],
    output: Path | None,
    form: str | None,
    span: Span,
    wanted: SessionFilter | None,
    demands: Demands,
    data_dir: Within,
    as_json: bool,
) -> None:
    """Gather records with their statements, tokens and public keys, and a note on how to check them.

    The filters choose sessions, as in `ls`.
    With --format csv the calls go to FILE.csv, to DIR/calls.csv, or without -o to standard output.
    With --format parquet, sessions, calls and observations go to a new folder, partitioned by day.
    Exits 1 if a record fails its check; it is exported all the same, and marked.
    """
    if str(output).startswith(tuple(f"{scheme}:/" for scheme in SCHEMES)):
        raise BadData("export writes to this machine; `recorderd archive` writes to a store")
    named = with_last(named, data_dir)
    # An export may be of any part of what a witness saw, so only the folders themselves can show a lack.
    totals = Totals.before_checking(find_records(named, demands, data_dir), replace(demands, ask_witness=()))
    records: Sequence[str] = totals.survey.records
    if not records:
        audit_output.print_missing(totals, err=True)
        raise BadData(f"there is no record in {', '.join(named)}")
    if not output and (form != "csv" or as_json):
        raise BadData("name where to write with -o")
    hidden: list[str] = []
    if wanted:
        records, hidden, _ = select(totals.survey, wanted, demands, data_dir)
    if hidden:
        say(f"Not exported, and FAILED: {some(hidden, len(hidden))}", "red", err=True)
    if not records:
        audit_output.print_missing(totals, err=True)
        raise BadData(f"no session in {', '.join(named)} fits, so nothing was exported")
    names_a_csv = output and output.suffix.lower() == ".csv"
    if not output:
        sys.stdout.writelines(calls_csv(records, demands, totals))
    elif form == "csv" or (names_a_csv and not form):
        if not (names_a_csv or output.is_file()):
            files.make_dir(output, 0o755)
            output /= "calls.csv"
        audit_output.write_output(output, calls_csv(records, demands, totals))
    elif form == "parquet":
        try:
            from recorderd.fleet.parquet import write_parquet
        except ImportError:
            raise BadData("--format parquet needs pyarrow: pip install 'recorderd[parquet]'") from None
        write_parquet(records, output, demands, totals)
    else:
        for brief in hand_over(records, output, demands, totals.survey.storage):
            totals.add(brief)

    failed = totals.exit_code == 1 or bool(hidden)
    if as_json:
        verdicts = {"ok": not failed, "exit_code": int(failed), "failed_and_left_out": hidden}
        print_json({"output": str(output), **totals.as_json(), **verdicts})
    else:
        audit_output.print_problems(totals, err=not output)
        audit_output.print_not_checked([*overview.unlisted(demands), *overview.passed_over(totals)])
        if output:
            say(f"Wrote {output}: {counted(totals.records, 'record')}, {totals.intact:,} intact.")
    if demands.keys:
        warn(*totals.warnings)
    sys.exit(int(failed))
