"""Takes records out of the data folder, beside a daemon that may resume any of them at any moment.

The ledger's row comes first, so that the session's id stays taken. Then the record goes, under its lock, and only then
its companions: a record that a kill had left without them could go on, and be packed again with statements missing.
"""

from contextlib import suppress
from pathlib import Path

from recorderd.datadir import sandbox_keys
from recorderd.datadir.archived import Ending
from recorderd.datadir.layout import BOUNDARY_MANIFEST, MANIFEST, DataFolder
from recorderd.fleet.archive.ledger import ArchiveLedger, Pack
from recorderd.fleet.archive.outcome import ArchiveState
from recorderd.fleet.archive.read_back import FetchedPack
from recorderd.fleet.archive.record_files import MALFORMED, RecordFiles, read_ends, read_ids
from recorderd_durable import files
from recorderd_durable.lock import Busy, take


def held_records(folder: DataFolder) -> set[str]:
    """Those of open sandboxes and runs. The close reads them, to report their calls outside."""
    homes = [*folder.sandboxes.glob("*/"), *(manifest.parent for manifest in folder.runs.glob(f"*/{MANIFEST}"))]
    held: set[str] = set()
    for manifest in (home / name for home in homes for name in (MANIFEST, BOUNDARY_MANIFEST)):
        with suppress(FileNotFoundError):
            held.update(manifest.read_text(errors="replace").split("\n"))
    return held


def remove(
    folder: DataFolder, ledger: ArchiveLedger, pack: Pack, copy: FetchedPack, names: list[str]
) -> dict[str, ArchiveState]:
    """Also what a killed run left of a record."""
    states: dict[str, ArchiveState] = {}
    matching: list[RecordFiles] = []
    endings: dict[str, Ending] = {}
    ids: dict[str, str] = {}
    for name in names:
        record = RecordFiles.of(folder, name)
        try:
            ending = read_ends(folder, name)[1] if str(folder.records / name) in record.found else None
            ids |= {name: read_ids(folder, name)} if ending else {}
            same = copy.holds(record) and bool(ending or ledger.removed(name))
        except (FileNotFoundError, *MALFORMED):
            same = False
        if same:
            matching.append(record)
            endings |= {name: ending} if ending else {}
        else:
            grown = not ledger.is_packed(name, RecordFiles.of(folder, name).size)
            states[name] = ArchiveState.RECENT if grown else ArchiveState.DAMAGED
    ledger.note_removal(pack, endings, ids)
    for record in matching:
        states[record.name] = (
            ArchiveState.REMOVED if record.name not in endings or _unlink(folder, record) else ArchiveState.RECENT
        )
    removed = [record for record in matching if states[record.name] is ArchiveState.REMOVED]
    files.sync_path(folder.records)
    for record in removed:
        for path in (*map(Path, record.found), folder.open / record.name, folder.closed / record.name):
            path.unlink(missing_ok=True)
    files.sync_path(folder.records)
    sandboxes = {row.sandbox_id for each in removed if (row := ledger.removed(each.name)) and row.sandbox_id}
    sandbox_keys.gather(folder, (each for each in sandboxes if not files.is_there(folder.sandboxes / each)))
    ledger.retract_removal([name for name in endings if states[name] is not ArchiveState.REMOVED])
    ledger.forget_records(name for name, state in states.items() if state is not ArchiveState.RECENT)
    return states


def _unlink(folder: DataFolder, record: RecordFiles) -> bool:
    """False if a daemon has it, or has had it since it was compared. The lock is held for less than a daemon waits."""
    try:
        with open(path := folder.records / record.name, "rb") as file:
            take(file.fileno())
            if RecordFiles.of(folder, record.name) != record or files.is_there(folder.unvouched / record.name):
                return False
            path.unlink()
            return True
    except (Busy, FileNotFoundError):
        return False
