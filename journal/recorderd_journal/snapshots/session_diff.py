"""What a session changed, and all that may be missing from that or be somebody else's."""

import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Self

from recorderd_format import names
from recorderd_format.errors import BadData
from recorderd_format.text import counted, some
from recorderd_journal.snapshots.changes import TreeChange, changes_of, left_open, other_sessions
from recorderd_journal.snapshots.history import Snapshot, before_any_work, read_snapshots
from recorderd_journal.snapshots.objects import Objects
from recorderd_journal.snapshots.patch import Patch


class SessionDiff:
    """Of one project: the one named, or that of `call`, or else the last. `warnings` grows with each question."""

    def __init__(self, journal: Path, project: Path | None = None, call: str | None = None) -> None:
        every = read_snapshots(journal)
        if not (kept := [one for one in every if one.tree]):
            why = every[-1].gap if every else "only a runtime's hooks take them, unless rules.json turns them off"
            raise BadData(f"{journal} has no snapshot of the project's files: {why}")
        self.calls = {one.call for one in every}
        store = _chosen(kept, project, call).store
        self.run_id, self._last = journal.stem, next(one for one in reversed(kept) if one.store == store)
        self.snapshots = [one for one in every if one.store == store]
        self.warnings = [
            f"This shows only files in {self._last.root}. Another part has the project {root}, for `diff --project`."
            for root in {one.root: None for one in kept if one.store != store and call is None}
        ]
        self.objects = Objects(self._last)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.objects.close()

    def warn_of_unseen(self, calls: int) -> None:
        """The record has these calls that could write, and the journal has no snapshot for them."""
        if calls:
            self.warnings.append(
                f"The journal was off or failed for {counted(calls, 'call')}, so changes may be missing."
            )

    def left_out(self) -> dict[str, str]:
        return self.objects.left_out(self._last)

    def patch(self, call: str | None = None) -> Patch:
        """Of the whole session, or of the call with this id."""
        if others := other_sessions(self.snapshots, self.run_id):
            self.warnings.append(
                f"Another session worked in this folder at the same time: {some(others, len(others))}. "
                "This shows what changed during this one's calls, whoever changed it."
            )
        changes = changes_of(self.snapshots, self.objects, shared=bool(others))
        concerned = [one for one in self.snapshots if call in (None, one.call)]
        harmless = before_any_work(self.snapshots)
        if gaps := [one.gap for one in concerned if one.gap and one not in harmless]:
            self.warnings.append(
                f"The files were not kept at {counted(len(gaps), 'point')}, so changes may be missing: {gaps[-1]}."
            )
        if concerned and concerned[-1] is self.snapshots[-1] and concerned[-1].event == names.PRE_TOOL_USE:
            self.warnings.append("No snapshot follows the last call, so if that ran, what it changed is missing.")
        beside = (change for change in changes if change.is_foreign and (call is None or call in change.calls))
        self._warn_of(
            "Changed during a turn, but by no call or process of the agent's, so those changes are not shown", beside
        )
        ends = {seq for seq, calls in left_open(self.snapshots).items() if call is None or call in calls}
        cut_off = (change for change in changes if change.before.seq in ends and not change.is_agents)
        self._warn_of(
            "Changed in or after a call that was denied or cut off, perhaps by someone else, and not shown", cut_off
        )
        patch = Patch(changes if call is None else self._of_call(changes, call), self.objects)
        if left_out := [f"{path} ({why})" for path, why in patch.left_out.items()]:
            self.warnings.append(f"Not shown, since a snapshot left them out: {some(left_out, len(left_out))}.")
        if mixed := patch.inseparable:
            self.warnings.append(f"These are not text, and hold others' changes too: {some(mixed, len(mixed))}.")
        return patch

    def _warn_of(self, what: str, changes: Iterable[TreeChange]) -> None:
        if paths := sorted({os.fsdecode(path) for change in changes for path in change.delta}):
            self.warnings.append(f"{what}: {some(paths, len(paths))}.")

    def _of_call(self, changes: list[TreeChange], call: str) -> list[TreeChange]:
        if beside := {other for change in changes if call in change.calls for other in change.calls} - {call}:
            self.warnings.append(f"This includes the changes of {counted(len(beside), 'call')} that ran beside it.")
        return [replace(change, is_agents=change.is_agents and call in change.calls) for change in changes]


def _chosen(kept: list[Snapshot], project: Path | None, call: str | None) -> Snapshot:
    """A snapshot of the project to show."""
    of_call = next((one for one in kept if one.call == call), None)
    if not project:
        return of_call or kept[-1]
    latest, root = {one.root: one for one in kept}, os.path.realpath(project)
    if root not in latest:
        raise BadData(f"the session worked in {', '.join(latest)}, and not in {project}")
    if of_call and of_call.root != root:
        raise BadData(f"that call was made in {of_call.root}, and not in {project}")
    return of_call or latest[root]
