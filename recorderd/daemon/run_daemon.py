"""The daemon of one `recorderd run`. It is a process apart, so that it closes the records however the others end."""

import asyncio
import os
import shutil
import signal
import socket
import time
from collections.abc import Sequence
from contextlib import aclosing, closing, suppress
from pathlib import Path
from typing import Any, NamedTuple

from recorderd.daemon.config import Config, read_admission
from recorderd.daemon.daemon import Daemon
from recorderd.daemon.ingest.spool_drain import drain
from recorderd.daemon.outcomes import outcomes
from recorderd.daemon.store.recovery import restore_last_session
from recorderd.daemon.tenant import Manifest, Tenant
from recorderd.daemon.transport.sensors import Boundary, logged
from recorderd.datadir.keys import Keyring
from recorderd.datadir.layout import (
    BOUNDARY_MANIFEST,
    MANIFEST,
    RUN_ATTESTERS,
    RUN_BOUNDARY,
    RUN_LOCK,
    RUN_POLICY,
    RUN_RESIDENT,
    RUN_ROOT,
)
from recorderd_durable import files
from recorderd_durable.lock import Lock
from recorderd_durable.paths import KEY_NAME, SPOOL_NAME
from recorderd_format import limits, names
from recorderd_format.errors import BadData
from recorderd_format.observations import Surroundings

_KEPT = (RUN_ATTESTERS, RUN_BOUNDARY, BOUNDARY_MANIFEST, RUN_POLICY, RUN_ROOT, RUN_LOCK, KEY_NAME)
_KEPT_SECONDS = 7 * 24 * 3600


class SensorChannel(NamedTuple):
    connection: socket.socket  # one end of a socket pair
    spool: Path  # the batches that were not answered there
    is_awaited: bool = False  # it hangs up after its last batch, for which the daemon waits if the supervisor has died


async def run_daemon(
    config: Config,
    keyring: Keyring,
    scratch: Path,
    listener: socket.socket | None,
    supervisor: socket.socket | None,
    sensors: Sequence[SensorChannel] = (),
    surroundings: Surroundings | None = None,
    resident: socket.socket | None = None,
) -> dict[str, Any]:
    """Record until the supervisor says that the command has ended, then close its records. With none, only close.

    Each sensor must have sent its last batch by then. On `resident`, the resident hook names its workers that report
    for observed processes.
    """
    daemon = Daemon(config, keyring)
    tenant = _tenant(config, scratch)
    async with aclosing(daemon.tracker):
        if listener and supervisor:
            # A signal for all of a session is the command's to act on; this process follows when that has ended.
            for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
                signal.signal(number, signal.SIG_IGN)
            serving, workers = {}, asyncio.create_task(_read_all(resident)) if resident else None
            if boundary := _add_boundary(daemon, tenant, scratch, has_sensors=bool(sensors)):
                await logged(boundary.record.open())
                serving = {sensor: await _serve(boundary, sensor.connection, surroundings) for sensor in sensors}
            await _close_abandoned(daemon, config)
            daemon.listen(listener, tenant)
            if not await command_ended(supervisor):
                await asyncio.gather(*(task for sensor, task in serving.items() if sensor.is_awaited))
            if boundary:
                await boundary.finish()
                await asyncio.gather(*serving.values())
            if resident and workers:
                resident.shutdown(socket.SHUT_RD)
                daemon.pipeline.coverage[tenant].watched.update(map(int, (await workers).split()))
        await daemon.stop_accepting()
        written = await _close(daemon, tenant, scratch, *(sensor.spool for sensor in sensors))
        await daemon.release_records()
        missing = await daemon.tracker.flush(limits.STRICT_LAG_SECONDS, written)
    records = outcomes(config.folder, written)
    (scratch / MANIFEST).unlink(missing_ok=True)  # until now it kept an archiver from removing them
    return {"records": records, "missing": missing}


