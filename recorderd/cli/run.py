import os
import signal
import sys
from contextlib import suppress

import click

from recorderd.cli.outcomes import outcome_lines
from recorderd.cli.recording import with_config
from recorderd.daemon.config import Config
from recorderd_format.text import printable


def _tell(text: str) -> None:
    with suppress(OSError):  # the terminal may be gone
        click.echo(f"recorderd: {printable(text)}", err=True)


@click.command(context_settings={"allow_interspersed_args": False})
@with_config
@click.option("--journal", is_flag=True, help="Also keep the content, in $HIVE_JOURNAL or else in the data folder.")
@click.argument("command", nargs=-1, required=True)
def run(config: Config, journal: bool, command: tuple[str, ...]) -> None:
    """Run COMMAND under a recorder, then close its records. The exit status is the command's.

    For claude, codex and gemini the hooks are added for you. Any other command finds the recorder through
    HIVE_RECORDER_SOCKET, as `recorderd-hook` and the Python API do.
    """
    from recorderd.run import supervisor

    journal_dir = config.folder.default_journal() if journal or os.environ.get("HIVE_JOURNAL") else None
    try:
        ended = supervisor.run(config, list(command), journal=journal_dir, tell=_tell)
    except supervisor.CannotStart as error:
        _tell(str(error))
        sys.exit(error.status)
    for line in outcome_lines(ended.records, ended.missing):
        _tell(line)
    if not ended.records and not ended.missing:
        _tell("nothing was recorded, since the command sent no event")
    if ended.status < 0:  # end as it did, so that a shell's loop stops at a Ctrl-C
        with suppress(OSError):
            signal.signal(-ended.status, signal.SIG_DFL)
        signal.raise_signal(-ended.status)
    sys.exit(ended.status if ended.status >= 0 else 128 - ended.status)
