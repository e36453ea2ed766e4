"""A folder that an agent can work in: a snapshot's files, the history of that moment, and the rest as it is now."""

import fcntl
import os
import shutil
import stat
from collections.abc import Collection, Iterator
from pathlib import Path

from recorderd_durable.paths import home
from recorderd_format import limits
from recorderd_format.errors import BadData
from recorderd_journal import layout
from recorderd_journal.folder import ROOT_MARKER
from recorderd_journal.fork.sessions.git_history import copy_history, git_in, stage
from recorderd_journal.snapshots import left_out as reasons
from recorderd_journal.snapshots.git import GitError
from recorderd_journal.snapshots.history import Snapshot
from recorderd_journal.snapshots.objects import restore
from recorderd_journal.snapshots.repository import users_git

GONE = "gone"
_FICLONE = 0x40049409
# Installed packages need their certificates and sample keys, and those are nobody's secrets.
_PACKAGES = frozenset(("node_modules", "site-packages", "dist-packages", "vendor"))

_Found = tuple[Path, os.stat_result]


def project_of(snapshot: Snapshot) -> Path:
    """The folder that a copy stands in for: the repository's top, unless that would hide the home folder."""
    root = top = Path(snapshot.root)
    if not root.is_absolute() or ".." in root.parts or not snapshot.root.isprintable():
        raise BadData(f"the snapshot at seq {snapshot.seq} names {snapshot.root!r} as its project")
    if (within := Path(snapshot.folder).parts) and root.parts[-len(within) :] == within:
        top = Path(*root.parts[: -len(within)])
    return root if Path(home(os.environ)).resolve().is_relative_to(top) else top


