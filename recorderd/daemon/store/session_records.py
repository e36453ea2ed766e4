"""Finds the record in which a session goes on, and starts one where there is none."""

import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import count, takewhile

import structlog

from recorderd.daemon.config import Config
from recorderd.daemon.signals import Signal
from recorderd.daemon.store import project_policy, recovery
from recorderd.daemon.store.committer import Committer
from recorderd.daemon.store.marks import Marks
from recorderd.daemon.store.open_records import OpenRecords
from recorderd.daemon.store.record import Record
from recorderd.daemon.store.recovery import UnusableRecord
from recorderd.daemon.tenant import Owner, Role, Sender, Tenant
from recorderd.datadir import record_names
from recorderd.datadir.archived import Ending
from recorderd.datadir.keys import Keyring
from recorderd.datadir.moving import moved_seq
from recorderd.datadir.projects import Note, note_project
from recorderd.version import __version__
from recorderd_durable import fingerprint_key
from recorderd_durable.files import is_there
from recorderd_format import limits, names
from recorderd_format.admission import Admission, Labels
from recorderd_format.fingerprint import Fingerprinter
from recorderd_format.lines import Line, now_ms
from recorderd_format.signing import PQ_ALGORITHM

log = structlog.get_logger()

RECORDER = f"recorderd/{__version__}"
# From the session id that was sent. An observer's is of the daemon's own making.
_SESSION_OF_RECORD: dict[Role, Callable[[str], str]] = {Role.HOOK: record_names.record_session, Role.OBSERVER: str}


class SessionRecords:
    def __init__(
        self, config: Config, keyring: Keyring, committer: Committer, marks: Marks, records: OpenRecords
    ) -> None:
        self.on_created = Signal[Tenant]()
        self._config = config
        self._dir = str(config.folder.records)
        self._marks = marks
        self._keyring = keyring
        self._committer = committer
        self._uid = os.geteuid()
        self._open = records
        self._current: dict[tuple[Owner, str], Record] = {}  # by owner and session
        self._disputed: set[str] = set()
        records.on_released.subscribe(self._released)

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
        record.tenant = sender.tenant
        self._open.touch(record)
        return record

    def is_open(self, sender: Sender, session_id: str) -> bool:
        return (sender.owner, _SESSION_OF_RECORD[sender.role](session_id)) in self._current

    def departed_seq(self, sender: Sender, session_id: str, delivery: str) -> int | None:
        """Where an archived or moved record has this event. Asked first, or a repeat would begin a successor."""
        session = _SESSION_OF_RECORD[sender.role](session_id)
        for stem in (session, record_names.owners_session(session, list(sender.owner))):
            for earlier in takewhile(self._exists, map(partial(record_names.generation, stem), count(1))):
                name, seq = record_names.file_name(earlier), None
                if self._archived(earlier):
                    seq = self._marks.archived_seq(name, delivery) if self._owner_of(earlier) == sender.owner else None
                elif self._moved(earlier):
                    seq = self._moved_seq(name, sender.owner, delivery)
                if seq is not None:
                    return seq
        return None

    def _moved_seq(self, name: str, owner: Owner, delivery: str) -> int | None:
        with suppress(FileNotFoundError):
            path = f"{self._config.folder.moved}/{name}"
            if (opener := recovery.opener_of(path, self._uid)) and opener[0] == owner:
                return moved_seq(path, delivery)
        return None

    def supersede(self, name: str) -> None:
        """Make the session leave this record, of which a witness knows another head."""
        record = self._open.get(name)
        if record:
            self._current.pop((record.owner, record_names.base_session(record.session)), None)
        self._disputed.add(name)

    def _released(self, record: Record) -> None:
        key = (record.owner, record_names.base_session(record.session))
        if self._current.get(key) is record:
            del self._current[key]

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
        if own := self._own_earlier(sender, stem, number, policy, starts, ends):
            return own
        if self._moved(latest):
            ending = self._archived(latest)
            record = begin(successor, {names.SUCCESSOR: "moved", **self._link_to(latest)})
            record.earlier_end = ending and (ending.closed_by, ending.time_ms)
            return record
        try:
            record = self._open.named(record_names.file_name(latest))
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

    def _own_earlier(
        self, sender: Sender, stem: str, latest: int, policy: str | None, starts: bool, ends: bool
    ) -> Record | None:
        """A run keeps to its record, although another run of the same session has begun a later one."""
        if latest == 1 or starts or sender.tenant.sandbox or not sender.tenant.manifest:
            return None
        own = set(self._open.of(sender.tenant))
        files = [record_names.file_name(record_names.generation(stem, number)) for number in range(latest, 0, -1)]
        if (name := next(filter(own.__contains__, files), None)) and name != files[0]:
            with suppress(UnusableRecord, FileNotFoundError):
                if (record := self._open.named(name)).closed_by != "successor":
                    self._check_usable(record, sender, policy, starts, ends)
                    return record
        return None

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
            self._open.release(record)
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

    def _exists(self, session: str) -> bool:
        name = record_names.file_name(session)
        return self._open.knows(name) or is_there(f"{self._dir}/{name}") or name in self._marks

    def _moved(self, session: str) -> bool:
        name = record_names.file_name(session)
        return name not in self._open and not is_there(f"{self._dir}/{name}")

    def _archived(self, session: str) -> Ending | None:
        return self._marks.archived(record_names.file_name(session)) if self._moved(session) else None

    def _owner_of(self, session: str) -> Owner | None:
        name = record_names.file_name(session)
        if record := self._open.get(name):
            return record.owner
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
        file = self._open.create_file(name)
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
        self._open.register(record)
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
