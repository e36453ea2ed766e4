"""Chooses the records that are closed, vouched for and sound, oldest first."""

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from recorderd.audit.verify.demands import Demands
from recorderd.audit.verify.failure import FailureKind
from recorderd.audit.verify.verifier import verify_record
from recorderd.datadir import moving
from recorderd.datadir.layout import DataFolder
from recorderd.fleet.archive.ledger import ArchiveLedger
from recorderd.fleet.archive.outcome import ArchiveState, Outcome
from recorderd.fleet.archive.record_files import MALFORMED, RecordFiles, read_ends
from recorderd_format.progress import with_progress

_NO_DAMAGE = (FailureKind.CLOCK, FailureKind.GAP)  # the files are as they were written; the rest is for the auditor


class Ready(NamedTuple):
    files: RecordFiles
    packed: bool  # already, at this size


def choose(
    folder: DataFolder, ledger: ArchiveLedger, before_ms: int | None, quiet: float
) -> Iterator[list[Ready] | list[Outcome]]:
    """Each group of linked records: all of it ready, or why each is left.

    A record must have had no event for `quiet` seconds. Those written just before the start are waited for.
    """
    started = time.time()
    groups = sorted((_written(folder, group), group) for group in moving.linked_groups(folder))
    for written, group in with_progress(groups, len(groups), "Archiving"):
        time.sleep(max(0, min(written, started) + quiet - time.time()))
        ready, left = [], []
        for name in group:
            try:
                found = _look_at(folder, ledger, name, before_ms, quiet)
            except FileNotFoundError:  # somebody moved it
                continue
            except (OSError, *MALFORMED) as error:
                found = Outcome(name, ArchiveState.DAMAGED, why=f"it cannot be read: {error}")
            ready.append(found) if isinstance(found, Ready) else left.append(found)
        if not left:
            left = [damage for each in ready if not each.packed and (damage := _damage(folder, each.files))]
        failed = {outcome.record for outcome in left}
        linked = (Outcome(each.files.name, ArchiveState.LINKED) for each in ready if each.files.name not in failed)
        yield [*left, *linked] if left else ready


def _written(folder: DataFolder, group: list[str]) -> float:
    latest = 0.0
    for name in group:
        with suppress(FileNotFoundError):
            latest = max(latest, os.lstat(f"{folder.records}/{name}").st_mtime)
    return latest


def _look_at(
    folder: DataFolder, ledger: ArchiveLedger, name: str, before_ms: int | None, quiet: float
) -> Ready | Outcome:
    files = RecordFiles.of(folder, name)  # first, so that whatever is written from here on shows as a change
    if (state := moving.state_of(folder, name, quiet)) is not moving.State.COMPLETE:
        return Outcome(name, ArchiveState(state))
    if before_ms is not None and read_ends(folder, name)[1].time_ms >= before_ms:
        return Outcome(name, ArchiveState.LATER)
    return Ready(files, ledger.is_packed(name, files.size))


def _damage(folder: DataFolder, files: RecordFiles) -> Outcome | None:
    """A pack is never changed, so nothing goes into one that fails its check."""
    try:
        failures = verify_record(str(folder.records / files.name), Demands(), parallel=False).failures
        why = next((f"{each.gate}: {each.why}" for each in failures if each.kind not in _NO_DAMAGE), None)
    except OSError as error:
        why = f"it cannot be read: {error}"
    if why and RecordFiles.of(folder, files.name) != files:
        return Outcome(files.name, ArchiveState.RECENT)
    return Outcome(files.name, ArchiveState.DAMAGED, why=why) if why else None
