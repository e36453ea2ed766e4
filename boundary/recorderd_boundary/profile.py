"""Puts the observer's filter into a container engine's seccomp profile. What that refuses stays refused."""

import errno
from collections.abc import Iterator
from typing import Any

from recorderd_boundary import syscalls
from recorderd_format.errors import BadData

Rule = dict[str, Any]

WAIT_KILLABLE = "SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV"  # no signal interrupts a call that the observer has taken
_DEFAULT_FLAG = "SECCOMP_FILTER_FLAG_SPEC_ALLOW"  # which runtimes set where a profile has no flags
_NOTIFY = "SCMP_ACT_NOTIFY"
_PASSING = ("SCMP_ACT_ALLOW", "SCMP_ACT_LOG")
_CONDITIONS = ("args", "includes", "excludes")
# A profile goes by names, and 32-bit programs have these besides. The observer records any as a foreign ABI.
_ONLY_32_BIT = ("socketcall", "truncate64", "chown32", "lchown32", "fchown32", "utimensat_time64", "umount")
_WATCHED = (*syscalls.ARCHITECTURES["x86_64"].numbers, *_ONLY_32_BIT)
_ALWAYS_OR_NARROWED = frozenset(_WATCHED) - syscalls.ONLY_WITH_SIZE.keys()
_OURS = (*_WATCHED, *syscalls.ABSENT)


def allows_by_default(profile: dict[str, Any]) -> bool:
    return profile["defaultAction"] in _PASSING


def observed(profile: object, listener_path: str, metadata: str, *, killable: bool = False) -> dict[str, Any]:
    """Each rule is split where it stands, since the first of two for one call counts."""
    if not isinstance(profile, dict) or not isinstance(profile.get("defaultAction"), str):
        raise BadData('it is no seccomp profile: it has no "defaultAction"')
    given = profile.get("syscalls") or []
    if not isinstance(given, list):
        raise BadData('its "syscalls" is no list')
    rules = [_checked(rule) for rule in given]
    actions = {profile["defaultAction"], *(rule["action"] for rule in rules)}
    if profile.get("listenerPath") or _NOTIFY in actions:
        raise BadData("it has a listener already, and the kernel allows one")
    if "SCMP_ACT_TRACE" in actions:
        raise BadData("it has SCMP_ACT_TRACE, by which a tracer could let calls pass unobserved")
    if allows_by_default(profile):
        rules.append({"names": _left_to_default(rules), "action": profile["defaultAction"]})
    merged = [part for rule in rules for part in _split(rule) if part["names"]]
    if killable:
        flags = profile.get("flags", [_DEFAULT_FLAG]) or []
        if not isinstance(flags, list):
            raise BadData('its "flags" is no list')
        profile = profile | {"flags": [*(flag for flag in flags if flag != WAIT_KILLABLE), WAIT_KILLABLE]}
    return profile | {"listenerPath": listener_path, "listenerMetadata": metadata, "syscalls": merged}


def _checked(rule: object) -> Rule:
    """Older profiles have one `name` to a rule."""
    if isinstance(rule, dict) and isinstance(rule.get("action"), str):
        names = rule.get("names") or [rule.get("name")]
        if isinstance(names, list) and all(isinstance(name, str) for name in names):
            return {key: value for key, value in rule.items() if key != "name"} | {"names": names}
    raise BadData('each of its "syscalls" needs "names" and an "action"')


def _left_to_default(rules: list[Rule]) -> list[str]:
    for rule in rules:
        if any(map(rule.get, _CONDITIONS)) and (ours := [name for name in rule["names"] if name in _OURS]):
            raise BadData(f"it allows by default and has a condition on {ours[0]}, whose other uses would go unseen")
    return [name for name in _OURS if not any(name in rule["names"] for rule in rules)]


def _split(rule: Rule) -> Iterator[Rule]:
    if rule["action"] not in _PASSING:
        yield rule
        return
    names = rule["names"]
    narrowed = {} if rule.get("args") else {n: i for n, i in syscalls.ONLY_WITH_ARGUMENT.items() if n in names}
    yield rule | {"names": [name for name in names if name not in _OURS]}
    for name, sizes in syscalls.ONLY_WITH_SIZE.items():
        if name in names:
            yield from _by_size(rule | {"names": [name]}, sizes)
    yield rule | {
        "names": [name for name in names if name in _ALWAYS_OR_NARROWED and name not in narrowed],
        "action": _NOTIFY,
    }
    absent = [name for name in names if name in syscalls.ABSENT]
    yield rule | {"names": absent, "action": "SCMP_ACT_ERRNO", "errnoRet": errno.ENOSYS}
    for name, index in narrowed.items():
        for comparison, action in (("SCMP_CMP_EQ", rule["action"]), ("SCMP_CMP_NE", _NOTIFY)):
            yield rule | {"names": [name], "action": action, "args": [{"index": index, "value": 0, "op": comparison}]}


def _by_size(rule: Rule, sizes: tuple[int, ...]) -> Iterator[Rule]:
    """A rule can compare an argument only once, so the other sizes are named by the lowest bit in which they differ."""
    if rule.get("args"):
        yield rule
        return

    def where(action: str, comparison: str, value: int, **more: int) -> Rule:
        condition = {"index": syscalls.SIZE_ARGUMENT, "value": value, **more, "op": comparison}
        return rule | {"action": action, "args": [condition]}

    yield from (where(_NOTIFY, "SCMP_CMP_EQ", size) for size in sizes)
    bits = max(sizes).bit_length()
    yield where(rule["action"], "SCMP_CMP_GE", 1 << bits)
    for bit in range(bits):
        mask = (2 << bit) - 1
        endings = {size & mask for size in sizes}
        for other in sorted({ending ^ 1 << bit for ending in endings} - endings):
            yield where(rule["action"], "SCMP_CMP_MASKED_EQ", mask, valueTwo=other)
