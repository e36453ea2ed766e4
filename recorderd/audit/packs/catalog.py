"""Finds a record by its file name among many packs, and tells copies of one record from records with one name."""

import os
import zlib
from array import array
from collections import defaultdict

from recorderd.audit.packs.layout import archived_by
from recorderd.audit.verify.reading import BLOCK_BYTES, first_line
from recorderd.audit.verify.related_files import identity
from recorderd.audit.verify.storage import Storage
from recorderd.datadir.layout import companion
from recorderd.datadir.record_names import boundary_id, file_name
from recorderd_format import names
from recorderd_format.errors import Unreachable

_BUCKETS = 1 << 12


class Catalog:
    """Eight bytes for each record, from the packs' central directories alone. It can be pickled."""

    def __init__(self) -> None:
        self._folders: list[tuple[str, bool, str | None]] = []  # the name, whether it is packed, and `archived_by`
        self._numbers: dict[str, int] = {}
        self._buckets: dict[int, array[int]] = {}  # a file name's hash, and then its folder's number
        self._latest: dict[str, str] = {}

    def add(self, record: str, *, packed: bool) -> None:
        folder, name = os.path.split(record)
        if (number := self._numbers.setdefault(folder, len(self._folders))) == len(self._folders):
            self._folders.append((folder, packed, archived_by(folder)))
        self._buckets.setdefault((mark := _hash(name)) % _BUCKETS, array("Q")).append(mark << 32 | number)

    def latest(self, record: str, storage: Storage) -> str:
        """The copy that holds every byte of this one and of its companions, and may go on. Else the record itself."""
        if self._folders and record not in self._latest:
            recorder, name = archived_by(record), os.path.basename(record)
            # Under two recorders' folders, copies are both checked, and so compared. That spares a hundred hosts
            # with the same ids from reading each other's.
            folders = [one for one in self._holders(name) if not (recorder and one[2]) or one[2] == recorder]
            if len(folders) < 2 or not any(packed for _, packed, _ in folders):
                return record
            self._settle({os.path.join(folder, name): packed for folder, packed, _ in folders}, storage)
        return self._latest.get(record, record)

    def linked(self, record: str, name: str, storage: Storage) -> str | None:
        """The file of this name, in another pack, that is of the same run or sandbox as `record`."""
        if not (candidates := self._files(name, record, storage)):
            return None
        first, misfit = first_line(record, storage), None
        key, boundary = first.get("public_key"), boundary_id(*identity(first))
        rotated, own_name = None, os.path.basename(record)
        for candidate in candidates:
            line = first_line(candidate, storage)
            same_run = bool(line) and boundary_id(*identity(line)) == boundary
            if same_run and line.get("public_key") == key:
                return candidate
            if same_run:
                rotated = rotated or candidate
            elif line.get("public_key") == key or (not line and archived_by(candidate) == archived_by(record)):
                misfit = misfit or candidate  # the check will say what is wrong with it
        if rotated and boundary:  # unless two recorders each have a run of this id
            shared = (self._keys_in_run(one, boundary, record, storage) for one in (file_name(boundary), own_name))
            if all(len(keys) < 2 for keys in shared):
                return rotated
        return misfit

    def _keys_in_run(self, name: str, boundary: str, record: str, storage: Storage) -> set[str]:
        firsts = (first_line(file, storage) for file in self._files(name, record, storage, anywhere=True))
        return {str(line.get("public_key")) for line in firsts if boundary_id(*identity(line)) == boundary}

    def _holders(self, name: str) -> list[tuple[str, bool, str | None]]:
        mark = _hash(name)
        found = (entry for entry in self._buckets.get(mark % _BUCKETS, ()) if entry >> 32 == mark)
        return [self._folders[entry & 0xFFFFFFFF] for entry in dict.fromkeys(found)]

    def _files(self, name: str, record: str, storage: Storage, *, anywhere: bool = False) -> list[str]:
        """The likeliest first. Between two folders of loose files nothing is joined."""
        if not (holders := self._holders(name)):
            return []
        number, recorder, found = self._numbers.get(os.path.dirname(record)), archived_by(record), []
        anywhere = anywhere or (number is not None and self._folders[number][1])
        for folder, packed, _ in sorted(holders, key=lambda holder: holder[2] != recorder):
            if packed or anywhere:
                if storage.size(file := os.path.join(folder, name)) is not None:
                    found.append(file)
                elif not packed:
                    raise Unreachable(f"{file} was listed and cannot be found now, so there is no verdict")
        return found

    def _settle(self, copies: dict[str, bool], storage: Storage) -> None:
        alike = defaultdict[str, list[str]](list)
        for copy in copies:
            self._latest.setdefault(copy, copy)
            if isinstance(start := first_line(copy, storage).get("hash"), str):
                alike[start].append(copy)
        for group in (group for group in alike.values() if len(group) > 1):
            longest = max(group, key=lambda copy: (sum(storage.size(file) or 0 for file in _files(copy)), copies[copy]))
            for copy in group:
                if copy != longest and (copies[copy] or copies[longest]) and _is_within(copy, longest, storage):
                    self._latest[copy] = longest


def _hash(name: str) -> int:
    return zlib.crc32(name.encode(errors="surrogatepass"))


def _files(record: str) -> list[str]:
    return [record, *(companion(record, suffix) for suffix in names.COMPANION_SUFFIXES)]


def _is_within(copy: str, longest: str, storage: Storage) -> bool:
    try:
        for short, long in zip(_files(copy), _files(longest), strict=True):
            if storage.size(short) is not None:
                with storage.open(short) as start, storage.open(long) as whole:
                    while block := start.read(BLOCK_BYTES):
                        if whole.read(len(block)) != block:
                            return False
    except OSError:  # then both are checked
        return False
    return True
