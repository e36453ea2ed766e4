"""Brings a store's index up to date with the project's files. One `git status` finds all that has changed."""

from __future__ import annotations

import os
import stat

from recorderd_format import limits
from recorderd_format.canonical import canonical, parse
from recorderd_format.errors import RecorderdError
from recorderd_format.native import sha256
from recorderd_journal.snapshots import left_out
from recorderd_journal.snapshots.git import CLOSED_FOLDER, EMPTY_TREE, GitError, GitInterrupted
from recorderd_journal.snapshots.repository import Repository, users_git
from recorderd_journal.snapshots.staging import keep_staged
from recorderd_journal.snapshots.store import SnapshotStore, own_git

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from typing import Any

_STATUS = "status", "--porcelain", "-z", "--untracked-files=all", "--ignored=matching", "--no-renames"
_BATCH_FILES, _BATCH_BYTES = 2000, 16 * limits.MIB  # what a kill can cost
_WORTH_A_PACK = 100  # files
_NO_OBJECT = b"0" * 40
_PLACEHOLDER = b"100644 e69de29bb2d1d6434b8b29ae775ad8c2e48c5391\t%b.recorderd-placeholder\0"
_MOST_PASSES = 16  # each goes into the repositories that the one before found


class TooLarge(RecorderdError):
    """The project is past a limit."""


