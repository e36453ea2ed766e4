"""What was observed at the boundary, in sentences. They hold an agent's text unescaped."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from recorderd.audit.collection.placement import Placed
from recorderd.audit.verify.observed import Observed
from recorderd.audit.verify.verdict import Verdict
from recorderd_format import names
from recorderd_format.observations import COVERAGE
from recorderd_format.text import counted, some

UNOBSERVED = (
    "The policy asks for a boundary record, but the session was not observed: it shows only what the agent said."
)
LISTS = {
    "read": "Unrecorded reads",
    "write": "Unrecorded reads and writes",
    "hosts": "Unrecorded hosts",
    "unreadable": "Programs that may be unreadable",
    "runtime_read": "Reads that are inside for the runtime alone",
    "runtime_hosts": "Hosts that are inside for the runtime alone",
}
_WIDTH = 110
_FOLDER = re.compile(r"/(home/|proc/|run/|var/|opt/)?[^/*?]+/(?=.)")
_VERBS = {"read": "read", "write": "wrote", "exec": "started", "connect": "connected to"}
_PROTECTED = {
    "signing key": "a signing key",
    "credentials": "a runtime's credentials",
    "transcripts": "another project's transcripts",
    "process": "another process's memory or environment",
    "hook settings": "hook settings",
}
_UNSEEN = {
    "unreadable": "what an unreadable process did",
    "abi": "system calls of another architecture",
    "proxy": "where a connection through a proxy went",
    "gap": "a time when the sensor or the recorder was away",
    "launcher": "the sandbox, whose program was never seen to start",
    "uncovered": "a kind of access that no sensor covered",
    "unwatched": "a process that reported a session's events while no sensor watched it",
    "quota": "accesses past the quota",
    "malformed": "something that a sensor could not describe",
}


def action(seen: Mapping[str, Any]) -> str:
    """Of an observation as `--json` has it, such as "read /etc/passwd"."""
    name = seen.get("path") or _peer(seen)
    if why := seen.get("unseen"):
        times = f"{seen['times']:,} " if why == "quota" else ""
        return f"not seen: {times}{_UNSEEN.get(why, why)}" + (f" ({name})" if name else "")
    looked_up = "host" in seen and "address" not in seen and "port" not in seen
    if seen["by"] == "provider":
        return f"the provider fetched a page of {name}"
    words = f"{'looked up' if looked_up else _VERBS.get(seen['kind'], seen['kind'])} {name}"
    if protected := seen.get("protected"):
        words += f" ({_PROTECTED.get(protected, protected)})"
    return words if seen["by"] == "tool" else f"{words}, by the {seen['by']}"


def reserved(entry: str) -> str | None:
    """A boundary record's own reserved entry of `touched`, in words."""
    if entry.startswith(names.UNSEEN_PATH):
        return f"not seen: {_UNSEEN.get(why := entry.removeprefix(names.UNSEEN_PATH), why)}"
    if entry.startswith(names.PROTECTED_PATH):
        return f"protected path {entry.removeprefix(names.PROTECTED_PATH)}".rstrip()
    return None


def _peer(seen: Mapping[str, Any]) -> str:
    host, address, port = seen.get("host"), seen.get("address", ""), f":{seen['port']}" if "port" in seen else ""
    return f"{host}{port} at {address}" if host and address else f"{host or address}{port}"


def place(placed: Placed, *, in_timeline: bool = False) -> list[str]:
    """Where it happened. In a session's timeline its place already says under which call."""
    if not (call := placed.call):
        return ["between calls"] if placed.session else []
    during = [] if in_timeline else [f"during {call.tool}, line {call.seq} of {call.session}"]
    return during if placed.named or placed.recorded.observation.unseen else [*during, "not named by the call"]


def outside(observed: Observed) -> Iterator[str]:
    for seen in observed.outside.first:
        yield f"{seen['t'][11:-1]} UTC  {action(seen)}"
    if more := observed.outside.count - len(observed.outside.first):
        yield f"and {more:,} more, which `recorderd show --outside` lists"


