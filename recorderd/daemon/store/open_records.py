"""Finds the record in which a session goes on, starts one where there is none, and releases those that are idle."""

import asyncio
import os
import time
from collections import OrderedDict
from contextlib import suppress
from functools import partial
from itertools import takewhile

import structlog

from recorderd.daemon.config import Config
from recorderd.daemon.signals import Signal
from recorderd.daemon.store import project_policy, recovery, torn_tail
from recorderd.daemon.store.committer import Committer
from recorderd.daemon.store.record import Record, WriteBatch
from recorderd.daemon.store.recovery import UnusableRecord
from recorderd.daemon.tenant import Owner, Role, Sender, Tenant
from recorderd.datadir import record_names
from recorderd.datadir.keys import Keyring
from recorderd.version import __version__
from recorderd_durable import files, fingerprint_key
from recorderd_durable.linefile import LineFile
from recorderd_format import names
from recorderd_format.admission import Admission, Labels
from recorderd_format.fingerprint import Fingerprinter
from recorderd_format.lines import Line
from recorderd_format.signing import PQ_ALGORITHM

log = structlog.get_logger()

RECORDER = f"recorderd/{__version__}"
IDLE_SECONDS = 10  # then the lock is given up, so that another daemon can resume the session
_SESSION_OF_RECORD = {Role.HOOK: record_names.record_session}  # from the session id that was sent


