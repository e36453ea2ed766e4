"""A run's snapshots, as its journal tells of them."""

from pathlib import Path
from typing import Annotated, Any

import msgspec

from recorderd_format.errors import BadData
from recorderd_journal.folder import StrPath
from recorderd_journal.reader import JournalReader
from recorderd_journal.snapshots.events import OUTCOMES, SNAPSHOT, TURN_STARTS
from recorderd_journal.snapshots.store import SnapshotStore

# They become arguments and file names, and anyone can write a journal.
_Hex = Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]*\Z")]


class Snapshot(msgspec.Struct, kw_only=True):
    """The project's files at one moment. With a `gap`, which says why, they were not kept and there is no `tree`."""

    seq: int  # in the journal
    trace_dir: str
    store: _Hex
    taken: int  # in microseconds
    event: str  # the hook's event
    call: str = ""  # the id of that event's tool call
    tool: str = ""
    root: str = ""
    gap: str = ""
    tree: _Hex = ""
    left_out: _Hex = ""  # a blob, which `Objects.left_out` reads
    changed: bool = False  # from the one before, so that the record has a line for it
    # When each process began that was at work in the project, at the earliest and the latest. None if that is unknown
    processes: list[tuple[int, int]] | None = None
    edits: str = ""  # the one file that the call can change, before a call that names it
    # Of the user's repository, and empty if there is none
    git_dir: str = ""
    folder: str = ""  # where in it the project is
    head: _Hex = ""  # empty before the first commit
    branch: str = ""  # empty if HEAD is detached
    staged: _Hex = ""  # a tree, as `staging` makes it
    commits: list[_Hex] = []  # that the call made

    def open_store(self) -> SnapshotStore:
        return SnapshotStore(self.trace_dir, self.store)


def read_snapshots(journal: StrPath) -> list[Snapshot]:
    """In the order in which they were taken, which parallel hooks may not have kept. Gaps are among them."""
    reader, trace_dir = JournalReader(journal), str(Path(journal).resolve().parent)
    found = [snapshot_of(event.payload, event.seq, trace_dir) for event in reader if event.type == SNAPSHOT]
    if not reader.chain.ok:
        raise BadData(f"{journal} is {reader.chain.summary()}")
    return sorted(found, key=lambda snapshot: snapshot.taken)


def snapshot_at(journal: StrPath, seq: int | None = None) -> Snapshot:
    """The snapshot in force at `seq`, or with None the run's first. Raises `BadData` if those files are not known."""
    if not (snapshots := read_snapshots(journal)):
        raise BadData(f"{journal} has no snapshot of the project's files")
    if seq is None:
        # A gap is no loss while the agent has yet to make a call.
        found = next((one for one in snapshots if one.tree or one.tool), snapshots[0])
    elif earlier := [one for one in snapshots if one.seq <= seq]:
        found = earlier[-1]
        if found in (unchanged := before_any_work(snapshots)):
            found = snapshots[len(unchanged)]
    else:
        raise BadData(f"{journal} has no snapshot before seq {snapshots[0].seq}")
    if not found.tree:
        raise BadData(f"the project's files were not kept at seq {found.seq} of {journal}: {found.gap}")
    return found


def before_any_work(snapshots: list[Snapshot]) -> list[Snapshot]:
    """The gaps at a run's start that cost nothing: its first turn kept the files before a call changed them."""
    for place, one in enumerate(snapshots):
        if one.tree and one.event not in OUTCOMES:
            return snapshots[:place]
        if one.event not in TURN_STARTS:
            break
    return []


def snapshot_of(payload: dict[str, Any], seq: int, trace_dir: str) -> Snapshot:
    try:
        return msgspec.convert(payload | {"seq": seq, "trace_dir": trace_dir}, Snapshot)
    except msgspec.ValidationError as error:
        raise BadData(f"the snapshot at seq {seq} is malformed: {error}") from None
