"""Reads the two ends of a stored record, which is all that it takes to go on with it."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path

from recorderd.daemon.store import torn_tail
from recorderd.daemon.store.record import SEALED_AFTER, Record, closed_by
from recorderd.daemon.store.record_file import RecordFile
from recorderd.daemon.tenant import Owner, Role, Sender, Tenant
from recorderd.datadir.keys import Keyring
from recorderd.datadir.layout import DataFolder
from recorderd.datadir.record_names import base_session
from recorderd_durable.linefile import LineReader
from recorderd_durable.lock import Busy
from recorderd_format import names
from recorderd_format.canonical import parse
from recorderd_format.errors import BadData
from recorderd_format.exclusions import Exclusions
from recorderd_format.lines import Line, parse_time, signed_text
from recorderd_format.native import sha256
from recorderd_format.scope import Scope
from recorderd_format.signing import PqPublicKey, PublicKey
from recorderd_format.successions import RecorderIdentity

_MOMENT = 0.02  # another daemon holds a record this long when it only sends its head
_SOUGHT_LINES = 100  # how far back a sound line is sought in a damaged record


class UnusableRecord(Exception):
    """The session cannot go on in this record. `reason` is one of `names.SUCCESSOR_REASONS`."""

    def __init__(self, reason: str) -> None:
        self.reason = reason


@contextmanager
def _or_damaged() -> Iterator[None]:
    """For what no retry would fix: bad lines, or a file that someone has made read-only or replaced."""
    try:
        yield
    except (BadData, KeyError, TypeError):
        raise UnusableRecord("damaged") from None
    except OSError as error:
        if error.errno in (errno.EACCES, errno.EPERM, errno.ELOOP, errno.EISDIR):
            raise UnusableRecord("damaged") from None
        raise


class _LineVerifier:
    """The keys that line 0 names. Raises `BadData` unless they signed it."""

    def __init__(self, file: LineReader) -> None:
        text = next(_filled(file.forwards()), b"")
        self.first = first = _parsed(text)
        self.identity = RecorderIdentity(first.get("public_key", ""), first.get("pq_public_key"))
        self._key = PublicKey(self.identity.public_key)
        self._pq_key = PqPublicKey(self.identity.pq_public_key) if self.identity.pq_public_key else None
        if self.checked(text)["event"] != names.RECORDER_KEY:
            raise BadData("no first line")

    def checked(self, text: bytes) -> Line:
        line = _parsed(text)
        signed = signed_text(line)
        if not (
            line.get("hash") == sha256(signed).hexdigest()
            and line.get("session") == self.first.get("session")
            and self._key.signed(signed, line.get("sig"))
            and (not self._pq_key or self._pq_key.signed(signed, line.get("sig_pq")))
        ):
            raise BadData("a damaged line")
        return line


def _filled(lines: Iterator[bytes]) -> Iterator[bytes]:
    return (line for line in lines if line.strip())


def _parsed(text: bytes) -> Line:
    line = parse(text)
    if not isinstance(line, dict) or type(line.get("seq")) is not int or not isinstance(line.get("event"), str):
        raise BadData("no line")
    if not isinstance(line.get("labels", {}), dict):
        raise BadData("no line")
    return line


def _owner(first: Line, own_uid: int) -> Owner:
    labels = first.get("labels", {})
    return labelled_owner(labels.get(names.MODE), labels.get(names.UID), labels.get(names.SANDBOX_ID), own_uid)


def labelled_owner(mode: str | None, uid: int | None, sandbox_id: str | None, own_uid: int) -> Owner:
    """Another recorder's record has no such labels, and goes to whoever has taken over its keys."""
    return Owner(names.MODE_PLUGIN, own_uid, None) if mode is None else Owner(mode, uid, sandbox_id)


def opener_of(path: str, own_uid: int) -> tuple[Owner, str] | None:
    """A record's owner and session. None when line 0 is too damaged to say."""
    with suppress(UnusableRecord), _or_damaged(), LineReader(path) as file:
        first = _parsed(next(_filled(file.forwards()), b""))
        return _owner(first, own_uid), str(first["session"])
    return None