class OpenRecords:
    def __init__(self, config: Config, keyring: Keyring, committer: Committer, most: int) -> None:
        self.on_created = Signal[Tenant]()
        self.on_opened = Signal[Record]()  # before anything is written to it
        self.on_released = Signal[Record]()
        self._config = config
        self._dir = str(config.folder.records)
        self._closed = str(config.folder.closed)
        files.make_dir(self._closed)
        self._keyring = keyring
        self._committer = committer
        self._most = most
        self._uid = os.geteuid()
        self._open: OrderedDict[str, Record] = OrderedDict()  # by file name, the one idle longest first
        self._current: dict[tuple[Owner, str], Record] = {}  # by owner and session
        self._disputed: set[str] = set()

    def __len__(self) -> int:
        return len(self._open)

    def __contains__(self, name: str) -> bool:
        return name in self._open

    def for_session(self, sender: Sender, session_id: str, policy: str | None = None, starts: bool = False) -> Record:
        """Raises `OSError` when the disk fails. The caller must commit the record."""
        session = _SESSION_OF_RECORD[sender.role](session_id)
        record = self._current.get((sender.owner, session))
        if not record or record.broken or starts:
            record = self._current[sender.owner, session] = self._find(sender, session, policy, starts)
        record.used_at, record.tenant = time.monotonic(), sender.tenant
        self._open.move_to_end(record.name)
        return record

    def is_open(self, sender: Sender, session_id: str) -> bool:
        return (sender.owner, _SESSION_OF_RECORD[sender.role](session_id)) in self._current

    def named(self, name: str) -> Record:
        """Raises `UnusableRecord` or `OSError`."""
        if record := self._unbroken(name):
            return record
        self._make_room()
        record = recovery.reopen(self._config.folder, name, self._keyring, self._uid)
        try:
            tails = torn_tail.unnoted(self._config.folder, name)
        except OSError:
            record.file.close()
            raise
        self._register(record)
        self._record_torn_tails(record, tails)
        return record

    def supersede(self, name: str) -> None:
        """Make the session leave this record, of which a witness knows another head."""
        record = self._open.get(name)
        if record:
            self._current.pop((record.owner, record_names.base_session(record.session)), None)
        self._disputed.add(name)

    def _find(self, sender: Sender, session: str, policy: str | None, starts: bool) -> Record:
        tenant, owner = sender.tenant, sender.owner
        begin = partial(self._begin, sender, policy)
        stem = record_names.owners_session(session, list(owner))
        if not self._exists(stem):
            if not self._exists(session):
                return begin(session, {})
            if self._moved(session):
                return begin(stem, {names.SUCCESSOR: "moved"})
            holder = self._owner_of(session)
            if holder != owner:
                return begin(stem, {names.SUCCESSOR: "owner" if holder else "damaged"})
            stem = session
        number = 1
        while self._exists(record_names.generation(stem, number + 1)):
            number += 1
        latest, successor = record_names.generation(stem, number), record_names.generation(stem, number + 1)
        if self._moved(latest):
            return begin(successor, {names.SUCCESSOR: "moved", names.FOLLOWS: latest})
        try:
            record = self.named(record_names.file_name(latest))
            self._check_usable(record, sender, policy, starts)
        except UnusableRecord as why:
            log.warning("the session goes on in a successor", session=latest, why=names.SUCCESSOR_REASONS[why.reason])
            return begin(successor, {names.SUCCESSOR: why.reason, **self._link_to(latest)})
        if tenant.manifest and not tenant.sandbox:  # a sandbox's records are all of its own making
            tenant.manifest.add(record.name)
        return record

    def _check_usable(self, record: Record, sender: Sender, policy: str | None, starts: bool) -> None:
        if record.owner != sender.owner:
            raise UnusableRecord("damaged")
        if record.name in self._disputed:
            self._disputed.remove(record.name)
            raise UnusableRecord("witness")
        # An open record finishes under its key.
        if record.closed_by and record.keys.identity != self._keyring.current().identity:
            raise UnusableRecord("keys")
        # A project's policy counts as it is when the session starts: the agent can edit it afterwards.
        if starts or not project_policy.from_client(sender):
            admission = project_policy.choose(self._config.folder, sender, policy)
            if record.policy_sha256 != (admission.sha256 if admission else None):
                raise UnusableRecord("admission")

    def _unbroken(self, name: str) -> Record | None:
        """The open record, unless a write to it failed: then only its file can say what it holds."""
        record = self._open.get(name)
        if record and record.broken:
            record.file.settle()
            self.release(record)
            return None
        return record

    def _exists(self, session: str) -> bool:
        name = record_names.file_name(session)
        return bool(self._unbroken(name)) or _is_there(f"{self._dir}/{name}") or _is_there(f"{self._closed}/{name}")

    def _moved(self, session: str) -> bool:
        name = record_names.file_name(session)
        return name not in self._open and not _is_there(f"{self._dir}/{name}")

    def release_if_closed(self, record: Record, _: WriteBatch) -> None:
        """Leaves a marker: witnesses remember the session, so a second chain under it would look like a forgery."""
        if record.closed_by and record.flushed:
            with suppress(OSError):
                os.close(os.open(f"{self._closed}/{record.name}", os.O_CREAT, 0o600))
            self.release(record)

    def _owner_of(self, session: str) -> Owner | None:
        name = record_names.file_name(session)
        if name in self._open:
            return self._open[name].owner
        opener = recovery.opener_of(f"{self._dir}/{name}", self._uid)
        return opener[0] if opener else None

    def _link_to(self, session: str) -> Labels:
        name = record_names.file_name(session)
        if record := self._open.get(name):
            return {names.FOLLOWS: session, names.FOLLOWS_COUNT: record.count, names.FOLLOWS_HEAD: record.head}
        if line := recovery.last_sound_line(f"{self._dir}/{name}"):
            return {names.FOLLOWS: session, names.FOLLOWS_COUNT: line["seq"] + 1, names.FOLLOWS_HEAD: line["hash"]}
        return {names.FOLLOWS: session}

    def _begin(self, sender: Sender, policy: str | None, session: str, labels: Labels) -> Record:
        tenant, owner = sender.tenant, sender.owner
        admission = project_policy.choose(self._config.folder, sender, policy)
        admitted = self._admission_fields(tenant, admission) if admission else None
        keys, name = self._keyring.current(), record_names.file_name(session)
        if tenant.manifest:
            tenant.manifest.add(name)
        self._make_room()
        file = LineFile(f"{self._dir}/{name}", mode=torn_tail.FILE_MODE, fresh=True)
        record = Record(file, name, session, owner, keys)
        self._register(record)
        self.on_created.emit(tenant)

        first = {"event": names.RECORDER_KEY, "recorder": RECORDER}
        first |= {"public_key": keys.key.public_key, "key_id": keys.key.key_id}
        if keys.pq_key:
            first |= {"pq_alg": PQ_ALGORITHM, "pq_public_key": keys.pq_key.public_key}
        if admission is project_policy.BAD_POLICY:
            labels[names.BAD_POLICY] = True
        record.add(first, tenant.first_labels(owner) | labels)
        if admission and admitted:
            record.add(admitted, dict(admission.labels))
            record.scope, record.policy_sha256 = admission.scope, admission.sha256
        return record

    def _admission_fields(self, tenant: Tenant, admission: Admission) -> Line:
        fields: Line = {"event": names.ADMISSION, "scope": admission.lists, "policy_sha256": admission.sha256}
        if "purpose" in admission.policy:
            key = fingerprint_key.load_or_make(tenant.fingerprint_key)
            fingerprinter = Fingerprinter(key, single=self._config.single_fingerprint_key)
            fields["fp_purpose"], _ = fingerprinter(admission.policy["purpose"])
        return fields

    def _record_torn_tails(self, record: Record, tails: list[torn_tail.TornTail]) -> None:
        was_closed_by = record.closed_by
        for tail in tails:
            log.warning("a torn tail was set aside", record=record.name, file=tail.kind, bytes=tail.size)
            record.add({"event": names.TORN_TAIL}, {names.TORN_FILE: tail.kind, names.TORN_BYTES: tail.size})
        if tails and was_closed_by:
            record.add({"event": names.SESSION_END}, {names.CLOSED_BY: "stragglers"})

        def on_disk(error: OSError | None) -> None:
            for tail in () if error else tails:
                with suppress(OSError):
                    torn_tail.noted(tail)

        if record.batch.lines:
            self._committer.commit(record, on_disk)

    def _register(self, record: Record) -> None:
        self._open[record.name] = record
        record.used_at = time.monotonic()
        self.on_opened.emit(record)

    def _make_room(self) -> None:
        if len(self._open) >= self._most:
            idle = next((record for record in self._open.values() if record.flushed), None)
            if not idle:
                raise OSError("too many records are being written at once")
            self.release(idle)

    async def release_idle(self) -> None:
        since = time.monotonic() - IDLE_SECONDS
        for record in list(takewhile(lambda record: record.used_at < since, self._open.values())):
            if record.flushed and record.used_at < since:
                self.release(record)
                await asyncio.sleep(0)  # thousands may go idle at once

    def release_all(self) -> None:
        for record in list(self._open.values()):
            self.release(record)

    def release(self, record: Record) -> None:
        """Close the file of a record that is flushed."""
        if self._open.get(record.name) is not record:
            return
        del self._open[record.name]
        key = (record.owner, record_names.base_session(record.session))
        if self._current.get(key) is record:
            del self._current[key]
        with suppress(OSError):
            record.file.settle()
        record.file.close()
        self.on_released.emit(record)


def _is_there(path: str) -> bool:
    try:
        os.lstat(path)
    except FileNotFoundError:  # any other error must not pass for absence
        return False
    return True
