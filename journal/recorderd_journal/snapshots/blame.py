"""Finds the sessions that a commit came from."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Any

import msgspec

from recorderd_format import names
from recorderd_format.errors import BadData
from recorderd_journal import folder
from recorderd_journal.snapshots import events
from recorderd_journal.snapshots.changes import TreeChange, changes_of, other_sessions
from recorderd_journal.snapshots.commits import Commit
from recorderd_journal.snapshots.git import GitError
from recorderd_journal.snapshots.history import Snapshot, read_snapshots
from recorderd_journal.snapshots.objects import Objects
from recorderd_journal.snapshots.store import stores_in


class Link(StrEnum):
    """The strongest first."""

    MADE = "made"  # a call made the commit
    SAME_TREE = "same tree"  # the agent left the files as the commit has them
    PART = "part"  # it left them so where the commit changes them, and otherwise elsewhere


@dataclass(frozen=True)
class CommitOrigin:
    link: Link
    run_id: str
    snapshot: Snapshot
    call: str = ""  # empty if the files changed while no call was under way

    def statement(self, commit: Commit) -> tuple[str, dict[str, Any]]:
        """The record's event that vouches for it, with its fields."""
        payload = msgspec.structs.asdict(self.snapshot)
        if self.link is Link.MADE:
            return names.JOURNAL_COMMIT, events.commit_statement(payload, commit.id)
        return names.JOURNAL_SNAPSHOT, events.tree_statement(payload)


class Blame:
    """`origins` are those with the strongest link, the latest first. `unread` says why a journal was passed over."""

    def __init__(self, trace_dir: Path, commit: Commit) -> None:
        self._commit = commit
        self.unread: list[str] = []
        runs = list(self._runs(trace_dir))
        found = [
            CommitOrigin(Link.MADE, run_id, one, one.call)
            for run_id, snapshots in runs
            for one in snapshots
            if commit.id in one.commits
        ]
        for run_id, snapshots in () if found else runs:
            try:
                found += self._by_files(run_id, snapshots)
            except (BadData, GitError) as error:
                self.unread.append(f"{run_id}: {error}")
        strongest = min((origin.link for origin in found), key=list(Link).index, default=None)
        self.origins = sorted((one for one in found if one.link is strongest), key=lambda one: -one.snapshot.taken)

    def _runs(self, trace_dir: Path) -> Iterator[tuple[str, list[Snapshot]]]:
        for store in stores_in(trace_dir):
            for run_id in store.runs():
                if (journal := trace_dir / (run_id + folder.SUFFIX)).is_file():
                    try:
                        yield run_id, [one for one in read_snapshots(journal) if one.store == Path(store.path).name]
                    except BadData as error:
                        self.unread.append(str(error))

    def _by_files(self, run_id: str, snapshots: list[Snapshot]) -> list[CommitOrigin]:
        commit, kept = self._commit, [one for one in snapshots if one.tree]
        if not kept or kept[0].taken // 10**6 > commit.time:
            return []
        # The repository may have been made after the session.
        inside = commit.top and f"{kept[-1].root}/".startswith(f"{commit.top}/") and not kept[-1].git_dir
        where = kept[-1].root[len(commit.top) + 1 :] if inside else kept[-1].folder
        same_project = inside or kept[-1].root == commit.top or commit.repository_has(kept[-1].head)
        if not (wanted := commit.changes(where)):
            return []
        tree = commit.tree(where) if where == kept[-1].folder else None
        if not same_project and all(one.tree != tree for one in kept):
            return []
        with Objects(kept[-1]) as objects:
            changes = changes_of(snapshots, objects, shared=bool(other_sessions(snapshots, run_id)))
            candidates = [change for change in reversed(changes) if self._may_precede(change)]
            for change in candidates:
                if change.after.tree == tree and any(path in change.delta for path in wanted):
                    return [_origin(Link.SAME_TREE, run_id, change)]
            for change in candidates if same_project else ():
                if any(path in change.delta and change.delta[path][1] == new for path, new in wanted.items()):
                    files = objects.files(change.after.tree)
                    if all(files.get(path) == new for path, new in wanted.items()):
                        return [_origin(Link.PART, run_id, change)]
        return []

    def _may_precede(self, change: TreeChange) -> bool:
        """Not where the agent checked the commit out, or pulled it."""
        fetched = change.before.head != change.after.head and not change.after.commits
        return change.is_agents and not fetched and change.before.taken // 10**6 <= self._commit.time


def _origin(link: Link, run_id: str, change: TreeChange) -> CommitOrigin:
    own = change.after.call if change.after.event in events.OUTCOMES else min(change.calls, default="")
    return CommitOrigin(link, run_id, change.after, own)
