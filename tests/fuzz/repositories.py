"""What git prints of a project's names and of a commit, and what it logs."""

import os
import re
import shutil
from contextlib import suppress
from pathlib import Path

from recorderd_format.errors import RecorderdError
from recorderd_journal.snapshots.capture import SnapshotCapture
from recorderd_journal.snapshots.commits import Commit
from recorderd_journal.snapshots.git import EMPTY_TREE
from recorderd_journal.snapshots.objects import TreeEntry, object_id, tree_id
from recorderd_journal.snapshots.repository import Repository, commits_made, users_git
from recorderd_journal.snapshots.store import SnapshotStore, make_git_dir, own_git
from tests.fuzz.target import target
from tests.support import need


def with_git():
    need("git")
    return []


@target(with_git, b'a b/"c"\0-d\n\0\xff*\0:(top)e\0.env')
def file_names(data):
    """Each file is in the snapshot, or is listed as left out."""
    for folder in ("project", "snapshots"):
        shutil.rmtree(folder, ignore_errors=True)
    os.mkdir(root := os.path.realpath("project"))
    made = []
    for name in data[:200].split(b"\0"):
        if not any(part in (b"", b".", b"..") or part.lower().startswith(b".git") for part in name.split(b"/")):
            with suppress(OSError):
                (path := Path(root, os.fsdecode(name))).parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(b"x")
                made.append(name)
    (store := SnapshotStore(".", "store")).open_for("run")
    _, tree, listed = SnapshotCapture(store, root, Repository(root), [], lambda: None).take()
    left_out = [entry.partition(b" ")[2] for entry in own_git(store.path).entries("cat-file", "blob", listed)]
    kept = dict.fromkeys(set(made) - set(left_out), TreeEntry("100644", object_id("blob", b"x")))
    assert tree == tree_id(kept)


@target(
    with_git,
    b"author A <a@example.com> 1 +0000\ncommitter A <a@example.com> 2 +0000\n\nOne\n",
    b"\n",
    b"committer A <>\n",
)
def commits(data):
    """Any commit that git can store is read or refused."""
    if not os.path.isdir("repository"):
        make_git_dir("repository")
    asked = "hash-object", "-t", "commit", "-w", "--literally", "--stdin"
    commit = users_git("repository").line(*asked, given=f"tree {EMPTY_TREE}\n".encode() + data)
    with suppress(RecorderdError):
        assert Commit("repository", commit).tree("") == EMPTY_TREE


@target(*(f"{'0' * 40} {pair * 20} A <a@example.com> 1 +0000\tcommit (initial): one\n" for pair in ("a1", "Z1")))
def reflogs(data):
    """What it gives goes to git as an argument, and into a journal that takes only hexadecimal."""
    Path("logs").mkdir(exist_ok=True)
    Path("logs/HEAD").write_bytes(data)
    assert all(re.fullmatch("[0-9a-f]{40,64}", commit) for commit in commits_made("."))
