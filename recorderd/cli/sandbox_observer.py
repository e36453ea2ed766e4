"""The commands of `recorderd sandbox` that observe one."""

import json
import os
import signal
import sys
from pathlib import Path
from typing import Any

import click

from recorderd.cli.controlling import with_control
from recorderd.cli.foreground import exit_as, notify, tell_of_living
from recorderd.cli.options import absolute, filled
from recorderd.cli.printing import warn
from recorderd.control import Control
from recorderd_durable import files
from recorderd_format import limits
from recorderd_format.errors import BadData


def _in_sandbox(_: click.Context, __: click.Parameter, path: str) -> str:
    if not path.startswith("/") or not (folder := os.path.normpath(path).strip("/")):
        raise click.BadParameter("give the folder's absolute path, as the agent sees it")
    return f"/{folder}"


_hook_mount = click.option(
    "--hook-mount",
    type=filled,
    metavar="DIR",
    default="/run/hook",
    show_default=True,
    callback=_in_sandbox,
    help="Where the agent sees the sandbox's hook folder.",
)
_socket = click.option(
    "--socket",
    "socket_path",
    metavar="PATH",
    type=absolute,
    help="Where the container's runtime finds `listen`; by default in the data folder.",
)


@click.command("exec")
@click.argument("name")
@click.option(
    "--starts-at",
    metavar="PROGRAM",
    required=True,
    type=filled,
    help="The first program inside the sandbox, by its path or its name. The launcher's set-up ends when it starts.",
)
@_hook_mount
@click.argument("launcher", nargs=-1, required=True)
@with_control
def exec_(control: Control, name: str, starts_at: str, hook_mount: str, launcher: tuple[str, ...]) -> None:
    """Run LAUNCHER, such as bubblewrap, and observe the sandbox that it makes. The exit status is the launcher's.

    Put -- before LAUNCHER. For a container, use `profile` and `listen`.
    """
    from recorderd.run.supervisor import CannotStart
    from recorderd.sandbox.launcher import launch
    from recorderd.sandbox.sensor import SandboxSensor

    try:
        status, living_on = launch(
            SandboxSensor(control, name, hook_mount, os.fsencode(starts_at)), [*launcher], notify
        )
    except CannotStart as error:
        notify(str(error))
        sys.exit(error.status)
    tell_of_living(living_on)
    exit_as(status)


@click.command()
@click.argument("name")
@click.option(
    "--from",
    "base",
    metavar="FILE",
    required=True,
    type=absolute,
    help="The profile that the container would have had. Podman's is /usr/share/containers/seccomp.json.",
)
@click.option(
    "--runtime",
    metavar="PROGRAM",
    type=filled,
    help="The container's OCI runtime; by default the profile suits both crun and runc, if installed.",
)
@_socket
@with_control
def profile(control: Control, name: str, base: Path, runtime: str | None, socket_path: Path | None) -> None:
    """Print a seccomp profile that hands a container to `listen`. It allows nothing that FILE does not."""
    from recorderd.sandbox.containers import socket_of
    from recorderd.sandbox.oci_runtimes import take_killable
    from recorderd.sandbox.sensor import observable
    from recorderd_boundary.profile import allows_by_default, observed

    sandbox = observable(control, name)
    listener, killable = str(socket_of(sandbox, socket_path)), take_killable(runtime)

    def merge(data: bytes) -> dict[str, Any]:
        try:
            given = json.loads(data)
        except (ValueError, RecursionError) as error:
            raise BadData(f"it is not JSON: {error}") from None
        return observed(given, listener, sandbox["id"], killable=killable)

    merged = files.read_file(base, limits.SECCOMP_PROFILE_BYTES, merge)
    if allows_by_default(merged):
        warn(f"{base} allows by default, so a call that the runtime's libseccomp does not know passes unobserved")
    click.echo(json.dumps(merged, indent=2))


@click.command()
@click.argument("name")
@_socket
@_hook_mount
@with_control
def listen(control: Control, name: str, socket_path: Path | None, hook_mount: str) -> None:
    """Observe each container that has the sandbox's `profile`, and each `exec` in one, until the sandbox is closed."""
    from recorderd.sandbox import containers
    from recorderd.sandbox.sensor import SandboxSensor
    from recorderd_boundary.observer import ANY_PROGRAM

    sensor = SandboxSensor(control, name, hook_mount, ANY_PROGRAM)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    containers.listen(sensor, containers.socket_of(sensor.sandbox, socket_path), notify)
