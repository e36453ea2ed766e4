"""Where records and their companions are kept. The checker reads them through a `Storage` and in no other way."""

import os
import re
from collections.abc import Iterator, Sequence
from enum import Enum, auto
from pathlib import Path
from typing import IO, NamedTuple, Protocol

from recorderd.datadir.layout import MOUNTS, DataFolder
from recorderd_durable.files import is_draft

_DATA_FOLDERS = ("keys", "closed", "unvouched", "journal")  # an owner who copies a data folder leaves `keys/` out
_DATA_FOLDER_PART = re.compile(f"(?<=/)(?:{'|'.join(_DATA_FOLDERS)})/")
# What a data folder holds besides records. Some have a suffix, as a rotated log or a socket's hook folder does.
_OWN = {path.name for path in vars(DataFolder("/")).values() if isinstance(path, Path)} | {"witness", "tsa", MOUNTS}
_OWN_PREFIXES = (DataFolder("/").log.name, DataFolder("/").hook_dir.name)
_OWN_SOCKET = re.compile(r"recorderd-[0-9a-f]+\.sock")  # of an on-demand daemon, one for each set of settings


class EntryKind(Enum):
    FILE = auto()
    PACK = auto()  # a ZIP file, which is not opened until it is walked itself
    SPECIAL = auto()  # a pipe, a socket, a device, or a link that leads nowhere
    FOLDER_LINK = auto()  # not followed
    UNLISTED = auto()  # a folder that cannot be listed
    OWN = auto()  # the recorder's own part of a data folder, which is not entered


class Entry(NamedTuple):
    name: str
    kind: EntryKind = EntryKind.FILE
    aside: bool = False  # hidden, or in another folder of a data folder than `records/`: no record is expected there
    error: str = ""


class Storage(Protocol):
    """Files with names like paths. Forked processes use it at once, so they must share no connection or file offset."""

    def walk(self, folder: str) -> Iterator[Entry]:
        """Everything at any depth, in order of name, but for the folders that were entered."""

    def pack_of(self, name: str) -> str | None:
        """The pack that the name is of, or leads into."""

    def size(self, name: str) -> int | None:
        """None if the file is absent, or cannot be read twice, like a pipe."""

    def open(self, name: str) -> IO[bytes]:
        """Raises `OSError`, and `FileNotFoundError` if the file is absent."""

    def beside(self, record: str, name: str) -> str:
        """The file of this name that belongs with `record`: in its folder or, in an archive, in any pack."""

    def latest(self, record: str) -> str:
        """The copy that is checked in its place, since packs repeat it or go on with it. Else the record itself."""


class Subfolder(NamedTuple):
    name: str
    aside: bool


class FolderStorage:
    def walk(self, folder: str) -> Iterator[Entry]:
        ahead: list[Entry | Subfolder] = [Subfolder(folder, aside=False)]
        while ahead:
            if isinstance(found := ahead.pop(), Entry):
                yield found
            else:
                ahead += reversed(contents(found))

    def pack_of(self, name: str) -> str | None:
        return None

    def size(self, name: str) -> int | None:
        return os.path.getsize(name) if os.path.isfile(name) else None

    def open(self, name: str) -> IO[bytes]:
        return open(name, "rb", buffering=0)

    def beside(self, record: str, name: str) -> str:
        return os.path.join(os.path.dirname(record), name)

    def latest(self, record: str) -> str:
        return record


def contents(folder: Subfolder) -> list[Entry | Subfolder]:
    """One step of a walk."""
    records = os.path.join(folder.name, "records")
    is_data_folder = os.path.isdir(records) and any(os.path.isdir(f"{folder.name}/{part}") for part in _DATA_FOLDERS)
    found: list[Entry | Subfolder] = [Subfolder(records, folder.aside)] if is_data_folder else []
    try:
        with os.scandir(folder.name) as listing:
            entries = sorted(listing, key=lambda entry: entry.name)
    except OSError as error:
        kind = EntryKind.OWN if is_data_folder else EntryKind.UNLISTED  # a service lets readers pass, and no more
        return [*found, Entry(folder.name, kind, folder.aside, error.strerror or "")]
    for entry in entries:
        aside = folder.aside or entry.name.startswith(".")
        if is_data_folder and _is_own(entry.name):
            found += [Entry(entry.path, EntryKind.OWN)] if entry.path != records else []
        elif entry.is_dir(follow_symlinks=False):
            found.append(Subfolder(entry.path, aside or is_data_folder))
        elif is_draft(entry.name) or entry.is_file(follow_symlinks=False) or os.path.isfile(entry.path):
            found.append(file_entry(entry.path, folder))
        else:
            found.append(_neither(entry.path, aside))
    return found


def file_entry(path: str, folder: Subfolder) -> Entry:
    name = path.rpartition("/")[2]
    if is_draft(name):  # a record's first lines, which no client was answered for and no witness saw
        return Entry(path, EntryKind.OWN)
    return Entry(path, EntryKind.FILE, folder.aside or name.startswith("."))


def entries_named(folder: str, paths: Sequence[str]) -> Iterator[Entry]:
    """What a walk would find in a folder with these paths in it. One that ends with a slash is a folder's."""
    parents = {f"/{path}".rpartition("/")[0] + "/" for path in paths}
    roots = {parent[1 : parent.rindex("/records/") + 1] for parent in parents if "/records/" in parent}
    marks = (parent[1 : found.start()] for parent in parents for found in _DATA_FOLDER_PART.finditer(parent))
    data_folders = roots.intersection(marks)
    own: set[str] = set()
    for path in paths:
        above, aside = "", False
        for part in path.split("/"):
            if part and above in data_folders and part != "records" and _is_own(part):
                break
            aside = (
                aside or part.startswith(".") or (above in data_folders and part != "records" and above + part != path)
            )
            above += f"{part}/"
        else:
            if part:
                yield Entry(f"{folder}/{path}", EntryKind.OWN if is_draft(part) else EntryKind.FILE, aside)
            continue
        if above + part not in own:
            own.add(above + part)
            yield Entry(f"{folder}/{above}{part}", EntryKind.OWN)


def _is_own(name: str) -> bool:
    is_suffixed = name.startswith(_OWN_PREFIXES) and ".jsonl" not in name
    return name in _OWN or is_suffixed or bool(_OWN_SOCKET.fullmatch(name))


def _neither(path: str, aside: bool) -> Entry:
    try:
        os.stat(path)
    except PermissionError:  # a link into a closed folder; reading it will say so
        return Entry(path, EntryKind.FILE, aside)
    except OSError as error:
        return Entry(path, EntryKind.SPECIAL, aside, error.strerror or "")
    return Entry(path, EntryKind.FOLDER_LINK if os.path.isdir(path) else EntryKind.SPECIAL, aside)


FOLDERS = FolderStorage()
