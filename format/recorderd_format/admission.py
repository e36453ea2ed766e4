"""An admission policy: what a session may touch, signed before it starts."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self, get_args

from recorderd_format import boundary, limits, names
from recorderd_format.boundary import Judge
from recorderd_format.canonical import canonical, code_units, parse
from recorderd_format.errors import BadData
from recorderd_format.exclusions import Exclusions
from recorderd_format.native import quote, sha256
from recorderd_format.observations import COVERAGE, Surroundings, Unseen
from recorderd_format.scope import Scope

Labels = dict[str, str | int | float | bool]

LISTS = ("tools", "paths", "hosts", "datasets")
_FIELDS = ("purpose", *LISTS, "labels", "boundary")
_RESERVED = {
    "paths": (names.PARTIAL_PATH, names.EXCLUDED_PATH, names.EXCLUDED_TOOL),
    **dict.fromkeys(("hosts", "datasets"), (names.MALFORMED_NAME, names.EXCLUDED_NAME)),
}
_RESERVED_AT_BOUNDARY = (names.PROTECTED_PATH, *(names.UNSEEN_PATH + why for why in get_args(Unseen)))

# Patterns that are surely slips, since no touched identifier is spelt that way.
_SLIPS = {
    "paths": [
        (r"^~(/|$)", "write the home folder as an absolute path"),
        (r"(^|/)\.\.(/|$)", "a path outside the project is written as an absolute path"),
        (r"^\./|/\.(/|$)|//", 'leave out "./" and doubled slashes'),
        (r"[^*]/$", 'write "**" after the slash for all that the folder holds'),
        (r"\\\*", 'folders are separated by "/"'),
    ],
    "hosts": [
        (r"[/@, ]", "write one host name alone, without scheme, user or path"),
        (r"^[^\[]*:|\]:", "leave out the port, and put an IPv6 address in brackets"),
        (r"[^\x00-\x7f]", 'write an international name in its "xn--" form'),
        (r"^\.|\.$", 'leave out the dot at either end; "**.example.com" is a domain and all below it'),
    ],
}


def read_policy(data: bytes) -> dict[str, Any]:
    """Any implementation's policy file, checked only as far as `scope_lists` needs."""
    if len(data) > limits.POLICY_BYTES:
        raise BadData(f"a policy is at most {limits.POLICY_BYTES:,} bytes")
    policy = parse(data)
    if not isinstance(policy, dict):
        raise BadData('a policy is a JSON object, such as {"tools": ["Read"], "paths": ["**"], "hosts": []}')
    for name in LISTS:
        _check_list(name, policy.get(name, []))
    section = policy.get("boundary", {})
    if not isinstance(section, dict):
        raise BadData('"boundary" must be an object, such as {"read": ["/usr/**"], "write": ["/tmp/**"], "hosts": []}')
    for name in boundary.FIELDS:
        _check_list(f"boundary.{name}", section.get(name, []))
    return policy


def _check_list(name: str, patterns: object) -> None:
    if not isinstance(patterns, list) or not all(isinstance(pattern, str) for pattern in patterns):
        raise BadData(f'"{name}" must be a list of strings, such as ["*"]')
    if len(patterns) > limits.PATTERNS:
        raise BadData(f'"{name}" has more than {limits.PATTERNS:,} patterns')


def with_section(policy: Mapping[str, Any]) -> dict[str, Any]:
    """A policy that has no `boundary` section gets one that asks for no sensor."""
    return {"boundary": {"kinds": []}, **policy}


def boundary_policy(policy: Mapping[str, Any]) -> dict[str, Any]:
    """The policy of the boundary record that goes with sessions under this one."""
    return boundary.with_runtime_lists(_of_observations(policy), policy.get("boundary", {}))


def _of_observations(policy: Mapping[str, Any]) -> dict[str, Any]:
    return {name: policy[name] for name in policy if name != "datasets"} | {"tools": list(names.BOUNDARY_TOOLS)}


def policy_sha256(policy: Mapping[str, Any]) -> str:
    return sha256(canonical(policy)).hexdigest()


def scope_lists(policy: Mapping[str, Any]) -> dict[str, list[str]]:
    """The `scope` of an `Admission` line. Hosts are sorted first and lower-cased after, as in the reference."""
    lists = {name: sorted(policy.get(name, []), key=code_units) for name in LISTS}
    lists["hosts"] = [host.lower() for host in lists["hosts"]]
    if "datasets" not in policy:
        del lists["datasets"]
    return lists


