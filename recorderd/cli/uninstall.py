import click

from recorderd.cli.install import scope_of, shared_options, show
from recorderd.install import hooks, runtimes


@click.command()
@shared_options
def uninstall(runtime: str | None, service: bool, dry_run: bool, **scopes: bool) -> None:
    """Take the hooks out of the settings of RUNTIME. Records, keys and journals stay."""
    scope = scope_of(runtime, service, **scopes)
    if runtime:
        show(hooks.uninstall(runtimes.named(runtime), scope, dry_run=dry_run))
    if service:
        from recorderd.install import systemd_service as system

        show(system.uninstall(dry_run=dry_run))
