"""A snapshot of a large project, beside `git status` there, and what it adds to the store."""

import os
import subprocess
from collections.abc import Iterator
from itertools import count
from pathlib import Path

from bench.harness import Row, medians, process, timed
from recorderd_journal.snapshots.store import SNAPSHOTS
from recorderd_journal.snapshots.taking import Taken, worker_command

_FILES, _IN_A_FOLDER, _EDITS = 50_000, 20, 20
_GIT = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}


def _path(root: Path, number: int) -> Path:
    folder = number // _IN_A_FOLDER
    return root / f"package{folder // 50}/module{folder % 50}/file{number}.py"


def _size(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def _project(root: Path, files: int) -> None:
    for number in range(files):
        if not number % _IN_A_FOLDER:
            _path(root, number).parent.mkdir(parents=True)
        _path(root, number).write_text(f"value = {number}\n" * 20)
    (root / "node_modules/left").mkdir(parents=True)
    (root / ".gitignore").write_text("node_modules\n")
    author = "-c", "user.name=bench", "-c", "user.email=bench@example.com", "-c", "gc.auto=0"
    for command in (["init"], ["-c", "core.bigFileThreshold=1", "add", "-A"], [*author, "commit", "-m", "first"]):
        process(["git", "-C", root, *command], env=_GIT)()


def rows(folder: Path) -> Iterator[Row]:
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    root, traces, edits = folder / "project", folder / "journal", count()
    _project(root, _FILES)
    (traces / "spill/run").mkdir(parents=True)
    status = process(["git", "-C", root, "status", "--porcelain"], env=_GIT)

    def snapshot() -> None:
        """All that a hook does for one."""
        _, content, _ = Taken(str(traces), "run", str(root), [], {}).draft({"hook_event_name": "PostToolUse"})
        if "gap" in content:
            raise RuntimeError(content["gap"])

    def after_an_edit() -> None:
        with _path(root, next(edits) * 997 % _FILES).open("a") as file:
            file.write("edited = True\n")
        snapshot()

    worker = [*worker_command(), str(traces), str(root), "run"]
    first = timed(lambda: subprocess.run(worker, env={}, stdout=subprocess.DEVNULL, process_group=0, check=True))
    quiet, floor = medians(snapshot, status, times=10)
    yield Row("The first snapshot of 50,000 files", 1000 * first, "ms", "`git status`", 1000 * floor)
    yield Row("One with no change", 1000 * quiet, "ms", "`git status`", 1000 * floor, at_most=2)
    before = _size(traces / SNAPSHOTS)
    figure, floor = medians(after_an_edit, status, times=_EDITS - 1)
    yield Row("One after one edit", 1000 * figure, "ms", "`git status`", 1000 * floor, at_most=2)
    grown = (_size(traces / SNAPSHOTS) - before) / _EDITS
    yield Row("What that adds to the store", grown / 1024, "KiB", "the first snapshot", before / 1024, at_most=0.001)
