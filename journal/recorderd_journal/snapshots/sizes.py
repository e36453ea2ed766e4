"""How much of the stores goes with each run, if runs are pruned oldest first."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from recorderd_format.errors import RecorderdError
from recorderd_journal.snapshots.store import SnapshotStore, own_git, stores_in


def bytes_by_run(trace_dir: Path, newest_first: Sequence[str], exact: bool) -> Counter[str]:
    """An object counts for the newest run that holds it, and the rest of a store for the store's newest run.

    Unless `exact`, that run counts for the whole store, which is known without reading it.
    """
    sizes: Counter[str] = Counter()
    for store in stores_in(trace_dir):
        held = set(store.runs())
        if runs := [run for run in newest_first if run in held]:
            older: Counter[str] = Counter()
            if exact and len(runs) > 1:
                with suppress(RecorderdError, OSError, ValueError):  # a damaged store goes whole, with its last run
                    older = _objects_by_run(store, runs)
                    del older[runs[0]]
            sizes += older
            sizes[runs[0]] += max(0, _on_disk(store) - older.total())
    return sizes


def _on_disk(store: SnapshotStore) -> int:
    size = 0
    for path in Path(store.path).rglob("*"):
        with suppress(FileNotFoundError):  # a snapshot is being taken
            size += 0 if path.is_dir() else path.lstat().st_size
    return size


def _objects_by_run(store: SnapshotStore, runs: list[str]) -> Counter[str]:
    """git lists each root in turn, with no name, and then what it holds and no earlier one did."""
    holders: dict[bytes, str] = {}
    for run in runs:
        for pin in store.pins(run):
            for root in pin.objects:
                holders.setdefault(root.encode(), run)
    git, run = own_git(store.path), runs[0]
    listed = git("rev-list", "--objects", "--stdin", given=b"\n".join([*holders, b""]))
    sizes: Counter[str] = Counter()
    for line in git("cat-file", "--batch-check=%(objectsize:disk) %(objectname) %(rest)", given=listed).split(b"\n")[
        :-1
    ]:
        size, name, path = line.split(b" ", 2)
        run = run if path else holders.get(name, run)
        sizes[run] += int(size)
    return sizes
