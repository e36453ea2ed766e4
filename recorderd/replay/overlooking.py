"""Hides from git what a replay takes as it is now, since runtimes put `git status` into their first request."""

import os
import re
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path

from recorderd_journal.fork.sessions.git_history import git_in
from recorderd_journal.snapshots.history import Snapshot
from recorderd_journal.snapshots.objects import Objects

_SETTLED_SECONDS = 2  # git reads a file again if it is as new as the index


@contextmanager
def overlooked(top: Path, within: Path, snapshots: list[Snapshot]) -> Iterator[None]:
    """git misses what is changed meanwhile, but not what the session will change. `within` is the project's place."""
    if not (top / ".git").is_dir():
        yield
        return
    git, tree = git_in(top), f"--work-tree={top}"
    status = tree, "status", "--porcelain", "-z", "--untracked-files=all", "--no-renames"
    before = {entry[3:] for entry in git.entries(*status) if entry[1:2] != b" "}
    yield
    found = [(entry[1:2], entry[3:]) for entry in git.entries(*status) if entry[3:] not in before]
    tracked = {path for state, path in found if state not in b" ?"}
    if edited := tracked & {os.fsencode(within / name) for name in _edited(snapshots)}:
        tracked -= _pass_for_unchanged(top, edited)
    git(tree, "update-index", "--skip-worktree", "-z", "--stdin", given=b"\0".join([*tracked, b""]))
    (top / ".git/info").mkdir(exist_ok=True)
    with open(top / ".git/info/exclude", "ab") as rules:
        rules.writelines(b"\n/" + re.escape(path) for state, path in found if state == b"?" and b"\n" not in path)


def _edited(snapshots: list[Snapshot]) -> list[str]:
    """The files that changed while the session ran."""
    if not (kept := [one for one in snapshots if one.tree]):
        return []
    pairs = "".join(f"{old.tree} {new.tree}\n" for old, new in pairwise(kept) if old.tree != new.tree)
    with Objects(kept[0]) as objects:
        listed = objects.git.entries("diff-tree", "--stdin", "-r", "-z", "--name-only", given=pairs.encode())
    # Each pair is repeated on a line before its files.
    return [os.fsdecode(re.sub(rb"\A\w{40} \w{40}\n", b"", name)) for name in listed]


def _pass_for_unchanged(top: Path, paths: set[bytes]) -> set[bytes]:
    """The index gets each file's size and times but keeps its id, so git notices only the next change.

    Returns those for which that works: plain files whose mode is the same.
    """
    git, tree = git_in(top), f"--work-tree={top}"
    fields = git.entries(tree, "diff-files", "--raw", "-z", "--no-renames")
    changes = ((path, *about[1:].split()) for about, path in zip(fields[::2], fields[1::2], strict=True))
    blobs = {path: blob for path, old, new, blob, *_ in changes if path in paths and old == new and old[:3] == b"100"}
    uses = Counter(entry.split()[1] for entry in git.entries("ls-files", "-z", "--stage"))
    for path in blobs:
        os.utime(top / os.fsdecode(path), (time.time() - _SETTLED_SECONDS,) * 2)
    (attributes := top / ".git/info/attributes").parent.mkdir(exist_ok=True)
    attributes.write_bytes(b"* filter=indexed -text -ident !working-tree-encoding\n")
    as_indexed = "-c", "filter.indexed.clean=git cat-file blob :0:%f"
    git(tree, *as_indexed, "update-index", "-z", "--stdin", given=b"\0".join([*blobs, b""]))
    attributes.unlink()
    for path, blob in blobs.items():
        if uses[blob] == 1:  # so that `git diff` shows the session's changes alone
            git("update-ref", b"refs/replace/" + blob, git.line(tree, "hash-object", "-w", "--", path))
    return set(blobs)
