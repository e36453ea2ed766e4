"""`recorderd events`."""

import os
import signal
import sys
from collections.abc import Sequence
from pathlib import Path

import click

from recorderd.audit.collection.discovery import find_session
from recorderd.audit.packs.stores import is_url, location
from recorderd.cli.last_session import with_last
from recorderd.cli.options import dir_option, filled, path_setting, setting, span_options
from recorderd.cli.printing import warn
from recorderd.datadir.layout import DataFolder
from recorderd.fleet.feed.cursor import open_cursor
from recorderd.fleet.feed.excerpt import Excerpt
from recorderd.fleet.feed.feed import Feed, FeedSink
from recorderd.fleet.feed.json_lines import JsonSink
from recorderd_format.errors import BadData
from recorderd_format.spans import Span

_NICENESS = 10


@click.command()
@click.argument("folder", required=False, type=filled, metavar="[SESSION|DIR]")
@click.option("--follow", is_flag=True, help="Go on with each line as it is written, until stopped.")
@path_setting("--cursor", "HIVE_EVENTS_CURSOR", "Keeps how far each record was delivered, and goes on there.", "FILE")
@click.option(
    "--archive",
    "archives",
    multiple=True,
    type=filled,
    metavar="DEST",
    help="Also read here what `archive --remove` or `move` took away. Repeatable.",
)
@setting("--otlp", "HIVE_OTLP_URL", "Send spans to this OpenTelemetry collector, and print nothing.", metavar="URL")
@span_options
@dir_option
def events(
    folder: str | None,
    follow: bool,
    cursor: Path | None,
    archives: Sequence[str],
    otlp: str | None,
    span: Span,
    data_dir: Path | None,
) -> None:
    """Print one JSON object for each line of every record in a folder, a pack or a store, or of one session.

    An event may come twice, always with the same id. Exits 1 if a file could not be read to its end.
    """
    own = os.fspath(DataFolder(data_dir).root)
    source, records = location(folder or own), set[str]()
    if folder and "/" not in folder and not os.path.lexists(folder):
        if cursor:
            raise BadData(f"{folder} is no folder, pack or store, and --cursor does not go with one session")
        source, records = own, {*map(os.path.realpath, find_session(with_last([folder], data_dir)[0], data_dir))}
    if cursor and span[1] is not None:
        raise BadData("--until does not go with --cursor, which would pass the later lines for good")
    if not (is_url(source) or os.path.isdir(source) or (source.lower().endswith(".zip") and os.path.isfile(source))):
        raise BadData(f"{source} is no folder, pack or store")
    sink = JsonSink(sys.stdout.fileno(), confirm=bool(cursor)) if otlp is None else _otlp_sink(otlp, follow)
    sink = sink if span == (None, None) else Excerpt(sink, span)
    with open_cursor(cursor, "JSON" if otlp is None else "spans") as position:
        sources, only = [source, *map(location, archives)], records.__contains__ if records else bool
        feed = Feed(sources, position, sink, lambda problem: warn(f"{problem}."), only)
        if follow:
            os.nice(_NICENESS)  # the daemon goes first
            for number in (signal.SIGINT, signal.SIGTERM):
                signal.signal(number, lambda *_: sys.exit(0))
            feed.follow()
        feed.sweep()
    sys.exit(int(bool(feed.problems)))


def _otlp_sink(url: str, follow: bool) -> FeedSink:
    try:
        from recorderd.fleet.feed.otlp import OtlpSink
    except ImportError:
        raise BadData("--otlp needs OpenTelemetry's exporter: pip install 'recorderd[otlp]'") from None
    return OtlpSink(url, (lambda problem: warn(f"{problem}.")) if follow else None)
