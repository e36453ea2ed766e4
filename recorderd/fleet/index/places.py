"""Finds the folders and packs under a source, each with a stamp that changes when anything in it does."""

import marshal
import os
import stat
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from hashlib import sha256
from typing import Any, NamedTuple

from msgspec import Struct

from recorderd.audit.collection.survey import Survey, owner_of
from recorderd.audit.packs.catalog import Catalog
from recorderd.audit.packs.files import Files
from recorderd.audit.packs.layout import archived_by
from recorderd.audit.packs.storage import PackStorage, marked
from recorderd.audit.packs.stores import is_url
from recorderd.audit.verify.demands import Demands
from recorderd.audit.verify.pins import pin_warnings
from recorderd.audit.verify.storage import Entry, EntryKind, Subfolder, contents, file_entry
from recorderd.datadir.layout import KEY_JSON, companion
from recorderd.fleet.index.listings import FolderListings
from recorderd.fleet.index.schema import stored_name
from recorderd.fleet.index.stamps import FolderStamps, Stamp, is_settled, stamp_of
from recorderd_format import names


class Found(Struct, omit_defaults=True):
    """What a place holds besides records, as `Survey` sorts it."""

    folders: list[Subfolder] = []
    packs: list[str] = []
    orphans: list[str] = []  # companions without their record
    key_files: list[str] = []
    unread: dict[str, str] = {}
    others: list[str] = []
    own: list[str] = []
    warnings: list[str] = []

    def patched(self, new: "Found", among: set[str]) -> "Found":
        """With what a new look at some of the files has found. Those include all that were unread."""
        found = Found([one for one in self.folders if one.name not in among], unread=new.unread)
        for kind in ("packs", "orphans", "key_files", "others", "own"):
            setattr(
                found, kind, sorted([*(one for one in getattr(self, kind) if one not in among), *getattr(new, kind)])
            )
        found.warnings = self.warnings or new.warnings
        return found


class Place(NamedTuple):
    name: str
    stamp: bytes
    found: Found
    records: dict[str, bytes] | None  # each with its own stamp; None if the place is as it was
    among: set[str] | None = None  # the files that `records` speaks for, if the rest is as it was


Known = Callable[
    [str, bytes | None], Found | None
]  # of the place with this name, if it has this stamp or None is given


