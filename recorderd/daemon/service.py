"""`recorderd serve`: a daemon's life, from its sockets to its last statement."""

import asyncio
import os
import signal
import socket
import stat
import time
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

import structlog

from recorderd.daemon import systemd
from recorderd.daemon.config import Config
from recorderd.daemon.daemon import Core, run_loop
from recorderd.daemon.ingest.spool_drain import drain
from recorderd.daemon.sandboxes import Sandboxes
from recorderd.daemon.tenant import Roster, Source
from recorderd.daemon.transport import control, unix_listener
from recorderd.daemon.transport.acceptor import Acceptor
from recorderd.datadir.keys import Keyring
from recorderd.datadir.layout import DataFolder
from recorderd_durable import files
from recorderd_durable.lock import Busy, Lock
from recorderd_format import limits
from recorderd_format.native import sha256

log = structlog.get_logger()

Address = tuple[str, int]


@dataclass(frozen=True)
class Doors:
    """How a daemon is reached, and when it leaves."""

    socket: Path | None = None
    socket_group: str | None = None
    control: Path | None = None
    control_group: str | None = None
    readers: str | None = None
    sandbox_dir: Path | None = None
    http: Address | None = None
    metrics: Address | None = None
    idle_seconds: float | None = None  # set for a daemon that a hook started
    close_on_exit: bool = False
    drain: Path | None = None  # a hook's folder


def serve(config: Config, doors: Doors) -> None:
    os.umask(0o022)  # every mode is chosen where the file is made
    keyring = config.prepare()
    if doors.readers or (doors.socket and doors.socket.is_relative_to(config.folder.root)):
        config.folder.allow_traversal()
    if doors.readers:
        _let_read(config.folder, doors.readers)
    run_loop(_Service(config, doors).live(keyring))


def _let_read(folder: DataFolder, group: str) -> None:
    """Every secret is a file of mode 0600, so passing through `keys/` reaches `key.json` alone."""
    unix_listener.give_to_group(folder.keys, group)
    folder.keys.chmod(0o710)
    if folder.records.stat().st_gid != unix_listener.group_id(group):
        for record in folder.records.iterdir():
            unix_listener.give_to_group(record, group)
        unix_listener.give_to_group(folder.records, group)
    if stat.S_IMODE(folder.records.stat().st_mode) != 0o2750:  # a hardened service may not set that bit itself
        folder.records.chmod(0o2750)


