"""Sandboxes: each has a socket, a hook folder, a fingerprint key, an admission and a quota of its own.

What the daemon must remember is under `sandboxes/<id>/` in the data folder. What the sandbox gets is one folder,
which holds its socket too: a mounted folder shows the new socket after a restart, where a mounted socket cannot.
"""

import asyncio
import os
import re
import shutil
import struct
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import msgspec
import structlog
from msgspec import Meta

from recorderd.daemon.ingest.spool_drain import drain
from recorderd.daemon.outcomes import outcomes
from recorderd.daemon.tenant import Allowance, Roster, Source
from recorderd.daemon.transport import unix_listener
from recorderd.daemon.transport.acceptor import Acceptor
from recorderd.daemon.transport.connections import Connection, Connections
from recorderd_durable import files, fingerprint_key
from recorderd_durable.paths import KEY_NAME, SOCKET_NAME
from recorderd_format import limits, names
from recorderd_format.admission import Admission, checked_labels
from recorderd_format.canonical import canonical
from recorderd_format.errors import BadData
from recorderd_format.lines import format_time, now_ms

log = structlog.get_logger()

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,127}")
_STATE = "sandbox.json"


class Terms(msgspec.Struct, forbid_unknown_fields=True):
    """What an orchestrator says when it opens a sandbox."""

    name: str
    admission: dict[str, Any] | None = None  # the daemon's own, if None
    labels: dict[str, Any] = {}  # msgspec copies it
    uid: Annotated[int, Meta(ge=0, lt=2**32 - 1)] | None = None
    rate: Annotated[float, Meta(ge=1)] = limits.SANDBOX_RATE
    max_bytes: Annotated[int, Meta(ge=1)] = limits.SANDBOX_BYTES


class _Stored(msgspec.Struct):
    terms: Terms
    hook_dir: str
    opened_at: str
    version: int = 1


@dataclass(slots=True)
class _Sandbox:
    stored: _Stored
    source: Source
    home: Path
    server: Acceptor | None = None
    closing: asyncio.Task[dict[str, Any]] | None = None


class Sandboxes:
    def __init__(self, connections: Connections, mounts: Path, most: int) -> None:
        self._connections = connections
        self._recorder = connections.recorder
        self._folder = self._recorder.config.folder
        self._mounts = mounts
        self._most = most
        self._open: dict[str, _Sandbox] = {}
        self._names: dict[str, str] = {}  # by id

    def __len__(self) -> int:
        return len(self._open)

    async def restore(self) -> None:
        for state in sorted(self._folder.sandboxes.glob(f"*/{_STATE}")):
            try:
                sandbox = self._sandbox(msgspec.json.decode(state.read_bytes(), type=_Stored), state.parent)
                self._open[sandbox.stored.terms.name] = sandbox  # so that it can be closed, even if it cannot listen
                sandbox.source.recall_use(self._folder.records)
                await self._listen(sandbox)
            except (OSError, ValueError) as error:
                log.error("cannot open a sandbox again", state=str(state), cause=str(error))

    async def open(self, terms: Terms) -> dict[str, Any]:
        if not _NAME.fullmatch(terms.name):
            raise BadData("a sandbox's name is 1 to 128 letters, digits and _.-, and starts with a letter or digit")
        if terms.name in self._open:
            raise BadData(f"the sandbox {terms.name} is open already")
        if len(self._open) >= self._most:
            raise BadData(f"{self._most:,} sandboxes are open; raise the daemon's limit of open files for more")
        if terms.admission is None and self._recorder.config.admission:
            terms.admission = self._recorder.config.admission.policy
        home = self._folder.sandboxes / os.urandom(16).hex()
        # The name is a secret of its own: the folder above cannot be listed, and the id is in every record.
        stored = _Stored(terms, str(self._mounts / os.urandom(12).hex()), format_time(now_ms()))
        sandbox = self._open[terms.name] = self._sandbox(stored, home)
        try:
            await asyncio.to_thread(_store, sandbox)
            await self._listen(sandbox)
        except BaseException:
            del self._open[terms.name]
            _erase(sandbox)
            raise
        log.info("opened a sandbox", name=terms.name)
        return _described(sandbox)

    def listing(self) -> list[dict[str, Any]]:
        return [_described(sandbox) for sandbox in self._open.values()]

    def name_of(self, sandbox_id: str | None) -> str | None:
        return self._names.get(sandbox_id or "")

    def id_of(self, name: str) -> str | None:
        return self._named(name).source.sandbox_id

    async def close(self, name: str, wait: float = limits.STRICT_LAG_SECONDS) -> dict[str, Any]:
        sandbox = self._named(name)
        if not sandbox.closing or sandbox.closing.done():  # a close that failed can be tried again
            sandbox.closing = asyncio.create_task(self._close(sandbox, wait))
        return await asyncio.shield(sandbox.closing)

    async def close_all(self) -> None:
        await asyncio.gather(*(self.close(name) for name in list(self._open)))

    def stop_listening(self) -> None:
        for sandbox in self._open.values():
            if sandbox.server:
                sandbox.server.close()

    async def count_refused(self) -> None:
        for sandbox in list(self._open.values()):
            await asyncio.gather(*self._recorder.count_refused(sandbox.source))

    def _named(self, name: str) -> _Sandbox:
        if name not in self._open:
            raise BadData(f"no sandbox named {name[:128]} is open; `recorderd sandbox ls` lists those that are")
        return self._open[name]

    def _sandbox(self, stored: _Stored, home: Path) -> _Sandbox:
        terms = stored.terms
        source = Source(
            self._folder.sandbox_key(home.name),
            None if terms.admission is None else Admission.parse(canonical(terms.admission)),
            roster=Roster(home / "records"),
            sandbox=terms.name,
            sandbox_id=home.name,
            labels=checked_labels(terms.labels),
            only_uid=terms.uid,
            allowance=Allowance(terms.rate),
            max_bytes=terms.max_bytes,
        )
        return _Sandbox(stored, source, home)

    async def _listen(self, sandbox: _Sandbox) -> None:
        hook_dir = Path(sandbox.stored.hook_dir)
        await asyncio.to_thread(self._furnish, sandbox, hook_dir)
        self._names[sandbox.home.name] = sandbox.stored.terms.name
        listener = unix_listener.bind(hook_dir / SOCKET_NAME, 0o666, backlog=limits.SANDBOX_CONNECTIONS)
        sandbox.server = Acceptor(listener, lambda: Connection(self._connections, sandbox.source), at_once=4)

    def _furnish(self, sandbox: _Sandbox, hook_dir: Path) -> None:
        """Also after a reboot, which empties /run."""
        key = fingerprint_key.load_or_make(sandbox.source.fingerprint_key)
        if (hook_dir / KEY_NAME).exists():
            return
        files.make_dir(hook_dir.parent, 0o711)
        files.make_dir(hook_dir)
        if hook_dir.is_relative_to(self._folder.root):
            self._folder.allow_traversal()
        _let_write(hook_dir, sandbox.stored.terms.uid)
        files.replace(hook_dir / KEY_NAME, key.hex().encode(), 0o444)

    async def _close(self, sandbox: _Sandbox, wait: float) -> dict[str, Any]:
        source, name = sandbox.source, sandbox.stored.terms.name
        if sandbox.server:
            sandbox.server.close()
        await self._connections.finish(source)
        uid = os.geteuid() if source.only_uid is None else source.only_uid
        await drain(self._recorder, source, Path(sandbox.stored.hook_dir), uid)
        written = await self._recorder.end_all(source, "sandbox")
        warnings = []
        if not written and not any(self._folder.closed.joinpath(name).exists() for name in source.roster or ()):
            warnings.append(
                f"the sandbox {name} sent nothing: check that its hooks are installed and its folder mounted"
            )
            log.warning(warnings[0])
            await self._recorder.note(source, source.owner(uid), f"sandbox-{source.sandbox_id}", names.NOTHING_SENT)
            written = await self._recorder.end_all(source, "sandbox")
        missing = await self._recorder.vouching.settle(wait, written)
        records = await asyncio.to_thread(outcomes, self._folder, written)
        await asyncio.to_thread(_erase, sandbox)
        del self._open[name]
        self._names.pop(sandbox.home.name, None)
        log.info("closed a sandbox", name=name, records=len(records))
        return {"name": name, "id": source.sandbox_id, "records": records, "missing": missing, "warnings": warnings}


