"""Finds the record in which a session goes on, starts one where there is none, and releases those that are idle."""

import asyncio
import os
import time
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import count, takewhile

import structlog

from recorderd.daemon.config import Config
from recorderd.daemon.signals import Signal
from recorderd.daemon.store import project_policy, recovery, torn_tail
from recorderd.daemon.store.committer import Committer
from recorderd.daemon.store.marks import Marks
from recorderd.daemon.store.record import Record, WriteBatch
from recorderd.daemon.store.record_file import Displaced, RecordFile
from recorderd.daemon.store.recovery import UnusableRecord
from recorderd.daemon.tenant import Owner, Role, Sender, Tenant
from recorderd.datadir import record_names
from recorderd.datadir.archived import Ending
from recorderd.datadir.keys import Keyring
from recorderd.datadir.projects import Note, note_project
from recorderd.version import __version__
from recorderd_durable import files, fingerprint_key
from recorderd_durable.files import is_there
from recorderd_format import limits, names
from recorderd_format.admission import Admission, Labels
from recorderd_format.fingerprint import Fingerprinter
from recorderd_format.lines import Line, now_ms
from recorderd_format.signing import PQ_ALGORITHM

log = structlog.get_logger()

RECORDER = f"recorderd/{__version__}"
IDLE_SECONDS = 10  # then the lock is given up, so that another daemon can resume the session
# From the session id that was sent. An observer's is of the daemon's own making.
_SESSION_OF_RECORD: dict[Role, Callable[[str], str]] = {Role.HOOK: record_names.record_session, Role.OBSERVER: str}


