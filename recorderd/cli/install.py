from collections.abc import Iterable
from pathlib import Path
from typing import Any

import click

from recorderd.cli.options import USUAL, dir_option, fingerprint_option, journal_option, path_setting, together
from recorderd.cli.printing import say
from recorderd.cli.recording import chosen_options, is_given
from recorderd.daemon.config import read_admission, url_list
from recorderd.datadir.layout import DataFolder
from recorderd.install import hooks, runtimes
from recorderd.install.runtimes.base import SCOPES
from recorderd_format.errors import BadData
from recorderd_hook import choices

_HOOK_FLAGS = {
    "--socket": "HIVE_RECORDER_SOCKET",
    "--hook-dir": "HIVE_HOOK_DIR",
    "--fingerprint": "HIVE_FINGERPRINT",
    "--dir": "HIVE_RECORDER_DIR",
    "--journal": "HIVE_JOURNAL",
}
_SETTINGS = (
    "socket hook-dir journal fingerprint dir admission witness-url witness-wait-ms tsa-url tsa-interval pq keys".split()
)

shared_options = together(
    click.argument("runtime", required=False),
    click.option("--user", is_flag=True, help="In your own settings, for every project. The default."),
    click.option("--project", is_flag=True, help="In the settings of the project in this folder."),
    click.option("--managed", is_flag=True, help="In the machine's settings, for every user. Needs root."),
    click.option("--service", is_flag=True, help="The daemon as a systemd service under its own user. Needs root."),
    click.option("--dry-run", is_flag=True, help="Show the changes, and make none."),
)


def scope_of(runtime: str | None, service: bool, **scopes: bool) -> str:
    chosen = [name for name, given in scopes.items() if given]
    if len(chosen) > 1:
        raise click.UsageError("give only one of --user, --project and --managed")
    if not runtime and (chosen or not service):
        raise click.UsageError(f"name a runtime: {', '.join(known.name for known in runtimes.RUNTIMES)}")
    return chosen[0] if chosen else "user"


def show(lines: Iterable[str]) -> None:
    for line in lines:
        say(line.expandtabs())


@click.command()
@shared_options
@path_setting("--socket", "HIVE_RECORDER_SOCKET", "The daemon's socket. Without one, hooks start your own daemon.")
@path_setting("--hook-dir", "HIVE_HOOK_DIR", "Where hooks keep the fingerprint key and the spool.", "DIR")
@journal_option("runtime", "Also keep the content, in", "HIVE_JOURNAL")
@click.option("--no-journal", is_flag=True, help="Stop keeping the content.")
@fingerprint_option
@dir_option
@chosen_options
@click.option("--unset", multiple=True, type=click.Choice(_SETTINGS), help="Give this option its default again.")
def install(
    runtime: str | None, service: bool, dry_run: bool, no_journal: bool, unset: tuple[str, ...], **options: Any
) -> None:
    """Record every session of RUNTIME: claude-code, codex or gemini.

    The hooks go into the runtime's settings, of which all else is kept, and a test event is recorded. A setting given
    here stays until you install with another, or with --unset. --admission is for projects that have no policy.
    """
    scope = scope_of(runtime, service, **{name: options[name] for name in SCOPES})
    chosen = runtimes.named(runtime) if runtime else None
    for urls in (options["witness_url"], options["tsa_url"]):
        url_list(urls)
    if options["admission"] and "admission" not in unset:
        read_admission(options["admission"])
    given = _given([*unset, *["journal"] * no_journal], options)
    if service:
        from recorderd.install import systemd_service as system

        show(system.install(dry_run=dry_run))
        given.setdefault("HIVE_RECORDER_SOCKET", str(system.SOCKET))
    if chosen:
        before = chosen.installed(scope)
        flags = {
            flag: given.get(variable, before.option(flag) if before and before.is_ours else None)
            for flag, variable in _HOOK_FLAGS.items()
        }
        if before and "HIVE_HOOK_DIR" not in given and (flags["--socket"] or "") != (before.option("--socket") or ""):
            flags["--hook-dir"] = None  # its spool is for the other recorder
        flags["--journal"] = _journal_dir(flags["--journal"], scope, flags["--dir"])
        daemon = {name: value for name, value in given.items() if name in choices.STORED}
        show(hooks.install(chosen, scope, hooks.hook_arguments(scope, flags), daemon, dry_run=dry_run))


def _given(unset: list[str], options: dict[str, Any]) -> dict[str, str | None]:
    """By variable: the value of each setting that a flag or the variable gives, and None for each to unset."""
    given: dict[str, str | None] = {}
    for option in click.get_current_context().command.params:
        if option.opts[0].removeprefix("--") in unset:
            given[str(option.envvar)] = None
        elif option.name and option.envvar and is_given(option.name):
            value = options[option.name]
            given[str(option.envvar)] = str(int(value) if isinstance(value, bool) else value)
    return given


def _journal_dir(given: str | None, scope: str, data_dir: str | None) -> str | None:
    if given != USUAL:
        return given and str(Path(given).absolute())
    if scope == "managed":
        raise BadData("with --managed, --journal needs a folder that the agents' users can write")
    return str(DataFolder(data_dir).default_journal())