class _Service:
    def __init__(self, config: Config, doors: Doors) -> None:
        self._config = config
        self._doors = doors
        self._activated = systemd.activated_sockets()
        self._path = doors.socket or config.folder.socket
        if events := self._activated.get("events"):
            self._path = Path(os.fsdecode(events.getsockname()).replace("\0", "@"))
        self._source = Source(config.folder.fingerprint_key, config.admission, takes_policies=True)
        if doors.close_on_exit:  # named after the socket, so that it is found again after a crash
            files.make_dir(config.folder.runs)
            self._source.roster = Roster(config.folder.runs / f"{sha256(bytes(self._path)).hexdigest()[:16]}.records")
        self._sandboxes: Sandboxes | None = None
        self._control: control.ControlServer | None = None

    async def live(self, keyring: Keyring) -> None:
        stop = asyncio.Event()
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        core = Core(self._config, keyring)
        try:
            # `held` is kept until the records are at rest, `entrances` only as long as messages are taken.
            async with AsyncExitStack() as held:
                async with AsyncExitStack() as entrances:
                    await self._open(core, held, entrances)
                    self._announce(keyring)
                    self._keep_up(core, stop)
                    await stop.wait()
                    systemd.notify("STOPPING=1")
                await self._wind_down(core)
            for missing in await core.recorder.vouching.settle(limits.STRICT_LAG_SECONDS):
                log.warning("leaving without", missing=missing)
            log.info("stopped")
        finally:
            await core.recorder.vouching.close()

    async def _open(self, core: Core, held: AsyncExitStack, entrances: AsyncExitStack) -> None:
        doors = self._doors
        if doors.http or doors.metrics:
            from recorderd.daemon import metrics
            from recorderd.daemon.transport import http as web  # before any socket answers: this takes a while
        # A socket that someone has named is for other users; the one in the data folder is the user's own.
        mode = 0o660 if doors.socket_group else 0o666 if doors.socket else 0o600
        events = self._socket(held, "events", self._path, mode, doors.socket_group)
        if doors.idle_seconds is None:
            await self._open_control(core, held, entrances)
        if doors.http:
            await entrances.enter_async_context(
                web.serving(web.events_app(core.recorder, self._source), doors.http, core.most_http)
            )
        if doors.metrics:
            await held.enter_async_context(
                web.serving(metrics.metrics_app(core.connections, self._sandboxes), doors.metrics, core.most_http)
            )
        core.listen(events, self._source)

    def _socket(self, held: AsyncExitStack, name: str, path: Path, mode: int, group: str | None) -> socket.socket:
        if name in self._activated:
            return self._activated[name]
        exclusive = unix_listener.Exclusive(path, mode, group)
        held.callback(exclusive.close)
        return exclusive.socket

    async def _open_control(self, core: Core, held: AsyncExitStack, entrances: AsyncExitStack) -> None:
        doors, folder = self._doors, self._config.folder
        activated = self._activated.get("control")
        files.make_dir(folder.sandboxes)
        try:
            held.enter_context(Lock(folder.sandboxes / ".lock"))
        except Busy:
            if doors.control or activated:
                raise unix_listener.Taken(f"another daemon has the sandboxes of {folder.root}") from None
            log.info("no control socket, since another daemon has this data folder's")
            return
        path = Path(activated.getsockname()) if activated else doors.control or folder.control
        listener = self._socket(held, "control", path, 0o660 if doors.control_group else 0o600, doors.control_group)
        self._sandboxes = Sandboxes(core.connections, doors.sandbox_dir or path.parent / "mounts", core.most_sandboxes)
        await self._sandboxes.restore()
        self._control = control.ControlServer(
            core.recorder, self._sandboxes, guarded_by_mode=bool(doors.control_group or activated)
        )
        server = Acceptor(listener, self._control.protocol)
        entrances.callback(server.close)
        held.callback(self._control.close)

    def _announce(self, keyring: Keyring) -> None:
        keys = keyring.current()
        log.info(
            "recording",
            socket=str(self._path),
            records=str(self._config.folder.records),
            key=keys.key.public_key,
            ml_dsa=bool(keys.pq_key),
            admission=self._config.admission.sha256[:12] if self._config.admission else "none",
        )
        for notice in self._config.notices():
            log.info(notice)
        systemd.notify("READY=1")

    def _keep_up(self, core: Core, stop: asyncio.Event) -> None:
        async def reassure_systemd() -> None:
            systemd.notify("WATCHDOG=1")

        async def leave_when_idle() -> None:
            await asyncio.to_thread(_flush_own_spool, self._config.folder)
            if time.time() - (self._source.last_event_at or started) > (self._doors.idle_seconds or 0):
                stop.set()

        started = time.time()
        if seconds := systemd.watchdog_seconds():
            core.every(seconds, reassure_systemd)
        if self._doors.idle_seconds is not None:
            core.every(0.5, leave_when_idle)

    async def _wind_down(self, core: Core) -> None:
        if self._sandboxes is not None and self._control:
            self._sandboxes.stop_listening()
        await core.stop_taking()
        if self._sandboxes is not None and self._control:
            await self._control.finish()
            await self._sandboxes.count_refused()
        if self._doors.drain:
            await drain(core.recorder, self._source, self._doors.drain, os.geteuid())
        if self._source.roster:
            await core.recorder.end_all(self._source, "shutdown")
            if self._sandboxes:
                await self._sandboxes.close_all()
            with suppress(FileNotFoundError):
                files.remove(self._source.roster.path)
        await core.come_to_rest()


def _flush_own_spool(folder: DataFolder) -> None:
    """A session's last hook may have spooled while this daemon was starting, and no later hook would deliver that."""
    from recorderd_hook.delivery import Delivery
    from recorderd_hook.settings import HookSettings

    delivery = Delivery(HookSettings(socket=str(folder.socket), hook_dir=str(folder.hook_dir)))
    with suppress(OSError):
        if delivery.pending():
            delivery.flush(time.monotonic() + 1)
    delivery.close()
