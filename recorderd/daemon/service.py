"""`recorderd serve`: a daemon's life, from its sockets to its last statement."""

import asyncio
import os
import signal
import socket
import stat
import time
from contextlib import AsyncExitStack, aclosing, closing, suppress
from dataclasses import dataclass
from pathlib import Path

import structlog

from recorderd.daemon import systemd
from recorderd.daemon.config import Config
from recorderd.daemon.control_server import ControlServer
from recorderd.daemon.daemon import Daemon, run_loop
from recorderd.daemon.held_path import HeldPath
from recorderd.daemon.ingest.spool_drain import SpoolFlusher, drain
from recorderd.daemon.sandboxes import Sandboxes
from recorderd.daemon.tenant import Manifest, Tenant
from recorderd.daemon.transport import unix_listener
from recorderd.daemon.transport.acceptor import Acceptor
from recorderd.datadir.keys import Keyring
from recorderd.datadir.layout import MOUNTS, DataFolder
from recorderd_durable import files
from recorderd_durable.lock import Busy, Lock
from recorderd_durable.paths import instance_paths
from recorderd_format import limits, names
from recorderd_format.errors import RecorderdError
from recorderd_format.native import sha256

log = structlog.get_logger()


@dataclass(frozen=True)
class ServeOptions:
    """How a daemon is reached, and when it exits."""

    socket: Path | None = None
    socket_group: str | None = None
    control: Path | None = None
    control_group: str | None = None
    readers: str | None = None
    sandbox_dir: Path | None = None
    http: tuple[str, int] | None = None
    metrics: tuple[str, int] | None = None
    idle_seconds: float | None = None  # set for a daemon that a hook started
    instance: str | None = None  # names its set of settings, and so its socket and its spool
    close_on_exit: bool = False
    drain: Path | None = None  # a hook's folder


