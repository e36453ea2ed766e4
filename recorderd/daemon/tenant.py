"""Who sent a message: a tenant, a role, and the user that owns the record."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

from recorderd_durable import files
from recorderd_durable.linefile import LineFile, LineReader
from recorderd_format import names
from recorderd_format.admission import Admission, Labels


class Role(StrEnum):
    """Decides which events a sender may send (`ingest.messages`) and their record (`store.session_records`)."""

    HOOK = "hook"  # reports from the agent's side
    OBSERVER = "observer"  # reports from outside the agent's reach, to the boundary record


Client = str | int | None  # who gets one share of time and disk: a sandbox's id, else a uid, or None over HTTP


class Owner(NamedTuple):
    """Who may add to a record. All three stand in line 0."""

    mode: str
    uid: int | None
    sandbox_id: str | None

    @property
    def client(self) -> Client:
        return self.sandbox_id or self.uid


class Sender(NamedTuple):
    tenant: "Tenant"
    role: Role
    owner: Owner


class Manifest:
    """Lists a tenant's records on disk, so that they can be closed even after a crash."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def add(self, name: str) -> None:
        with LineFile(self.path, wait=1) as manifest:
            manifest.append(f"\n{name}\n".encode())  # the first line feed ends whatever a crash tore
            manifest.sync()

    def __iter__(self) -> Iterator[str]:
        """Some were never written: a name is listed before its record is made."""
        if self.path.exists():
            with LineReader(self.path) as manifest:
                yield from dict.fromkeys(name.decode(errors="replace") for name in manifest.forwards() if name)


@dataclass(eq=False, slots=True, weakref_slot=True)
class Tenant:
    """A sandbox, a run, or the users of the common socket: all who share one admission and one set of labels."""

    fingerprint_key: Path  # for the admission's purpose
    admission: Admission | None = None
    takes_policies: bool = False  # from clients of the daemon's own user
    manifest: Manifest | None = None
    sandbox: str | None = None
    sandbox_id: str | None = None
    labels: Labels = field(default_factory=dict)
    only_uid: int | None = None
    root: str | None = None  # of the project, for all its sessions
    root_file: Path | None = None  # keeps the root, which the first session fixes if nobody has
    boundary: str | None = None  # the session id of its boundary record
    last_event_at: float | None = None  # seconds since 1970
    last_session: tuple[Sender, str] | None = None

    def sender(self, role: Role, uid: int | None) -> Sender:
        """`uid` is None over HTTP. Root counts as the daemon's own user, since it can read the keys as well."""
        mode = names.MODE_HTTP if uid is None else names.MODE_PLUGIN if uid in (0, os.geteuid()) else names.MODE_SERVICE
        return Sender(self, role, Owner(mode, uid, self.sandbox_id))

    def __post_init__(self) -> None:
        if not self.root and self.root_file and self.root_file.exists():
            self.root = self.root_file.read_bytes().decode(errors="replace")

    def root_for(self, claimed: str | None) -> str | None:
        """The root of a session whose hook claims this one. No agent has run before a tenant's first session."""
        claimed = claimed and "/" + os.path.normpath(claimed).lstrip("/")
        if claimed and self.root_file and not self.root:
            files.replace(self.root_file, claimed.encode())
            self.root = claimed
        return self.root or claimed

    def first_labels(self, owner: Owner) -> Labels:
        own = {names.MODE: owner.mode, names.UID: owner.uid}
        own |= {names.SANDBOX: self.sandbox, names.SANDBOX_ID: self.sandbox_id}
        return {**self.labels, **{name: value for name, value in own.items() if value is not None}}
