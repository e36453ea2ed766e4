"""Finds the policy for a session that starts in a folder, and the project's root that its paths are under."""

from __future__ import annotations

import os

from recorderd_durable.paths import POLICY_IN_PROJECT
from recorderd_hook.choices import contents


def in_project(start: str, home: str) -> tuple[str, str] | None:
    """The root and the policy: the nearest from `start` up to the repository's root, or the main worktree's."""
    folder = start = os.path.abspath(start)
    while folder != home:  # the policy there is the user's own, and makes no project of all that they have
        if _counts(policy := os.path.join(folder, POLICY_IN_PROJECT), anyones=folder == start):
            return folder, policy
        if os.access(git := os.path.join(folder, ".git"), os.F_OK):
            if os.path.isdir(git):
                return None
            main = main_worktree(folder)  # with none, this is a submodule, and the search goes on
            if main and _counts(policy := os.path.join(main, POLICY_IN_PROJECT), anyones=False):
                return folder, policy
        if folder == (folder := os.path.dirname(folder)):
            break
    return None


def _counts(policy: str, *, anyones: bool) -> bool:
    """Any user could leave a policy in /tmp, above another's project."""
    if not os.access(policy, os.F_OK, follow_symlinks=False):
        return False
    folder = policy.removesuffix(POLICY_IN_PROJECT)
    return anyones or not os.stat(folder).st_mode & 0o002 or os.lstat(policy).st_uid == os.geteuid()


def main_worktree(folder: str) -> str | None:
    try:
        git = os.path.join(folder, os.fsdecode(contents(f"{folder}/.git").removeprefix(b"gitdir:").strip()))
        return os.path.dirname(os.path.realpath(os.path.join(git, os.fsdecode(contents(f"{git}/commondir").strip()))))
    except (OSError, ValueError):
        return None
