"""From what a user names, a file, a folder, a pack, a store or the start of a session's id, to the paths of records."""

import errno
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import NamedTuple

from recorderd.audit.collection.survey import Survey, owner_of
from recorderd.audit.packs.layout import archived_by
from recorderd.audit.packs.storage import PackStorage
from recorderd.audit.packs.stores import is_url, location
from recorderd.audit.verify.demands import Demands
from recorderd.audit.verify.reading import first_line, read_lines
from recorderd.audit.verify.related_files import beside, generations, identity
from recorderd.audit.verify.storage import FOLDERS, Storage
from recorderd.datadir.layout import DataFolder
from recorderd.datadir.record_names import (
    boundary_id,
    file_name,
    first_generation,
    generation,
    generation_number,
    name_hint,
    record_session,
)
from recorderd_format import names
from recorderd_format.errors import BadData
from recorderd_format.successions import RecorderIdentity
from recorderd_format.text import some

Within = Path | str | None  # where sessions are looked for by id: a folder, a pack or a store; else the data folder
_MOST_ABSENT = 100  # since a file can claim any number
_HINTED = re.compile(r"_([a-z0-9-]*)_[0-9a-f]{32}\.jsonl")


def find_records(named: Sequence[str], demands: Demands, within: Within = None) -> Survey:
    """Each record once. A shell's `*.jsonl` also names the companions of records, which are left out.

    The survey's `storage` reads them.
    """
    storage = storage_for(named, within)
    folders = dict.fromkeys(name for name in map(location, named) if name and storage.is_folder(name))
    survey = Survey(list(folders), storage)
    rest = (name for name in named if location(name) not in folders)
    if singly := dict.fromkeys(path for name in rest for path in find_session(name, within, storage, demands.keys)):
        survey.singly = list(singly)
        surveyed = {*singly, *map(owner_of, singly)}.intersection(survey.records)
        for path in singly:
            if path not in surveyed and (owner := owner_of(path)) not in surveyed and owner not in singly:
                survey.records.append(path)
    if given := [file for file in (demands.statements, demands.timestamps, demands.proofs) if file]:
        read = set(map(os.path.realpath, given))
        survey.unread = {name: why for name, why in survey.unread.items() if os.path.realpath(name) not in read}
        # Every session but one would be accused of having another's.
        firsts = (first_line(record, storage) for record in survey.records if storage.size(record))
        if (total := len({str(line["session"]) for line in firsts if "session" in line})) > 1:
            raise BadData(
                f"--witness, --timestamps and --proofs name one session's files, and {total:,} are to be checked"
            )
    return survey


def storage_for(named: Sequence[str], within: Within = None) -> PackStorage:
    """Over what is named, and over `within` if a session's id is."""
    storage = PackStorage(named)
    if not all(storage.is_folder(name) or _is_file(name, storage) for name in storage.named):
        storage.named.append(searched(within))
    return storage


def find_record(name: str, data_dir: Path | None) -> str:
    """For a command that reads only files of this machine."""
    if PackStorage().pack_of(record := find_session(name, data_dir)[0]) or is_url(record):
        raise BadData(f"{record} is in a pack or a store; `recorderd export` it first")
    return record


def find_session(
    name: str,
    within: Within,
    storage: PackStorage | None = None,
    pins: Sequence[RecorderIdentity] = (),
    *,
    setting: str = "--dir",
) -> list[str]:
    """A file stands for itself, and an id for all records of its session: one that is resumed may have several.

    `pins` choose among the recorders that used the same id. `setting` is how the user gives `within`.
    """
    if not name.strip():  # as an unset shell variable gives, and every session starts so
        raise BadData("the record's name is empty")
    storage, path = storage or storage_for([name], within), location(name)
    if os.path.isfile(path) and not os.access(path, os.R_OK):
        raise BadData(f"this user may not read {name}")
    if storage.is_folder(path):
        raise BadData(f"{name} is a folder or a pack: name one record. `recorderd ls` lists them")
    if _is_file(path, storage):
        return [path]
    if pack := storage.pack_of(path):
        raise BadData(f"{pack} has no member {path[len(pack) + 1 :]}. `recorderd ls` lists its sessions")
    folder, wanted, refused = searched(within), name.strip(), dict[str, OSError]()
    # `ls` shows a successor as the start of its session's id, and then its own ending.
    start, mark, ending = wanted.partition("~")
    start, ending = (start, mark + ending) if start and not wanted.startswith(names.BOUNDARY_PREFIX) else (wanted, "")
    forms = wanted, record_session(wanted)
    fitting = (path for path in storage.records_in(folder, refused) if _may_start(path, (*forms, start)))
    sessions = {path: _session(path, storage) for path in map(storage.latest, fitting)}
    exact = [path for path, session in sessions.items() if session in forms]
    starts_so = re.compile(f"{re.escape(start)}[^~]*{re.escape(ending)}", re.IGNORECASE).match
    close = exact or [path for path, session in sessions.items() if starts_so(session)]
    recorders = set(filter(None, map(archived_by, close)))
    for pack, error in refused.items():
        if not close or archived_by(pack) in recorders:  # it may hold the session, a longer copy or a successor
            raise BadData(f"{error}. Move it away, or name the record as PACK.zip/NAME.jsonl")
    if not close:
        require_listed(folder, storage)
        hint = f". If it was archived, name the archive with {setting}" * os.path.isdir(DataFolder(folder).ledger)
        raise BadData(f"{name} is no file, and no session in {folder} starts so. `recorderd ls` lists them{hint}")
    session = min((sessions[path] for path in close), key=len)
    is_later = re.compile(re.escape(session) + r"~\d+").fullmatch
    later = sorted(
        (path for path in sessions if is_later(sessions[path])), key=lambda p: (len(sessions[p]), sessions[p])
    )
    firsts = [path for path in close if sessions[path] == session]
    if set(close) - {*firsts, *later}:
        ids = list(dict.fromkeys(sessions[path] for path in close))
        listed = ", ".join(ids[:5]) + ", …" * (len(ids) > 5)
        raise BadData(f"{len(ids):,} sessions start with {name}: {listed}. Give more of the id, or the file")
    return [*firsts, *later] if len(firsts) == 1 else _of_one_recorder(session, firsts, later, storage, pins)


