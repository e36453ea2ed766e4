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
from recorderd.cli.audit_options import checker_options, record_and_journal, repository_option
from recorderd.cli.options import FILE, PathType, fingerprint_key_option
from recorderd.cli.printing import print_json, say, warn
from recorderd_format import names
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
@click.option("--commit", metavar="COMMIT", help="With --check: demand that it ties the session to this commit.")
@repository_option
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
    commit: str | None,
    repository: Path,
    demands: Demands,
    data_dir: Path | None,
    as_json: bool,
) -> None:
    """Prove the value behind one fingerprint. Exits 0 if the record is intact and the value matches, else 1."""
    if check:
        if seq is not None or field or value or journal or output:
            raise BadData("--check takes the line, the field and the value from the disclosure: leave the others out")
        disclosure = Disclosure.read(check)
        if commit is None:
            found = check_disclosure(record, demands, disclosure, storage)
        else:
            from recorderd.audit.disclosure.commit_link import check_commit_link

            found = check_commit_link(record, demands, disclosure, storage, repository, commit)
    elif commit is not None:
        raise BadData("--commit goes with --check; `recorderd blame` makes a disclosure for a commit")
    elif seq is None or bool(value) == bool(journal):
        raise BadData("give --seq with either --value or --journal; or --check with a disclosure")
    else:
        keys = fingerprint_keys(record, fingerprint_key, data_dir, storage)
        source = read_value(value, text=text) if value else journal
        found = reveal_value(record, demands, seq, field, source, keys, storage)
        if output and found.disclosure:
            audit_output.write_disclosure(output, found.disclosure, found.key_is_shared and not disclose_shared_key)

    proven = found.disclosure
    if as_json:
        with_remarks(found.verdict, demands)
        print_json({**found.as_json(), "output": str(output) if proven and output else None})
    elif proven:
        say(f"MATCH: {found.why}.", "green")
        say(f"  {ShownValue(proven.seq, proven.field, ProofStatus.PROVEN, proven.value).text}")
        if output:
            say(f"Wrote {output}. Anyone can check it with `recorderd reveal RECORD --check FILE`.")
        if check and commit is None and found.event in (names.JOURNAL_COMMIT, names.JOURNAL_SNAPSHOT):
            say("It was not held against a repository; --commit does that.")
        if not demands.keys:
            say("No key was pinned (--key), so whose record this is was not checked.")
    else:
        say(f"{found.result.upper()}: {found.why}.", "red")
        audit_output.print_failures(found.verdict.failures)
    warn(*found.verdict.warnings)
    sys.exit(0 if proven else 1)