class Scan:
    """A place whose stamp is the `known` one is not opened."""

    def __init__(self, root: str, files: Files, demands: Demands, known: Known, listings: FolderListings) -> None:
        self._root, self._demands, self._known, self._listings = root, demands, known, listings
        self._storage = PackStorage([root], files, Catalog())  # which is empty, so that every copy of a record is found
        self._pins = [(os.fspath(file), os.path.realpath(file)) for file in demands.key_files]
        self._started = time.time_ns()

    def __iter__(self) -> Iterator[Place]:
        if self._storage.split(self._root)[0]:
            yield self._pack(self._root)
            return
        ahead = [Subfolder(self._root, aside=False)]
        while ahead:
            yield (place := self._prefix() if is_url(self._root) else self._folder(ahead.pop()))
            yield from map(self._pack, place.found.packs)
            ahead = [] if is_url(self._root) else [*ahead, *reversed(place.found.folders)]

    def _folder(self, folder: Subfolder) -> Place:
        stamps = FolderStamps(folder.name)
        if found := self._known(folder.name, stamp := self._digest(folder.aside, stamps.digests)):
            return Place(folder.name, stamp, found, None)
        changed = self._listings.changes(folder.name, stamps, self._digest(folder.aside), self._started)
        if changed is not None and len(changed) < stamps.count / 4:
            if (found := self._known(folder.name, None)) and (place := self._patch(folder, stamp, found, changed)):
                return place
        listed, prefix = contents(folder), os.path.join(folder.name, "")
        entries = [marked(entry) for entry in listed if isinstance(entry, Entry)]
        place = self._read(folder.name, stamp, entries, {prefix + name: own for name, own in stamps})
        place.found.folders = [entry for entry in listed if isinstance(entry, Subfolder)]
        return place if stamps.count else place._replace(stamp=b"")  # perhaps it could not be listed

    def _patch(self, folder: Subfolder, stamp: bytes, before: Found, changed: set[str]) -> Place | None:
        """Looks only at these files, and at those that belong with them. None unless all are plain files, or gone."""
        prefix = os.path.join(folder.name, "")
        if not changed.isdisjoint((KEY_JSON, "records")) or os.path.lexists(f"{prefix}records"):
            return None  # they bear on the other files
        among = _with_kin({*(prefix + name for name in changed), *before.unread})
        stamps, entries = {}, []
        for file in sorted(among):
            try:
                status = os.lstat(file)
            except FileNotFoundError:
                continue
            except OSError:
                return None
            if not stat.S_ISREG(status.st_mode):
                return None
            stamps[file] = stamp_of(file)
            entries.append(marked(file_entry(file, folder)))
        place = self._read(folder.name, stamp, entries, stamps)
        return place._replace(found=before.patched(place.found, among), among=among)

    def _prefix(self) -> Place:
        entries = list(self._storage.walk(self._root))
        stamps = {entry.name: self._storage.stamp(entry.name) for entry in entries if entry.kind is not EntryKind.OWN}
        if found := self._known(self._root, stamp := self._digest([entry.name for entry in entries], stamps)):
            return Place(self._root, stamp, found, None)
        return self._read(self._root, stamp, entries, stamps)

    def _pack(self, name: str) -> Place:
        file = self._storage.split(name)[0] or name
        files = [file]
        if name == self._root and archived_by(file):  # its runs may go on in the packs beside it
            files += (entry.name for entry in self._storage.walk(os.path.dirname(file)))
        own = [self._storage.stamp(one) if is_url(one) else stamp_of(one) for one in files]
        if found := self._known(name, stamp := self._digest(own)):
            return Place(name, stamp, found, None)
        self._listings.forget([stored_name(name)])  # it may have been a folder
        survey, settled = Survey([name], self._storage), all(is_settled(one, self._started) for one in own)
        records = dict.fromkeys(survey.records, _digest(own) if settled else b"")
        return Place(name, stamp if settled and not survey.unread else b"", self._rest_of(survey), records)

    def _read(self, name: str, stamp: bytes, entries: Sequence[Entry], stamps: Mapping[str, Stamp]) -> Place:
        """An empty stamp matches none, so that what has one is read again next time."""
        loose = [entry for entry in entries if entry.kind is not EntryKind.PACK]
        survey = Survey([self._root], _Listed(self._storage.files, loose))
        found = self._rest_of(survey)
        found.packs = [entry.name for entry in entries if entry.kind is EntryKind.PACK]
        unsettled = {file for file, own in stamps.items() if not is_settled(own, self._started)}
        records = {}
        for record in survey.records:
            files = record, *map(companion(record, "").__add__, names.COMPANION_SUFFIXES)
            known = record in stamps and unsettled.isdisjoint(files)
            records[record] = _digest(*map(stamps.get, files)) if known else b""
        return Place(name, stamp if not (unsettled or survey.unread) else b"", found, records)

    def _rest_of(self, survey: Survey) -> Found:
        one_a_folder = {record.rpartition("/")[0]: record for record in survey.records}.values()
        return Found(
            orphans=survey.orphans,
            key_files=survey.key_files,
            unread=survey.unread,
            others=survey.others,
            own=survey.own,
            warnings=[text for record in one_a_folder for text in pin_warnings(record, self._demands, self._storage)],
        )

    def _digest(self, *parts: object) -> bytes:
        return _digest(self._pins, *parts)


class _Listed(PackStorage):
    """Its walk gives some entries that were listed before."""

    def __init__(self, files: Files, entries: Sequence[Entry]) -> None:
        super().__init__((), files, Catalog())
        self._listed = entries

    def walk(self, folder: str) -> Iterator[Entry]:
        return iter(self._listed)


def _with_kin(files: set[str]) -> set[str]:
    """Also each name that the record or a companion of one of them may have."""
    stems = {companion(owner_of(file) or file, "") for file in files}
    kin = files | {stem + suffix for stem in stems for suffix in ("", names.RECORD_SUFFIX, *names.COMPANION_SUFFIXES)}
    return files if kin == files else _with_kin(kin)


def _digest(*parts: Any) -> bytes:
    return sha256(marshal.dumps(parts, 2)).digest()[:16]  # later versions depend on which objects are shared
