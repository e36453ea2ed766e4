"""`recorderd blame`."""

import sys
from pathlib import Path
from typing import Any

import click

from recorderd.audit import Demands
from recorderd.audit.collection.discovery import Within, find_session, storage_for, whole_session
from recorderd.audit.disclosure.document import fingerprint_keys
from recorderd.audit.disclosure.journal_binding import session_of
from recorderd.audit.disclosure.snapshot_binding import SnapshotBinding, Voucher
from recorderd.cli import audit_output
from recorderd.cli.audit_options import checker_options, data_folder_in, repository_option
from recorderd.cli.options import USUAL, PathType, fingerprint_key_option, journal_option
from recorderd.cli.printing import print_json, say, warn
from recorderd.datadir.layout import DataFolder
from recorderd_format.errors import BadData
from recorderd_format.lines import format_time, parse_time
from recorderd_format.local_time import local_time
from recorderd_journal.layout import trace_dir_of
from recorderd_journal.snapshots.blame import Blame, CommitOrigin, Link
from recorderd_journal.snapshots.commits import Commit

_HEADLINES = {
    Link.MADE: "was made by a call of",
    Link.SAME_TREE: "has the files that were left by",
    Link.PART: "has part of the files that were left by",
}


@click.command()
@click.argument("commit", required=False, metavar="COMMIT")
@repository_option
@click.option("-o", "--output", type=PathType(), metavar="FILE", help="Write a disclosure of the link.")
@click.option("--disclose-shared-key", is_flag=True, help="Write it even if its key would confirm other values too.")
@journal_option("commit", "The journals are in")
@fingerprint_key_option
@checker_options
def blame(
    commit: str | None,
    repository: Path,
    output: Path | None,
    disclose_shared_key: bool,
    journal: str | None,
    fingerprint_key: Path | None,
    demands: Demands,
    data_dir: Within,
    as_json: bool,
) -> None:
    """Name the session and the call that made a commit, or its files. Exits 1 unless a record vouches for one."""
    if commit is None:
        raise click.UsageError("Missing argument 'COMMIT'.")
    own, wanted = data_folder_in(data_dir), Commit(repository, commit)
    journals = Path(journal) if journal and journal != USUAL else DataFolder(own).default_journal()
    if not journals.is_dir():
        raise BadData(f"there is no journal folder at {journals}; name it with --journal DIR")
    found = Blame(trace_dir_of(journals), wanted)
    warn(*(f"passed over {why}" for why in found.unread))

    def look_up(origin: CommitOrigin) -> tuple[dict[str, Any], Voucher | None]:
        session, voucher, line = session_of(origin.run_id), None, None
        try:
            storage = storage_for([session], data_dir)
            whole = whole_session(find_session(session, data_dir, storage, demands.keys), storage, own)
            keys = fingerprint_keys(whole.records[0], fingerprint_key, own, storage)
            binding = SnapshotBinding(whole.records, demands, storage, keys)
            voucher, line = binding.voucher(*origin.statement(wanted)), binding.calls.get(origin.call)
            if whole.absent and not voucher:
                warn(whole.advice())
        except BadData as error:
            warn(str(error))
        return {
            "link": origin.link,
            "session": session,
            "t": format_time(origin.snapshot.taken // 1000),
            "call": origin.call or None,
            "tool": line and line.step.tool,
            "line": line and line.step.seq,
            "record": line.record if line else voucher and voucher.record,
            "vouched": bool(voucher),
        }, voucher

    origins = [look_up(origin) for origin in found.origins]
    voucher = next((voucher for _, voucher in origins if voucher), None)
    if not as_json:
        _print(wanted.id[:12], [origin for origin, _ in origins], journals)
    if output and voucher:
        if found.origins[0].link is Link.PART:
            raise BadData(
                "nothing was written: the commit holds only part of the snapshot, and the link cannot be proven "
                "without telling of the rest. That needs a commit of all the files, or one that the agent makes"
            )
        audit_output.write_disclosure(output, voucher.disclosure, voucher.key_is_shared and not disclose_shared_key)
        if not as_json:
            say(f"Wrote {output}. Check it with `recorderd reveal RECORD --check FILE --commit {wanted.id[:12]}`,")
            say(f"where RECORD is {voucher.record}.")
    if as_json:
        written = str(output) if output and voucher else None
        print_json({"commit": wanted.id, "origins": [origin for origin, _ in origins], "output": written})
    sys.exit(0 if voucher else 1)


def _print(commit: str, origins: list[dict[str, Any]], journals: Path) -> None:
    if not origins:
        say(f"No session in {journals} made {commit} or its files.")
    for origin in origins:
        say(f"{commit} {_HEADLINES[origin['link']]} the session {origin['session']}")
        where = f" ({origin['tool']}), line {origin['line']} of {origin['record']}" if origin["line"] else ""
        say(
            f"  {local_time(parse_time(origin['t']))}  "
            + (f"call {origin['call']}{where}" if origin["call"] else "between two calls")
        )
        if not origin["vouched"]:
            say("  The journal says so, but no intact record vouches for it.", "red")