def watched(observed: Observed) -> Iterator[str]:
    """Who watched, and how much was seen."""
    if not observed.files:
        return
    counts = f"{counted(observed.count, 'observation')}, {observed.outside_count:,} outside"
    yield f"Boundary record {observed.record}, of a {observed.of}: {counts}"
    for sensor, kinds in observed.sensors.items():
        yield f"Sensor {sensor}: {', '.join(kinds).replace(names.MODELS, 'model calls')}"
    if not observed.sensors:
        yield "No sensor reported"
    if observed.accepted:
        yield f"Unreadable, and accepted by the policy: {', '.join(observed.accepted)}"


def unrecorded(observed: Observed) -> Iterator[str]:
    for name, title in LISTS.items() if observed.has_section else ():
        if (patterns := (observed.section or {}).get(name, [])) or name in ("read", "write", "hosts"):
            line = f"{title}: {', '.join(patterns) or 'none'}"
            yield from [line] if len(line) <= _WIDTH else [f"{title}:", *_by_folder(patterns)]


def unrecorded_counts(observed: Observed) -> Iterator[str]:
    """One line in place of `unrecorded`, whose lists can be longer than a session."""
    if observed.has_section:
        section = observed.section or {}
        paths = sum(not one.startswith("!") for name in ("read", "write") for one in section.get(name, []))
        hosts = sum(not one.startswith("!") for one in section.get("hosts", []))
        yield (
            f"The policy leaves {counted(paths, 'path pattern')} and {counted(hosts, 'host pattern')} unrecorded;"
            " --all shows its lists"
        )


def _by_folder(patterns: Sequence[str]) -> Iterator[str]:
    """All of them, since any may hide something; but a folder that many share is named once."""
    folders = {pattern: found[0] for pattern in patterns if (found := _FOLDER.match(pattern))}
    shared = {folder for folder, count in Counter(folders.values()).items() if count > 2}
    rows: dict[str, list[str]] = {"": []}
    for pattern in patterns:
        folder = folders[pattern] if folders.get(pattern) in shared else ""
        rows.setdefault(folder, []).append(pattern.removeprefix(folder))
    for folder, entries in rows.items():
        line = f"  In {folder}:" if folder else " "
        for number, entry in enumerate(entries, 1):
            if number > 1 and len(line) + len(entry) > _WIDTH:
                yield line
                line = "   " if folder else " "
            line += f" {entry}" + "," * (number < len(entries))
        if entries:
            yield line


def notes(verdict: Verdict) -> Iterator[str]:
    if verdict.unobserved:
        yield UNOBSERVED
    if not (observed := verdict.boundary) or not observed.files:
        return
    if not observed.closed:
        yield f"The boundary record is not closed: its {observed.of} goes on, or its end was cut off."
    others = [session for session in observed.sessions if session != verdict.summary.session]
    if verdict.is_boundary:
        yield f"Its sessions: {some(others, len(others))}." if others else f"No session began in this {observed.of}."
    elif others:
        yield f"The {observed.of} also had {some(others, len(others))}. What was observed counts for each session."
    if observed.unlisted:
        yield f"{counted(observed.unlisted, 'observation')} inside came past the quota, and were only counted."


def not_checked(verdict: Verdict, observed: Observed) -> Iterator[str]:
    if uncovered := [kind for kind in COVERAGE if kind not in observed.covered]:
        kinds = " and ".join(filter(None, [", ".join(uncovered[:-1]), uncovered[-1]]))
        yield f"Which {kinds} were used beyond those that calls name: no sensor covered them."
    if observed.covered:
        yield "What was used within the unrecorded lists of the policy's boundary section."
    if observed.accepted:
        yield f"What {some(observed.accepted, len(observed.accepted))} did: the policy accepts them as unreadable."
    if verdict.is_boundary or not observed.files:
        return
    if verdict.witnesses.counted and not observed.witnessed:
        yield "Whether the boundary record was rewritten: no witness saw all its lines."
    if verdict.remembered and not observed.remembered:
        yield "Whether the boundary record was cut short and closed again: no asked witness remembers its end."
    if observed.excused:
        yield "When, within the accepted outage, some lines of the boundary record were written."
