"""A project's own hooks and settings, which a runtime acts on as soon as it starts. The agent may have written them."""

import os
from pathlib import Path

from recorderd_format import limits
from recorderd_journal.fork.sessions.project_copy import ProjectCopy
from recorderd_journal.snapshots.history import Snapshot
from recorderd_journal.snapshots.objects import Objects

_NAMES = (".claude", ".codex", ".gemini", ".agents", ".mcp.json")
_OTHER_PROJECTS = "worktrees"


def settings_in(top: Path, cwd: Path) -> list[str]:
    """Those of `cwd` and of each folder above it, as far as `top`."""
    found = []
    for path in (top / folder / name for folder in (cwd, *cwd.parents) for name in _NAMES):
        found += [path] if path.is_file() else []
        for folder, folders, names in os.walk(path):
            folders[:] = [name for name in folders if name != _OTHER_PROJECTS]
            found += [Path(folder, name) for name in names]
    return sorted(str(path.relative_to(top)) for path in found)


def doubtful_settings(copy: ProjectCopy, top: Path, cwd: Path, first: Snapshot, then: Snapshot) -> list[str]:
    """The settings, and files that they name, which the session changed or the project no longer has so."""
    if not (settings := settings_in(top, cwd)):
        return []
    text = b"\n".join(_content(top / name) for name in settings)
    with Objects(then) as objects:
        before, after = objects.files(first.tree), objects.files(then.tree)
    doubtful = []
    kept = {str(copy.within / os.fsdecode(name)): entry == before.get(name) for name, entry in after.items()}
    for name in {*settings, *(name for name in kept if os.fsencode(os.path.basename(name)) in text)}:
        now = copy.source / name
        is_as_now = now.is_file() and _content(now) == _content(top / name)
        if not is_as_now or not kept.get(name, now.stat().st_ctime_ns // 1000 < first.taken):
            doubtful.append(name)
    return sorted(doubtful)


def _content(path: Path) -> bytes:
    if not path.is_file():
        return b""
    with path.open("rb") as file:
        return file.read(limits.SNAPSHOT_FILE_BYTES)
