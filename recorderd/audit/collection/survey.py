"""Sorts all that lies in some folders, by name and by content, so that no record is passed over in silence."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from recorderd.audit.collection.name_list import NameList
from recorderd.audit.packs.directory import DamagedPack
from recorderd.audit.verify.reading import first_line
from recorderd.audit.verify.storage import FOLDERS, Entry, EntryKind, Storage
from recorderd.datadir.layout import is_record
from recorderd_format import limits, names

_OUR_NAMES = (names.RECORD_SUFFIX, *names.COMPANION_SUFFIXES)
_OUR_LINE = re.compile(rb'"v"\s*:\s*"(?:hive\.agent-action|recorderd\.timestamp-proof)')
_KEY_FILE = re.compile(r"key(-[0-9a-f]{16}(-before-ml-dsa)?)?\.json")
_EXPORTED = re.compile(r"README\.txt|manifest\.json|witness-\d+\.json")
_PACKED_START = re.compile(
    rb"\x1f[\x8b\x9d]|BZh[1-9]|\xfd7zXZ|\x28\xb5\x2f\xfd|\x04\x22\x4d\x18|LZIP|\x89LZO|\xff\x06\0\0sNaPpY"
    rb"|PK\x03\x04|7z\xbc\xaf|Rar!\x1a|07070[127]|hsqs|.{257}ustar"
    rb"|age-encryption|-----BEGIN (?:PGP MESSAGE|AGE)|Salted__",
    re.DOTALL,
)
# Some of these have no mark at their start, and a damaged file may have lost its own.
_PACKED_NAME = re.compile(r"\.(?:t?gz|t?bz2?|t?xz|t?zst|lz4|lzma|br|zz|zip|7z|rar|tar|iso|gpg|pgp|enc|b64)$", re.I)
_DOCUMENT_NAME = re.compile(r"\.(?:docx|xlsx|pptx|od[tsp])$", re.I)  # these are ZIP files


@dataclass
class Survey:
    folders: Sequence[str] = ()
    storage: Storage = FOLDERS
    records: NameList = field(default_factory=NameList)  # the loose ones, and then each pack's
    singly: list[str] = field(default_factory=list)  # the files that were named, or found by a session's id
    packs: list[str] = field(default_factory=list)
    orphans: list[str] = field(default_factory=list)  # statements, tokens or proofs with no record beside them
    key_files: list[str] = field(default_factory=list)
    unread: dict[str, str] = field(default_factory=dict)  # what may be or hold a record, and why it was not checked
    others: list[str] = field(default_factory=list)  # files that do not look like one
    own: list[str] = field(default_factory=list)  # the recorder's own parts of a data folder

    def __post_init__(self) -> None:
        packed = dict.fromkeys(filter(self.storage.pack_of, self.folders))
        walks = (self.storage.walk(folder) for folder in self.folders if folder not in packed)
        entries = {entry.name: entry for walk in walks for entry in walk}.values()
        self.packs = [*dict.fromkeys([*packed, *(entry.name for entry in entries if entry.kind is EntryKind.PACK)])]
        loose = [entry for entry in entries if entry.kind is not EntryKind.PACK]
        surveyed = {*self.packs, *(entry.name for entry in loose)} if self.packs else set()
        self._sort(loose, surveyed)
        for pack in self.packs:
            try:
                self._sort(list(self.storage.walk(pack)), surveyed)
            except OSError as error:
                self._not_read(pack, error)

    def _sort(self, entries: Iterable[Entry], surveyed: set[str]) -> None:
        """A copy is left out only for one that is checked too: in one of the `surveyed` packs or loose files."""
        self._records: list[str] = []
        self._companions: list[str] = []
        for entry in entries:
            if entry.kind is EntryKind.FILE:
                self._sort_file(entry)
            else:
                self._sort_rest(entry)
        for record in self._records:
            latest = self.storage.latest(record) if surveyed else record
            if latest == record or (self.storage.pack_of(latest) or latest) not in surveyed:
                self.records.append(record)
        records = set(self._records)
        self.orphans += [name for name in self._companions if owner_of(name) not in records]

    def _not_read(self, name: str, error: OSError) -> None:
        damaged = isinstance(error, DamagedPack)
        self.unread[name] = f"is refused: {error.strerror}" if damaged else f"cannot be read ({error.strerror})"

    def _sort_rest(self, entry: Entry) -> None:
        name = entry.name
        if entry.kind is EntryKind.OWN:
            self.own.append(name)
            if os.path.basename(name) == "keys":
                self.key_files.append(os.path.join(name, "key.json"))
        elif entry.kind is EntryKind.UNLISTED and os.path.basename(name) != "lost+found":
            self.unread[name] = f"is a folder that cannot be read ({entry.error})"
        elif entry.kind is EntryKind.FOLDER_LINK and self._leads_elsewhere(name):
            self.unread[name] = "is a link to a folder elsewhere; name that folder too"
        elif entry.kind is EntryKind.SPECIAL and name.endswith(_OUR_NAMES) and not entry.aside:
            self.unread[name] = f"cannot be read ({entry.error or 'it is no regular file'})"
        else:
            self.others.append(name)

    def _leads_elsewhere(self, link: str) -> bool:
        """A link to a folder above or within those that are walked is a loop, or a second name."""
        target = os.path.realpath(link)
        walked = map(os.path.realpath, self.folders)
        return all(os.path.commonpath((target, folder)) not in (target, folder) for folder in walked)

    def _sort_file(self, entry: Entry) -> None:
        name = entry.name
        if name.endswith(_OUR_NAMES) and not entry.aside:
            (self._records if is_record(name) else self._companions).append(name)
            return
        try:
            with self.storage.open(name) as file:
                start = file.read(limits.SURVEY_BYTES)
        except FileNotFoundError:  # a draft in a live folder
            return
        except OSError as error:
            self._not_read(name, error)
            return
        base = os.path.basename(name)
        if (_PACKED_START.match(start) and not _DOCUMENT_NAME.search(base)) or (
            _PACKED_NAME.search(base) and not base.startswith("._")  # macOS adds such a file for each that it packs
        ):
            self.unread[name] = "is compressed, encrypted or an archive; unpack it, and move the packed file away"
        elif _OUR_LINE.search(start.replace(b"\0", b"")):  # UTF-16 too
            self._sort_misplaced(name)
        elif _KEY_FILE.fullmatch(base):
            self.key_files.append(name)
        elif start and not _EXPORTED.fullmatch(base):
            self.others.append(name)

    def _sort_misplaced(self, name: str) -> None:
        if str(first_line(name, self.storage).get("v")).startswith("hive.agent-action/"):
            self._records.append(name)
        elif name.endswith(names.COMPANION_SUFFIXES):
            self._companions.append(name)
        else:
            self.unread[name] = (
                "holds lines of a record, statements or tokens, but not under their name or in their form"
            )


def owner_of(path: str) -> str | None:
    """The record that a file of statements, tokens or proofs belongs to."""
    suffix = next(filter(path.endswith, names.COMPANION_SUFFIXES), None)
    return suffix and path.removesuffix(suffix) + names.RECORD_SUFFIX
