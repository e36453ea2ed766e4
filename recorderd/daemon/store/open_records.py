"""Finds the record in which a session goes on, starts one where there is none, and closes those that are idle."""

import asyncio
import os
import time
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import takewhile

import structlog

from recorderd.daemon.config import Config
from recorderd.daemon.ingest.messages import Message
from recorderd.daemon.store import project_policy, recovery, torn_tail
from recorderd.daemon.store.committer import Committer
from recorderd.daemon.store.record import Owner, Record
from recorderd.daemon.store.recovery import Unusable
from recorderd.daemon.tenant import RECORD_OVERHEAD, Source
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


class Records:
    def __init__(
        self,
        config: Config,
        keyring: Keyring,
        committer: Committer,
        most: int,
        on_open: Callable[[Record], None],
        on_release: Callable[[Record], None],
    ) -> None:
        self._config = config
        self._dir = str(config.folder.records)
        self._closed = str(config.folder.closed)
        files.make_dir(self._closed)
        self._keyring = keyring
        self._committer = committer
        self._most = most
        self._on_open = on_open
        self._on_release = on_release
        self._uid = os.geteuid()
        self.open: OrderedDict[str, Record] = OrderedDict()  # by file name, the one idle longest first
        self._current: dict[tuple[Owner, str], Record] = {}  # by owner and session
        self._disputed: set[str] = set()

    def of(self, source: Source, owner: Owner, message: Message) -> Record:
        """The record for this message. Raises `OSError` when the disk fails; the caller must commit it."""
        session = record_names.record_session(message.session_id)
        record = self._current.get((owner, session))
        starts = bool(message.desc and message.desc.event == names.SESSION_START and message.desc.source != "compact")
        if not record or record.broken or starts:
            record = self._current[owner, session] = self._find(source, owner, session, message.policy, starts)
        record.used_at, record.source = time.monotonic(), source
        self.open.move_to_end(record.name)
        return record

    def is_open(self, owner: Owner, session_id: str) -> bool:
        return (owner, record_names.record_session(session_id)) in self._current

    def named(self, name: str) -> Record:
        """Raises `Unusable` or `OSError`."""
        if record := self._sound(name):
            return record
        self._make_room()
        record = recovery.reopen(self._config.folder, name, self._keyring, self._uid)
        try:
            tails = torn_tail.unnoted(self._config.folder, name)
        except OSError:
            record.file.close()
            raise
        self._admit(record)
        self._note(record, tails)
        return record

    def supersede(self, name: str) -> None:
        """Make the session leave this record, of which a witness knows another head."""
        record = self.open.get(name)
        if record:
            self._current.pop((record.owner, record_names.base_session(record.session)), None)
        self._disputed.add(name)

    def _find(self, source: Source, owner: Owner, session: str, policy: str | None, starts: bool) -> Record:
        begin = partial(self._begin, source, owner, policy)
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
        latest = record_names.generation(stem, number)
        if self._moved(latest):
            return begin(record_names.generation(stem, number + 1), {names.SUCCESSOR: "moved", names.FOLLOWS: latest})
        try:
            record = self.named(record_names.file_name(latest))
            self._demand_fit(record, source, owner, policy, starts)
        except Unusable as why:
            log.warning("the session goes on in a successor", session=latest, why=names.SUCCESSOR_REASONS[why.reason])
            return begin(
                record_names.generation(stem, number + 1), {names.SUCCESSOR: why.reason, **self._link_to(latest)}
            )
        if source.roster and not source.sandbox:  # a sandbox's records are all of its own making
            source.roster.add(record.name)
        return record

    def _demand_fit(self, record: Record, source: Source, owner: Owner, policy: str | None, starts: bool) -> None:
        if record.owner != owner:
            raise Unusable("damaged")
        if record.name in self._disputed:
            self._disputed.remove(record.name)
            raise Unusable("witness")
        # An open record finishes under its key.
        if record.closed_by and record.keys.identity != self._keyring.current().identity:
            raise Unusable("keys")
        # A project's policy counts as it is when the session starts: the agent can edit it afterwards.
        if starts or not project_policy.from_client(source, owner):
            if record.policy_sha256 != project_policy.choose(self._config.folder, source, owner, policy).policy_sha256:
                raise Unusable("admission")

    def _sound(self, name: str) -> Record | None:
        """The open record, unless a write to it failed: then only its file can say what it holds."""
        record = self.open.get(name)
        if record and record.broken:
            record.file.settle()
            self.release(record)
            return None
        return record

    def _exists(self, session: str) -> bool:
        name = record_names.file_name(session)
        if self._sound(name):
            return True
        return _is_there(f"{self._dir}/{name}") or _is_there(f"{self._closed}/{name}")

    def _moved(self, session: str) -> bool:
        name = record_names.file_name(session)
        return name not in self.open and not _is_there(f"{self._dir}/{name}")

    def closed(self, record: Record) -> None:
        """Witnesses remember the session, so a second chain under it would look like a forgery."""
        with suppress(OSError):
            os.close(os.open(f"{self._closed}/{record.name}", os.O_CREAT, 0o600))
        self.release(record)

    def _owner_of(self, session: str) -> Owner | None:
        name = record_names.file_name(session)
        if name in self.open:
            return self.open[name].owner
        opener = recovery.opener_of(f"{self._dir}/{name}", self._uid)
        return opener[0] if opener else None

    def _link_to(self, session: str) -> Labels:
        name = record_names.file_name(session)
        if record := self.open.get(name):
            return {names.FOLLOWS: session, names.FOLLOWS_COUNT: record.count, names.FOLLOWS_HEAD: record.head}
        if line := recovery.last_sound_line(f"{self._dir}/{name}"):
            return {names.FOLLOWS: session, names.FOLLOWS_COUNT: line["seq"] + 1, names.FOLLOWS_HEAD: line["hash"]}
        return {names.FOLLOWS: session}

    def _begin(self, source: Source, owner: Owner, policy: str | None, session: str, labels: Labels) -> Record:
        chosen = project_policy.choose(self._config.folder, source, owner, policy)
        admitted = self._admission_fields(source, chosen.admission) if chosen.admission else None
        keys, name = self._keyring.current(), record_names.file_name(session)
        if source.roster:
            source.roster.add(name)
        self._make_room()
        record = Record(
            LineFile(f"{self._dir}/{name}", mode=torn_tail.FILE_MODE, fresh=True), name, session, owner, keys
        )
        self._admit(record)
        source.used_bytes += RECORD_OVERHEAD
        if source.allowance:
            source.allowance.charge_new_record()

        first = {"event": names.RECORDER_KEY, "recorder": RECORDER}
        first |= {"public_key": keys.key.public_key, "key_id": keys.key.key_id}
        if keys.pq_key:
            first |= {"pq_alg": PQ_ALGORITHM, "pq_public_key": keys.pq_key.public_key}
        record.add(first, source.first_labels(owner) | labels | ({names.BAD_POLICY: True} if chosen.bad_policy else {}))
        if chosen.admission and admitted:
            record.add(admitted, dict(chosen.admission.labels))
            record.scope, record.policy_sha256 = chosen.admission.scope, chosen.admission.sha256
        return record

    def _admission_fields(self, source: Source, admission: Admission) -> Line:
        fields: Line = {"event": names.ADMISSION, "scope": admission.lists, "policy_sha256": admission.sha256}
        if "purpose" in admission.policy:
            key = fingerprint_key.load_or_make(source.fingerprint_key)
            fingerprinter = Fingerprinter(key, single=self._config.single_fingerprint_key)
            fields["fp_purpose"], _ = fingerprinter(admission.policy["purpose"])
        return fields

    def _note(self, record: Record, tails: list[torn_tail.TornTail]) -> None:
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

    def _admit(self, record: Record) -> None:
        self.open[record.name] = record
        record.used_at = time.monotonic()
        self._on_open(record)

    def _make_room(self) -> None:
        if len(self.open) >= self._most:
            idle = next((record for record in self.open.values() if record.at_rest), None)
            if not idle:
                raise OSError("too many records are being written at once")
            self.release(idle)

    async def release_idle(self) -> None:
        since = time.monotonic() - IDLE_SECONDS
        for record in list(takewhile(lambda record: record.used_at < since, self.open.values())):
            if record.at_rest and record.used_at < since:
                self.release(record)
                await asyncio.sleep(0)  # thousands may go idle at once

    def release(self, record: Record) -> None:
        """Close the file of a record that is at rest."""
        if self.open.get(record.name) is not record:
            return
        del self.open[record.name]
        key = (record.owner, record_names.base_session(record.session))
        if self._current.get(key) is record:
            del self._current[key]
        with suppress(OSError):
            record.file.settle()
        record.file.close()
        self._on_release(record)


def _is_there(path: str) -> bool:
    try:
        os.lstat(path)
    except FileNotFoundError:  # any other error must not pass for absence
        return False
    return True