class ProjectCopy:
    """`source` is where the project's files are now, if not at its own path. Nothing is copied from `own` folders.

    Afterwards `copied` has what came as it is now, and `left_out` says why anything else is missing.
    """

    def __init__(
        self, snapshot: Snapshot, source: Path | None = None, own: Collection[Path] = (), *, with_secrets: bool = False
    ) -> None:
        self._snapshot, self._with_secrets = snapshot, with_secrets
        self.project = project_of(snapshot)
        self.within = Path(snapshot.root).relative_to(self.project)
        self.source = source or self.project
        self._own = {path.resolve() for path in own}
        self._room = limits.FORK_IGNORED_BYTES
        self.copied: list[str] = []
        self.left_out: dict[str, str] = {}
        self.warnings: list[str] = []

    def write(self, top: Path) -> None:
        """`top` must not exist yet."""
        (top / self.within).parent.mkdir(parents=True, exist_ok=True)
        missing = {str(self.within / name): why for name, why in restore(self._snapshot, top / self.within).items()}
        tracked = self._write_history(top)
        # Of a project in a subfolder, no snapshot has the rest. A secret that was committed is in the history anyway.
        wanted = [name for name in tracked if self._is_around(name) or missing.get(name) == reasons.SECRET]
        if wanted:
            given = b"".join(os.fsencode(name) + b"\0" for name in wanted)
            git_in(top)(f"--work-tree={top}", "checkout-index", "-z", "--stdin", given=given, may_fail=True)
        if self._snapshot.staged and (top / ".git").is_dir():
            stage(self._snapshot, top)
        if tracked and self.within.parts:
            self.warnings.append(f"outside {self.within}, files are as that moment's commit has them")
            missing |= dict.fromkeys(self._ignored_around(), reasons.IGNORED)
        for name, why in sorted(missing.items()):
            if (self._with_secrets and why == reasons.SECRET) or not os.path.lexists(top / name):
                if why_not := self._bring(name, why, top):
                    self.left_out[name] = why_not
                else:
                    self.copied.append(name)

    def _is_around(self, name: str) -> bool:
        return not Path(name).is_relative_to(self.within)

    def _write_history(self, top: Path) -> list[str]:
        """Returns the files of its commit."""
        if not self._snapshot.git_dir:
            return []
        git_dir = Path(self._snapshot.git_dir)
        if git_dir.is_relative_to(self.project):
            git_dir = self.source / git_dir.relative_to(self.project)
        try:
            if self._snapshot.folder and not self.within.parts:
                raise GitError("the repository holds the home folder")
            copy_history(self._snapshot, git_dir, top)
            return list(map(os.fsdecode, git_in(top).entries("ls-files", "-z")))
        except GitError as error:
            shutil.rmtree(top / ".git", ignore_errors=True)
            self.warnings.append(f"there is no git history, since {git_dir} no longer gives it ({error})")
            return []

    def _ignored_around(self) -> list[str]:
        asked = "ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory"
        names = (os.fsdecode(name).rstrip("/") for name in users_git(str(self.source)).entries(*asked, may_fail=True))
        return [name for name in names if self._is_around(name) and not self.within.is_relative_to(name)]

    def _bring(self, name: str, why: str, top: Path) -> str:
        """Returns why not, if it is not copied."""
        if not layout.is_contained(name):
            return reasons.UNSUPPORTED
        try:
            origin, target = (_beside_links(folder, name) for folder in (self.source, top))
            # As a folder too, such as `.aws`. A virtual environment may be called `.env`.
            named = os.fsencode(name) + (b"/-" if origin.is_dir() else b"")
            if not self._with_secrets and reasons.SECRET in (why, reasons.by_name_or_size(named, 0)):
                return reasons.SECRET
            if why not in (reasons.IGNORED, reasons.LARGE, reasons.SECRET):
                return why
            if not (found := list(self._walk(origin))):
                return reasons.OWN
            if not self._with_secrets and not (found := self._without_secrets(found, name)):
                return reasons.SECRET
            if (size := sum(status.st_size for _, status in found)) > self._room:
                return reasons.LARGE
            self._room -= size
            target.parent.mkdir(parents=True, exist_ok=True)
            target.unlink(missing_ok=True)  # a secret as it was committed
            for path, status in found:
                self._copy(path, status, target / path.relative_to(origin))
        except (FileNotFoundError, NotADirectoryError):
            return GONE
        except (BadData, PermissionError):
            return reasons.UNREADABLE
        return ""

    def _without_secrets(self, found: list[_Found], name: str) -> list[_Found]:
        """By a snapshot's rules, since no snapshot looked into what is ignored. `found` begins with `name` itself."""
        origin, kept = found[0][0], []
        for path, status in found:
            inner = Path(name, path.relative_to(origin))
            if stat.S_ISDIR(status.st_mode) or not _PACKAGES.isdisjoint(inner.parts) or not _is_secret(path, inner):
                kept.append((path, status))
            else:
                self.left_out[str(inner)] = reasons.SECRET
        return kept

    def _walk(self, path: Path) -> Iterator[_Found]:
        status = path.lstat()
        if not stat.S_ISDIR(status.st_mode):
            yield path, status
        elif path not in self._own and not os.path.lexists(path / ROOT_MARKER):
            yield path, status
            for inner in path.iterdir():
                yield from self._walk(inner)

    def _copy(self, origin: Path, status: os.stat_result, target: Path) -> None:
        if stat.S_ISDIR(status.st_mode):
            target.mkdir()
        elif stat.S_ISLNK(status.st_mode):
            link = origin.readlink()
            if link.is_relative_to(self.project):  # so that it stays in the copy, wherever that is seen
                link = Path(os.path.relpath(link, self.project / origin.parent.relative_to(self.source)))
            target.symlink_to(link)
        elif stat.S_ISREG(status.st_mode):
            with origin.open("rb") as reading, target.open("xb") as writing:
                try:
                    fcntl.ioctl(writing, _FICLONE, reading.fileno())
                except OSError:  # this file system shares no blocks
                    shutil.copyfileobj(reading, writing, limits.MIB)
            target.chmod(status.st_mode & 0o777 | 0o400)
            os.utime(target, ns=(status.st_atime_ns, status.st_mtime_ns))


def _is_secret(path: Path, name: Path) -> bool:
    """A `.pem` of certificates alone is none: an environment of conda's has its roots in one."""
    if reasons.by_name_or_size(os.fsencode(name).removesuffix(b".pem"), 0) == reasons.SECRET:
        return True
    if path.is_symlink() or not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(reasons.KEY_FILE_BYTES + 1)
    return reasons.is_private_key(start) or (name.suffix == ".pem" and b"-----BEGIN CERTIFICATE" not in start)


def _beside_links(folder: Path, name: str) -> Path:
    """It may be a link itself, but none on the way to it leads out of `folder`."""
    parent = Path(name).parent
    return (layout.inside(folder, str(parent)) if parent.parts else folder.resolve()) / Path(name).name
