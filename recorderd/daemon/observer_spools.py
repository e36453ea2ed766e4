"""The folder in which a sandbox's observers keep what the daemon has not taken yet.

It is in the data folder, and not beside the hook's, on a file system that the agent could fill.
"""

import asyncio
import fcntl
import time
from contextlib import suppress
from pathlib import Path

import structlog

from recorderd.daemon import access_list
from recorderd.datadir.layout import OBSERVER_SPOOL_SUFFIX, DataFolder
from recorderd_durable import files

log = structlog.get_logger()

_FINISH_SECONDS = 5


def make(data: DataFolder, folder: Path, control_group: int | None) -> None:
    """For whoever has the control socket."""
    files.make_dir(folder.parent, 0o711)
    files.make_dir(folder)
    if control_group is not None:
        data.allow_traversal()
        try:
            access_list.grant(folder, control_group, group=True)
        except OSError as error:
            log.warning("only root and the daemon's user can observe this sandbox", cause=str(error))


async def left_in(folder: Path) -> list[Path]:
    """Oldest first. A container's observer ends a moment after the container, so those at work are waited for."""
    deadline = time.monotonic() + _FINISH_SECONDS
    while any(map(_is_in_use, _spools(folder))) and time.monotonic() < deadline:
        await asyncio.sleep(0.02)
    return _spools(folder)


def _spools(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob(f"*{OBSERVER_SPOOL_SUFFIX}") if path.is_file())


def _is_in_use(path: Path) -> bool:
    with suppress(FileNotFoundError), path.open("rb") as spool:
        try:
            fcntl.flock(spool, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False
