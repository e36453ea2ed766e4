import sys
from pathlib import Path
from typing import Any

import click

from recorderd.cli import sandbox_observer
from recorderd.cli.controlling import with_control
from recorderd.cli.options import absolute, filled, json_option
from recorderd.cli.outcomes import outcome_lines
from recorderd.cli.printing import print_json, print_result, print_table, warn
from recorderd.control import Control, Sandbox
from recorderd.daemon.config import read_admission
from recorderd_format import limits
from recorderd_format.errors import Unreachable
from recorderd_format.lines import parse_time
from recorderd_format.local_time import local_time


@click.group(commands=[sandbox_observer.exec_, sandbox_observer.profile, sandbox_observer.listen])
def sandbox() -> None:
    """Open, observe, watch and close the sandboxes of a running daemon."""


def _labels(_: click.Context, __: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str]:
    labels = {name: value for name, equals, value in (pair.partition("=") for pair in pairs) if name and equals}
    if len(labels) < len(pairs):
        raise click.BadParameter("write each as NAME=VALUE, and each name once")
    return labels


@sandbox.command("open")
@click.argument("name")
@click.option("--admission", metavar="FILE", type=absolute, help="Its policy; by default the daemon's own.")
@click.option(
    "--label", "labels", metavar="NAME=VALUE", multiple=True, callback=_labels, help="Stands in each of its records."
)
@click.option(
    "--root",
    metavar="DIR",
    type=filled,
    help="The project's folder, as the agent sees it; by default that of its first session.",
)
@click.option("--uid", type=int, help="The agent's user, as the daemon sees it. No other gets into its folder.")
@click.option("--rate", type=float, metavar="N", help=f"Messages a second.  [default: {limits.SANDBOX_RATE}]")
@click.option("--max-bytes", type=int, metavar="N", help=f"Of records.  [default: {limits.SANDBOX_BYTES}]")
@click.option(
    "--max-observed-bytes", type=int, metavar="N", help=f"Of its boundary record.  [default: {limits.OBSERVED_BYTES}]"
)
@click.option("--ttl", type=float, metavar="SECONDS", help="Close it this long after opening, unless somebody has.")
@click.option("--gateway", is_flag=True, help="Its model calls go through `recorderd gateway serve`.")
@click.option("--journal", is_flag=True, help="The same, and the gateway keeps their content.")
@json_option
@with_control
def open_(control: Control, name: str, admission: Path | None, as_json: bool, **terms: Any) -> None:
    """Make a socket and a hook folder for one sandbox. Mount the folder, and set HIVE_HOOK_DIR to it."""
    opened = control.open(name, admission=read_admission(admission).policy if admission else None, **terms)
    if not opened.get("policy_sha256", True):  # a daemon from before an upgrade does not say
        warn(f"{name} has no admission: no path or host is recorded, and no call counts as outside; see --admission")
    variables = {"HIVE_RECORDER_SOCKET": opened["socket"], "HIVE_HOOK_DIR": opened["hook_dir"]}
    if addresses := opened.get("gateway"):
        variables |= addresses["environment"]
    print_result(as_json, opened, *(f"{variable}={value}" for variable, value in variables.items()))


@sandbox.command()
@click.argument("name")
@click.option(
    "--wait",
    type=float,
    default=limits.STRICT_LAG_SECONDS,
    show_default=True,
    help="Seconds, for statements and tokens.",
)
@json_option
@with_control
def close(control: Control, name: str, wait: float, as_json: bool) -> None:
    """Close the sandbox's records, and list its calls outside the admission. Exits 1 if a record fails its check."""
    closed = control.close(name, wait_seconds=wait)
    warn(*closed["warnings"])
    journal = [f"journal {folder}" for folder in (closed.get("journal"), closed.get("gateway_journal")) if folder]
    print_result(as_json, closed, *outcome_lines(closed["records"], closed["missing"]), *journal)
    sys.exit(0 if all(record["ok"] for record in closed["records"]) else 1)


@sandbox.command()
@json_option
@with_control
def ls(control: Control, as_json: bool) -> None:
    """List the open sandboxes, with the time since each one's last event."""
    sandboxes = control.sandboxes()
    if as_json:
        for each in sandboxes:
            print_json(each)
    elif sandboxes:
        print_table(["NAME", "OPENED", "  LAST EVENT", "QUOTA", "LABELS"], [*map(_row, sandboxes)], right=(2, 3))
    else:
        click.echo("No sandbox is open.")


def _row(sandbox: Sandbox) -> list[str]:
    idle = "never" if sandbox["seconds_since_event"] is None else f"{sandbox['seconds_since_event']:,.0f} s ago"
    used = f"{sandbox['used_bytes'] / sandbox['max_bytes']:.0%}"
    labels = " ".join(f"{name}={value}" for name, value in sandbox["labels"].items())
    return [sandbox["name"], local_time(parse_time(sandbox["opened_at"])), idle, used, labels]


@sandbox.command()
@click.argument("name", required=False)
@with_control
def watch(control: Control, name: str | None) -> None:
    """Print each call outside an admission as it happens, one JSON line each.

    It ends when the daemon stops. `recorderd events --follow --cursor FILE` goes on, and misses nothing.
    """
    calls = control.watch(name)
    click.echo(f"Watching {name or 'all sandboxes'}.", err=True)
    try:
        for call in calls:
            print_json(call)
    except Unreachable as error:
        advice = "To miss no call across restarts, use `recorderd events --follow --cursor FILE`"
        raise Unreachable(f"{error} {advice}") from None
