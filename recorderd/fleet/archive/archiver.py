"""One run of `recorderd archive`: pack what is new, read it back, and perhaps remove it."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path

from recorderd.audit.packs.directory import DamagedPack
from recorderd.audit.packs.objects import SCHEMES
from recorderd.audit.packs.stores import Store, is_url, location, open_store
from recorderd.datadir.keys import require_owner
from recorderd.datadir.layout import DataFolder
from recorderd.fleet.archive import packing, removing
from recorderd.fleet.archive.choosing import Ready, choose
from recorderd.fleet.archive.ledger import ArchiveLedger, Pack, open_ledger
from recorderd.fleet.archive.outcome import ArchiveState, Outcome
from recorderd.fleet.archive.read_back import fetched
from recorderd.fleet.archive.record_files import RecordFiles
from recorderd_durable import files
from recorderd_durable.lock import Busy, Lock
from recorderd_format import limits
from recorderd_format.errors import BadData, RecorderdError
from recorderd_format.progress import with_progress

_QUIET_SECONDS = 2  # before a removal, for what follows a session's end: its copies, and the journal's last head
_CHANGED = "it has changed since it was packed"


def archive(
    folder: DataFolder,
    destination: str,
    *,
    before_ms: int | None = None,
    remove: bool = False,
    on_wait: Callable[[], object] = lambda: None,
) -> Iterator[Outcome]:
    """What became of each record. `on_wait` is called if another run must finish first."""
    if not folder.records.is_dir():
        raise BadData(f"{folder.root} has no records/; name a recorder's data folder")
    require_owner(folder)
    if not is_url(destination := location(destination)):
        if (scheme := destination.strip().partition(":"))[1] and scheme[0].lower() in SCHEMES:
            raise BadData(f"{destination} is no URL; write {scheme[0]}://BUCKET, or start a folder's path with ./")
        destination = os.path.realpath(destination)
        if os.path.isfile(destination):
            raise BadData(f"{destination} is a file; an archive is a folder of packs")
        if Path(destination).is_relative_to(folder.records.resolve()):
            raise BadData(f"{destination} is among the records; keep the archive in another folder")
    with _only_archiver(folder, on_wait), open_ledger(folder, destination) as ledger:
        run = _Run(folder, ledger, open_store(destination), remove)
        run.forget_lost_packs()
        yield from run.pack_new_records(before_ms)
        packs = ledger.packs()
        for pack in with_progress(packs, len(packs), "Reading packs back"):
            yield from run.finish(pack)


def _only_archiver(folder: DataFolder, on_wait: Callable[[], object]) -> Lock:
    files.make_dir(folder.ledger)
    for wait in (0, limits.ARCHIVER_WAIT_SECONDS):
        try:
            return Lock(folder.ledger / ".lock", wait)
        except Busy:
            if not wait:
                on_wait()
    raise RecorderdError(f"another `recorderd archive` is still at work on {folder.root}")


class _Run:
    def __init__(self, folder: DataFolder, ledger: ArchiveLedger, store: Store, remove: bool) -> None:
        self._folder, self._ledger, self._store, self._remove = folder, ledger, store, remove
        self._chosen: set[str] = set()
        self._new: set[str] = set()
        self._held: set[str] = set()

    def forget_lost_packs(self) -> None:
        """Those that never arrived, or were deleted. Their records that are still here get packed again."""
        packs = self._ledger.packs()
        folders = {os.path.dirname(pack.name) for pack in packs}
        stored = {each.name for folder in folders for each in self._store.list(folder)}
        for pack in packs:
            if not pack.read_back:
                self._store.clean_up(pack.name)
            if pack.name not in stored:
                self._ledger.forget_pack(pack)

    def pack_new_records(self, before_ms: int | None) -> Iterator[Outcome]:
        """Yields the records that are left out."""
        batch: list[RecordFiles] = []
        size, held = 0, removing.held_records(self._folder) if self._remove else set()
        for group in choose(self._folder, self._ledger, before_ms, _QUIET_SECONDS if self._remove else 0):
            yield from (each for each in group if isinstance(each, Outcome))
            ready = [each for each in group if isinstance(each, Ready)]
            names = [each.files.name for each in ready]
            self._chosen.update(names)
            self._held.update(() if held.isdisjoint(names) else names)
            new = [each.files for each in ready if not each.packed]
            for number, record in enumerate(new):
                # A group starts a new pack rather than be split, and is split only if it fills one by itself.
                coming = new if number == 0 else [record]
                too_many = len(batch) + len(coming) > limits.PACKED_RECORDS
                if too_many or size + sum(each.size for each in coming) > limits.PACKED_BYTES:
                    yield from self._pack(batch)
                    batch, size = [], 0
                batch.append(record)
                size += record.size
        yield from self._pack(batch)

    def _pack(self, batch: list[RecordFiles]) -> Iterator[Outcome]:
        self._new.update(packing.pack(self._folder, self._ledger, self._store, batch))
        for name in (each.name for each in batch if each.name not in self._new):
            self._chosen.remove(name)
            yield Outcome(name, ArchiveState.RECENT)

    def finish(self, pack: Pack) -> Iterator[Outcome]:
        where, listed = self._store.location(pack.name), self._ledger.records_in(pack)
        gone = [name for name in listed if name not in self._chosen and not files.is_there(self._folder.records / name)]
        begun = {name for name in gone if self._ledger.removed(name)}  # by a run that was killed
        self._ledger.forget_records(name for name in gone if name not in begun)
        states = {
            name: ArchiveState.HELD if name in self._held else ArchiveState.PACKED
            for name in listed
            if name in self._chosen
        }
        going = [*begun, *(name for name in states if name not in self._held)] if self._remove else []
        why = None
        if going or not pack.read_back:
            try:
                with fetched(where, pack) as copy:
                    self._ledger.note_read_back(pack)
                    states |= removing.remove(self._folder, self._ledger, pack, copy, going) if going else {}
            except DamagedPack as error:
                self._ledger.forget_pack(pack)
                states, why = dict.fromkeys(states, ArchiveState.UNCONFIRMED), str(error)
        for name, state in states.items():
            yield Outcome(name, state, where, name in self._new, _CHANGED if state is ArchiveState.DAMAGED else why)