class WholeSession(NamedTuple):
    records: list[str]
    absent: list[str]  # the sessions of earlier records that were not found

    def advice(self) -> str:
        absent = some(self.absent, len(self.absent))
        return f"Part of the session is not here: {absent}. If it was archived, name the archive with --dir."


def whole_session(records: Sequence[str], storage: Storage, data_dir: Path | None = None) -> WholeSession:
    """These records of a session, and then its others, beside them or not yet archived. One journal spans them all."""
    known = [_session(record, storage) for record in records]
    first, whole = first_generation(known[0]), WholeSession(list(records), [])
    highest = max(map(generation_number, known))
    for number in count(1):
        if (session := generation(first, number)) in known:
            continue
        places = beside(records[0], session, storage), os.fspath(DataFolder(data_dir).records / file_name(session))
        if file := next((place for place in places if storage.size(place) is not None), None):
            whole.records.append(file)
        elif number > highest or len(whole.absent) == _MOST_ABSENT:
            break
        else:
            whole.absent.append(session)
    return whole


def require_listed(folder: str, storage: PackStorage) -> None:
    """Before it is said that a session is not there."""
    for closed in storage.unlisted_in(folder):
        if closed.error != os.strerror(errno.ENOENT):
            raise BadData(f"cannot look for sessions in {closed.name}: {closed.error}")


def _of_one_recorder(
    session: str, firsts: list[str], later: list[str], storage: Storage, pins: Sequence[RecorderIdentity]
) -> list[str]:
    keys = {path: first_line(path, storage).get("public_key") for path in (*firsts, *later)}
    pinned = [pin.public_key for pin in pins]
    if len(chosen := [path for path in firsts if keys[path] in pinned] or firsts) > 1:
        differ = any(keys[path] != keys[chosen[0]] for path in chosen)
        advice = "Name the file, or pin only its recorder with --key" if differ else "`recorderd verify` compares them"
        raise BadData(f"{len(chosen):,} records have the session {session}: {some(chosen, len(chosen), 5)}. {advice}")
    others = [keys[path] for path in firsts if path not in chosen]
    for path in (path for path in later if keys[path] not in others):  # a key that has no first record is a new one
        near = os.path.dirname(path) == os.path.dirname(chosen[-1])
        if near or keys[path] in pinned:
            chosen.append(path)
    return chosen


def searched(within: Within) -> str:
    """Where sessions are looked for by id."""
    named = within or os.environ.get("HIVE_RECORDER_DIR")
    return location(named) if isinstance(named, str) and is_url(named) else os.fspath(DataFolder(within).root)


def _is_file(name: str, storage: Storage) -> bool:
    return os.path.exists(name) or (bool(name) and storage.size(name) is not None)


def with_linked(records: Sequence[str], storage: Storage = FOLDERS) -> list[list[str]]:
    """Each record in a group with its boundary records and their other sessions, as far as they lie beside it."""
    groups: list[list[str]] = []
    placed: dict[str, list[str]] = {}
    for record in records:
        if os.path.abspath(record) in placed:
            continue
        found = {os.path.abspath(file): file for file in (*_linked(record, storage), record)}
        if not (group := next((placed[path] for path in found if path in placed), [])):
            groups.append(group)
        group += [file for path, file in found.items() if path not in placed]
        placed |= dict.fromkeys(found, group)
    return groups


def _linked(record: str, storage: Storage) -> Iterator[str]:
    own, labels = identity(first_line(record, storage) if storage.size(record) else {})
    if boundary := boundary_id(own, labels):
        for _, file in generations(record, own, boundary, storage):
            sessions = (
                beside(record, session, storage) for session in _sessions_named(file, storage) if session != own
            )
            yield from (linked for linked in (file, *sessions) if storage.size(linked) is not None)


def _sessions_named(boundary: str, storage: Storage) -> Iterator[str]:
    with suppress(BadData):  # the check of it will say so
        for line in read_lines(boundary, storage):
            if line.get("event") == names.SESSION_OPENED:
                yield str(identity(line)[1].get(names.SESSION))


def _may_start(path: str, forms: Sequence[str]) -> bool:
    """Whether the file's session may start as one of `forms` does. It reads nothing."""
    name = os.path.basename(path).lower()
    if not name.startswith("_"):
        return name.startswith(tuple(form.lower() for form in forms))
    hinted = _HINTED.fullmatch(name)
    return not hinted or hinted[1].startswith(tuple(map(name_hint, forms)))


def _session(path: str, storage: Storage) -> str:
    """A file has its session's name, unless that would not do for a file."""
    name = os.path.basename(path).removesuffix(names.RECORD_SUFFIX)
    return str(first_line(path, storage).get("session", name)) if name.startswith("_") else name
