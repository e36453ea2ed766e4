"""`recorderd move`."""

import sys
from collections import Counter
from pathlib import Path

import click

from recorderd.cli.options import PathType, dir_option, json_option
from recorderd.cli.printing import print_json, say
from recorderd.datadir.layout import DataFolder
from recorderd.datadir.moving import State, move_complete
from recorderd_format.text import counted

_LEFT = {
    State.OPEN: "not closed",
    State.AWAITING: "closed, with a statement or token still to come; `recorderd health` says from whom",
    State.RECENT: "written to within --min-age",
    State.LINKED: "waiting for another record of the same observed run or sandbox",
    State.TAKEN: "FAILED: the destination has another file of that name",
}


@click.command()
@click.argument("destination", type=PathType(file_okay=False))
@click.option(
    "--min-age",
    type=click.IntRange(0),
    default=60,
    show_default=True,
    metavar="SECONDS",
    help="Leave records that were written to since, as an event may follow the end.",
)
@click.option("--dry-run", is_flag=True, help="Say which records are complete, and move none.")
@dir_option
@json_option
def move(destination: Path, min_age: int, dry_run: bool, data_dir: Path | None, as_json: bool) -> None:
    """Move complete records, with their statements and timestamps, to the folder DESTINATION.

    A record is complete once it is closed and every witness and authority has answered. The daemon may be running.

    Exits 1 if DESTINATION has another file of a record's name.
    """
    counts: Counter[State] = Counter()
    for name, state in move_complete(DataFolder(data_dir), destination, min_age, dry_run=dry_run):
        counts[state] += 1
        if as_json:
            print_json({"record": name, "state": state, "moved": state is State.COMPLETE and not dry_run})
        elif state is State.TAKEN or dry_run:
            say(f"{name}: {state}")
    if not as_json:
        say(f"{'Would move' if dry_run else 'Moved'} {counted(counts[State.COMPLETE], 'record')} to {destination}")
        for state in filter(counts.__getitem__, _LEFT):
            say(f"  {counts[state]:,} left: {_LEFT[state]}")
    sys.exit(1 if counts[State.TAKEN] else 0)
