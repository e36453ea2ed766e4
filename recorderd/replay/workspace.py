"""The folder in which a replay runs: the run's first snapshot, and what the user asks for of the project as it is."""

import os
import shutil
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from recorderd.datadir.layout import DataFolder
from recorderd.replay.overlooking import overlooked
from recorderd_durable.paths import home
from recorderd_format.errors import BadData
from recorderd_format.text import some
from recorderd_journal.fork.sessions.project_copy import ProjectCopy, project_of
from recorderd_journal.replay.recording import Recording
from recorderd_journal.snapshots.capture import SnapshotCapture
from recorderd_journal.snapshots.history import Snapshot, read_snapshots, snapshot_at
from recorderd_journal.snapshots.left_out import OWN
from recorderd_journal.snapshots.objects import Objects
from recorderd_journal.snapshots.repository import Repository
from recorderd_journal.snapshots.store import SnapshotStore, store_name


class Choices(NamedTuple):
    project: Path | None  # where it is now, if it has moved
    paths: Sequence[Path]  # to take as they are now
    changed: bool  # take all that has changed since the run ended


class Workspace(NamedTuple):
    folder: Path
    original: Path  # the path by which the recording knows it
    cwd: Path  # within it
    notes: list[str]


def make_workspace(
    journal: Path, recording: Recording, choices: Choices, keep: Path | None, scratch: Path
) -> Workspace:
    if keep and os.path.lexists(keep):
        raise BadData(f"{keep} exists already")
    snapshots = read_snapshots(journal)
    first = snapshot_at(journal) if snapshots else None
    if not (named := first.root if first else recording.project) and not choices.project:
        raise BadData(f"{journal} does not say where its project is: name that with --project")
    root = Path(named or str(choices.project))
    project = (choices.project or root).resolve()
    own = [path.resolve() for path in (journal.parent, DataFolder().root, scratch, keep) if path]
    changed, notes = [], []
    if not first:
        first = _as_it_is(project, own, scratch)
        first.root = str(root)
        notes.append(f"the run has no snapshot, since no hook saw it, so the copy is of {project} as it is now")
    elif project.is_dir() or choices.project or choices.changed:
        changed = _changed(next(one for one in reversed(snapshots) if one.tree), project, own, scratch)
    depth = len(root.relative_to(project_of(first)).parts)
    copy = ProjectCopy(first, [project, *project.parents][min(depth, len(project.parents))], own)
    copy.write(top := keep or scratch / "copy" / copy.project.name)
    notes += copy.warnings
    folder = top / copy.within
    taken = [*(changed if choices.changed else ()), *(_within(project, path, folder) for path in choices.paths)]
    if taken:
        with overlooked(top, copy.within, snapshots):
            for path in taken:
                _take(project, folder, path)
        notes.append(f"taken as they are now: {some(list(map(str, taken)), len(taken))}")
    absent = {name: why for name, why in copy.left_out.items() if why != OWN and not os.path.lexists(top / name)}
    if lacking := [f"{name} ({why})" for name, why in absent.items()]:
        notes.append(f"left out of the copy (see --with): {some(lacking, len(lacking))}")
    if left := [str(path) for path in changed if not choices.changed and not any(map(path.is_relative_to, taken))]:
        notes.append(f"changed since the run, but replayed as they were (see --changed): {some(left, len(left))}")
    start, base = (Path(os.path.realpath(recording.cwd)), root) if recording.cwd else (Path.cwd(), project)
    cwd = copy.within / (start.relative_to(base) if start.is_relative_to(base) else "")
    (top / cwd).mkdir(parents=True, exist_ok=True)
    return Workspace(top, copy.project, cwd, notes)


def _as_it_is(project: Path, own: list[Path], scratch: Path) -> Snapshot:
    if not project.is_dir():
        raise BadData(f"{project} is gone: say where the project is now with --project")
    if Path(home(os.environ)).resolve().is_relative_to(project):
        raise BadData(f"{project} holds the home folder, so it is not copied: name a project with --project")
    root, repository = str(project), Repository(str(project))
    store = SnapshotStore(scratch, store_name(root))
    store.open_for("now")
    capture = SnapshotCapture(store, root, repository, list(map(str, own)), lambda: None)
    _, tree, left_out = capture.take()
    return Snapshot(
        seq=0,
        trace_dir=str(scratch),
        store=store_name(root),
        taken=time.time_ns() // 1000,
        event="",
        root=root,
        tree=tree,
        left_out=left_out,
        git_dir=repository.git_dir,
        folder=capture.folder,
        head=repository.head,
        branch=repository.branch,
        staged=capture.staged,
    )


def _changed(last: Snapshot, project: Path, own: list[Path], scratch: Path) -> list[Path]:
    """A file that is as the session left it has only the session's changes, which the replay makes again."""
    now = _as_it_is(project, own, scratch)
    with Objects(last) as then, Objects(now) as present:
        old, new = then.files(last.tree), present.files(now.tree)
    return [Path(os.fsdecode(path)) for path in sorted(old | new) if old.get(path) != new.get(path)]


def _within(project: Path, given: Path, copy: Path) -> Path:
    path = Path(os.path.abspath(given))
    path = path.parent.resolve() / path.name
    if not path.is_relative_to(project) or path == project:
        raise BadData(f"--with takes a file or folder within {project}, and {given} is not one")
    if not os.path.lexists(path) and not os.path.lexists(copy / path.relative_to(project)):
        raise BadData(f"{given} is neither in the project nor in the run's snapshot")
    return path.relative_to(project)


def _take(project: Path, copy: Path, path: Path) -> None:
    source, target = project / path, copy / path
    for parent in reversed(path.parents[:-1]):  # through a link, this could write anywhere
        if (copy / parent).is_symlink() or (copy / parent).is_file():
            if not os.path.lexists(source):
                return
            (copy / parent).unlink()
    if target.is_dir() and not target.is_symlink():
        shutil.rmtree(target)
    target.unlink(missing_ok=True)
    if source.is_dir() and not source.is_symlink():
        shutil.copytree(source, target, symlinks=True)
    elif os.path.lexists(source):
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(source, target, follow_symlinks=False)