def _store(sandbox: _Sandbox) -> None:
    files.make_dir(sandbox.home)
    files.replace(sandbox.home / _STATE, msgspec.json.encode(sandbox.stored))


def _erase(sandbox: _Sandbox) -> None:
    """The copy of its fingerprint key stays."""
    if (sandbox.home / _STATE).exists():
        files.remove(sandbox.home / _STATE)
    shutil.rmtree(sandbox.home, ignore_errors=True)
    try:
        shutil.rmtree(sandbox.stored.hook_dir, ignore_errors=True)  # a folder that the agent made may not be ours
    except RecursionError:
        log.warning("left a hook folder that is nested too deeply to remove", path=sandbox.stored.hook_dir)


def _let_write(folder: Path, uid: int | None) -> None:
    """Sticky, so that the agent cannot replace the key or the socket. Only root could give the folder away."""
    folder.chmod(0o1777 if uid is None else 0o1700)
    if uid is not None:
        # An access list in the kernel's form: a version, then entries for owner, one user, group, mask and others.
        nobody = 2**32 - 1
        entries = [(0x01, 7, nobody), (0x02, 7, uid), (0x04, 0, nobody), (0x10, 7, nobody), (0x20, 0, nobody)]
        acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHI", *entry) for entry in entries)
        try:
            os.setxattr(folder, "system.posix_acl_access", acl)
        except OSError as error:
            raise BadData(f"cannot grant uid {uid} the folder {folder} ({error.strerror}); see --sandbox-dir") from None


def _described(sandbox: _Sandbox) -> dict[str, Any]:
    stored, source = sandbox.stored, sandbox.source
    return {
        "name": stored.terms.name,
        "id": source.sandbox_id,
        "socket": os.path.join(stored.hook_dir, SOCKET_NAME),
        "hook_dir": stored.hook_dir,
        "labels": stored.terms.labels,
        "uid": stored.terms.uid,
        "opened_at": stored.opened_at,
        "seconds_since_event": source.last_event_at and round(max(0, time.time() - source.last_event_at), 3),
        "used_bytes": source.used_bytes,
        "max_bytes": stored.terms.max_bytes,
    }
