"""What changed from each snapshot to the next, and whether that was the agent's doing."""

import os
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise

from recorderd_format import names
from recorderd_journal.folder import REDACTED
from recorderd_journal.snapshots.events import OUTCOMES, TURN_ENDS, TURN_STARTS
from recorderd_journal.snapshots.history import Snapshot
from recorderd_journal.snapshots.objects import Objects, TreeEntry

# By path: the file before and after, or None if there is none
Delta = dict[bytes, tuple[TreeEntry | None, TreeEntry | None]]


@dataclass
class TreeChange:
    """Between two snapshots that have no other between them, but perhaps gaps."""

    before: Snapshot
    after: Snapshot
    is_agents: bool
    calls: set[str]  # that were under way
    delta: Delta = field(default_factory=dict)
    is_foreign: bool = False  # made during a turn, while nothing of the agent's could have made it


def other_sessions(snapshots: Sequence[Snapshot], run_id: str) -> list[str]:
    """Those that were at work in the same project while this one was in a turn."""
    turns = [(one.taken, later.taken) for one, later, in_turn, _ in _intervals(snapshots) if in_turn]
    store, found = snapshots[0].open_store(), []
    for run in store.runs():
        times = [pin.taken for pin in store.pins(run) if snapshots[0].taken < pin.taken < snapshots[-1].taken]
        if run != run_id and any(start < time < end for time in times for start, end in turns):
            found.append(run)
    return found


def changes_of(snapshots: Sequence[Snapshot], objects: Objects, *, shared: bool = False) -> list[TreeChange]:
    """`snapshots` are of one project. What changes in a turn is the agent's, if a call under way could change that
    file, or a process that a call started lives on. If the project is `shared` with another session, only calls count.
    """
    changes: list[TreeChange] = []
    reaches: list[set[bytes] | None] = []  # of each: the only files that the agent could have changed, or None for any
    edited = {one.call: os.fsencode(one.edits) for one in snapshots if one.edits and REDACTED not in one.edits}
    before, is_agents, calls, work = None, True, set[str](), _Work()
    for one, later, in_turn, running in _intervals(snapshots):
        if one.tree:
            before, is_agents, calls = one, True, set()
        is_agents &= bool(running) or (in_turn and not shared)
        calls |= running
        if (in_background := work.lives_on(one)) or running or (in_turn and not later.tree):
            work.add(one.taken, later.taken)
        if before and later.tree and later.tree != before.tree:
            changes.append(TreeChange(before, later, is_agents, calls))
            is_known = before is one and not in_background and running <= edited.keys()
            reaches.append({edited[call] for call in running} if is_known else None)
    pairs = "".join(f"{change.before.tree} {change.after.tree}\n" for change in changes)
    fields, each = iter(objects.git.entries("diff-tree", "--stdin", "-r", "-z", given=pairs.encode())), iter(changes)
    for about, path in zip(fields, fields, strict=True):
        *pair, about = about.split(b"\n")  # a pair of trees stands before its first file
        if pair:
            delta = next(each).delta
        old_mode, new_mode, old, new, _ = about[1:].decode().split()
        delta[path] = _entry(old_mode, old), _entry(new_mode, new)
    return [part for change, reach in zip(changes, reaches, strict=True) for part in _split(change, reach)]


def left_open(snapshots: Sequence[Snapshot]) -> dict[int, set[str]]:
    """The calls without an outcome in each turn that has no end, by the seq of the turn's last snapshot."""
    answered = {one.call for one in snapshots if one.event in OUTCOMES}
    found, calls = {}, set[str]()
    for one, later in pairwise(snapshots):
        if one.event in (*TURN_STARTS, *TURN_ENDS):
            calls = set()
        elif one.call not in answered:
            calls.add(one.call)
        if calls and later.event in TURN_STARTS:
            found[one.seq] = calls
    return found


class _Work:
    """The periods in which the agent may have started a process: its calls, and the lives of what those left."""

    def __init__(self) -> None:
        self._starts: list[int] = []
        self._ends: list[int] = []

    def add(self, start: int, end: int) -> None:
        self._starts.append(start)
        self._ends.append(end)

    def lives_on(self, at: Snapshot) -> bool:
        if at.processes is None:
            return True
        begun = ((bisect_right(self._starts, latest), earliest) for earliest, latest in at.processes)
        return any(count and earliest <= self._ends[count - 1] for count, earliest in begun)


def _split(change: TreeChange, reach: set[bytes] | None) -> list[TreeChange]:
    """Into what the agent could have changed, and the rest."""
    if reach is None or not change.is_agents:
        return [change]
    own = {path: versions for path, versions in change.delta.items() if path in reach}
    rest = {path: versions for path, versions in change.delta.items() if path not in reach}
    parts = replace(change, delta=own), replace(change, delta=rest, is_agents=False, is_foreign=True)
    return [part for part in parts if part.delta]


def _intervals(snapshots: Sequence[Snapshot]) -> Iterator[tuple[Snapshot, Snapshot, bool, set[str]]]:
    """Each snapshot and the next, whether a turn was under way between them, and which calls."""
    answered = {one.call: index for index, one in enumerate(snapshots) if one.event in OUTCOMES}
    in_turn, running = False, set[str]()
    for index, (one, later) in enumerate(pairwise(snapshots)):
        in_turn = one.event == names.USER_PROMPT or (in_turn and one.event not in TURN_ENDS)
        if one.event == names.PRE_TOOL_USE and one.call and answered.get(one.call, 0) > index:
            running.add(one.call)
        elif one.event in OUTCOMES:
            running.discard(one.call)
        calls = running | ({later.call} if later.event in OUTCOMES else set())
        # A turn that is interrupted has no end, and a call that is denied or killed has no outcome.
        if later.event not in TURN_STARTS and one.event == names.PRE_TOOL_USE:
            calls.add(one.call)
        yield one, later, bool(calls) or (in_turn and later.event not in TURN_STARTS), calls


def _entry(mode: str, blob: str) -> TreeEntry | None:
    return TreeEntry(mode, blob) if int(mode) else None
