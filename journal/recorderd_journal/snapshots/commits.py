"""A commit of the user's, as a snapshot would hold its files."""

import os
from functools import cache

from recorderd_format.errors import BadData, Prefixed
from recorderd_journal.folder import StrPath
from recorderd_journal.snapshots import left_out
from recorderd_journal.snapshots.objects import LINK_MODE, TreeEntry, tree_id
from recorderd_journal.snapshots.repository import users_git


class Commit:
    def __init__(self, repository: StrPath, revision: str) -> None:
        """`revision` is any of git's names for it."""
        git = users_git(os.fspath(repository))
        if not (git_dir := git.line("rev-parse", "--absolute-git-dir", may_fail=True)):
            raise BadData(f"{os.path.abspath(repository)} is in no git repository")
        self.top = git.line("rev-parse", "--show-toplevel", may_fail=True)
        self._git = users_git(git_dir)
        self.id = self._resolve(revision.strip())
        if not self.id:
            raise BadData(f"{revision} is no commit of the repository in {self.top or git_dir}")
        self._parent = self._resolve(f"{self.id}^")
        committer = self._git("cat-file", "commit", self.id).partition(b"\ncommitter ")[2].partition(b"\n")[0]
        with Prefixed(f"the commit {self.id} does not say when it was made: ", IndexError, ValueError):
            self.time = int(committer.split()[-2])
        self._files = cache(self._read_files)

    def repository_has(self, commit: str) -> bool:
        return bool(commit and self._resolve(commit))

    def tree(self, folder: str) -> str:
        """The id that a snapshot of `folder` has if it holds just what the commit does."""
        return tree_id(self._files(self.id, folder))

    def changes(self, folder: str) -> dict[bytes, TreeEntry | None]:
        """Each file in `folder` that differs from the first parent's; None if it was deleted."""
        old, new = self._files(self._parent, folder), self._files(self.id, folder)
        return {path: new.get(path) for path in old.keys() | new.keys() if old.get(path) != new.get(path)}

    def _resolve(self, revision: str) -> str:
        found = self._git.line("rev-parse", "-q", "--verify", "--end-of-options", revision, may_fail=True)
        return found and self._git.line("rev-parse", "-q", "--verify", f"{found}^{{commit}}", may_fail=True)

    def _read_files(self, commit: str, folder: str) -> dict[bytes, TreeEntry]:
        """Without submodules, and what every snapshot leaves out."""
        tree = commit and self._git.line("rev-parse", "-q", "--verify", f"{commit}:{folder}", may_fail=True)
        if not tree or self._git.line("cat-file", "-t", tree, may_fail=True) != "tree":
            return {}
        marks = [word for mark in left_out.KEY_MARKS for word in ("-e", mark.decode())]
        asked = "grep", "-lzF", "--no-color", "--no-textconv", "--no-recurse-submodules", *marks, tree
        suspects = {name.partition(b":")[2] for name in self._git.entries(*asked, may_fail=True)}
        found = {}
        for line in self._git.entries("ls-tree", "-rlz", "--full-tree", tree):
            about, _, path = line.partition(b"\t")
            mode, kind, blob, size = about.decode().split()
            if kind == "blob" and not size.isdigit():
                raise BadData(f"the repository lacks {os.fsdecode(path)} of {commit}; is it a partial clone?")
            if kind == "blob" and not left_out.by_name_or_size(path, int(size)):
                suspect = path in suspects and mode != LINK_MODE
                if not (suspect and left_out.is_private_key(self._git("cat-file", "blob", blob))):
                    found[path] = TreeEntry(mode, blob)
        return found
