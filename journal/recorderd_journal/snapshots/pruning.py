"""Removes from the stores all that only pruned runs held."""

import os
import shutil
import time
from pathlib import Path

from recorderd_format import limits
from recorderd_format.canonical import canonical, parse
from recorderd_format.errors import BadData, RecorderdError
from recorderd_journal import folder
from recorderd_journal.snapshots.store import SnapshotStore, own_git, stores_in

_STARTING_SECONDS = 3600  # a run's first snapshot is taken before its journal has a line


def sweep(trace_dir: folder.StrPath) -> None:
    """Raises `BadData` if a store still holds what it should not, but only once it has been through them all."""
    failures = []
    for store in stores_in(trace_dir):
        try:
            if _gone(trace_dir, store) or not store.runs():
                _sweep(trace_dir, store)
        except (RecorderdError, OSError, ValueError) as error:
            failures.append(f"{store.path} still holds the files of pruned runs: {error}")
    if failures:
        raise BadData(f"{failures[0]}. Prune again, or delete that folder with all its snapshots")


def _sweep(trace_dir: folder.StrPath, store: SnapshotStore) -> None:
    """A run's pins go last, so that what a crash leaves is found again."""
    descriptor = store.lock(limits.SNAPSHOT_WORK_SECONDS)
    try:
        gone = _gone(trace_dir, store)
        if staying := [run for run in store.runs() if run not in gone]:
            _keep_only(store, staying)
            for run in gone:
                store.remove(f"runs/{run}")
        elif os.path.isdir(store.path):
            store.remove("state")
            shutil.rmtree(store.path)
    finally:
        os.close(descriptor)


def _gone(trace_dir: folder.StrPath, store: SnapshotStore) -> set[str]:
    def is_starting(run: str) -> bool:
        beside = Path(folder.run_store(trace_dir, run))
        return beside.is_dir() and time.time() - beside.stat().st_mtime < _STARTING_SECONDS

    return {run for run in store.runs() if not (Path(trace_dir, run + folder.SUFFIX).exists() or is_starting(run))}


def _keep_only(store: SnapshotStore, runs: list[str]) -> None:
    git, objects = own_git(store.path), Path(store.path, "objects")
    pins = sorted((pin for run in runs for pin in store.pins(run)), key=lambda pin: pin.taken)
    # The index names files too. Reset, it still knows those that have not changed.
    if pins:
        git("read-tree", "--reset", "-i", pins[-1].whole_tree)
    else:
        store.remove("index")
    store.head = pins[-1].whole_tree if pins else ""
    store.write("state", canonical({**parse(store.read("state") or b"{}"), "stamp": "", "staged": {}}))
    roots = "".join({f"{name}\n" for pin in pins for name in pin.objects})
    pack = git.line("pack-objects", "-q", "--revs", "--delta-base-offset", f"{objects}/pack/pack", given=roots.encode())
    for path in list(objects.rglob("*")):
        if not path.is_dir() and path.stem != f"pack-{pack}":
            path.unlink()
