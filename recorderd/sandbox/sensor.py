"""What the observers of an open sandbox need from its daemon: the policy, a connection and a spool."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from recorderd.control import Control, Sandbox
from recorderd.run.observing import cast, hook_code
from recorderd.sandbox import installed_hook
from recorderd.sandbox.link import SandboxLink
from recorderd_boundary.kernel import shield
from recorderd_boundary.launch import Channels
from recorderd_boundary.observer import Setup
from recorderd_format.errors import BadData
from recorderd_format.observations import Surroundings


def observable(control: Control, name: str) -> Sandbox:
    sandbox = next((each for each in control.sandboxes() if each["name"] == name), None)
    if not sandbox:
        raise BadData(f"no sandbox named {name} is open; `recorderd sandbox ls` lists those that are")
    if "observer_dir" not in sandbox:
        raise BadData("the daemon is of an earlier version, which takes no observations; restart it")
    if not sandbox["boundary"]:
        raise _no_section(name)
    if not sandbox["root"]:
        raise BadData(f"the sandbox {name} has no root, so no path could be judged; open it with --root")
    return sandbox


class SandboxSensor(SandboxLink):
    def __init__(self, control: Control, name: str, hook_mount: str | None, starts_at: bytes) -> None:
        shield()
        around = Surroundings(hook_paths=(hook_mount,) if hook_mount else ())
        super().__init__(control, observable(control, name), around)
        if not self.welcome.policy["boundary"].get("kinds", True):  # it has a boundary record for its gateway alone
            raise _no_section(name)
        with_theirs = replace(cast(), find_hook=installed_hook.find)
        self.setup = Setup(self.welcome, with_theirs, hook_code(), [*map(os.path.realpath, sys.path)], starts_at)

    @contextmanager
    def channels(self) -> Iterator[Channels]:
        """For one observer."""
        with self.spool() as spool:
            yield Channels(self.reconnect(1), spool, sys.stderr.fileno(), self.reconnect)


def _no_section(name: str) -> BadData:
    return BadData(f'the sandbox {name} takes no observations, since its policy has no "boundary" section')
