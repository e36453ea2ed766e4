import dataclasses
from typing import Any

import click

from recorderd.cli.listening import address
from recorderd.cli.options import path_setting, setting
from recorderd.cli.recording import with_config
from recorderd.daemon.config import Config
from recorderd_net.urls import is_loopback


def _loopback(_: click.Context, __: click.Parameter, host: str) -> str:
    if is_loopback(host):
        return host
    raise click.BadParameter("HTTP cannot tell who sent an event, so it is served on a loopback address alone")


@click.command()
@with_config
@path_setting("--socket", "HIVE_RECORDER_SOCKET", "Where hooks of any user connect; by default only your own can.")
@setting("--socket-group", "HIVE_RECORDER_SOCKET_GROUP", "Let only this group connect.", metavar="GROUP")
@path_setting("--control", "HIVE_RECORDER_CONTROL", "The control socket; by default in the data folder.")
@setting("--control-group", "HIVE_RECORDER_CONTROL_GROUP", "Let this group use the control socket.", metavar="GROUP")
@setting("--readers", "HIVE_RECORDER_READERS", "Let this group read the records and key.json.", metavar="GROUP")
@path_setting(
    "--sandbox-dir", "HIVE_SANDBOX_DIR", "For sandboxes' folders; by default beside the control socket.", "DIR"
)
@setting("--port", "HIVE_RECORDERD_PORT", "Also take POST /v1/event.", type=click.IntRange(1, 65535), metavar="PORT")
@setting("--host", "HIVE_RECORDERD_HOST", "Its address.", default="127.0.0.1", metavar="HOST", callback=_loopback)
@setting("--metrics", "HIVE_RECORDER_METRICS", "Serve /metrics and /health.", metavar="[HOST:]PORT", type=address)
@setting("--close-on-exit", "HIVE_CLOSE_ON_EXIT", "Close open records when stopped, as a sidecar should.", is_flag=True)
@path_setting("--drain", "HIVE_DRAIN_DIR", "When stopped, take in the spool of this hook folder first.", "DIR")
@click.option("--on-demand", is_flag=True, hidden=True)
@click.option("--instance", hidden=True)
@setting(
    "--idle-seconds",
    "HIVE_IDLE_SECONDS",
    "How long a daemon that a hook has started stays without an event.",
    type=click.FloatRange(0),
    default=600,
    metavar="N",
)
def serve(config: Config, host: str, port: int | None, on_demand: bool, idle_seconds: float, **options: Any) -> None:
    """Run the daemon, which holds the keys and is the only writer of records."""
    from recorderd.daemon import service
    from recorderd_net import logs

    logs.configure()
    config = dataclasses.replace(config, per_session=on_demand)
    if on_demand and config.pq is False and not config.supplied_keys:
        # Another session may have turned ML-DSA on for the key. To refuse would leave this one unrecorded.
        config = dataclasses.replace(config, pq=None)
    http = (host, port) if port else None
    service.serve(config, service.ServeOptions(**options, http=http, idle_seconds=idle_seconds if on_demand else None))