class OpenRecords:
    def __init__(self, config: Config, keyring: Keyring, committer: Committer, marks: Marks, most: int) -> None:
        self.on_created = Signal[Tenant]()
        self.on_opened = Signal[Record]()  # before anything is written to it
        self.on_released = Signal[Record]()
        self._config = config
        self._dir = str(config.folder.records)
        self._dir_status = os.stat(self._dir)
        self._marks = marks
        self.was_closed = marks.was_closed
        self._keyring = keyring
        self._committer = committer
        self._most = most
        self._uid = os.geteuid()
        self._open: OrderedDict[str, Record] = OrderedDict()  # by file name, the one idle longest first
        self._current: dict[tuple[Owner, str], Record] = {}  # by owner and session
        self._disputed: set[str] = set()
        self._answered: dict[str, int] = {}  # the lines that each displaced record had
        self.vanished = 0  # open records that were moved, deleted or cut short
        committer.on_displaced.subscribe(self._displaced)

    def __len__(self) -> int:
        return len(self._open)

    def __contains__(self, name: str) -> bool:
        return name in self._open

    def for_session(
        self,
        sender: Sender,
        session_id: str,
        policy: str | None = None,
        starts: bool = False,
        root: str | None = None,
        ends: bool = False,
    ) -> Record:
        """Raises `OSError` when the disk fails. The caller must commit the record."""
        session = _SESSION_OF_RECORD[sender.role](session_id)
        record = self._current.get((sender.owner, session))
        if not record or record.broken or starts:
            root = sender.tenant.root_for(root)
            try:
                record = self._find(sender, session, policy, starts, root, ends)
            except FileNotFoundError:  # it was moved or archived just now
                record = self._find(sender, session, policy, starts, root, ends)
            self._current[sender.owner, session] = record
        record.used_at, record.tenant = time.monotonic(), sender.tenant
        self._open.move_to_end(record.name)
        return record

    def is_open(self, sender: Sender, session_id: str) -> bool:
        return (sender.owner, _SESSION_OF_RECORD[sender.role](session_id)) in self._current

    def archived_seq(self, sender: Sender, session_id: str, delivery: str) -> int | None:
        """Where an archived record of the session has this event. Asked first, or a repeat would begin a successor."""
        session = _SESSION_OF_RECORD[sender.role](session_id)
        for stem in (session, record_names.owners_session(session, list(sender.owner))):
            for earlier in takewhile(self._exists, map(partial(record_names.generation, stem), count(1))):
                if self._archived(earlier) and self._owner_of(earlier) == sender.owner:
                    if (seq := self._marks.archived_seq(record_names.file_name(earlier), delivery)) is not None:
                        return seq
        return None

    def named(self, name: str) -> Record:
        """Raises `UnusableRecord` or `OSError`."""
        if record := self._unbroken(name):
            return record
        self._make_room()
        record = recovery.reopen(self._config.folder, name, self._keyring, self._uid)
        try:
            if record.durable_count < self._answered.get(name, 0):  # a witness may know the lines that it lacks
                raise UnusableRecord("damaged")
            tails = torn_tail.unnoted(self._config.folder, name)
        except BaseException:
            record.file.close()
            raise
        self._answered.pop(name, None)
        self._register(record)
        self._record_torn_tails(record, tails)
        return record

    def supersede(self, name: str) -> None:
        """Make the session leave this record, of which a witness knows another head."""
        record = self._open.get(name)
        if record:
            self._current.pop((record.owner, record_names.base_session(record.session)), None)
        self._disputed.add(name)

    def _find(
        self, sender: Sender, session: str, policy: str | None, starts: bool, root: str | None, ends: bool
    ) -> Record:
        tenant, owner = sender.tenant, sender.owner
        begin = partial(self._begin, sender, policy, root)
        stem = record_names.owners_session(session, list(owner))
        if not self._exists(stem):
            if not self._exists(session):
                return begin(session, {})
            if self._moved(session) and not self._archived(session):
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
            ending = self._archived(latest)
            record = begin(successor, {names.SUCCESSOR: "moved", **self._link_to(latest)})
            record.earlier_end = ending and (ending.closed_by, ending.time_ms)
            return record
        try:
            record = self.named(record_names.file_name(latest))
            self._check_usable(record, sender, policy, starts, ends)
            record.root = record.root or tenant.root  # an earlier version named none
            if record.scope and record.root and root not in (None, record.root) and (starts or tenant.root):
                raise self._closed_for(record, "root")
        except UnusableRecord as why:
            log.warning("the session goes on in a successor", session=latest, why=names.SUCCESSOR_REASONS[why.reason])
            return begin(successor, {names.SUCCESSOR: why.reason, **self._link_to(latest)})
        if tenant.manifest and not tenant.sandbox:  # a sandbox's records are all of its own making
            tenant.manifest.add(record.name)
        return record

    def _check_usable(self, record: Record, sender: Sender, policy: str | None, starts: bool, ends: bool) -> None:
        if record.owner != sender.owner:
            raise UnusableRecord("damaged")
        if record.name in self._disputed:
            self._committer.commit_now(record)  # left open: a closing line would only add to the dispute
            self._disputed.remove(record.name)
            raise UnusableRecord("witness")
        if record.attesters not in (None, sender.tenant.labels.get(names.ATTESTERS, self._config.attesters)):
            # Left for its own daemon to close: from here, no closing line would reach its witnesses.
            self._committer.commit_now(record)
            self.release(record)
            raise UnusableRecord("attesters")
        # An open record finishes under its key, unless ML-DSA has been turned on for that key.
        identity = record.keys.identity
        # The end's copies, and the journal's last head, are part of finishing.
        finished = record.closed_by and not (ends and now_ms() - record.time_ms < 1000 * limits.COPY_SECONDS)
        if identity != self._keyring.current().identity and (finished or not self._keyring.find(identity)):
            raise self._closed_for(record, "keys")
        # A project's policy counts as it is when the session starts: the agent can edit it afterwards.
        if starts or not project_policy.from_client(sender):
            admission = project_policy.choose(self._config.folder, sender, policy)
            if record.policy_sha256 != (admission.sha256 if admission else None):
                raise self._closed_for(record, "admission")
        if sender.role is Role.HOOK and record.boundary != sender.tenant.boundary:
            raise self._closed_for(record, "boundary")

    def _closed_for(self, record: Record, reason: str) -> UnusableRecord:
        """On disk at once: the successor's line 0 must never name a head that a crash can take away."""
        record.close("successor")
        self._committer.commit_now(record)
        return UnusableRecord(reason)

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
        known = self._unbroken(name) or name in self._answered
        return bool(known) or is_there(f"{self._dir}/{name}") or name in self._marks

    def _moved(self, session: str) -> bool:
        name = record_names.file_name(session)
        return name not in self._open and not is_there(f"{self._dir}/{name}")

    def _archived(self, session: str) -> Ending | None:
        return self._marks.archived(record_names.file_name(session)) if self._moved(session) else None

    def mark(self, record: Record, _: WriteBatch) -> None:
        """Once its lines are on disk. A closed record is released as well."""
        if record.closed_by and record.flushed:
            self._marks.mark_closed(record.name)
            self.release(record)
        elif not record.marked and record.tenant:
            record.marked = True
            self._marks.mark_open(record.name)

    def check_in_place(self, name: str) -> None:
        """Notice a displaced record that has no event to write."""
        record = self._open.get(name)
        if record and record.flushed and record.durable_count and not record.broken:
            try:
                record.file.confirm()
            except Displaced as displaced:
                self._displaced(record, displaced)
            except OSError:
                pass  # the next write finds out

    async def check_all_in_place(self) -> None:
        self._restore_folder()
        for number, name in enumerate(list(self._open)):
            self.check_in_place(name)
            if number % 256 == 255:
                await asyncio.sleep(0)

    def _displaced(self, record: Record, displaced: Displaced) -> None:
        """Only the file at its path can say how the session goes on."""
        record.broken, self._answered[record.name] = True, record.durable_count
        self.release(record)
        if not displaced.whole:
            self.vanished += 1
            self._committer.failed(displaced, record.name)

    def _restore_folder(self) -> None:
        """Make `records/` again if it was deleted, for the same readers. Never the data folder: its keys are gone."""
        with suppress(OSError):
            os.mkdir(self._dir, 0o700)
            files.sync_path(self._config.folder.root)
            log.error("the folder of records was deleted, and has been made again", path=self._dir)
            os.chown(self._dir, -1, self._dir_status.st_gid)
            os.chmod(self._dir, self._dir_status.st_mode)

    def _owner_of(self, session: str) -> Owner | None:
        name = record_names.file_name(session)
        if name in self._open:
            return self._open[name].owner
        if ending := self._archived(session):
            return recovery.labelled_owner(ending.mode, ending.uid, ending.sandbox_id, self._uid)
        opener = recovery.opener_of(f"{self._dir}/{name}", self._uid)
        return opener[0] if opener else None

    def _link_to(self, session: str) -> Labels:
        name = record_names.file_name(session)
        if record := self._open.get(name):
            return {names.FOLLOWS: session, names.FOLLOWS_COUNT: record.count, names.FOLLOWS_HEAD: record.head}
        if ending := self._archived(session):
            return {names.FOLLOWS: session, names.FOLLOWS_COUNT: ending.lines, names.FOLLOWS_HEAD: ending.head.hex()}
        if not self._moved(session) and (line := recovery.last_sound_line(f"{self._dir}/{name}")):
            return {names.FOLLOWS: session, names.FOLLOWS_COUNT: line["seq"] + 1, names.FOLLOWS_HEAD: line["hash"]}
        return {names.FOLLOWS: session}

    def _begin(self, sender: Sender, policy: str | None, root: str | None, session: str, labels: Labels) -> Record:
        tenant, owner = sender.tenant, sender.owner
        admission = project_policy.choose(self._config.folder, sender, policy)
        admitted = self._admission_fields(tenant, admission) if admission else None
        keys, name = self._keyring.current(), record_names.file_name(session)
        if tenant.manifest:
            tenant.manifest.add(name)
        self._make_room()
        create = partial(RecordFile, f"{self._dir}/{name}", mode=torn_tail.FILE_MODE, fresh=True)
        try:
            file = create()
        except FileNotFoundError:
            self._restore_folder()
            file = create()
        record = Record(file, name, session, owner, keys, attesters=tenant.labels.get(names.ATTESTERS))
        first = {"event": names.RECORDER_KEY, "recorder": RECORDER}
        first |= {"public_key": keys.key.public_key, "key_id": keys.key.key_id}
        if keys.pq_key:
            first |= {"pq_alg": PQ_ALGORITHM, "pq_public_key": keys.pq_key.public_key}
        if admission is project_policy.BAD_POLICY:
            labels[names.BAD_POLICY] = True
        if (tenant.boundary or (admission and admission.boundary)) and sender.role is Role.HOOK:
            record.boundary = tenant.boundary
            labels |= {names.BOUNDARY: tenant.boundary} if tenant.boundary else {names.UNOBSERVED: True}
        if admission and root:
            record.root = labels[names.ROOT] = root
        try:
            record.add(first, tenant.first_labels(owner) | labels)
            if admission and admitted:
                record.add(admitted, dict(admission.labels))
                record.scope, record.policy_sha256 = admission.scope, admission.sha256
                record.exclusions = admission.exclusions
        except BaseException:  # no event may go into a record that lacks either line
            file.close()
            raise
        self._register(record)
        if root and sender.role is Role.HOOK:
            note_project(self._config.folder.projects, Note(session, keys.key.public_key, root))
        self.on_created.emit(tenant)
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
            record.close("stragglers")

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
            self._release_in_place(idle)

    async def release_idle(self) -> None:
        since = time.monotonic() - IDLE_SECONDS
        for record in list(takewhile(lambda record: record.used_at < since, self._open.values())):
            if record.flushed and record.used_at < since:
                self._release_in_place(record)
                await asyncio.sleep(0)  # thousands may go idle at once
            elif record.batch.lines and not record.batch.waiters:  # an exception came before their commit
                self._committer.commit(record, lambda _: None)

    def release_all(self) -> None:
        for record in list(self._open.values()):
            self._release_in_place(record)

    def _release_in_place(self, record: Record) -> None:
        """The last chance to complete an older copy that has taken its place."""
        self.check_in_place(record.name)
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
