"""Whether the daemon can write, found out by writing."""

import asyncio
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from recorderd.daemon.daemon import Daemon
from recorderd.daemon.store.session_records import RECORDER
from recorderd_durable import files
from recorderd_format.limits import MIB
from recorderd_format.text import counted

_RECENT_SECONDS = 5
_SLOWEST_SECONDS = 5


async def health(daemon: Daemon) -> dict[str, Any]:
    """A witness or authority in trouble is reported, but is no failure: restarting the daemon would not fix it."""
    error, records, tracker = None, daemon.config.folder.records, daemon.tracker
    await daemon.records.check_all_in_place()
    try:
        await asyncio.wait_for(asyncio.to_thread(_probe, records), _SLOWEST_SECONDS)
    except TimeoutError:
        error = f"a write took more than {_SLOWEST_SECONDS} s"
    except OSError as failure:
        error = f"cannot write in {records}: {failure.strerror}"
    if not error and daemon.socket_lost:
        error = "the event socket was deleted or replaced; restart the daemon"
    if not error and time.monotonic() < daemon.committer.failed_at + _RECENT_SECONDS:
        error = "a record could not be written just now; see the log"
    return {
        "ok": not error,
        **({"error": error} if error else {}),
        "warnings": list(_warnings(daemon)),
        "recorder": RECORDER,
        "parties": [
            {"kind": one.kind, "url": one.url, "backlog": tracker.backlog(one), "trouble": one.last_error or None}
            for one in tracker.attesters
        ],
    }


def _warnings(daemon: Daemon) -> Iterator[str]:
    if vanished := daemon.records.vanished:
        yield f"{counted(vanished, 'open record')} moved, deleted or cut short since the start; successors take over"
    disk = daemon.pipeline.disk
    disk.look()
    if disk.left is not None:
        yield f"the disk is low: it has room for {disk.left / MIB:,.1f} MiB of records"
    sandboxes = {tenant.sandbox_id: tenant.sandbox for tenant in daemon.quotas}
    for client in sorted(disk.refused, key=lambda client: -disk.written[client]):
        if isinstance(client, str):
            who = f"the sandbox {sandboxes.get(client, client)}"
        else:
            who = "the HTTP port" if client is None else f"uid {client}"
        yield f"{who} is refused until there is room: it has written {disk.written[client] / MIB:,.1f} MiB"
    for tenant, quota in daemon.quotas.items():
        if quota.exhausted:
            yield f"the sandbox {tenant.sandbox} has used up its quota of bytes; its events are counted as lost"


def _probe(records: Path) -> None:
    path = files.draft_name(records / "probe")
    files.create(path, bytes(4096))
    os.unlink(path)
