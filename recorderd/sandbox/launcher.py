"""Runs a sandbox's launcher, such as bubblewrap, under the observer."""

import os
from collections.abc import Collection
from shutil import which

from recorderd.run.supervisor import CannotStart, Notify, supervise
from recorderd.sandbox.sensor import SandboxSensor
from recorderd_boundary.launch import ObservedCommand, ObservedProcess


def launch(sensor: SandboxSensor, command: list[str], notify: Notify) -> tuple[int, dict[int, str]]:
    """Returns its status, negative for a signal, and the names of the processes that live on."""
    if not which(command[0]) and not os.path.exists(command[0]):
        raise CannotStart(command[0], 127, "not found")
    with sensor.channels() as channels:

        def start(argv: list[str], environment: dict[str, str], mask: Collection[int], _: Notify) -> ObservedProcess:
            launcher = ObservedCommand(argv, environment, mask, dies_with_supervisor=True)
            return ObservedProcess(launcher, sensor.setup, channels, notify)

        return supervise(command, dict(os.environ), (), start, notify)
