"""What changed from each snapshot to the next, and whether that was the agent's doing."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from recorderd_format import names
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
    """`snapshots` are of one project. What changes in a turn is the agent's, since its commands may run on in the
    background; but in a project that is `shared` with another session, only what changes during its calls.
    """
    changes: list[TreeChange] = []
    before, is_agents, calls = None, True, set[str]()
    for one, later, in_turn, running in _intervals(snapshots):
        if one.tree:
            before, is_agents, calls = one, True, set()
        is_agents &= bool(running) or (in_turn and not shared)
        calls |= running
        if before and later.tree and later.tree != before.tree:
            changes.append(TreeChange(before, later, is_agents, calls))
    pairs = "".join(f"{change.before.tree} {change.after.tree}\n" for change in changes)
    fields, each = iter(objects.git.entries("diff-tree", "--stdin", "-r", "-z", given=pairs.encode())), iter(changes)
    for about, path in zip(fields, fields, strict=True):
        *pair, about = about.split(b"\n")  # a pair of trees stands before its first file
        if pair:
            delta = next(each).delta
        old_mode, new_mode, old, new, _ = about[1:].decode().split()
        delta[path] = _entry(old_mode, old), _entry(new_mode, new)
    return changes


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
