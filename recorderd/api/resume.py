"""Fork a run, and go on from the fork in your own agent loop."""

import os
from pathlib import Path

from recorderd.api.journal_lookup import find_journal
from recorderd_durable.paths import default_data_dir
from recorderd_format.errors import BadData
from recorderd_journal.folder import StrPath
from recorderd_journal.fork.create import Fork, create_fork
from recorderd_journal.fork.prefix import ForkPoint, list_points
from recorderd_journal.fork.resume import Resumed as Resumed
from recorderd_journal.fork.resume import open_fork
from recorderd_journal.fork.sessions.points import is_session
from recorderd_journal.fork.trust import TrustStore

FORK_VARIABLE = "HIVE_FORK"


def trusted_folders() -> TrustStore:
    """The user's own, whatever `HIVE_RECORDER_DIR` says: that may be the daemon's."""
    return TrustStore(Path(default_data_dir(), "trusted"))


def fork_points(run: StrPath, *, trace_dir: StrPath | None = None) -> list[ForkPoint]:
    """The model calls at which a run can be forked. `run` is its id, or its journal's path."""
    return list_points(find_journal(run, trace_dir))


def fork(
    run: StrPath,
    *,
    at: int | None = None,
    name: str | None = None,
    model: str | None = None,
    provider: str | None = None,
    directory: StrPath | None = None,
    source: StrPath | None = None,
    allow_drift: bool = False,
    trace_dir: StrPath | None = None,
) -> Fork:
    """Make a fork at the last model call at or before the seq `at`. A refusal raises `BadData` and leaves no fork.

    It goes in `directory`, or else under its `name` in the harness, whose folder `source` names if need be.
    """
    if is_session(journal := find_journal(run, trace_dir)):
        raise BadData(f"{journal} is of a runtime's session, which `recorderd journal fork` forks with its files")
    return create_fork(journal, trusted_folders(), at, name, model, provider, directory, source, allow_drift)


def resume(fork: StrPath | None = None) -> Resumed:
    """Open a fork: by default the one that `recorderd journal resume` started this program for. Runs none of its code.

    Raises `BadData` if its messages, spills or notes are not what the parent's journal says.
    """
    if not (fork := fork or os.environ.get(FORK_VARIABLE)):
        raise BadData("name the fork's folder, or start this program with `recorderd journal resume FORK -- COMMAND`")
    return open_fork(fork)
