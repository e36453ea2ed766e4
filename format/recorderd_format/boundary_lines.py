"""Observations as `PreToolUse` lines of a boundary record, and back. docs/reference/record.md has the shape."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from msgspec.structs import replace

from recorderd_format import limits, names
from recorderd_format.admission import Labels
from recorderd_format.boundary import Judge
from recorderd_format.exclusions import excluded_name
from recorderd_format.lines import Line
from recorderd_format.observations import Observation, tool_of
from recorderd_format.scope import is_host

_LINE_CHARS = limits.TOUCHED_BYTES // 6  # of names in one line, however they are escaped


class Recorded(NamedTuple):
    observation: Observation
    outside: bool
    times: int = 1  # more only for what was counted past the quota


def well_formed(seen: Observation) -> Observation:
    """It, or else what stands for something that cannot be recorded."""
    path, hosts = seen.path, [name for name in (seen.host, seen.address) if name is not None]
    if path is None:
        sound = bool(seen.unseen or (hosts and seen.kind == "connect")) and all(map(is_host, hosts))
    else:
        climbs = ".." in path and ".." in path.split("/")
        sound = 0 < len(path) <= limits.PATH_CHARS and not (hosts or climbs or path.startswith("\n/\n/"))
    if sound:
        return seen
    address = seen.address if seen.address and is_host(seen.address) else None
    return replace(seen, path=None, host=None, address=address, unseen=seen.unseen or "malformed")


def lines_of(judge: Judge, observations: Iterable[Observation], outside: bool) -> Iterator[tuple[Line, Labels]]:
    """The lines for well-formed observations that were all judged inside, or all outside."""
    groups: dict[tuple[object, ...], dict[str, Observation]] = {}
    chars: dict[tuple[object, ...], int] = {}
    for seen in observations:
        if seen.unseen:
            yield unseen_line(seen, outside)
            continue
        name = seen.path or _host_of(judge, seen, outside)
        key = seen.kind, seen.by, seen.path is None, judge.protected(seen) if outside else None
        group = groups.setdefault(key, {})
        if name in group or len(group) == limits.TOUCHED_ENTRIES // 2 or chars.get(key, 0) > _LINE_CHARS:
            yield _line(judge, group, outside)
            group.clear()
            chars[key] = 0
        group[name] = seen
        chars[key] = chars.get(key, 0) + len(name)
    for group in groups.values():
        yield _line(judge, group, outside)


def unseen_line(seen: Observation, outside: bool) -> tuple[Line, Labels]:
    paths = [f"{names.UNSEEN_PATH}{seen.unseen}"] if outside else []
    labels: Labels = {names.UNSEEN: seen.unseen or "", names.BY: seen.by, names.AT_MS: seen.at_ms}
    if seen.path:
        labels[names.PROGRAM] = seen.path
    if seen.address:
        labels[names.PEERS] = _peer(seen)
    return _call(seen, {"paths": paths, "hosts": []}, {"tool": False, "paths": paths, "hosts": []}), labels


def _host_of(judge: Judge, seen: Observation, outside: bool) -> str:
    """The name, unless it is the address that decided."""
    if seen.host and seen.address:
        by_address = judge.excludes("hosts", seen.address) if outside else not judge.scope.admits("hosts", seen.host)
        return seen.address if by_address else seen.host
    return seen.host or seen.address or ""


def _line(judge: Judge, group: dict[str, Observation], outside: bool) -> tuple[Line, Labels]:
    ordered = sorted(group, key=lambda name: name.encode("utf-16-be"))
    first, at_ms = group[ordered[0]], min(seen.at_ms for seen in group.values())
    labels: Labels = {names.BY: first.by, names.AT_MS: at_ms}
    labels[names.AFTER_MS] = " ".join([str(group[name].at_ms - at_ms) for name in ordered])
    kind = "paths" if first.path else "hosts"
    if not first.path:
        labels[names.PEERS] = " ".join(_peer(group[name]) for name in ordered)
    touched: dict[str, list[str]] = {"paths": [], "hosts": [], kind: ordered}
    if not outside:
        return _call(first, touched, {"tool": False, "paths": [], "hosts": []}), labels
    mark = names.EXCLUDED_PATH if first.path else names.EXCLUDED_NAME
    if why := judge.protected(first):
        labels[names.PROTECTED] = why
        mark = names.PROTECTED_PATH if first.path else mark
    admitted = [name for name in ordered if judge.scope.admits(kind, name)]
    # An admission is refused if it matches the bare mark, but it could match a longer entry.
    marks = dict.fromkeys(mark if judge.scope.admits(kind, mark + name) else mark + name for name in admitted)
    touched[kind] = sorted([*marks, *ordered], key=lambda name: name.encode("utf-16-be"))
    return _call(first, touched, judge.scope.outside(tool_of(first.kind), touched)), labels


def _call(seen: Observation, touched: dict[str, list[str]], outside: dict[str, Any]) -> Line:
    scope = {"touched": touched, "outside": outside}
    return {"event": names.PRE_TOOL_USE, "tool": {"name": tool_of(seen.kind)}, "scope": scope}


def _peer(seen: Observation) -> str:
    return f"{seen.host or ''},{seen.address or ''},{'' if seen.port is None else seen.port}"


def is_mark(entry: str) -> bool:
    """Whether an entry of `touched` in a boundary record is a reserved one."""
    return entry.startswith((names.PROTECTED_PATH, names.UNSEEN_PATH)) or excluded_name(entry) is not None


def observations_in(line: Line) -> list[Recorded]:
    """What a `PreToolUse` line of a boundary record holds. Its labels may be missing or of any form."""
    labels, scope = line.get("labels", {}), line["scope"]
    outside = any(scope["outside"].values())
    at_ms = _number(labels.get(names.AT_MS)) or 0
    kind = line["tool"]["name"].removeprefix(names.BOUNDARY_TOOL_PREFIX)
    base = Observation(kind, by=labels.get(names.BY, "tool"), at_ms=at_ms, protected=labels.get(names.PROTECTED))
    peers = str(labels.get(names.PEERS, "")).split(" ")
    if names.UNSEEN in labels:
        seen = replace(_with_peer(base, peers[0]), unseen=labels[names.UNSEEN], path=labels.get(names.PROGRAM))
        return [Recorded(seen, outside, _number(labels.get(names.COUNTED)) or 1)]
    paths, hosts = ([n for n in scope["touched"].get(which, ()) if not is_mark(n)] for which in ("paths", "hosts"))
    found = [replace(base, path=path) for path in paths]
    found += [_with_peer(replace(base, host=h), peers[n] if n < len(peers) else "") for n, h in enumerate(hosts)]
    offsets = [_number(text) or 0 for text in str(labels.get(names.AFTER_MS, "")).split(" ")] + [0] * len(found)
    return [Recorded(replace(seen, at_ms=at_ms + after), outside) for seen, after in zip(found, offsets, strict=False)]


def _with_peer(seen: Observation, peer: str) -> Observation:
    if peer.count(",") != 2:
        return seen
    host, address, port = peer.split(",")
    return replace(seen, host=host or None, address=address or None, port=_number(port))


def _number(value: object) -> int | None:
    text = str(value)
    return int(text) if text.isdecimal() and len(text) < 17 else None
