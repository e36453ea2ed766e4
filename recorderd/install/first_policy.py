"""Write a first policy, and try one on a record."""

import json
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from recorderd.audit import check_record
from recorderd.audit.verify.reading import first_line
from recorderd.audit.verify.related_files import identity
from recorderd.audit.verify.summary import CappedList
from recorderd.audit.verify.timeline import Step
from recorderd.datadir.layout import DataFolder
from recorderd.datadir.record_names import is_boundary
from recorderd.install import everyday_paths, machine_section
from recorderd.install.learning import ObservedNames, Rejudged
from recorderd_format import names
from recorderd_format.admission import LISTS, Admission
from recorderd_format.errors import BadData
from recorderd_format.exclusions import excluded_name
from recorderd_format.observations import Surroundings
from recorderd_format.scope import is_outside

_PURPOSE = "Say here what the agent is there to do."
_RESERVED = (names.PARTIAL_PATH, names.MALFORMED_NAME)


@dataclass
class CallCounts:
    count: int = 0
    unscoped: int = 0  # recorded without an admission, so that only their tools are known
    outside: CappedList[dict[str, Any]] = field(default_factory=CappedList)
    section: dict[str, list[str]] | None = None  # under which the record's run was observed, if it was
    left_out: int = 0  # observations outside that no policy can admit


def starter(
    record: str | os.PathLike[str] | None = None, *, boundary: bool = False, data_dir: os.PathLike[str] | None = None
) -> tuple[bytes, CallCounts]:
    """Any tool, the project and what any day's work needs; or the project and just what a record's calls used.

    With `boundary` it asks for the observer. So does one from an observed record, which also admits what was seen.
    """
    seen: dict[str, set[str]] = {"tools": set(), "paths": {"**"}, "hosts": set()}
    if not record:
        seen = {"tools": {"*"}, "paths": {"**", *everyday_paths.paths()}, "hosts": set(everyday_paths.HOSTS)}

    def admit(call: Step) -> None:
        seen["tools"].add(_literal(call.tool))
        for kind, entries in _named(call).items():
            wanted = [name for name in entries if name not in _RESERVED and (kind != "paths" or name.startswith("/"))]
            seen.setdefault(kind, set()).update(map(_literal, wanted))

    observed = ObservedNames()
    calls = _each_call(record, admit, observed.add, CallCounts()) if record else CallCounts()
    observed.leave_to_runtime(calls.section or {})
    calls.left_out, crowded = observed.left_out, observed.crowded_folders()
    seen["hosts"].update(map(_literal, observed.hosts))
    seen["paths"].update(_literal(path) for path in observed.paths if os.path.dirname(path) not in crowded)
    seen["paths"].update(f"{_literal(folder)}/*" for folder in crowded)
    seen["paths"].update(f"{_literal(folder)}/**" for folder in observed.temporary)
    section = calls.section
    if boundary:
        section = machine_section.section(DataFolder(data_dir))
        seen["paths"] |= machine_section.bytecode_folders(section["read"]) | machine_section.url_handler()
        seen["paths"] |= machine_section.editors_state() | machine_section.repository()
    policy: dict[str, Any] = {"purpose": _PURPOSE, **{kind: sorted(seen[kind]) for kind in LISTS if kind in seen}}
    policy |= {"boundary": section} if section else {}
    text = (json.dumps(policy, indent=2, ensure_ascii=False) + "\n").encode(errors="backslashreplace")
    Admission.parse(text)  # a record may name more than a policy can hold
    return text, calls


def _literal(name: str) -> str:
    """Globs have no escape, and a name of the agent's must not widen the policy. `?` is the narrowest wildcard."""
    name = name.replace("*", "?")
    name = "?" + name[1:] if name.startswith("!") else name
    return name[:-1] + "?" if name[-1:].isspace() else name


def would_flag(admission: Admission, record: str | os.PathLike[str]) -> tuple[CallCounts, Rejudged]:
    labels = first_line(os.fspath(record)).get("labels")
    root = str(labels.get(names.ROOT, "")) if isinstance(labels, dict) else None
    calls = CallCounts()

    def judge(call: Step) -> None:
        touched = _named(call)
        if admission.exclusions:
            touched = admission.exclusions.marked(call.tool, touched, root)
        if is_outside(outside := admission.scope.outside(call.tool, touched)):
            calls.outside.add({"seq": call.seq, "tool": call.tool, "outside": outside})

    observations = Rejudged(admission.judge(Surroundings(root=root or None)) if admission.boundary else None)
    return _each_call(record, judge, observations.add, calls), observations


def _named(call: Step) -> dict[str, list[str]]:
    """What a call touched, less the marks of the exclusions under which it was recorded."""
    return {
        kind: [name for name in entries if name != names.EXCLUDED_TOOL and excluded_name(name) is None]
        for kind, entries in (call.touched or {}).items()
    }


def _each_call(
    record: str | os.PathLike[str], take: Callable[[Step], None], observe: Callable[[Step], None], calls: CallCounts
) -> CallCounts:
    of_observations = os.path.isfile(record) and is_boundary(*identity(first_line(record)))

    def on_step(step: Step) -> None:
        if step.is_call and not of_observations:
            calls.count += 1
            calls.unscoped += step.touched is None
            take(step)

    verdict = check_record(record, on_step=on_step, on_observed=observe)
    calls.section = verdict.boundary.section if verdict.boundary else None
    if failure := verdict.first_failure:
        raise BadData(f"{os.fspath(record)} fails the check at {failure.gate}; `recorderd verify` says more")
    return calls
