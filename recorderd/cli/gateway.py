import os
import re
from pathlib import Path

import click

from recorderd.cli.listening import address, folder_option, serve_until_stopped
from recorderd.cli.options import fingerprint_option, path_setting, setting
from recorderd.control import Control

_PROVIDERS = {
    "anthropic": "https://api.anthropic.com",
    "openai": "https://api.openai.com/v1",
    "gemini": "https://generativelanguage.googleapis.com",
}


@click.group()
def gateway() -> None:
    """Relay and record the model calls of a host's sandboxes."""


def _upstreams(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> dict[str, str]:
    """No message quotes what was given: a URL may hold a credential."""
    upstreams = {}
    for text in given:
        name, equals, url = text.strip().partition("=")
        if not re.fullmatch("[a-z0-9-]{1,32}", name := name.lower()) or not (equals or name in _PROVIDERS):
            raise click.BadParameter(f"write each as NAME=URL, or as one of {', '.join(_PROVIDERS)}")
        if name in upstreams:
            raise click.BadParameter(f"{name} is given twice")
        upstreams[name] = url if equals else _PROVIDERS[name]
    return upstreams


@gateway.command()
@setting(
    "--upstream",
    "HIVE_GATEWAY_UPSTREAMS",
    f"Where calls and their credentials go. Alone, {', '.join(_PROVIDERS)} mean the provider's own URL.",
    name="upstreams",
    metavar="NAME[=URL]",
    multiple=True,
    required=True,
    callback=_upstreams,
)
@setting(
    "--listen",
    "HIVE_GATEWAY_LISTEN",
    "On loopback.",
    metavar="[HOST:]PORT",
    type=address,
    default="127.0.0.1:8789",
    show_default=True,
)
@path_setting("--socket", "HIVE_GATEWAY_SOCKET", "Also listen here, for sandboxes without the host's network.")
@path_setting("--control", "HIVE_RECORDER_CONTROL", "The daemon's control socket.")
@folder_option("HIVE_GATEWAY_DIR", "For journals, and reports that wait for the daemon.", "gateway")
@fingerprint_option
def serve(
    upstreams: dict[str, str],
    listen: tuple[str, int],
    socket: Path | None,
    control: Path | None,
    folder: Path,
    fingerprint: str | None,
) -> None:
    """Serve each sandbox that is opened with --gateway or --journal, at an address of its own."""
    from recorderd.sandbox.gateway_service import serving

    server = serving(
        upstreams,
        os.path.abspath(Control(control).socket),
        folder.absolute(),
        listen,
        socket,
        single=fingerprint == "single",
    )
    serve_until_stopped(server, lambda origin: click.echo(f"url {origin}"))
