"""The daemon of one `recorderd run`. It is a process apart, so that it closes the records however the others end."""

import asyncio
import os
import shutil
import signal
import socket
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from recorderd.daemon.config import Config, read_admission
from recorderd.daemon.daemon import Core
from recorderd.daemon.ingest.spool_drain import drain
from recorderd.daemon.outcomes import outcomes
from recorderd.daemon.tenant import Roster, Source
from recorderd.datadir.keys import Keyring
from recorderd.datadir.layout import RUN_LOCK, RUN_POLICY
from recorderd_durable.lock import Lock
from recorderd_durable.paths import KEY_NAME, SPOOL_NAME
from recorderd_format import limits
from recorderd_format.errors import BadData

_ROSTER = "records"
_KEPT_SECONDS = 7 * 24 * 3600


async def escort(
    config: Config, keyring: Keyring, scratch: Path, listener: socket.socket | None, lifeline: socket.socket | None
) -> dict[str, Any]:
    """Record until the lifeline says that the command has ended, then close its records. With none, only close."""
    core = Core(config, keyring)
    source = _source(config, scratch)
    try:
        if listener and lifeline:
            # A signal for all of a session is the command's to act on; this process follows when that has ended.
            for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
                signal.signal(number, signal.SIG_IGN)
            await _close_abandoned(core, config)
            core.listen(listener, source)
            await _command_ended(lifeline)
        await core.stop_taking()
        written = await _close(core, source, scratch)
        await core.come_to_rest()
        missing = await core.recorder.vouching.settle(limits.STRICT_LAG_SECONDS, written)
    finally:
        await core.recorder.vouching.close()
    return {"records": outcomes(config.folder, written), "missing": missing}


def _source(config: Config, scratch: Path) -> Source:
    admission = read_admission(scratch / RUN_POLICY) if (scratch / RUN_POLICY).exists() else None
    source = Source(config.folder.fingerprint_key, admission, roster=Roster(scratch / _ROSTER))
    source.recall_use(config.folder.records)
    return source


async def _close(core: Core, source: Source, scratch: Path) -> list[str]:
    await drain(core.recorder, source, scratch, os.geteuid())
    written = await core.recorder.end_all(source, "run")
    # A child that the command left behind may yet run a hook, whose spool needs the same admission and key.
    for path in scratch.iterdir():
        if path.name not in (RUN_POLICY, RUN_LOCK, KEY_NAME):
            shutil.rmtree(path, ignore_errors=True) if path.is_dir() else path.unlink()
    return written


async def _close_abandoned(core: Core, config: Config) -> None:
    """Finish what a power cut, or a hook after the end, left of earlier runs. One that is alive holds its lock."""
    for scratch in config.folder.runs.iterdir():
        with suppress(OSError, BadData):
            if {_ROSTER, SPOOL_NAME}.intersection(os.listdir(scratch)):
                with Lock(scratch / RUN_LOCK):
                    await _close(core, _source(config, scratch), scratch)
            elif scratch.stat().st_mtime < time.time() - _KEPT_SECONDS:
                with Lock(scratch / RUN_LOCK):
                    shutil.rmtree(scratch)


async def _command_ended(lifeline: socket.socket) -> None:
    """The lifeline carries the command's process id, and ends when `run` has seen it exit, or has died."""
    lifeline.setblocking(False)
    told = b""
    with suppress(ConnectionError):
        while more := await asyncio.get_running_loop().sock_recv(lifeline, 64):
            told += more
    process_id, ended = told.partition(b"\n")[::2]
    while process_id and not ended and _alive(int(process_id)):
        await asyncio.sleep(0.1)


def _alive(process_id: int) -> bool:
    try:  # a container's first process may never collect an orphan, which then stays as a zombie
        return Path(f"/proc/{process_id}/stat").read_bytes().rpartition(b")")[2].split()[0] != b"Z"
    except OSError:
        return False
