"""From what a user names, a file, a folder or the start of a session's id, to the paths of records."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from recorderd.audit.collection.survey import Survey
from recorderd.audit.verify.boundary_files import beside, boundary_files, identity
from recorderd.audit.verify.demands import Demands
from recorderd.audit.verify.reading import first_line, read_lines
from recorderd.audit.verify.storage import FOLDERS, EntryKind, Storage
from recorderd.datadir.layout import DataFolder, is_record
from recorderd.datadir.record_names import boundary_id, record_session
from recorderd_format import names
from recorderd_format.errors import BadData


def find_records(named: Sequence[str], demands: Demands, data_dir: Path | None = None) -> Survey:
    """Each record once. A shell's `*.jsonl` also names the companions of records, which are left out."""
    survey = Survey([name for name in named if os.path.isdir(name)])
    singly = (path for name in named if not os.path.isdir(name) for path in find_session(name, data_dir))
    found = dict.fromkeys([*survey.records, *singly])
    survey.records = [path for path in found if owner_of(path) not in found]
    if given := [file for file in (demands.statements, demands.timestamps, demands.proofs) if file]:
        read = set(map(os.path.realpath, given))
        survey.unread = {name: why for name, why in survey.unread.items() if os.path.realpath(name) not in read}
        # Every session but one would be accused of having another's.
        firsts = map(first_line, filter(FOLDERS.size, survey.records))
        if (count := len({str(line["session"]) for line in firsts if "session" in line})) > 1:
            raise BadData(
                f"--witness, --timestamps and --proofs name one session's files, and {count:,} are to be checked"
            )
    return survey


def find_record(name: str, data_dir: Path | None) -> str:
    return find_session(name, data_dir)[0]


def find_session(name: str, data_dir: Path | None) -> list[str]:
    """A file stands for itself, and an id for all records of its session: one that is resumed may have several."""
    if not name.strip():  # as an unset shell variable gives, and every session starts so
        raise BadData("the record's name is empty")
    if os.path.isdir(name):
        raise BadData(f"{name} is a folder: name one record. `recorderd ls` lists them")
    if os.path.exists(name):
        if not os.access(name, os.R_OK):
            raise BadData(f"this user may not read {name}")
        return [name]
    folder = os.fspath(DataFolder(data_dir).root)
    files = (entry.name for entry in FOLDERS.walk(folder) if entry.kind is EntryKind.FILE and not entry.aside)
    sessions = {path: _session(path) for path in files if is_record(path)}
    wanted = name.strip()
    exact = [path for path, session in sessions.items() if session in (wanted, record_session(wanted))]
    close = exact or [path for path, session in sessions.items() if session.lower().startswith(wanted.lower())]
    if not close:
        raise BadData(f"{name} is no file, and no session in {folder} starts so. `recorderd ls` lists them")
    first = min(close, key=lambda path: len(sessions[path]))
    is_later = re.compile(re.escape(sessions[first]) + r"~\d+").fullmatch
    later = sorted((path for path in sessions if is_later(sessions[path])), key=lambda path: (len(path), path))
    if set(close) - {first, *later}:
        listed = ", ".join(sessions[path] for path in close[:5]) + ", …" * (len(close) > 5)
        raise BadData(f"{len(close):,} sessions start with {name}: {listed}. Give more of the id, or the file")
    return [first, *later]


def with_linked(records: Sequence[str], storage: Storage = FOLDERS) -> list[str]:
    """The records, then their boundary records and those records' other sessions, as far as they lie beside them."""
    found = {os.path.abspath(record): record for record in records}
    done: set[str] = set()
    for record in filter(storage.size, records):
        own, labels = identity(first_line(record, storage))
        if not (boundary := boundary_id(own, labels)) or beside(record, boundary) in done:
            continue
        done.add(beside(record, boundary))
        for _, file in boundary_files(record, own, boundary, storage):
            for linked in (file, *(beside(record, session) for session in _sessions_named(file, storage))):
                if storage.size(linked) is not None:
                    found.setdefault(os.path.abspath(linked), linked)
    return list(found.values())


def _sessions_named(boundary: str, storage: Storage) -> Iterator[str]:
    with suppress(BadData):  # the check of it will say so
        for line in read_lines(boundary, storage):
            if line.get("event") == names.SESSION_OPENED:
                yield str(identity(line)[1].get(names.SESSION))


def owner_of(path: str) -> str | None:
    """The record that a file of statements, tokens or proofs belongs to."""
    suffix = next(filter(path.endswith, names.COMPANION_SUFFIXES), None)
    return suffix and path.removesuffix(suffix) + names.RECORD_SUFFIX


def _session(path: str) -> str:
    """A file has its session's name, unless that would not do for a file."""
    name = os.path.basename(path).removesuffix(names.RECORD_SUFFIX)
    return str(first_line(path).get("session", name)) if name.startswith("_") else name
