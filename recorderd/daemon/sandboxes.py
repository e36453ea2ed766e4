"""Sandboxes: each has a socket, a hook folder, a fingerprint key, an admission and a quota of its own.

What the daemon must remember is under `sandboxes/<id>/` in the data folder. What the sandbox gets is one folder,
which holds its socket too: a mounted folder shows the new socket after a restart, where a mounted socket cannot.
"""

import asyncio
import os
import re
import shutil
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import msgspec
import structlog
from msgspec import Meta

from recorderd.daemon import access_list, observer_spools, sandbox_journal
from recorderd.daemon.daemon import Daemon
from recorderd.daemon.gateway_link import Addresses, GatewayLink, Served
from recorderd.daemon.ingest.quota import Quota
from recorderd.daemon.ingest.spool_drain import drain
from recorderd.daemon.outcomes import outcomes
from recorderd.daemon.signals import Signal
from recorderd.daemon.store.recovery import restore_last_session
from recorderd.daemon.tenant import Manifest, Role, Tenant
from recorderd.daemon.transport import unix_listener
from recorderd.daemon.transport.acceptor import Acceptor
from recorderd.daemon.transport.connections import EventConnection
from recorderd.daemon.transport.sensors import Boundary, logged
from recorderd.datadir.layout import MANIFEST
from recorderd_durable import files, fingerprint_key
from recorderd_durable.paths import KEY_NAME, SOCKET_NAME
from recorderd_format import limits, names
from recorderd_format.admission import Admission, checked_labels
from recorderd_format.canonical import canonical, parse
from recorderd_format.errors import BadData
from recorderd_format.lines import format_time, now_ms, parse_time
from recorderd_format.observations import Surroundings

log = structlog.get_logger()

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,127}")
_STATE = "sandbox.json"


class SandboxSpec(msgspec.Struct, forbid_unknown_fields=True):
    """What an orchestrator says when it opens a sandbox."""

    name: str
    admission: dict[str, Any] | None = None  # the daemon's own, if None
    labels: dict[str, Any] = {}  # msgspec copies it
    root: Annotated[str, Meta(max_length=limits.PATH_CHARS)] | None = None  # that of its first session, if None
    uid: Annotated[int, Meta(ge=0, lt=2**32 - 1)] | None = None
    rate: Annotated[float, Meta(ge=1)] = limits.SANDBOX_RATE
    max_bytes: Annotated[int, Meta(ge=1)] = limits.SANDBOX_BYTES
    max_observed_bytes: Annotated[int, Meta(ge=1)] = limits.OBSERVED_BYTES
    ttl: Annotated[float, Meta(gt=0, le=limits.SANDBOX_TTL_SECONDS)] | None = None  # seconds from its opening
    gateway: bool = False  # it gets a boundary record whatever its policy, for its model calls
    journal: bool = False  # the gateway keeps their content


class _SandboxState(msgspec.Struct):
    spec: SandboxSpec = msgspec.field(name="terms")
    hook_dir: str
    opened_at: str
    version: int = 1
    addresses: Addresses | None = None

    @property
    def expires_ms(self) -> int | None:
        return None if self.spec.ttl is None else parse_time(self.opened_at) + round(1000 * self.spec.ttl)


@dataclass(slots=True)
class _OpenSandbox:
    stored: _SandboxState
    tenant: Tenant
    quota: Quota
    home: Path
    boundary: Boundary | None = None
    observer_dir: Path | None = None
    server: Acceptor | None = None
    served: Served | None = None  # while the gateway is to serve it
    closing: asyncio.Task[dict[str, Any]] | None = None


