"""From what a user names, a file, a folder or the start of a session's id, to the paths of records."""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from recorderd.audit.verify.demands import Demands
from recorderd.audit.verify.reading import first_line
from recorderd.datadir.layout import DataFolder, is_record
from recorderd.datadir.record_names import record_session
from recorderd_format import names
from recorderd_format.errors import BadData

_OF_A_DATA_FOLDER = ("keys", "closed", "unvouched", "journal")  # an owner who copies one leaves `keys/` out


def find_records(named: Iterable[str], data_dir: Path | None) -> list[str]:
    """Each record once. A shell's `*.jsonl` also names the companions of records, which are left out."""
    found: list[str] = []
    for name in named:
        found += filter(is_record, files_in(name)) if os.path.isdir(name) else [find_record(name, data_dir)]
    given = set(found)
    return [path for path in dict.fromkeys(found) if is_record(path) or owner_of(path) not in given]


def refuse_shared_companions(records: Sequence[str], demands: Demands) -> None:
    """Or every session but one would be accused of having another's statements."""
    if demands.statements or demands.timestamps:
        sessions = {
            str(line["session"]) for line in map(first_line, filter(os.path.isfile, records)) if "session" in line
        }
        if len(sessions) > 1:
            raise BadData(
                f"--witness and --timestamps name one session's files, and {len(sessions):,} are to be checked"
            )


def find_record(name: str, data_dir: Path | None) -> str:
    if not name.strip():  # as an unset shell variable gives, and every session starts so
        raise BadData("the record's name is empty")
    if os.path.isdir(name):
        raise BadData(f"{name} is a folder: name one record. `recorderd ls` lists them")
    if os.path.exists(name):
        if not os.access(name, os.R_OK):
            raise BadData(f"this user may not read {name}")
        return name
    folder = os.fspath(DataFolder(data_dir).root)
    sessions = {path: _session(path) for path in files_in(folder) if is_record(path)} if os.path.isdir(folder) else {}
    wanted = name.strip()
    exact = [path for path, session in sessions.items() if session in (wanted, record_session(wanted))]
    close = exact or [path for path, session in sessions.items() if session.lower().startswith(wanted.lower())]
    if not close:
        raise BadData(f"{name} is no file, and no session in {folder} starts so. `recorderd ls` lists them")
    if len(close) > 1:
        listed = ", ".join(sessions[path] for path in close[:5]) + ", …" * (len(close) > 5)
        raise BadData(f"{len(close):,} sessions start with {name}: {listed}. Give more of the id, or the file")
    return close[0]


def files_in(folder: str) -> Iterator[str]:
    """Records and their companions at any depth, by name. Of a data folder's folders, only `records/` is entered."""
    records = os.path.join(folder, "records")
    is_data_folder = os.path.isdir(records) and any(os.path.isdir(f"{folder}/{part}") for part in _OF_A_DATA_FOLDER)
    if is_data_folder:
        yield from files_in(records)
        if not os.access(folder, os.R_OK):  # a service lets readers pass through, and no more
            return
    with os.scandir(folder) as listing:
        entries = sorted((entry for entry in listing if not entry.name.startswith(".")), key=lambda entry: entry.name)
    for entry in entries:
        if entry.is_dir(follow_symlinks=False) and not is_data_folder:
            yield from files_in(entry.path)
        elif entry.name.endswith(names.RECORD_SUFFIX) and entry.is_file():
            yield entry.path


def owner_of(path: str) -> str | None:
    """The record that a file of statements or tokens belongs to."""
    suffix = next(filter(path.endswith, names.COMPANION_SUFFIXES), None)
    return suffix and path.removesuffix(suffix) + names.RECORD_SUFFIX


def _session(path: str) -> str:
    """A file has its session's name, unless that would not do for a file."""
    name = os.path.basename(path).removesuffix(names.RECORD_SUFFIX)
    return str(first_line(path).get("session", name)) if name.startswith("_") else name
