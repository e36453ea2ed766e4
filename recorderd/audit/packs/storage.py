"""The `Storage` over all that an auditor can name: files, folders, packs and stores."""

import os
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from typing import IO

import msgspec

from recorderd.audit.packs.directory import Member, read_directory
from recorderd.audit.packs.files import Files, absent
from recorderd.audit.packs.layout import is_pack_name
from recorderd.audit.packs.member import MemberFile
from recorderd.audit.packs.scratch import Place, Scratch
from recorderd.audit.packs.stores import is_url, location
from recorderd.audit.verify.storage import Entry, EntryKind, entries_named

_PACK_IN_PATH = re.compile(r"\.zip/", re.I)
_DIRECTORY = msgspec.msgpack.Decoder(dict[str, Member])
_OPEN_DIRECTORIES = 4


class PackStorage:
    """A pack is a folder to it, whose members are `PACK.zip/NAME`. Make one for each command: it remembers listings.

    `walk` gives the packs in a folder as `EntryKind.PACK` without opening them, and the members of a pack. A pack or
    member that is refused raises `DamagedPack`, and a store that fails `Unreachable`.
    """

    def __init__(self, named: Sequence[str] = ()) -> None:
        self.named = [location(name) for name in named]
        self._files, self._scratch = Files(), Scratch()
        self._directories: dict[str, Place] = {}
        self.members = lru_cache(_OPEN_DIRECTORIES)(self._members)

    def is_folder(self, name: str) -> bool:
        """A folder, a pack, a folder in a pack, or a prefix in a store."""
        pack, inner = self.split(name)
        if pack and inner:
            return any(member.startswith(f"{inner.rstrip('/')}/") for member in self.members(pack))
        return bool(pack) or (self._files.size(name) is None if is_url(name) else os.path.isdir(name))

    def walk(self, folder: str) -> Iterator[Entry]:
        pack, inner = self.split(folder)
        if not pack:
            for entry in self._files.walk(folder):
                is_pack = entry.kind is EntryKind.FILE and is_pack_name(entry.name) and "/._" not in entry.name
                yield entry._replace(kind=EntryKind.PACK) if is_pack else entry
            return
        members, prefix = self.members(pack), f"{inner.rstrip('/')}/" if inner else ""
        for name, member in members.items():
            if not name or name.endswith("/"):  # nobody else would open it, and see what follows its header
                MemberFile(pack, name, member, partial(self._files.read_range, pack))
        within = (name[len(prefix) :] for name in members if name.startswith(prefix))
        yield from entries_named(f"{pack}/{prefix}"[:-1], list(within))

    def size(self, name: str) -> int | None:
        pack, inner = self.split(name)
        if not (pack and inner):
            return self._files.size(name)
        return member.size if (member := self.members(pack).get(inner)) else None

    def open(self, name: str) -> IO[bytes]:
        pack, inner = self.split(name)
        if not (pack and inner):
            return self._files.open(name)
        if not (member := self.members(pack).get(inner)):
            raise absent(name)
        return MemberFile(pack, inner, member, partial(self._files.read_range, pack))

    def stamp(self, name: str) -> str | None:
        """Changes when the file does, and is None if it is absent. A member has its pack's, which is not opened."""
        return self._files.stamp(self.split(name)[0] or name)

    def split(self, name: str) -> tuple[str | None, str]:
        """The pack that the name is of or leads into, and the rest of the name."""
        for found in _PACK_IN_PATH.finditer(f"{name}/"):
            pack = name[: found.end() - 1]
            if pack in self._directories or self._files.size(pack) is not None:
                return pack, name[found.end() :]
        return None, name

    def _members(self, pack: str) -> dict[str, Member]:
        if place := self._directories.get(pack):
            return _DIRECTORY.decode(self._scratch.get(place))
        members = read_directory(pack, partial(self._files.read_range, pack), self._files.size(pack) or 0)
        self._directories[pack] = self._scratch.put(msgspec.msgpack.encode(members))
        return members