class Sandboxes:
    def __init__(self, daemon: Daemon, mounts: Path, control_group: int | None) -> None:
        self._connections, self._pipeline, self._sequencer = daemon.connections, daemon.pipeline, daemon.sequencer
        self._quotas, self._closer, self._tracker = daemon.quotas, daemon.closer, daemon.tracker
        self._folder, self._default_admission = daemon.config.folder, daemon.config.admission
        self._boundaries, self._add_boundary = daemon.boundaries, daemon.add_boundary
        self._mounts, self._control_group = mounts, control_group
        self._most = daemon.most_sandboxes
        self._open: dict[str, _OpenSandbox] = {}
        self._expiring: dict[str, int] = {}  # by name: when each that has a `ttl` is closed, in ms since 1970
        self.on_closed = Signal[str, str]()  # its name and id
        self.gateway = GatewayLink(lambda: filter(None, (each.served for each in self._open.values())))

    def __len__(self) -> int:
        return len(self._open)

    async def restore(self) -> None:
        for state in sorted(self._folder.sandboxes.glob(f"*/{_STATE}")):
            try:
                sandbox = self._sandbox(msgspec.json.decode(state.read_bytes(), type=_SandboxState), state.parent)
                self._open[sandbox.stored.spec.name] = sandbox  # so that it can be closed, even if it cannot listen
                self._note_expiry(sandbox)
                sandbox.quota.charge_stored_records(self._folder.records)
                restore_last_session(sandbox.tenant, self._folder.records)
                if sandbox.boundary:
                    await logged(sandbox.boundary.record.resume())
                await self._listen(sandbox)
                sandbox.served = _served(sandbox)
            except (OSError, ValueError) as error:
                log.error("cannot open a sandbox again", state=str(state), cause=str(error))

    async def open(self, spec: SandboxSpec) -> dict[str, Any]:
        spec.gateway |= spec.journal
        offer = await self.gateway.offer() if spec.gateway else None
        if not _NAME.fullmatch(spec.name):
            raise BadData("a sandbox's name is 1 to 128 letters, digits and _.-, and starts with a letter or digit")
        if spec.name in self._open:
            raise BadData(f"the sandbox {spec.name} is open already")
        if len(self._open) >= self._most:
            raise BadData(f"{self._most:,} sandboxes are open; raise the daemon's limit of open files for more")
        if spec.root is not None:
            if not spec.root.startswith("/") or not spec.root.isprintable():
                raise BadData("a sandbox's root is an absolute path, as the agent sees it")
            spec.root = "/" + os.path.normpath(spec.root).lstrip("/")
        if spec.admission is not None:
            Admission.parse(canonical(spec.admission))
        elif self._default_admission:
            spec.admission = self._default_admission.policy
        home = self._folder.sandboxes / os.urandom(16).hex()
        # The name is a secret of its own: the folder above cannot be listed, and the id is in every record.
        stored = _SandboxState(spec, str(self._mounts / os.urandom(12).hex()), format_time(now_ms()))
        if offer:
            stored.addresses = offer.addresses(f"{spec.name}-{home.name}" if spec.journal else None)
        sandbox = self._open[spec.name] = self._sandbox(stored, home)
        try:
            await asyncio.to_thread(_store, sandbox)
            await self._listen(sandbox)
            if sandbox.boundary:
                await sandbox.boundary.record.open()
        except BaseException:
            if sandbox.server:
                sandbox.server.close()
            self._boundaries.pop(sandbox.tenant, None)
            del self._open[spec.name], self._quotas[sandbox.tenant]
            _erase(sandbox)
            raise
        if served := _served(sandbox):
            sandbox.served = served
            try:
                await self.gateway.open(served)
            except BadData:
                await self.close(spec.name, wait=0)
                raise
        self._note_expiry(sandbox)
        log.info("opened a sandbox", name=spec.name)
        return _described(sandbox)

    def listing(self) -> list[dict[str, Any]]:
        return [_described(sandbox) for sandbox in self._open.values()]

    def id_of(self, name: str) -> str | None:
        return self._named(name).tenant.sandbox_id

    def boundary_of(self, name: str) -> Boundary:
        if not (boundary := self._named(name).boundary):
            raise BadData(f'the sandbox {name} takes no observations, since its policy has no "boundary" section')
        return boundary

    async def close(self, name: str, wait: float = limits.STRICT_LAG_SECONDS) -> dict[str, Any]:
        sandbox = self._named(name)
        if not sandbox.closing or sandbox.closing.done():  # a close that failed can be tried again
            sandbox.closing = asyncio.create_task(self._close(sandbox, wait))
        return await asyncio.shield(sandbox.closing)

    async def close_all(self) -> None:
        await asyncio.gather(*(self.close(name) for name in list(self._open)))

    async def close_expired(self) -> None:
        """By the wall clock, which goes on while the daemon is down or the machine sleeps."""
        now = now_ms()
        await asyncio.gather(*(self._expire(name) for name, at in self._expiring.items() if at <= now))

    async def finish(self) -> None:
        """Wait for those that are being closed."""
        await asyncio.gather(*filter(None, (each.closing for each in self._open.values())), return_exceptions=True)

    def _note_expiry(self, sandbox: _OpenSandbox) -> None:
        if expires_ms := sandbox.stored.expires_ms:
            self._expiring[sandbox.stored.spec.name] = expires_ms

    async def _expire(self, name: str) -> None:
        """Nobody gets the answer, so the log has it. Statements and tokens come in their own time."""
        if name in self._expiring:
            records = (await self.close(name, wait=0))["records"]
            outside = sum(record["summary"]["tool_calls_outside"] for record in records)
            failed = [record["file"] for record in records if not record["ok"]]
            log.warning("a sandbox expired", name=name, calls_outside=outside, failed_records=failed)

    def stop_listening(self) -> None:
        self._expiring.clear()  # the next daemon closes them
        for sandbox in self._open.values():
            if sandbox.server:
                sandbox.server.close()

    def _named(self, name: str) -> _OpenSandbox:
        if name not in self._open:
            raise BadData(f"no sandbox named {name[:128]} is open; `recorderd sandbox ls` lists those that are")
        return self._open[name]

    def _sandbox(self, stored: _SandboxState, home: Path) -> _OpenSandbox:
        spec = stored.spec
        tenant = Tenant(
            self._folder.sandbox_key(home.name),
            None if spec.admission is None else Admission.of(parse(canonical(spec.admission))),
            manifest=Manifest(home / MANIFEST),
            sandbox=spec.name,
            sandbox_id=home.name,
            labels=checked_labels(spec.labels) | ({names.EXPIRES_AT: expires} if (expires := _expiry(stored)) else {}),
            only_uid=spec.uid,
            root=spec.root,
            root_file=home / "root",
        )
        quota = self._quotas[tenant] = Quota(tenant, spec.rate, spec.max_bytes, self._sequencer)
        sandbox = _OpenSandbox(stored, tenant, quota, home)
        if spec.gateway or (tenant.admission and tenant.admission.boundary):
            tenant.boundary = names.BOUNDARY_PREFIX + home.name
            around = Surroundings(hook_paths=(os.path.realpath(stored.hook_dir),))
            sandbox.boundary = self._add_boundary(tenant, home, around, spec.max_observed_bytes)
            sandbox.observer_dir = self._folder.observers / home.name
        return sandbox

    async def _listen(self, sandbox: _OpenSandbox) -> None:
        hook_dir = Path(sandbox.stored.hook_dir)
        await asyncio.to_thread(self._make_hook_dir, sandbox, hook_dir)
        if sandbox.observer_dir:
            await asyncio.to_thread(observer_spools.make, self._folder, sandbox.observer_dir, self._control_group)
        listener = unix_listener.bind(hook_dir / SOCKET_NAME, 0o666, backlog=limits.SANDBOX_CONNECTIONS)
        sandbox.server = Acceptor(listener, lambda: EventConnection(self._connections, sandbox.tenant), at_once=4)

    def _make_hook_dir(self, sandbox: _OpenSandbox, hook_dir: Path) -> None:
        """Also after a reboot, which empties /run."""
        key = fingerprint_key.load_or_make(sandbox.tenant.fingerprint_key)
        if (hook_dir / KEY_NAME).exists():
            return
        files.make_dir(hook_dir.parent, 0o711)
        files.make_dir(hook_dir)
        if hook_dir.is_relative_to(self._folder.root):
            self._folder.allow_traversal()
        _let_write(hook_dir, sandbox.stored.spec.uid)
        files.replace(hook_dir / KEY_NAME, key.hex().encode(), 0o444)

    async def _close(self, sandbox: _OpenSandbox, wait: float) -> dict[str, Any]:
        tenant, name = sandbox.tenant, sandbox.stored.spec.name
        if sandbox.stored.addresses:
            try:
                await self.gateway.close(sandbox.home.name)
            except BadData as error:  # unless its last batch has come, the boundary record gets a gap
                log.warning("closing a sandbox without its gateway", name=name, cause=str(error))
            # Only now: a gateway that connects meanwhile must hear of the sandbox, or it drops what it has spooled.
            sandbox.served = None
        if sandbox.server:
            sandbox.server.close()
        await self._connections.finish(tenant)
        uid = os.geteuid() if tenant.only_uid is None else tenant.only_uid
        await drain(self._pipeline, tenant, Path(sandbox.stored.hook_dir), uid)
        await self._quotas.write_losses(tenant)
        written = await self._closer.close_all(tenant, "sandbox")
        warnings = []
        if not written and not any(self._folder.closed.joinpath(name).exists() for name in tenant.manifest or ()):
            warnings = [f"the sandbox {name} sent nothing: check that its hooks are installed and its folder mounted"]
            log.warning(warnings[0])
            await self._closer.record_nothing_sent(tenant.sender(Role.HOOK, uid))
            written = await self._closer.close_all(tenant, "sandbox")
        if sandbox.boundary and sandbox.observer_dir:
            spools = await observer_spools.left_in(sandbox.observer_dir)
            await sandbox.boundary.finish()
            for spool in spools:
                await sandbox.boundary.take_spool(spool)
            written += await sandbox.boundary.record.close()
        missing = await self._tracker.flush(wait, written)
        records = await asyncio.to_thread(outcomes, self._folder, written)
        hook_dir, copy = Path(sandbox.stored.hook_dir), self._folder.sandbox_journals / f"{name}-{tenant.sandbox_id}"
        kept = await asyncio.to_thread(sandbox_journal.keep, hook_dir, copy, sandbox.stored.spec.max_bytes)
        if kept and kept.left_because:
            warnings.append(
                f"what the agent wrote stays in {hook_dir}, because {kept.left_because}; move any journal out of it "
                "before a reboot, following no link, and remove the folder"
            )
            log.warning(warnings[-1])
        await asyncio.to_thread(_erase, sandbox, hook_dir_too=not (kept and kept.left_because))
        del self._open[name], self._quotas[tenant]
        self._boundaries.pop(tenant, None)
        self._expiring.pop(name, None)
        self.on_closed.emit(name, sandbox.home.name)
        log.info("closed a sandbox", name=name, records=len(records))
        closed = {"name": name, "id": tenant.sandbox_id, "records": records, "missing": missing, "warnings": warnings}
        addresses = sandbox.stored.addresses
        return closed | {"journal": kept and str(kept.path), "gateway_journal": addresses and addresses.journal}


