from collections.abc import Iterable
from pathlib import Path

import click

from recorderd.cli.options import USUAL, dir_option, fingerprint_option, journal_option, path_setting, together
from recorderd.cli.printing import say
from recorderd.datadir.layout import DataFolder
from recorderd.install import hooks, runtimes
from recorderd_format.errors import BadData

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
@fingerprint_option
@dir_option
def install(
    runtime: str | None,
    service: bool,
    dry_run: bool,
    socket: Path | None,
    hook_dir: Path | None,
    journal: str | None,
    fingerprint: str | None,
    data_dir: Path | None,
    **scopes: bool,
) -> None:
    """Record every session of RUNTIME: claude-code, codex or gemini.

    The hooks go into the runtime's settings, of which all else is kept, and a test event is recorded. The settings
    given here are written into the hooks, so to change one, install again.
    """
    scope = scope_of(runtime, service, **scopes)
    chosen = runtimes.named(runtime) if runtime else None
    if service:
        from recorderd.install import systemd_service as system

        show(system.install(dry_run=dry_run))
        socket = socket or system.SOCKET
    if chosen:
        given = {"--socket": socket, "--hook-dir": hook_dir, "--fingerprint": fingerprint, "--dir": data_dir}
        arguments = hooks.hook_arguments(scope, {**given, "--journal": _journal_dir(journal, scope, data_dir)})
        show(hooks.install(chosen, scope, arguments, dry_run=dry_run))


def _journal_dir(given: str | None, scope: str, data_dir: Path | None) -> Path | None:
    if given != USUAL:
        return Path(given).absolute() if given else None
    if scope == "managed":
        raise BadData("with --managed, --journal needs a folder that the agents' users can write")
    return DataFolder(data_dir).default_journal()