def serve(config: Config, options: ServeOptions) -> None:
    os.umask(0o022)  # every mode is chosen where the file is made
    keyring = config.prepare()
    if options.readers or (options.socket and options.socket.is_relative_to(config.folder.root)):
        config.folder.allow_traversal()
    if options.readers:
        _let_read(config.folder, options.readers)
    run_loop(_Service(config, options).run(keyring))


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
    def __init__(self, config: Config, options: ServeOptions) -> None:
        self._config = config
        self._options = options
        self._activated = systemd.activated_sockets()
        self._path, self._spools = options.socket or config.folder.socket, [config.folder.hook_dir]
        if options.instance:
            own_socket, spool = instance_paths(str(config.folder.root), str(config.folder.hook_dir), options.instance)
            self._path, self._spools = Path(own_socket), [*self._spools, Path(spool)]
        if events := self._activated.get("events"):
            self._path = Path(os.fsdecode(events.getsockname()).replace("\0", "@"))
        self._tenant = Tenant(config.folder.fingerprint_key, config.admission, takes_policies=True)
        if config.per_session:
            self._tenant.labels = {names.ATTESTERS: config.attesters}
        if options.close_on_exit:  # named after the socket, so that it is found again after a crash
            files.make_dir(config.folder.runs)
            name = f"{sha256(bytes(self._path)).hexdigest()[:16]}.records"
            self._tenant.manifest = Manifest(config.folder.runs / name)
        self._sandboxes: Sandboxes | None = None
        self._control: ControlServer | None = None

    async def run(self, keyring: Keyring) -> None:
        stop = asyncio.Event()
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        on_demand = self._options.idle_seconds is not None
        daemon = Daemon(self._config, keyring, holder=bytes(self._path) if on_demand else b"")
        async with aclosing(daemon.tracker):
            # `held` is kept until the records are released, `listeners` only as long as messages are taken.
            async with AsyncExitStack() as held:
                async with AsyncExitStack() as listeners:
                    await self._open(daemon, held, listeners)
                    self._announce(keyring)
                    self._start_periodic_tasks(daemon, stop)
                    await stop.wait()
                    systemd.notify("STOPPING=1")
                if daemon.socket_lost and not self._keys.in_place():
                    log.error("stopped, since the data folder was deleted")  # what is there now is another daemon's
                    return
                await self._shut_down(daemon)
            for missing in await daemon.tracker.flush(limits.STRICT_LAG_SECONDS):
                log.warning("leaving without", missing=missing)
            log.info("stopped")

    async def _open(self, daemon: Daemon, held: AsyncExitStack, listeners: AsyncExitStack) -> None:
        options = self._options
        self._keys = held.enter_context(closing(HeldPath(self._config.folder.keys)))
        apps = []
        if options.http or options.metrics:  # imported before any socket answers: this takes a while
            from recorderd.daemon.transport.http import events_app
            from recorderd_net.http_server import http_connections, listening
        if options.http:
            apps.append((listeners, events_app(daemon.pipeline, self._tenant), options.http))
        if options.metrics:
            from recorderd.daemon.metrics import metrics_app

            apps.append((held, metrics_app(daemon, lambda: len(self._sandboxes or ())), options.metrics))
        # A socket that someone has named is for other users; the one in the data folder is the user's own.
        mode = 0o660 if options.socket_group else 0o666 if options.socket else 0o600
        events = self._socket(held, "events", self._path, mode, options.socket_group)
        if "events" not in self._activated:
            daemon.socket_file = held.enter_context(closing(HeldPath(self._path)))
        if options.idle_seconds is None:
            await self._open_control(daemon, held, listeners)
        for stack, app, address in apps:
            limit, seconds = http_connections(daemon.most_http), limits.WITNESS_WAIT_MS / 1000
            await stack.enter_async_context(listening(app, address, limit, shutdown_seconds=seconds))
        daemon.listen(events, self._tenant)

    def _socket(self, held: AsyncExitStack, name: str, path: Path, mode: int, group: str | None) -> socket.socket:
        return self._activated.get(name) or held.enter_context(unix_listener.bind_exclusive(path, mode, group))

    async def _open_control(self, daemon: Daemon, held: AsyncExitStack, listeners: AsyncExitStack) -> None:
        options, folder = self._options, self._config.folder
        activated = self._activated.get("control")
        files.make_dir(folder.sandboxes)
        try:
            held.enter_context(Lock(folder.sandboxes / ".lock"))
        except Busy:
            if options.control or activated:
                raise RecorderdError(f"another daemon has the sandboxes of {folder.root}") from None
            log.info("no control socket, since another daemon has this data folder's")
            return
        path = Path(activated.getsockname()) if activated else options.control or folder.control
        listener = self._socket(held, "control", path, 0o660 if options.control_group else 0o600, options.control_group)
        group = status.st_gid if (status := path.stat()).st_mode & 0o020 else None
        self._sandboxes = Sandboxes(daemon, options.sandbox_dir or path.parent / MOUNTS, group)
        await self._sandboxes.restore()
        guarded = bool(options.control_group or activated)
        self._control = ControlServer(daemon, self._sandboxes, guarded_by_mode=guarded)
        listeners.callback(self._sandboxes.stop_listening)
        listeners.callback(Acceptor(listener, self._control.protocol).close)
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

    def _start_periodic_tasks(self, daemon: Daemon, stop: asyncio.Event) -> None:
        async def ping_watchdog() -> None:
            systemd.notify("WATCHDOG=1")

        def idle() -> bool:
            return time.time() - (self._tenant.last_event_at or started) > (self._options.idle_seconds or 0)

        async def exit_when_idle() -> None:
            if daemon.socket_lost:  # the next hook starts another daemon
                stop.set()
                return
            for flusher in flushers:
                await flusher.flush()
            if idle():
                with suppress(OSError):
                    await daemon.closer.close_held("idle")  # while it listens, so that no hook finds it half gone
                if idle():
                    stop.set()

        started, flushers = time.time(), [SpoolFlusher(self._path, folder) for folder in self._spools]
        if seconds := systemd.watchdog_seconds():
            daemon.every(seconds, ping_watchdog)
        if self._sandboxes is not None:
            daemon.every(1, self._sandboxes.close_expired)
        if self._options.idle_seconds is not None:
            daemon.every(0.5, exit_when_idle)

    async def _shut_down(self, daemon: Daemon) -> None:
        await daemon.stop_accepting()
        await daemon.pipeline.refusals.write_all()
        if self._control:
            await self._control.finish()
            try:
                await daemon.quotas.write_losses(*daemon.quotas)
            except OSError as error:
                log.error("lost events go uncounted", cause=str(error))
        if self._options.drain:
            await drain(daemon.pipeline, self._tenant, self._options.drain, os.geteuid())
        if self._tenant.manifest:
            await daemon.closer.close_all(self._tenant, "shutdown")
            if self._sandboxes:
                await self._sandboxes.close_all()
            with suppress(FileNotFoundError):
                files.remove(self._tenant.manifest.path)
        # A successor on the same socket has the same holder, and its sessions are not this daemon's to close.
        if self._options.idle_seconds is not None and not daemon.socket_lost:
            with suppress(OSError):
                await daemon.closer.close_held("shutdown")
        await daemon.boundaries.pause()
        await daemon.release_records()
