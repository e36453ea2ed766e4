"""A project's store: a git folder of our own, which all its sessions share so that each file is kept once."""

from __future__ import annotations

import os

from recorderd_durable import files, lock
from recorderd_durable.linefile import LineFile, LineReader
from recorderd_format.native import sha256
from recorderd_journal.snapshots.git import Git

SNAPSHOTS = "snapshots"  # in a trace folder

_CONFIG = b"""\
[core]
repositoryformatversion = 0
filemode = true
protectNTFS = false
fsync = objects
fsyncMethod = batch
[index]
version = 4
"""
# These outrank a project's `.gitattributes`, so no byte is changed on the way in or out.
_ATTRIBUTES = b"* -text -eol -crlf -filter -ident !working-tree-encoding\n"
_NO_HEAD = b"ref: refs/heads/none\n"
_ALONE = {"GIT_CONFIG_NOSYSTEM": "1", "GIT_ATTR_NOSYSTEM": "1"}  # and with no HOME, none of the user's settings
# zlib takes a quarter of a megabyte for each object. Without this, glibc gives it back to the kernel each time, which
# is most of what a first snapshot would cost.
_KEPT_HEAP = {"MALLOC_TOP_PAD_": str(4 << 20)}


def store_name(root: str) -> str:
    return sha256(os.fsencode(root)).hexdigest()[:24]


def make_git_dir(path: str) -> None:
    for name in ("objects", "refs", "info"):
        files.make_dir(f"{path}/{name}")
    for name, content in (("config", _CONFIG), ("info/attributes", _ATTRIBUTES), ("HEAD", _NO_HEAD)):
        files.replace(f"{path}/{name}", content)


def own_git(git_dir: str, work_tree: str | None = None, *options: str, **environment: str) -> Git:
    where = ["--bare"] if work_tree is None else [f"--work-tree={work_tree}"]
    return Git(work_tree or git_dir, _ALONE | _KEPT_HEAP | environment | {"GIT_DIR": git_dir}, *where, *options)


class Pin:
    """What one snapshot keeps in the store. `taken` is in microseconds, and grows within a run."""

    def __init__(self, taken: int, whole_tree: str, *others: str) -> None:
        self.taken, self.whole_tree, self.objects = taken, whole_tree, (whole_tree, *others)

    @classmethod
    def parse(cls, line: bytes) -> Pin:
        taken, whole_tree, *others = line.decode().split()
        return cls(int(taken), whole_tree, *others)


class SnapshotStore:
    """Whoever changes it holds `lock`. `runs/RUN` has a line for each of that run's pins."""

    def __init__(self, trace_dir: files.StrPath, name: str) -> None:
        self.path = os.path.join(os.path.abspath(trace_dir), SNAPSHOTS, name)
        self.lock_file = f"{self.path}.lock"

    def lock(self, wait: float) -> int:
        """Held until the descriptor is closed here and in every git that was started, which may outlive us."""
        files.make_dir(os.path.dirname(self.path))
        descriptor = os.open(self.lock_file, os.O_RDONLY | os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600)
        try:
            lock.take(descriptor, wait)
        except OSError:
            os.close(descriptor)
            raise
        os.set_inheritable(descriptor, True)
        os.utime(descriptor)
        self.remove("index.lock")  # of a git that was killed
        return descriptor

    def open_for(self, run_id: str) -> None:
        if not self.read("HEAD") or not os.path.isdir(f"{self.path}/refs"):
            make_git_dir(self.path)
        if not os.path.exists(f"{self.path}/runs/{run_id}"):  # before any content, so that retention finds it all
            files.make_dir(f"{self.path}/runs")
            files.create(f"{self.path}/runs/{run_id}", b"")

    def read(self, name: str) -> bytes:
        try:
            with open(f"{self.path}/{name}", "rb", buffering=0) as file:
                return file.read()
        except FileNotFoundError:
            return b""

    def write(self, name: str, content: bytes) -> None:
        if content != self.read(name):
            files.replace(f"{self.path}/{name}", content)

    def remove(self, name: str) -> None:
        if os.path.lexists(f"{self.path}/{name}"):
            os.unlink(f"{self.path}/{name}")

    @property
    def head(self) -> str:
        """The tree that the index was last written as. Against it, `git status` skips all that is unchanged."""
        found = self.read("HEAD")
        return "" if found == _NO_HEAD else found.decode().strip()

    @head.setter
    def head(self, tree: str) -> None:
        self.write("HEAD", f"{tree}\n".encode() if tree else _NO_HEAD)

    def pin(self, run_id: str, now: int, *objects: str) -> int:
        """Returns the pin's `taken`. The first of `objects` is the whole tree."""
        with LineFile(f"{self.path}/runs/{run_id}") as file:
            file.cut_torn_tail()
            last = Pin.parse(next(file.backwards(), b"") or b"0 - -")
            taken = max(now, last.taken + 1)
            file.append(f"{taken} {' '.join(objects)}\n".encode())
            if objects != last.objects:
                file.sync()
        return taken

    def first_taken(self, run_id: str) -> int | None:
        with LineReader(f"{self.path}/runs/{run_id}") as file:
            return next((Pin.parse(line).taken for line in file.forwards()), None)

    def runs(self) -> list[str]:
        found = os.listdir(f"{self.path}/runs") if os.path.isdir(f"{self.path}/runs") else []
        return sorted(name for name in found if not files.is_draft(name))

    def pins(self, run_id: str) -> list[Pin]:
        return [Pin.parse(line) for line in self.read(f"runs/{run_id}").split(b"\n")[:-1]]


def stores_in(trace_dir: files.StrPath) -> list[SnapshotStore]:
    if not os.path.isdir(folder := os.path.join(trace_dir, SNAPSHOTS)) or os.path.islink(folder):
        return []
    with os.scandir(folder) as entries:
        names = sorted(entry.name for entry in entries if entry.is_dir(follow_symlinks=False))
    return [SnapshotStore(trace_dir, name) for name in names if len(name) == len(store_name("")) and name.isalnum()]