class SnapshotCapture:
    """One snapshot. Paths are from the top of the repository, so that its ignore rules apply to a subfolder too.

    `own` are the recorder's folders. `checkpoint` is called wherever the work can be left for a later snapshot.
    """

    def __init__(
        self, store: SnapshotStore, root: str, repository: Repository, own: list[str], checkpoint: Callable[[], None]
    ) -> None:
        self._store, self._repository, self._checkpoint = store, repository, checkpoint
        self._top = os.fsencode(repository.top.rstrip("/") + "/")
        self._prefix = os.fsencode(root + "/").removeprefix(self._top)
        self.folder = os.fsdecode(self._prefix.rstrip(b"/"))
        self._own = [os.fsencode(path + "/").removeprefix(self._top) for path in own if path.startswith(root + "/")]
        self._pathspecs = [b":(literal)" + self._prefix] * bool(self._prefix)
        self._pathspecs += [b":(literal,exclude)" + path for path in self._own]
        self._ignore_file = repository.users_ignore_file()
        self._git = own_git(store.path, repository.top, "-c", f"core.excludesFile={self._ignore_file}")
        self._state: dict[str, Any] = parse(store.read("state") or b"{}")
        self._left_out: dict[bytes, str] = {}
        self._entered: set[bytes] = set()
        self._dirty = False
        self.staged = ""  # once it is taken: the tree of what the user's repository has staged, if anything

    def take(self) -> tuple[str, str, str]:
        """The index's whole tree, the project's tree in it, and the blob that lists what was left out."""
        store, state = self._store, self._state
        if state.get("top") != self._repository.top:
            self._start_afresh()
        store.write("info/exclude", self._repository.excludes())
        self._update_index()
        try:
            self._write_tree()
        except GitInterrupted:
            raise
        except GitError:  # the index names an object that was lost, and would go on doing so
            self._start_afresh()
            self._update_index()
            self._write_tree()
        tree = store.head
        if self._prefix:
            found = self._git("rev-parse", "-q", "--verify", f"{tree}:{self.folder}", may_fail=True)
            tree = found.decode().strip() or EMPTY_TREE
        self._left_out |= dict.fromkeys(self._own, left_out.OWN)
        listed = (
            b"%b %b\0" % (why.encode(), path.removeprefix(self._prefix)) for path, why in sorted(self._left_out.items())
        )
        blob = self._git.line("hash-object", "-w", "--stdin", given=b"".join(listed))
        self.staged = self._staged()
        store.write("state", canonical(state))
        return store.head, tree, blob

    def _update_index(self) -> None:
        for _ in range(_MOST_PASSES):
            if self._pass():
                break

    def _write_tree(self) -> None:
        """git syncs new objects in a folder apart, and says nothing if it then fails to move them into the store.

        `write-tree` fails for a file that was lost so, and `diff-tree` for a folder.
        """
        if self._dirty or not self._store.head:
            tree = self._git.line("write-tree")
            self._git("diff-tree", "-r", "--no-patch", self._store.head or EMPTY_TREE, tree)
            self._store.head = tree

    def _staged(self) -> str:
        """git is asked only when the user's index or commit has changed."""
        repository = self._repository
        if not repository.git_dir or not os.path.exists(index := f"{repository.git_dir}/index"):
            return ""
        status = os.stat(index)
        stamp = f"{status.st_ino} {status.st_ctime_ns} {repository.head}"
        if stamp not in self._state.get("staged", {}):
            try:
                self._state["staged"] = {stamp: keep_staged(repository, self._git, self._prefix, self._pathspecs)}
            except GitInterrupted:
                raise
            except GitError:  # a damaged repository must not cost the files their snapshot
                return ""
        return str(self._state["staged"][stamp])

    def _start_afresh(self) -> None:
        self._store.remove("index")
        self._store.head = ""
        self._entered.clear()
        self._state.clear()
        self._state |= {"top": self._repository.top, "nested": []}
        self._store.write("state", canonical(self._state))

    def _pass(self) -> bool:
        """Whether the index is now complete."""
        try:
            entries = self._git.entries(*_STATUS, "--", *self._pathspecs)
        except GitError:
            self._start_afresh()  # a power cut can damage the index, which is only a cache
            entries = self._git.entries(*_STATUS, "--", *self._pathspecs)
        found: dict[bytes, list[bytes]] = {b"!": [], b"?": [], b"D": [], b"M": [], b" ": []}
        own = tuple(self._own)
        for entry in entries:
            self._dirty |= entry[0] not in b" ?!"
            if not entry.startswith(own, 3):
                found.get(entry[1:2], found[b"M"]).append(entry[3:])
        ignored = [path for path in found[b"!"] if path.startswith(self._prefix) and path != self._prefix]
        self._left_out = dict.fromkeys(ignored, left_out.IGNORED)
        for warning in self._git.warnings:
            if warning.startswith(CLOSED_FOLDER):
                self._left_out[warning[len(CLOSED_FOLDER) :].rpartition(b"': ")[0]] = left_out.UNREADABLE
        nested = [path for path in found[b"?"] if path.endswith(b"/")]
        new = [path for path in found[b"?"] if not path.endswith(b"/")]
        self._update(new, found[b"M"], found[b"D"])
        if unknown := [path for path in nested if path not in self._entered]:
            self._enter(unknown)
            return False
        edited = any(path.endswith(b".gitignore") for path in (*new, *found[b"M"]) if path not in self._left_out)
        if (stamp := self._stamp(found[b"!"])) == self._state.get("stamp") and not edited:
            return True
        self._state["stamp"] = stamp
        return not self._follow_ignore_rules(found[b"!"])

    def _enter(self, repositories: list[bytes]) -> None:
        """git looks into another repository only where the index has a file. The next pass finds that one deleted."""
        self._git("update-index", "-z", "--index-info", given=b"".join(_PLACEHOLDER % path for path in repositories))
        self._entered.update(repositories)
        self._state["nested"] = sorted({*self._state["nested"], *map(os.fsdecode, repositories)})
        self._store.write("state", canonical(self._state))

    def _update(self, new: list[bytes], modified: list[bytes], deleted: list[bytes]) -> bool:
        """Whether the index has changed."""
        if len(new) + len(modified) > limits.SNAPSHOT_FILES:
            raise TooLarge(f"the project has more than {limits.SNAPSHOT_FILES:,} new files that are not ignored")
        sizes = {path: size for path in (*new, *modified) if (size := self._size_if_kept(path)) is not None}
        if sum(sizes.values()) > limits.SNAPSHOT_BYTES:
            raise TooLarge(f"the project has more than {limits.SNAPSHOT_BYTES >> 30} GiB of new files")
        if removed := [*deleted, *(path for path in modified if path not in sizes)]:
            lines = (b"0 %b\t%b\0" % (_NO_OBJECT, path) for path in removed)
            self._git("update-index", "-z", "--index-info", given=b"".join(lines))
        packing = ("-c", "core.bigFileThreshold=1") if len(sizes) >= _WORTH_A_PACK and self._can_pack() else ()
        for batch in _batches(sizes):
            self._checkpoint()
            self._git(*packing, "update-index", "--add", "--remove", "--replace", "-z", "--stdin", given=batch)
        self._dirty |= bool(removed or sizes)
        return bool(removed or sizes)

    def _can_pack(self) -> bool:
        """Before 2.38, `update-index` would make a pack for each file."""
        return tuple(map(int, self._git.line("version").split()[2].split(".")[:2])) >= (2, 38)

    def _size_if_kept(self, path: bytes) -> int | None:
        try:
            status = os.lstat(self._top + path)
            if stat.S_ISDIR(status.st_mode):
                return None
            why = left_out.by_name_or_size(path.removeprefix(self._prefix), status.st_size)
            if not why and stat.S_ISREG(status.st_mode):
                descriptor = os.open(self._top + path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
                try:
                    why = left_out.SECRET * left_out.is_private_key(os.read(descriptor, left_out.KEY_FILE_BYTES + 1))
                finally:
                    os.close(descriptor)
            elif not why and (not stat.S_ISLNK(status.st_mode) or path.lower().endswith(b".gitmodules")):
                why = left_out.UNSUPPORTED
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError:
            why = left_out.UNREADABLE
        if why:
            self._left_out[path] = why
        return None if why else status.st_size

    def _stamp(self, ignored: list[bytes]) -> str:
        """Changes whenever a file may have become ignored, or tracked though ignored."""
        top = os.fsdecode(self._top)
        above = [self.folder[:end] for end in range(len(self.folder)) if not end or self.folder[end - 1] == "/"]
        paths = [f"{self._repository.git_dir}/index", self._ignore_file, f"{self._store.path}/info/exclude"]
        paths += [f"{top}{folder}.gitignore" for folder in above]
        paths += [f"{top}{folder}.git/index" for folder in self._state["nested"]]
        versions = [(s.st_ino, s.st_ctime_ns) for s in map(os.stat, filter(os.path.exists, paths))]
        return sha256(b"\0".join([ascii(versions).encode(), *ignored])).hexdigest()

    def _follow_ignore_rules(self, ignored: list[bytes]) -> bool:
        """As in the user's repository, an ignored file counts only if it is tracked. Whether the index has changed."""
        kept = self._git.entries("ls-files", "-z", "--cached", "--ignored", "--exclude-standard")
        if not kept and not ignored:
            return False
        tracked = set(self._tracked())
        names, folders = set(ignored), tuple(path for path in ignored if path.endswith(b"/"))
        wanted = [path for path in tracked if path in names or path.startswith(folders)]
        wanted = [path for path in wanted if not path.startswith(tuple(self._own)) and self._is_reached(path)]
        return self._update(wanted, [], [path for path in kept if path not in tracked])

    def _is_reached(self, path: bytes) -> bool:
        """Without a symbolic link on the way."""
        folder = os.path.dirname(self._top + path)
        return os.path.realpath(folder) == folder

    def _tracked(self) -> Iterable[bytes]:
        if self._repository.git_dir:
            yield from self._repository.git.entries("ls-files", "-z", "--full-name", may_fail=True)
        for folder in map(os.fsencode, self._state["nested"]):
            inner = users_git(os.fsdecode(self._top + folder))
            yield from (folder + path for path in inner.entries("ls-files", "-z", may_fail=True))


def _batches(sizes: dict[bytes, int]) -> Iterable[bytes]:
    batch: list[bytes] = []
    total = 0
    for path, size in sizes.items():
        batch.append(path + b"\0")
        total += size
        if len(batch) >= _BATCH_FILES or total >= _BATCH_BYTES:
            yield b"".join(batch)
            batch, total = [], 0
    if batch:
        yield b"".join(batch)