def _served(sandbox: _OpenSandbox) -> Served | None:
    if not (addresses := sandbox.stored.addresses):
        return None
    spec, key = sandbox.stored.spec, fingerprint_key.load_or_make(sandbox.tenant.fingerprint_key)
    journal = addresses.journal and os.path.basename(addresses.journal)
    return Served(sandbox.home.name, spec.name, addresses.token, key.hex(), spec.root, journal, spec.max_bytes)


def _store(sandbox: _OpenSandbox) -> None:
    files.make_dir(sandbox.home)
    files.replace(sandbox.home / _STATE, msgspec.json.encode(sandbox.stored))


def _erase(sandbox: _OpenSandbox, *, hook_dir_too: bool = True) -> None:
    """The copy of its fingerprint key stays."""
    if (sandbox.home / _STATE).exists():
        files.remove(sandbox.home / _STATE)
    shutil.rmtree(sandbox.home, ignore_errors=True)
    if sandbox.observer_dir:
        shutil.rmtree(sandbox.observer_dir, ignore_errors=True)
    if not hook_dir_too:
        return
    try:
        shutil.rmtree(sandbox.stored.hook_dir, ignore_errors=True)  # a folder that the agent made may not be ours
    except RecursionError:
        log.warning("left a hook folder that is nested too deeply to remove", path=sandbox.stored.hook_dir)


