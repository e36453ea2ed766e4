"""`recorderd reveal`."""

import sys
from pathlib import Path

import click

from recorderd.audit import Demands
from recorderd.audit.disclosure.check import check_disclosure
from recorderd.audit.disclosure.document import Disclosure, fingerprint_keys, read_value
from recorderd.audit.disclosure.reveal import reveal_value
from recorderd.audit.disclosure.values import ProofStatus, ShownValue
from recorderd.audit.render.sentences import with_remarks
from recorderd.audit.verify.storage import Storage
from recorderd.cli import audit_output
from recorderd.cli.audit_options import checker_options, record_and_journal
from recorderd.cli.options import FILE, PathType, fingerprint_key_option
from recorderd.cli.printing import print_json, say, warn
from recorderd_format.errors import BadData


@click.command()
@record_and_journal
@click.option("--seq", type=click.IntRange(0), metavar="N", help="The line.")
@click.option(
    "--field", metavar="F", help="input, response, error, prompt, last_message, event_fields, cwd or purpose."
)
@click.option("--value", type=FILE, help="The value, as JSON.")
@click.option("--text", is_flag=True, help="The value's file is plain text.")
@fingerprint_key_option
@click.option("-o", "--output", type=PathType(), metavar="FILE", help="Write a disclosure.")
@click.option("--disclose-shared-key", is_flag=True, help="Write it even if its key would confirm other values too.")
@click.option("--check", type=FILE, help="Check this disclosure, with no other key.")
@checker_options
def reveal(
    record: str,
    storage: Storage,
    seq: int | None,
    field: str | None,
    value: Path | None,
    text: bool,
    journal: Path | None,
    fingerprint_key: Path | None,
    output: Path | None,
    disclose_shared_key: bool,
    check: Path | None,
    demands: Demands,
    data_dir: Path | None,
    as_json: bool,
) -> None:
    """Prove the value behind one fingerprint. Exits 0 if the record is intact and the value matches, else 1."""
    if check:
        if seq is not None or field or value or journal or output:
            raise BadData("--check takes the line, the field and the value from the disclosure: leave the others out")
        found = check_disclosure(record, demands, Disclosure.read(check), storage)
    elif seq is None or bool(value) == bool(journal):
        raise BadData("give --seq with either --value or --journal; or --check with a disclosure")
    else:
        keys = fingerprint_keys(record, fingerprint_key, data_dir, storage)
        source = read_value(value, text=text) if value else journal
        found = reveal_value(record, demands, seq, field, source, keys, storage)
        if output and found.disclosure:
            if found.key_is_shared and not disclose_shared_key:
                raise BadData(
                    "the value matches, but this record has one key for all its values, so whoever gets the disclosure"
                    " can test guesses at every other. Nothing was written; --disclose-shared-key writes it anyway"
                )
            audit_output.write_output(output, [found.disclosure.as_bytes().decode()], 0o600)

    proven = found.disclosure
    if as_json:
        with_remarks(found.verdict, demands)
        print_json({**found.as_json(), "output": str(output) if proven and output else None})
    elif proven:
        say(f"MATCH: {found.why}.", "green")
        say(f"  {ShownValue(proven.seq, proven.field, ProofStatus.PROVEN, proven.value).text}")
        if output:
            say(f"Wrote {output}. Anyone can check it with `recorderd reveal RECORD --check FILE`.")
        if not demands.keys:
            say("No key was pinned (--key), so whose record this is was not checked.")
    else:
        say(f"{found.result.upper()}: {found.why}.", "red")
        audit_output.print_failures(found.verdict.failures)
    warn(*found.verdict.warnings)
    sys.exit(0 if proven else 1)
