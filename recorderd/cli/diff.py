"""`recorderd diff`."""

import shutil
import sys
from pathlib import Path

import click

from recorderd.audit import Demands
from recorderd.audit.collection.discovery import Within, find_session, storage_for, whole_session
from recorderd.audit.disclosure.document import fingerprint_keys
from recorderd.audit.disclosure.journal_binding import journal_of
from recorderd.audit.disclosure.snapshot_binding import SnapshotBinding
from recorderd.audit.verify.reading import first_line
from recorderd.cli.audit_options import data_folder_in, demand_options, within_option
from recorderd.cli.last_session import with_last
from recorderd.cli.options import USUAL, PathType, fingerprint_key_option, journal_option
from recorderd.cli.printing import print_table, say, warn
from recorderd.datadir.layout import DataFolder
from recorderd_format.errors import BadData
from recorderd_format.text import counted, printable
from recorderd_journal.snapshots.session_diff import SessionDiff

_COLOURS = {"+": "green", "-": "red", "@": "cyan"}


@click.command()
@click.argument("session", required=False, metavar="SESSION")
@click.option("--stat", is_flag=True, help="Only the files, and how many of their lines changed.")
@click.option("--call", metavar="LINE", help="Only one call: its line as `show` lists it, or its id.")
@click.option(
    "--project",
    type=PathType(),
    metavar="DIR",
    help="Which project, if the session worked in several. Default: its last.",
)
@click.option("--left-out", is_flag=True, help="List what the last snapshot left out, and why.")
@journal_option("session", "The journals are in")
@fingerprint_key_option
@demand_options
@within_option
def diff(
    session: str | None,
    stat: bool,
    call: str | None,
    project: Path | None,
    left_out: bool,
    journal: str | None,
    fingerprint_key: Path | None,
    demands: Demands,
    data_dir: Within,
) -> None:
    """Show what a session changed in its project's files, as a patch.

    SESSION is the start of its id, `last`, or its record. Exits 1 if the record does not vouch for the snapshots.
    """
    if session is None:
        raise click.UsageError("Missing argument 'SESSION'.")
    if left_out and (stat or call):
        raise BadData("--left-out goes with neither --stat nor --call")
    (named,) = with_last([session], data_dir)
    storage, own = storage_for([named], data_dir), data_folder_in(data_dir)
    whole = whole_session(find_session(named, data_dir, storage, demands.keys), storage, own)
    # `--call` counts in the first, and `show last` lists the latest.
    records = whole.records if named == session else whole.records[::-1]
    journals = Path(journal) if journal and journal != USUAL else DataFolder(own).default_journal()
    path = journal_of(journals, str(first_line(records[0], storage).get("session")))
    binding = SnapshotBinding(records, demands, storage, fingerprint_keys(records[0], fingerprint_key, own, storage))
    call = None if call is None else binding.call_id(call.strip())
    with SessionDiff(path, project, call) as changed:
        if left_out:
            print_table(["why", "path"], [[why, path] for path, why in changed.left_out().items()])
        else:
            patch = changed.patch(call)
            changed.warn_of_unseen(binding.without_snapshot(changed.calls, call))
            if stat:
                _print_lines(patch.stat(shutil.get_terminal_size().columns))
            elif sys.stdout.isatty():
                _print_lines(patch.text())
            else:
                click.echo(patch.text_without_controls(), nl=False)
    warn(*changed.warnings)
    faults = [
        f"{record} fails at {verdict.first_failure.gate}: {verdict.first_failure.why}"
        for record, verdict in binding.verdicts.items()
        if verdict.first_failure
    ]
    if not faults and (unvouched := binding.unvouched(changed.snapshots)):
        cause = ": that was changed, a later record is elsewhere or waits in a spool, or the fingerprint key differs."
        faults.append(
            f"The record does not vouch for {counted(len(unvouched), 'snapshot')}, the first at seq {unvouched[0].seq} "
            f"of the journal{f'. {whole.advice()}' if whole.absent else cause}"
        )
    for fault in faults:
        say(f"FAILED: {fault}", "red", err=True)
    sys.exit(1 if faults else 0)


def _print_lines(text: bytes) -> None:
    for line in text.decode(errors="backslashreplace").split("\n")[:-1]:
        shown = "\t".join(map(printable, line.split("\t")))
        click.echo(click.style(shown, _COLOURS[line[0]]) if line[:1] in _COLOURS else shown)