def _tenant(config: Config, scratch: Path) -> Tenant:
    admission = read_admission(scratch / RUN_POLICY) if (scratch / RUN_POLICY).exists() else None
    manifest = Manifest(scratch / MANIFEST)
    tenant = Tenant(config.folder.fingerprint_key, admission, manifest=manifest, root_file=scratch / RUN_ROOT)
    if (scratch / RUN_ATTESTERS).exists():  # of the run itself, which may be an earlier one with other settings
        tenant.labels = {names.ATTESTERS: (scratch / RUN_ATTESTERS).read_text()}
    if (scratch / RUN_BOUNDARY).exists():
        tenant.boundary = (scratch / RUN_BOUNDARY).read_text()
    restore_last_session(tenant, config.folder.records)
    return tenant


def _add_boundary(daemon: Daemon, tenant: Tenant, scratch: Path, *, has_sensors: bool = False) -> Boundary | None:
    if not (has_sensors or tenant.boundary or (tenant.admission and tenant.admission.boundary)):
        return None
    if not tenant.boundary:
        (scratch / MANIFEST).touch(0o600)  # so that a later run closes it, even if no session begins
        tenant.boundary = names.BOUNDARY_PREFIX + os.urandom(16).hex()
        files.replace(scratch / RUN_BOUNDARY, tenant.boundary.encode())
    return daemon.add_boundary(tenant, scratch, Surroundings(hook_paths=(os.path.realpath(scratch),)))


async def _serve(boundary: Boundary, sensor: socket.socket, told: Surroundings | None) -> asyncio.Task[None]:
    async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer):
            await logged(boundary.serve(reader, writer, told))

    streams = await asyncio.open_unix_connection(sock=sensor, limit=2 * limits.BATCH_BYTES)
    serving = asyncio.create_task(serve(*streams))
    await asyncio.sleep(0)  # so that it has begun, however soon the command ends
    return serving


async def _close(daemon: Daemon, tenant: Tenant, scratch: Path, *spools: Path) -> list[str]:
    boundary = daemon.boundaries.get(tenant)
    if not boundary and (boundary := _add_boundary(daemon, tenant, scratch, has_sensors=bool(spools))):
        await boundary.record.resume()
    for folder in (scratch, scratch / RUN_RESIDENT):
        await drain(daemon.pipeline, tenant, folder, os.geteuid())
    written = await daemon.closer.close_all(tenant, "run")
    if boundary:
        await boundary.finish()
        for spool in spools:
            await boundary.take_spool(spool)
        written += await boundary.record.close()
        del daemon.boundaries[tenant]
    # A child that the command left behind may yet run a hook, whose spool needs the same admission and key.
    for path in scratch.iterdir():
        if path.name not in (*_KEPT, MANIFEST):
            shutil.rmtree(path, ignore_errors=True) if path.is_dir() else path.unlink()
    return written


async def _close_abandoned(daemon: Daemon, config: Config) -> None:
    """Finish what a power cut, or a hook after the end, left of earlier runs. One that is alive holds its lock."""
    for scratch in config.folder.runs.iterdir():
        with suppress(OSError, BadData):
            if {MANIFEST, SPOOL_NAME}.intersection(os.listdir(scratch)):
                with Lock(scratch / RUN_LOCK):
                    await _close(daemon, _tenant(config, scratch), scratch)
                    (scratch / MANIFEST).unlink(missing_ok=True)
            elif scratch.stat().st_mtime < time.time() - _KEPT_SECONDS:
                with Lock(scratch / RUN_LOCK):
                    shutil.rmtree(scratch)


async def _read_all(channel: socket.socket) -> bytes:
    channel.setblocking(False)
    received = bytearray()
    with suppress(ConnectionError):
        while more := await asyncio.get_running_loop().sock_recv(channel, 4096):
            received += more
    return bytes(received)


async def command_ended(supervisor: socket.socket) -> bool:
    """The supervisor sends the command's process id, and hangs up when it has seen it exit (true), or has died."""
    process_id, ended = (await _read_all(supervisor)).partition(b"\n")[::2]
    while process_id and not ended and _alive(int(process_id)):
        await asyncio.sleep(0.1)
    return bool(ended)


def _alive(process_id: int) -> bool:
    try:  # a container's first process may never collect an orphan, which then stays as a zombie
        return Path(f"/proc/{process_id}/stat").read_bytes().rpartition(b")")[2].split()[0] != b"Z"
    except OSError:
        return False
