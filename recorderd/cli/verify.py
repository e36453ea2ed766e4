"""`recorderd verify`."""

import sys

import click

from recorderd.audit import Demands, check_record
from recorderd.cli.checking import demand_options, json_option, print_json, print_verdict


@click.command()
@click.argument("records", nargs=-1, required=True, metavar="RECORD...")
@demand_options
@json_option
def verify(records: tuple[str, ...], demands: Demands, as_json: bool) -> None:
    """Check records.

    Exits 0 if all are intact, 3 if a call fell outside its admission, 1 if a gate fails, 2 for a wrong call.
    """
    codes = set()
    for record in records:
        verdict = check_record(record, demands)
        print_json(verdict.as_json()) if as_json else print_verdict(verdict)
        codes.add(verdict.exit_code)
    sys.exit(1 if 1 in codes else max(codes))
