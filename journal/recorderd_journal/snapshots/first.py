"""Reads a project into its store before the agent starts, since no hook may wait for as long as that can take."""

import os
import signal
import subprocess
from collections.abc import Callable, Mapping
from contextlib import suppress

from recorderd_format.errors import BadData
from recorderd_journal import folder
from recorderd_journal.rules import wants_snapshots
from recorderd_journal.snapshots.store import SnapshotStore, store_name
from recorderd_journal.snapshots.taking import worker_for

_RUN = "first-snapshot"  # has no journal, so retention removes whatever no session came to hold
_QUIET_SECONDS = 1


def take_first(
    trace_dir: str, root: str, own: list[str], environment: Mapping[str, str], notify: Callable[[str], None]
) -> None:
    """Does nothing if the store knows the project. Whatever fails here, the first hook meets again and journals."""
    with suppress(OSError, BadData):
        if SnapshotStore(trace_dir, store_name(root)).head or not wants_snapshots(trace_dir):
            return
        command, variables = worker_for(trace_dir, _RUN, root, own, environment)
        folder.make_trace_dir(trace_dir)
        silent = subprocess.DEVNULL
        with subprocess.Popen(command, env=variables, stdin=silent, stdout=silent, process_group=0) as worker:
            try:
                with suppress(subprocess.TimeoutExpired):
                    worker.wait(_QUIET_SECONDS)
                    return
                notify(f"taking the first snapshot of {root}")
                worker.wait()  # it has a limit of its own
            finally:
                if worker.poll() is None:  # Ctrl-C does not reach its group
                    os.killpg(worker.pid, signal.SIGKILL)
