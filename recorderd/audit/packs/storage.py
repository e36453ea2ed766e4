"""The `Storage` over all that an auditor can name: files, folders, packs and stores."""

import os
import re
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from typing import IO

import msgspec

from recorderd.audit.packs.catalog import Catalog
from recorderd.audit.packs.directory import Member, read_directory
from recorderd.audit.packs.files import Files, absent
from recorderd.audit.packs.layout import archived_by, is_pack_name
from recorderd.audit.packs.member import MemberFile
from recorderd.audit.packs.scratch import Place, Scratch
from recorderd.audit.packs.stores import is_url, location
from recorderd.audit.verify.storage import Entry, EntryKind, entries_named
from recorderd.datadir.layout import is_record

_PACK_IN_PATH = re.compile(r"\.zip/", re.I)
_APPLE_DOUBLE = re.compile(r"/\._[^/]*$")  # macOS puts such a file beside one that it copies
_DIRECTORY = msgspec.msgpack.Decoder(dict[str, Member])
_OPEN_DIRECTORIES = 4
_REQUESTS_AT_ONCE = 8


class PackStorage:
    """A pack is a folder to it, whose members are `PACK.zip/NAME`. Make one for each command: it remembers listings.

    `walk` gives the packs in a folder as `EntryKind.PACK` without opening them, and the members of a pack. A pack or
    member that is refused raises `DamagedPack`, and a store that fails `Unreachable`.
    """

    def __init__(self, named: Sequence[str] = (), files: Files | None = None, catalog: Catalog | None = None) -> None:
        """Records are joined across all that is `named`."""
        self.named = [location(name) for name in named]
        self.files, self._catalog, self._scratch = files or Files(), catalog, Scratch()
        self._directories: dict[str, Place] = {}
        self._walked: dict[str, list[Entry]] = {}  # by folder: its packs, loose records and unlisted folders
        self.members = lru_cache(_OPEN_DIRECTORIES)(self._members)

    def is_folder(self, name: str) -> bool:
        """A folder, a pack, a folder in a pack, or a prefix in a store."""
        pack, inner = self.split(name)
        if pack and inner:
            members, prefix = self.members(pack), f"{inner.rstrip('/')}/"
            return prefix[:-1] not in members and any(member.startswith(prefix) for member in members)
        return bool(pack) or (self.files.size(name) is None if is_url(name) else os.path.isdir(name))

    def walk(self, folder: str) -> Iterator[Entry]:
        pack, inner = self.split(folder)
        if not pack:
            found = []
            for entry in map(marked, self.files.walk(folder)):
                if entry.kind in (EntryKind.PACK, EntryKind.UNLISTED) or _is_record(entry):
                    found.append(entry)
                yield entry
            self._walked[folder] = found
            return
        for name, member in self.members(pack).items():
            if not name or name.endswith("/"):  # nobody else would open it, and see what follows its header
                MemberFile(pack, name, member, partial(self.files.read_range, pack))
        yield from self._entries(pack, inner)

    def records_in(self, folder: str, refused: dict[str, OSError] | None = None) -> Iterator[str]:
        """The files that are named as records, in the folder and in its packs. Only lists of names are read.

        A pack that cannot be opened is left out, and put into `refused`.
        """
        if self.pack_of(folder):
            entries = [Entry(folder, EntryKind.PACK)]
        else:
            if folder not in self._walked:
                deque(self.walk(folder), 0)
            entries = self._walked[folder]
            if is_url(folder):
                self._fetch_directories([entry.name for entry in entries if entry.kind is EntryKind.PACK])
        for entry in entries:
            if entry.kind is EntryKind.FILE:
                yield entry.name
                continue
            if entry.kind is EntryKind.UNLISTED:
                continue
            pack, inner = self.split(entry.name)
            try:
                yield from (one.name for one in self._entries(pack or entry.name, inner) if _is_record(one))
            except OSError as error:
                if refused is not None:
                    refused[entry.name] = error

    def unlisted_in(self, folder: str) -> list[Entry]:
        """The folders that `records_in` could not look into."""
        if folder not in self._walked and not self.pack_of(folder):
            deque(self.walk(folder), 0)
        return [entry for entry in self._walked.get(folder, ()) if entry.kind is EntryKind.UNLISTED]

    def beside(self, record: str, name: str) -> str:
        if self.size(near := os.path.join(os.path.dirname(record), name)) is None:
            near = self.catalog.linked(record, name, self) or near
        return self.latest(near)

    def latest(self, record: str) -> str:
        return self.catalog.latest(record, self)

    @property
    def catalog(self) -> Catalog:
        """Of the named folders, and of the packs that lie beside a named one in an archive."""
        if not self._catalog:
            catalog, scopes = Catalog(), [*dict.fromkeys(filter(None, map(self._scope, self.named)))]
            for scope in (scope for scope in scopes if scope not in self._walked and not self.pack_of(scope)):
                deque(self.walk(scope), 0)
            walked = (entry for scope in scopes for entry in self._walked.get(scope, ()))
            if any(map(self.pack_of, scopes)) or any(entry.kind is EntryKind.PACK for entry in walked):
                for record in (record for scope in scopes for record in self.records_in(scope)):
                    catalog.add(record, packed=bool(self.pack_of(record)))
            self._catalog = catalog
        return self._catalog

    def _scope(self, name: str) -> str | None:
        if pack := self.pack_of(name):
            return os.path.dirname(pack) if archived_by(pack) else pack
        return name if name and self.is_folder(name) else None

    def pack_of(self, name: str) -> str | None:
        return self.split(name)[0]

    def size(self, name: str) -> int | None:
        pack, inner = self.split(name)
        if not (pack and inner):
            return self.files.size(name)
        return member.size if (member := self.members(pack).get(inner)) else None

    def open(self, name: str) -> IO[bytes]:
        pack, inner = self.split(name)
        if not (pack and inner):
            return self.files.open(name)
        if not (member := self.members(pack).get(inner)):
            raise absent(name)
        return MemberFile(pack, inner, member, partial(self.files.read_range, pack))

    def stamp(self, name: str) -> str | None:
        """Changes when the file does, and is None if it is absent. A member has its pack's, which is not opened."""
        return self.files.stamp(self.split(name)[0] or name)

    def split(self, name: str) -> tuple[str | None, str]:
        """The pack that the name is of or leads into, and the rest of the name."""
        for found in _PACK_IN_PATH.finditer(f"{name}/"):
            pack = name[: found.end() - 1]
            if pack in self._directories or self.files.size(pack) is not None:
                return pack, name[found.end() :]
        return None, name

    def _fetch_directories(self, packs: Sequence[str]) -> None:
        """Many at once, since a store takes as long to answer as to send one."""
        from concurrent.futures import ThreadPoolExecutor

        def fetch(pack: str) -> None:
            with suppress(OSError):  # whoever needs the pack will meet it again
                self._members(pack)

        with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
            deque(pool.map(fetch, (pack for pack in packs if pack not in self._directories)), 0)

    def _entries(self, pack: str, inner: str) -> Iterator[Entry]:
        prefix = f"{inner.rstrip('/')}/" if inner else ""
        within = [name[len(prefix) :] for name in self.members(pack) if name.startswith(prefix)]
        return entries_named(f"{pack}/{prefix}"[:-1], within)

    def _members(self, pack: str) -> dict[str, Member]:
        if place := self._directories.get(pack):
            return _DIRECTORY.decode(self._scratch.get(place))
        members = read_directory(pack, partial(self.files.read_range, pack), self.files.size(pack) or 0)
        self._directories[pack] = self._scratch.put(msgspec.msgpack.encode(members))
        return members


def marked(entry: Entry) -> Entry:
    """As a pack, if it is one."""
    is_pack = entry.kind is EntryKind.FILE and is_pack_name(entry.name) and not _APPLE_DOUBLE.search(entry.name)
    return entry._replace(kind=EntryKind.PACK) if is_pack else entry


def _is_record(entry: Entry) -> bool:
    return entry.kind is EntryKind.FILE and not entry.aside and is_record(entry.name)
