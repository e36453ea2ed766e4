"""The process that takes one snapshot. If the hook cannot wait for it, it goes on, so that the next one is quick."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # `signal` imports `enum`
import os
import sys
import time

from recorderd_durable import files, lock
from recorderd_durable.linefile import LineReader
from recorderd_format import limits
from recorderd_format.canonical import canonical, parse
from recorderd_format.errors import RecorderdError
from recorderd_journal import folder
from recorderd_journal.snapshots.capture import SnapshotCapture, TooLarge
from recorderd_journal.snapshots.processes import started_in
from recorderd_journal.snapshots.repository import Repository
from recorderd_journal.snapshots.store import SnapshotStore, own_git, store_name

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_LONG_SECONDS = 30  # no hook waits behind a snapshot that has taken so long
_RETRY_FACTOR = 20  # a project that is too large costs a twentieth of the time at most
_LOOSE_SAMPLE, _MOST_IN_SAMPLE = "17", 4  # one of 256 folders: so about a thousand objects


def main() -> None:
    """The arguments are the trace folder, the project's root, the run, and the recorder's other folders."""
    trace_dir, root, run_id, *own = sys.argv[1:]
    os.umask(0o077)
    worker = _Worker(trace_dir, root, run_id)
    try:
        answer = worker.take([trace_dir, *own])
    except lock.Busy:
        answer = {"gap": "an earlier snapshot was still being taken"}
    except Exception as error:
        answer = {"gap": str(error)}
    try:
        files.write_all(1, canonical(answer))
        os.close(1)
    except BrokenPipeError:
        pass
    if "tree" in answer:
        worker.pack()
    os._exit(0)


class _Worker:
    def __init__(self, trace_dir: str, root: str, run_id: str) -> None:
        self._journal, self._root, self._run_id = folder.run_path(trace_dir, run_id), root, run_id
        self._store = SnapshotStore(trace_dir, store_name(root))
        self._started = time.monotonic()

    def take(self, own: list[str]) -> dict[str, Any]:
        store = self._store
        self._lock()
        store.open_for(self._run_id)
        if (refusal := parse(store.read("refusal") or b"{}")) and time.time() < refusal["until"]:
            return {"gap": refusal["why"]}
        _signal.signal(_signal.SIGALRM, self._give_up)
        _signal.alarm(limits.SNAPSHOT_WORK_SECONDS)
        now, repository = time.time_ns() // 1000, Repository(self._root)
        # Before the files are read: what has ended by now has written all that it will.
        processes = started_in(self._root, since) if (since := store.first_taken(self._run_id)) else []
        capture = SnapshotCapture(store, self._root, repository, own, self._checkpoint)
        try:
            whole_tree, tree, left_out = capture.take()
        except TooLarge as error:
            self._refuse(str(error))
            raise
        return {
            "tree": tree,
            "left_out": left_out,
            "taken": store.pin(self._run_id, now, whole_tree, left_out, *filter(None, [capture.staged])),
            "staged": capture.staged,
            "processes": processes,
            "folder": capture.folder,
            "head": repository.head,
            "branch": repository.branch,
            "git_dir": repository.git_dir,
            "reflog": [list(move) for move in repository.reflog()],
        }

    def pack(self) -> None:
        """Many small files cost more than their content, and in a pack a version is kept as its difference."""
        objects = f"{self._store.path}/objects"
        if len(_names_in(f"{objects}/{_LOOSE_SAMPLE}")) > _MOST_IN_SAMPLE:
            loose = [part + name for part in os.listdir(objects) for name in _names_in(f"{objects}/{part}")]
            listed = "".join(f"{name}\n" for name in loose if len(name) == 40 and name.isalnum())
            git = own_git(self._store.path)
            git("pack-objects", "-q", "--delta-base-offset", f"{objects}/pack/pack", given=listed.encode())
            git("prune-packed", "-q")

    def _lock(self) -> None:
        try:
            self._store.lock(0)
        except lock.Busy:
            if time.time() - os.stat(self._store.lock_file).st_mtime > _LONG_SECONDS:
                raise
            self._store.lock(limits.SNAPSHOT_WAIT_SECONDS)

    def _checkpoint(self) -> None:
        """Nothing is left running once the session has ended. The next one goes on from here."""
        if time.monotonic() - self._started > limits.SNAPSHOT_WAIT_SECONDS and os.path.exists(self._journal):
            with LineReader(self._journal) as journal:
                if b'"type":"run_finished"' in next(journal.backwards(), b"")[:1024]:
                    raise RecorderdError("the session has ended")

    def _refuse(self, why: str) -> None:
        until = time.time() + _RETRY_FACTOR * (time.monotonic() - self._started)
        self._store.write("refusal", canonical({"why": why, "until": int(until)}))

    def _give_up(self, *_: object) -> None:
        self._refuse(f"reading the project took more than {limits.SNAPSHOT_WORK_SECONDS} s")
        os.killpg(os.getpid(), _signal.SIGKILL)  # the hook made it the leader of its gits


def _names_in(path: str) -> list[str]:
    return os.listdir(path) if os.path.isdir(path) else []
