"""The user's repository, which is only ever read."""

from __future__ import annotations

import os

from recorderd_durable.linefile import LineReader
from recorderd_format import limits
from recorderd_format.native import sha256
from recorderd_journal.snapshots.git import Git

USERS_VARIABLES = ("HOME", "XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL")  # they say where the user's ignore rules are

_REFLOG_BYTES = 64 * limits.KIB
_MAKES_A_COMMIT = (b"commit", b"cherry-pick", b"revert", b"am")
_REBASE_STEPS = (b"(pick)", b"(reword)", b"(edit)", b"(squash)", b"(fixup)", b"(continue)", b"(merge)")


def users_git(folder: str) -> Git:
    """For commands that change nothing and run no filter."""
    environment = {name: os.environ[name] for name in USERS_VARIABLES if name in os.environ}
    return Git(folder, environment, "--no-optional-locks", "-c", "safe.directory=*")


class Repository:
    """The one that holds `root`. With none, or one that ignores `root`, `top` is `root` and the rest is empty."""

    def __init__(self, root: str) -> None:
        self.git = git = users_git(root)
        self.top, self.git_dir, self.common_dir, self.head, self.branch = root, "", "", "", ""
        asked = "--show-toplevel", "--absolute-git-dir", "--git-common-dir", "--quiet", "--verify", "HEAD"
        found = git.line("rev-parse", *asked, may_fail=True).split("\n")
        if len(found) < 3 or not f"{root}/".startswith(found[0].rstrip("/") + "/"):
            return
        if found[0] != root and git("check-ignore", "--no-index", root, may_fail=True):
            if not git("ls-files"):
                return
        self.top, self.git_dir, self.head = found[0], found[1], "".join(found[3:])
        self.common_dir = os.path.normpath(os.path.join(root, found[2]))
        self.branch = git.line("symbolic-ref", "--quiet", "HEAD", may_fail=True).removeprefix("refs/heads/")

    def users_ignore_file(self) -> str:
        usual = os.environ.get("XDG_CONFIG_HOME") or os.environ.get("HOME", "") + "/.config"
        return self.git.line("config", "--path", "core.excludesFile", may_fail=True) or f"{usual}/git/ignore"

    def excludes(self) -> bytes:
        return _tail(f"{self.common_dir}/info/exclude", limits.MIB) if self.git_dir else b""

    def reflog(self) -> list[tuple[str, str]]:
        """HEAD's latest moves: a mark for each, and the commit if the move made one, as a checkout or pull does not."""
        lines = _reflog_lines(self.git_dir) if self.git_dir else []
        return [(sha256(line).hexdigest()[:16], _commit_made(line)) for line in lines]


def commits_made(git_dir: str) -> list[str]:
    """The latest that were made there, oldest first."""
    return list(filter(None, map(_commit_made, _reflog_lines(git_dir))))


def _reflog_lines(git_dir: str) -> list[bytes]:
    return _tail(f"{git_dir}/logs/HEAD", _REFLOG_BYTES).split(b"\n")[:-1]


def _commit_made(line: bytes) -> str:
    entry, _, message = line.partition(b"\t")
    action, _, rest = message.partition(b": ")
    made = (
        (action.partition(b" ")[0] in _MAKES_A_COMMIT and rest != b"fast-forward")
        or action.endswith(_REBASE_STEPS)
        or rest.startswith(b"Merge made by")
    )
    commit = b"".join(entry.split(b" ")[1:2])
    return commit.decode() if made and not commit.strip(b"0123456789abcdef") and len(commit) in (40, 64) else ""


def _tail(path: str, size: int) -> bytes:
    try:
        with LineReader(path) as file:
            return file.read(max(0, file.size - size), size)
    except OSError:
        return b""
