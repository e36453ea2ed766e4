"""Reads what a store holds, and writes a snapshot out as a folder."""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, Self

from recorderd_durable import files
from recorderd_format.errors import BadData
from recorderd_journal.folder import StrPath
from recorderd_journal.snapshots.git import Git, GitError
from recorderd_journal.snapshots.history import Snapshot
from recorderd_journal.snapshots.store import make_git_dir, own_git

LINK_MODE = "120000"


class TreeEntry(NamedTuple):
    """A file in a tree."""

    mode: str
    blob: str


class Objects:
    """A scratch repository that borrows a store's objects. The store is not changed, and its settings, which an
    agent could have written, are not read.
    """

    def __init__(self, snapshot: Snapshot) -> None:
        objects = Path(snapshot.open_store().path, "objects")
        if not objects.is_dir():
            raise BadData(f"the snapshots in {objects.parent} are gone: they were pruned, or the journal was moved")
        self._scratch = tempfile.TemporaryDirectory(prefix="recorderd-")
        self.path = self._scratch.name
        make_git_dir(self.path)
        Path(self.path, "objects/store").symlink_to(objects)  # a list of alternates cannot hold every name
        self._borrowed = {"GIT_ALTERNATE_OBJECT_DIRECTORIES": f"{self.path}/objects/store"}
        self.git = self.git_in(None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._scratch.cleanup()

    def git_in(self, work_tree: str | None) -> Git:
        return own_git(self.path, work_tree, "-c", "core.fsync=none", **self._borrowed)

    def left_out(self, snapshot: Snapshot) -> dict[str, str]:
        """Why each was, by its path in the project. A path that ends in a slash is a folder with all that it holds."""
        listed = (os.fsdecode(entry).partition(" ") for entry in self.read(snapshot.left_out).split(b"\0")[:-1])
        return {path: why for why, _, path in listed}

    def read(self, blob: str) -> bytes:
        content = self.git("cat-file", "blob", blob)
        if object_id("blob", content) != blob:
            raise BadData(f"the store's copy of {blob} is not what the journal names")
        return content

    def files(self, tree: str) -> dict[bytes, TreeEntry]:
        listed = (entry.partition(b"\t") for entry in self.git.entries("ls-tree", "-r", "-z", tree))
        return {path: TreeEntry(*about.decode().split()[::2]) for about, _, path in listed}


def object_id(kind: str, content: bytes) -> str:
    return hashlib.sha1(b"%b %d\0%b" % (kind.encode(), len(content), content)).hexdigest()


def tree_id(entries: Mapping[bytes, TreeEntry]) -> str:
    """Of the tree that holds just these files."""
    folders: dict[bytes, dict[bytes, Any]] = {b"": {}}
    for path, entry in entries.items():
        parent, _, name = path.rpartition(b"/")
        folders.setdefault(parent, {})[name] = entry
        while parent and (parent := parent.rpartition(b"/")[0]) not in folders:
            folders[parent] = {}
    for path in sorted(folders, key=len, reverse=True):
        # git sorts a folder as if its name ended in a slash.
        lines = (
            b"%b %b\0%b" % (entry.mode.encode(), name.rstrip(b"/"), bytes.fromhex(entry.blob))
            for name, entry in sorted(folders[path].items())
        )
        found = object_id("tree", b"".join(lines))
        parent, _, name = path.rpartition(b"/")
        folders[parent][name + b"/"] = TreeEntry("40000", found)
    return found


def restore(snapshot: Snapshot, target: StrPath) -> dict[str, str]:
    """Write the files into a new or empty folder, all or nothing, and return what the snapshot left out.

    What was written is checked against the tree that the journal names.
    """
    target = os.path.abspath(target)
    if os.path.lexists(target) and (os.path.islink(target) or not os.path.isdir(target) or os.listdir(target)):
        raise BadData(f"{target} exists already, and is no empty folder")
    with Objects(snapshot) as objects:
        files.make_dir(draft := files.draft_name(target))
        try:
            git = objects.git_in(draft)
            git("read-tree", snapshot.tree)
            git("checkout-index", "--all")
            written = {
                path: TreeEntry(entry.mode, object_id("blob", _content(os.fsencode(draft) + b"/" + path, entry)))
                for path, entry in objects.files(snapshot.tree).items()
            }
            if tree_id(written) != snapshot.tree:
                raise BadData(f"the store's files are not those of the snapshot at seq {snapshot.seq}")
            left_out = objects.left_out(snapshot)
            os.rename(draft, target)
        except GitError as error:
            raise BadData(f"the snapshot at seq {snapshot.seq} cannot be read from its store: {error}") from None
        finally:
            shutil.rmtree(draft, ignore_errors=True)
    return left_out


def _content(path: bytes, entry: TreeEntry) -> bytes:
    return os.readlink(path) if entry.mode == LINK_MODE else Path(os.fsdecode(path)).read_bytes()
