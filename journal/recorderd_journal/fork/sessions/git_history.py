"""Gives a copy of a project the git history of a snapshot's moment.

The user's objects are only read, by a git that runs in the new repository, so none of their settings or hooks apply.
"""

import os
import shutil
import tempfile
from pathlib import Path

from recorderd_journal.snapshots.git import Git
from recorderd_journal.snapshots.history import Snapshot
from recorderd_journal.snapshots.objects import Objects
from recorderd_journal.snapshots.repository import users_git
from recorderd_journal.snapshots.staging import LIST

# No remote, to which the agent could push, and nothing that names a program.
_SETTINGS = r"^(user\.(name|email)|core\.(autocrlf|eol|filemode|ignorecase))$"
_SHA256_CHARS = 64


def git_in(top: Path, **environment: str) -> Git:
    return Git(str(top), {"GIT_CONFIG_NOSYSTEM": "1", "GIT_DIR": str(top / ".git"), **environment})


def copy_history(snapshot: Snapshot, git_dir: Path, top: Path) -> None:
    """Commits that came later are not copied. The index is HEAD's."""
    theirs, git = users_git(str(git_dir)), git_in(top)
    common = git_dir / theirs.line(f"--git-dir={git_dir}", "rev-parse", "--git-common-dir")
    hashed_by = "sha256" if len(snapshot.head) == _SHA256_CHARS else "sha1"
    git(
        "init",
        "--quiet",
        "--template=",
        f"--object-format={hashed_by}",
        f"--initial-branch={snapshot.branch or 'main'}",
    )
    for name in ("shallow", "info/exclude"):
        if (common / name).is_file():
            (top / ".git" / name).parent.mkdir(exist_ok=True)
            shutil.copyfile(common / name, top / ".git" / name)
    for entry in git.entries("config", "-z", f"--file={common}/config", "--get-regexp", _SETTINGS, may_fail=True):
        setting, _, value = entry.partition(b"\n")
        git("config", "--", setting, value or b"true")
    if not snapshot.head:
        return
    refs = _refs_then(snapshot, theirs, git_dir)
    current = f"refs/heads/{snapshot.branch}" if snapshot.branch else "HEAD"
    refs.pop(os.fsencode(current), None)
    with tempfile.TemporaryDirectory(prefix="recorderd-") as scratch:
        Path(scratch, "objects").symlink_to(common / "objects")  # a list of alternates cannot hold every name
        borrowing = git_in(top, GIT_ALTERNATE_OBJECT_DIRECTORIES=f"{scratch}/objects")
        wanted = b"".join(target + b"\n" for target in (snapshot.head.encode(), *refs.values()))
        borrowing("pack-objects", "--quiet", "--revs", "--missing=allow-any", ".git/objects/pack/pack", given=wanted)
    git("update-ref", "--no-deref", current, snapshot.head)
    git("update-ref", "--stdin", given=b"".join(b"update %b %b\n" % ref for ref in refs.items()))
    git("read-tree", "HEAD")


def stage(snapshot: Snapshot, top: Path) -> None:
    """Stages what was staged at that moment."""
    with Objects(snapshot) as objects:
        listed = objects.read(objects.files(snapshot.staged)[LIST].blob)
        pack = objects.git("pack-objects", "--quiet", "--revs", "--stdout", given=f"{snapshot.staged}\n".encode())
    git_in(top)("index-pack", "--stdin", given=pack)
    git_in(top)("update-index", "-z", "--index-info", given=listed)


def _refs_then(snapshot: Snapshot, theirs: Git, git_dir: Path) -> dict[bytes, bytes]:
    """Branches and tags as they are now, but for those that have moved on to what did not exist yet."""
    form = "--format=%(refname) %(objectname) %(creatordate:unix)"
    asked = f"--git-dir={git_dir}", "for-each-ref", form, "refs/heads", "refs/tags", "refs/remotes"
    merged = set(theirs(*asked, f"--merged={snapshot.head}").splitlines())
    found = {}
    for line in theirs(*asked).splitlines():
        name, target, made = line.split(b" ")
        if int(made or 0) < snapshot.taken // 1_000_000 + (line in merged):
            found[name] = target
    return found