def first_label(path: str, name: str) -> object:
    """Of line 0, without taking the record's lock. Raises `UnusableRecord` or `OSError`."""
    with _or_damaged(), LineReader(path) as file:
        return _parsed(next(_filled(file.forwards()), b"")).get("labels", {}).get(name)


def restore_last_session(tenant: Tenant, records: Path) -> None:
    """After a restart, take the time and session of the tenant's last event from its newest record."""
    paths = (f"{records}/{name}" for name in tenant.manifest or ())
    if newest := max(((os.path.getmtime(path), path) for path in paths if os.path.exists(path)), default=None):
        tenant.last_event_at, path = newest
        if opener := opener_of(path, os.geteuid()):
            tenant.last_session = Sender(tenant, Role.HOOK, opener[0]), base_session(opener[1])


def last_sound_line(path: str) -> Line | None:
    with suppress(UnusableRecord), _or_damaged(), LineReader(path) as file:
        verifier = _LineVerifier(file)
        for text in islice(_filled(file.backwards()), _SOUGHT_LINES):
            with suppress(BadData):
                return verifier.checked(text)
    return None


def reopen(folder: DataFolder, name: str, keyring: Keyring, own_uid: int) -> Record:
    """The record, locked, with any torn tail set aside. One that is `UnusableRecord` is left exactly as it was."""
    try:
        with _or_damaged():
            file = RecordFile(f"{folder.records}/{name}", wait=_MOMENT)
    except Busy:
        raise UnusableRecord("busy") from None
    try:
        os.lstat(file.path)  # whoever held the lock may have archived it
        return _resume(folder, name, file, keyring, own_uid)
    except BaseException:
        file.close()
        raise


def _resume(folder: DataFolder, name: str, file: RecordFile, keyring: Keyring, own_uid: int) -> Record:
    with _or_damaged():
        verifier = _LineVerifier(file)
        ends = [verifier.checked(text) for text in islice(_filled(file.backwards()), 2)][::-1]
        if len(ends) == 2 and not _follows(ends[1], ends[0]):
            raise BadData("a broken link")
        second = next(map(verifier.checked, islice(_filled(file.forwards()), 1, 2)), None)
        unfinished = _lacks_only_line_feed(file, verifier, ends[-1])
        ends += [unfinished] if unfinished else []
        second = second or unfinished
        admission = second if second and second["event"] == names.ADMISSION else None
        scope = Scope(admission["scope"]) if admission else None
        exclusions = Exclusions.of(admission["scope"]) if admission else None
        last, time_ms, session = ends[-1], parse_time(ends[-1].get("t")), verifier.first["session"]
    keys = keyring.find_to_close(verifier.identity)
    if not keys:
        raise UnusableRecord("keys")

    with _or_damaged():
        torn_tail.recover_companions(folder, name)
    if unfinished:
        file.append(b"\n")
    torn_tail.set_aside(folder, name, file, "record")

    record = Record(file, name, session, _owner(verifier.first, own_uid), keys)
    record.scope, record.policy_sha256 = scope, admission.get("policy_sha256") if admission else None
    record.exclusions, record.root = exclusions, verifier.first.get("labels", {}).get(names.ROOT)
    record.attesters = verifier.first.get("labels", {}).get(names.ATTESTERS)
    record.boundary = verifier.first.get("labels", {}).get(names.BOUNDARY)
    record.count, record.head, record.time_ms = last["seq"] + 1, last["hash"], time_ms
    record.durable_count = record.count
    if last["event"] in SEALED_AFTER:  # the crash came between the two
        record.seal(closed_by(last))
    elif last["event"] == names.SEAL:
        record.closed_by = closed_by(ends[-2])
    return record


def _follows(line: Line, before: Line) -> bool:
    return bool(line["seq"] == before["seq"] + 1 and line.get("prev") == before["hash"])


def _lacks_only_line_feed(file: LineReader, verifier: _LineVerifier, before: Line) -> Line | None:
    """An editor drops the last line feed; that line was acknowledged, and must not count as torn."""
    with suppress(BadData):
        if (tail := file.torn_tail()) and _follows(line := verifier.checked(tail), before):
            return line
    return None