def checked_labels(labels: object) -> Labels:
    if not isinstance(labels, dict) or len(labels) > limits.LABELS:
        raise BadData(f'"labels" must be an object of at most {limits.LABELS} entries')
    for name, value in labels.items():
        if name.lower().startswith(names.OWN_PREFIX):
            raise BadData(f'the label {quote(name)} is reserved: choose a name without "{names.OWN_PREFIX}"')
        if not isinstance(value, str | int | float) or (isinstance(value, float) and not math.isfinite(value)):
            raise BadData(f"the label {quote(name)} must be a string, a number, true or false")
        if max(len(name), len(str(value))) > limits.NAME_CHARS:
            raise BadData(f"the label {quote(name[:40])} is longer than {limits.NAME_CHARS} characters")
    return labels


@dataclass(frozen=True)
class Admission:
    policy: dict[str, Any]
    sha256: str
    lists: dict[str, list[str]]
    labels: Labels
    scope: Scope
    exclusions: Exclusions | None
    boundary: dict[str, list[str]] | None

    @classmethod
    def parse(cls, data: bytes) -> Self:
        """A policy to record under. Whatever looks like a slip raises `BadData`, with the way to mend it."""
        policy = read_policy(data)
        _check_fields(policy, _FIELDS)
        if not isinstance(policy.get("purpose", ""), str):
            raise BadData('"purpose" must be a string')
        for name in LISTS:
            for pattern in policy.get(name, []):
                _check_pattern(name, name, pattern)
        _check_boundary(policy.get("boundary", {}))
        admission = cls.of(policy)
        widest = Scope(boundary.with_runtime_lists(scope_lists(policy), admission.boundary or {}))
        for name, entries in [*_RESERVED.items(), ("paths", _RESERVED_AT_BOUNDARY if admission.boundary else ())]:
            if any(widest.admits(name, entry) for entry in entries):
                raise BadData(f'a pattern in "{name}" would hide a call that was recorded in part; use "**" in it')
        return admission

    @classmethod
    def of(cls, policy: dict[str, Any]) -> Self:
        """Of a policy that was accepted once, perhaps by a version that knew fewer slips."""
        lists = scope_lists(policy)
        labels = checked_labels(policy.get("labels", {}))
        section = boundary.section_of(policy)
        return cls(policy, policy_sha256(policy), lists, labels, Scope(lists), Exclusions.of(lists), section)

    def judge(self, surroundings: Surroundings) -> Judge:
        """Of observations, under a policy that has the `boundary` section."""
        assert self.boundary
        return Judge(scope_lists(_of_observations(self.policy)), self.boundary, surroundings)


def observed_under(admission: Admission | None) -> Admission:
    """What a boundary record judges by. A gateway has one without the section, and even without a policy."""
    if admission and admission.boundary:
        return admission
    return Admission.of(with_section(admission.policy if admission else {"hosts": ["**"]}))


def _check_boundary(section: dict[str, Any]) -> None:
    _check_fields(section, boundary.FIELDS, ' in "boundary"')
    for name, kind in (boundary.PATTERN_LISTS | boundary.RUNTIME_LISTS).items():
        for pattern in section.get(name, []):
            _check_pattern(f"boundary.{name}", kind, pattern)
    for name, kind in boundary.RUNTIME_LISTS.items():
        if excluding := [pattern for pattern in section.get(name, []) if pattern.startswith("!")]:
            raise BadData(f'"boundary.{name}" takes no exclusion; put {quote(excluding[0][:80])} in "{kind}"')
    for pattern in section.get("unreadable", []):
        if "/" not in pattern:
            raise BadData(f'{quote(pattern[:80])} in "boundary.unreadable" must be a path, such as /usr/bin/ssh-agent')
    kinds = section.get("kinds", COVERAGE)
    if not kinds or not set(kinds) <= set(COVERAGE):
        raise BadData(f'"boundary.kinds" must list one or more of {", ".join(COVERAGE)}')


def _check_fields(given: dict[str, Any], fields: tuple[str, ...], where: str = "") -> None:
    for name in given:
        if name not in fields:
            from difflib import get_close_matches

            close = get_close_matches(name.strip().lower(), fields, n=1)
            hint = f'did you mean "{close[0]}"?' if close else f"the fields are {', '.join(fields)}"
            raise BadData(f"unknown field {quote(name[:80])}{where}: {hint}")


def _check_pattern(name: str, kind: str, pattern: str) -> None:
    where = f'the pattern {quote(pattern[:80])} in "{name}"'
    pattern = pattern.removeprefix("!")
    if pattern.startswith("!"):
        raise BadData(f'{where} has a second "!": nothing takes an exclusion back')
    if not pattern or pattern != pattern.strip():
        raise BadData(f"{where} is empty or has space at an end")
    if len(pattern) > limits.PATH_CHARS:
        raise BadData(f"{where} is longer than {limits.PATH_CHARS:,} characters")
    for slip, advice in _SLIPS.get(kind, ()):
        if re.search(slip, pattern):
            raise BadData(f"{where} would never match: {advice}")
