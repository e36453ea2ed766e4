"""`recorderd archive`."""

import sys
from collections import Counter
from pathlib import Path

import click

from recorderd.cli.options import absolute, filled, json_option, setting
from recorderd.cli.printing import print_json, say, warn
from recorderd.datadir.layout import DataFolder
from recorderd.fleet.archive import archiver
from recorderd.fleet.archive.outcome import ArchiveState
from recorderd_format import spans
from recorderd_format.text import counted

_LEFT = {
    ArchiveState.HELD: "packed, and kept until the run or sandbox is closed",
    ArchiveState.OPEN: "not closed",
    ArchiveState.AWAITING: "closed, with a statement or token still to come; `recorderd health` says from whom",
    ArchiveState.RECENT: "written to just now",
    ArchiveState.LATER: "not ended by the time of --before",
    ArchiveState.LINKED: "waiting for another record of the same observed run or sandbox",
    ArchiveState.DAMAGED: "FAILED: damaged; `recorderd verify` says more",
    ArchiveState.UNCONFIRMED: "FAILED: the pack did not read back; the next run packs them again",
}


@click.command()
@click.argument("data_dir", metavar="[DIR]", type=absolute, required=False)
@setting(
    "--to",
    "HIVE_ARCHIVE",
    "The archive: a folder, or a store's URL such as s3://bucket/prefix.",
    name="destination",
    metavar="DEST",
    type=filled,
    required=True,
)
@setting(
    "--before",
    "HIVE_ARCHIVE_BEFORE",
    "Only records that ended before this day or time, such as yesterday or 7d.",
    metavar="TIME",
)
@setting("--remove", "HIVE_ARCHIVE_REMOVE", "Delete each record once its pack has been read back.", is_flag=True)
@json_option
def archive(data_dir: Path | None, destination: str, before: str | None, remove: bool, as_json: bool) -> None:
    """Pack the records of the data folder DIR that are closed and vouched for into ZIP files in DEST.

    A second run adds only what is new, and many hosts can share one DEST. Run it as the daemon's user; the daemon may
    be running.

    Exits 1 if a record is damaged or a pack does not read back, and 2 if the store fails.
    """
    before_ms = spans.span(before, None, ("--before", ""))[0]
    folder, counts, packs, failures = DataFolder(data_dir), Counter[ArchiveState](), Counter[str | None](), set[str]()
    earlier = 0
    for outcome in archiver.archive(
        folder,
        destination,
        before_ms=before_ms,
        remove=remove,
        on_wait=lambda: warn(f"waiting for another `recorderd archive` of {folder.root}"),
    ):
        counts[outcome.state] += 1
        if outcome.state in (ArchiveState.PACKED, ArchiveState.REMOVED, ArchiveState.HELD):
            earlier += not outcome.new
            packs.update([outcome.pack] if outcome.new else [])
        if as_json:
            print_json(outcome._asdict())
        elif outcome.why and outcome.why not in failures:
            say(f"{outcome.record}: {outcome.why}" if outcome.state is ArchiveState.DAMAGED else outcome.why)
            failures.update([outcome.why] if outcome.state is ArchiveState.UNCONFIRMED else [])
    if not as_json:
        for pack, records in packs.items():
            say(f"{pack}: {counted(records, 'record')}")
        facts = [f"Packed {counted(packs.total(), 'record')}", *[f"{earlier:,} packed before"] * bool(earlier)]
        say(", ".join([*facts, *[f"removed {counts[ArchiveState.REMOVED]:,}"] * remove]))
        for state in filter(counts.__getitem__, _LEFT):
            say(f"  {counts[state]:,} left: {_LEFT[state]}")
    sys.exit(1 if counts[ArchiveState.DAMAGED] or counts[ArchiveState.UNCONFIRMED] else 0)
