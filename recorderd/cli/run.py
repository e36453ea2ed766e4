import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path

import click

from recorderd.cli.foreground import exit_as, notify, tell_of_living
from recorderd.cli.options import setting
from recorderd.cli.outcomes import lacks_hooks, outcome_lines
from recorderd.cli.recording import is_given, with_config
from recorderd.daemon.config import Config


@click.command(context_settings={"allow_interspersed_args": False})
@with_config
@click.option(
    "--journal/--no-journal",
    default=None,
    help="Also keep the content: in $HIVE_JOURNAL, or where the installed hooks do, or in the data folder.",
)
@setting(
    "--gateway/--no-gateway",
    "HIVE_GATEWAY",
    "Relay model calls, for their tokens and to check that every tool call was reported. Default: with a journal.",
    default=None,
)
@click.argument("command", nargs=-1, required=True)
def run(config: Config, journal: bool | None, gateway: bool | None, command: tuple[str, ...]) -> None:
    """Run COMMAND under a recorder, then close its records. The exit status is the command's.

    For claude, codex and gemini the hooks are added for you. Any other command finds the recorder through
    HIVE_RECORDER_SOCKET, as `recorderd-hook` and the Python API do. If the policy has a `boundary` section, the files,
    programs and connections of any command are observed too.
    """
    exit_as(record(config, journal, gateway, command))


def record(config: Config, journal: bool | None, gateway: bool | None, command: Sequence[str]) -> int:
    """Returns the command's status, which is negative for a signal."""
    from recorderd.install.runtimes import installed_option, started_by
    from recorderd.run import supervisor

    if journal is False:
        os.environ["HIVE_JOURNAL"] = ""  # which installed hooks heed too
    named = os.environ.get(
        "HIVE_JOURNAL", installed_option(list(command), "--journal", str(config.folder.default_journal()))
    )
    journal_dir = Path(named or config.folder.journal) if journal or named else None
    if not is_given("fingerprint") and installed_option(list(command), "--fingerprint", "single") == "single":
        config = dataclasses.replace(config, single_fingerprint_key=True)
    config = dataclasses.replace(config, per_session=True)
    relays = bool(journal_dir) if gateway is None else gateway
    try:
        result = supervisor.run(config, list(command), journal=journal_dir, gateway=relays, notify=notify)
    except supervisor.CannotStart as error:
        notify(str(error))
        return error.status
    for line in outcome_lines(result.records, result.missing):
        notify(line)
    if lacks_hooks(result.records) and not started_by(list(command)):
        notify("only claude, codex and gemini themselves get hooks from `run`: for a wrapper, use `recorderd install`")
    tell_of_living(result.living_on)
    if not result.records and not result.missing:
        notify("nothing was recorded, since the command sent no event")
    return result.status
