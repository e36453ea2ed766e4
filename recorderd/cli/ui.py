"""`recorderd ui`."""

import asyncio
import os
import sys
import threading
import webbrowser
from pathlib import Path

import click

from recorderd.audit import Demands
from recorderd.audit.collection.discovery import Within, searched
from recorderd.audit.packs.storage import PackStorage
from recorderd.audit.packs.stores import is_url, location
from recorderd.cli.audit_options import data_folder_in, demand_flags, demand_options, within_option
from recorderd.cli.listening import serve_until_stopped
from recorderd.cli.options import USUAL, filled, fingerprint_key_option, journal_option, setting
from recorderd.cli.printing import say
from recorderd.fleet.index.owner import OwnerFiles
from recorderd.ui.access import Access
from recorderd.ui.protocol import Settings
from recorderd.ui.server import USUAL_PORT, serving
from recorderd_format.errors import BadData


@click.command()
@click.argument("folder", required=False, type=filled, metavar="[DIR|ARCHIVE]")
@setting(
    "--port",
    "HIVE_UI_PORT",
    f"The port on 127.0.0.1. Default: {USUAL_PORT}, or any free one.",
    type=click.IntRange(0, 65535),
    metavar="PORT",
)
@setting("--no-open", "HIVE_UI_NO_OPEN", "Only print the link, and start no browser.", is_flag=True)
@journal_option(None, "The journals are in")
@fingerprint_key_option
@demand_options
@within_option
def ui(
    folder: str | None,
    port: int | None,
    no_open: bool,
    journal: str | None,
    fingerprint_key: Path | None,
    demands: Demands,
    data_dir: Within,
) -> None:
    """Open the console: sessions, transcripts, changes, costs and evidence in the browser. It only reads."""
    source = location(folder) if folder else searched(data_dir)
    source = source if is_url(source) else os.path.abspath(source)
    if folder and not PackStorage().is_folder(source):
        raise BadData(f"{folder} is no folder, pack or store")
    if demands.ask_witness or demands.statements or demands.timestamps or demands.proofs:
        raise BadData(
            "the console keeps verdicts, so --ask-witness, --witness, --timestamps and --proofs need `verify`"
        )
    owner = OwnerFiles.of(source, data_folder_in(data_dir), Path(journal) if journal and journal != USUAL else None)
    own, journals = owner.projects.parent, owner.journal
    if journal and not journals.exists():
        raise BadData(f"there is no journal at {journals}; name its folder with --journal DIR")
    access = Access()

    def announce(url: str) -> None:
        def print_link() -> None:
            click.echo(f"  {url}/#ticket={access.ticket()}")

        def on_enter() -> None:
            if os.read(0, 4096):
                print_link()
            else:
                asyncio.get_running_loop().remove_reader(0)

        say(f"The console shows {source}. Open this link, which works once:")
        print_link()
        if in_foreground := _has_the_terminal():
            asyncio.get_running_loop().add_reader(0, on_enter)
        say("Enter prints a new link. " * in_foreground + "Ctrl-C stops the console.")
        sys.stdout.flush()
        if not no_open and any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER"))):
            link = f"{url}/#ticket={access.ticket(own_user_only=True)}"
            threading.Thread(target=webbrowser.open, args=[link], daemon=True).start()

    settings = Settings(source, own, journals, fingerprint_key, demands, demand_flags())
    serve_until_stopped(serving(settings, access, port), announce)


def _has_the_terminal() -> bool:
    """A job in the background would be stopped if it read from it."""
    try:
        return os.tcgetpgrp(0) == os.getpgrp()
    except OSError:
        return False
