"""A policy's `boundary` section, and the one judgement of an observation that sensor, daemon and checker share."""

from collections.abc import Mapping, Sequence
from enum import Enum
from typing import Any

from msgspec.structs import replace

from recorderd_format.exclusions import Exclusions, split, whole_folders
from recorderd_format.observations import COVERAGE, UNTRUSTED, Actor, Observation, Protected, Surroundings
from recorderd_format.protected import ProtectedFiles
from recorderd_format.scope import Scope

PATTERN_LISTS = {"read": "paths", "write": "paths", "hosts": "hosts", "unreadable": "paths"}
# Inside and on record for the runtime and its helpers, and outside for a tool. Each adds to one of the policy's lists.
RUNTIME_LISTS = {"runtime_read": "paths", "runtime_hosts": "hosts"}
FIELDS = (*PATTERN_LISTS, *RUNTIME_LISTS, "kinds")


class Judgement(Enum):
    UNRECORDED = "unrecorded"
    INSIDE = "inside"
    OUTSIDE = "outside"


def section_of(policy: Mapping[str, Any]) -> dict[str, list[str]] | None:
    """The section with every field, as a boundary record signs it. None if the policy has none."""
    if "boundary" not in policy:
        return None
    section = {name: list(policy["boundary"].get(name, [])) for name in PATTERN_LISTS}
    section |= {name: list(patterns) for name in RUNTIME_LISTS if (patterns := policy["boundary"].get(name))}
    section |= {name: [host.lower() for host in section[name]] for name in section.keys() & {"hosts", "runtime_hosts"}}
    return section | {"kinds": list(policy["boundary"].get("kinds", COVERAGE))}


def with_runtime_lists(lists: Mapping[str, Any], section: Mapping[str, Sequence[str]]) -> dict[str, Any]:
    """The format knows no actors, so a boundary record admits these too, and marks a tool's use of them as excluded."""
    added = {kind: section[name] for name, kind in RUNTIME_LISTS.items() if section.get(name)}
    return {**lists, **{kind: [*lists.get(kind, ()), *patterns] for kind, patterns in added.items()}}


class _List:
    def __init__(self, kind: str, patterns: Sequence[str]) -> None:
        admitted, excluded = split(patterns)
        if kind == "paths":  # a folder goes with all that it holds
            admitted += [p.removesuffix("/**") or "/" for p in admitted if not p.endswith("*/**")]
            excluded = whole_folders(excluded)
        empty: dict[str, list[str]] = {"tools": [], "paths": [], "hosts": []}
        self._kind = kind
        self._admitted = Scope(empty | {kind: admitted})
        self._excluded = Scope(empty | {kind: excluded}) if excluded else None

    def excludes(self, name: str) -> bool:
        return self._excluded is not None and self._excluded.admits(self._kind, name)

    def covers(self, name: str) -> bool:
        return self._admitted.admits(self._kind, name) and not self.excludes(name)


class Judge:
    """`lists` are the sessions' own, and `section` is from `section_of`. `scope` is the boundary record's."""

    def __init__(
        self, lists: Mapping[str, Sequence[str]], section: Mapping[str, Sequence[str]], surroundings: Surroundings
    ) -> None:
        self.scope, self._tools_scope = Scope(with_runtime_lists(lists, section)), Scope(lists)
        self._exclusions = Exclusions.of(lists)
        # Only the very same pattern in `read` takes an exclusion back, and only for reading.
        unread = [p for p in lists["paths"] if not (p.startswith("!") and p[1:] in section["read"])]
        self._unread = Exclusions.of({**lists, "paths": unread})
        self._root, self._gateway, self._resident = surroundings.root, surroundings.gateway, surroundings.resident
        self._protected = ProtectedFiles(surroundings)
        inside = (self._root or "").rstrip("/") + "/"
        own = [path.rstrip("/") + "/" for path in surroundings.hook_paths]
        self._hook_paths = (*own, *(path.removeprefix(inside) for path in own if self._root))
        self._read, self._write, self._hosts, self._unreadable = (
            _List(kind, section[name]) for name, kind in PATTERN_LISTS.items()
        )

    def judge(self, seen: Observation) -> Judgement:
        if seen.unseen:
            accepted = seen.unseen == "unreadable" and seen.path and self._unreadable.covers(seen.path)
            return Judgement.INSIDE if accepted else Judgement.OUTSIDE
        if not (path := seen.path):
            peer = f"{seen.address}:{seen.port}"
            if peer == self._gateway or (peer == self._resident and seen.by == "runtime"):
                return Judgement.UNRECORDED
            return self._judge_hosts([name for name in (seen.host, seen.address) if name], seen.by)
        if self.protected(seen):
            return Judgement.OUTSIDE
        if seen.by not in UNTRUSTED and (path + "/").startswith(self._hook_paths):
            return Judgement.UNRECORDED
        exclusions = self._unread if seen.kind == "read" else self._exclusions
        if exclusions and exclusions.excludes("paths", path, self._root):
            return Judgement.OUTSIDE
        if seen.kind in ("write", "connect"):  # a socket takes orders, so reading is not enough
            listed = self._write.covers(path)
        else:
            listed = self._read.covers(path) or (self._write.covers(path) and not self._read.excludes(path))
        if listed and seen.tree:  # an entry for a folder alone does not cover what it holds
            listed = self.judge(replace(seen, path=f"{path.rstrip('/')}/_/_", tree=False)) is Judgement.UNRECORDED
        if listed:
            return Judgement.UNRECORDED
        scope = self._scope_of(seen.by) if seen.kind == "read" else self._tools_scope
        return Judgement.INSIDE if scope.admits("paths", path) else Judgement.OUTSIDE

    def is_for_runtime_alone(self, seen: Observation) -> bool:
        """Of what was judged inside."""
        if seen.path:
            return not (seen.unseen or self._tools_scope.admits("paths", seen.path))
        return not any(self._tools_scope.admits("hosts", name) for name in (seen.host, seen.address) if name)

    def protected(self, seen: Observation) -> Protected | None:
        return seen.protected or (self._protected.why(seen, seen.path) if seen.path else None)

    def excludes(self, kind: str, name: str) -> bool:
        """Whether a `!` pattern of the policy's own `paths` or `hosts` does."""
        return self._exclusions is not None and self._exclusions.excludes(kind, name, self._root)

    def _scope_of(self, by: Actor) -> Scope:
        return self.scope if by in ("runtime", "helper") else self._tools_scope

    def _judge_hosts(self, spellings: list[str], by: Actor) -> Judgement:
        """A connection is admitted by its name or by its address. The section's `hosts` are for this machine alone."""
        if any(self.excludes("hosts", name) for name in spellings):
            return Judgement.OUTSIDE
        listed = any(map(self._hosts.covers, spellings)) and not any(map(self._hosts.excludes, spellings))
        if listed and by != "provider":
            return Judgement.UNRECORDED
        scope = self._scope_of(by)
        return Judgement.INSIDE if any(scope.admits("hosts", name) for name in spellings) else Judgement.OUTSIDE