def _let_write(folder: Path, uid: int | None) -> None:
    """Sticky, so that the agent cannot replace the key or the socket."""
    folder.chmod(0o1777 if uid is None else 0o1700)
    if uid is not None:
        try:
            access_list.grant(folder, uid)
        except OSError as error:
            raise BadData(f"cannot grant uid {uid} the folder {folder} ({error.strerror}); see --sandbox-dir") from None


def _expiry(stored: _SandboxState) -> str | None:
    return format_time(stored.expires_ms) if stored.expires_ms else None


def _described(sandbox: _OpenSandbox) -> dict[str, Any]:
    stored, tenant = sandbox.stored, sandbox.tenant
    return {
        "name": stored.spec.name,
        "id": tenant.sandbox_id,
        "socket": os.path.join(stored.hook_dir, SOCKET_NAME),
        "hook_dir": stored.hook_dir,
        "labels": stored.spec.labels,
        "root": tenant.root,
        "uid": stored.spec.uid,
        "policy_sha256": tenant.admission and tenant.admission.sha256,
        "boundary": tenant.boundary,
        "gateway": stored.addresses and stored.addresses.described(),
        "observer_dir": sandbox.observer_dir and str(sandbox.observer_dir),
        "opened_at": stored.opened_at,
        "expires_at": _expiry(stored),
        "seconds_since_event": tenant.last_event_at and round(max(0, time.time() - tenant.last_event_at), 3),
        "used_bytes": sandbox.quota.used_bytes,
        "max_bytes": stored.spec.max_bytes,
    }
