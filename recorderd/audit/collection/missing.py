"""Finds what folders lack: sessions that a witness saw, and records whose companions are there."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from recorderd.audit.collection.rotations import rotations_in
from recorderd.audit.collection.survey import Survey, owner_of
from recorderd.audit.verify.demands import Demands
from recorderd.audit.verify.reading import first_line
from recorderd_format.lines import session_fp
from recorderd_format.spans import Span


@dataclass
class Completeness:
    missing: list[dict[str, Any]] = field(default_factory=list)
    unanswered: list[str] = field(default_factory=list)  # why a witness's sessions could not be listed
    successors: list[str] = field(default_factory=list)  # the keys that were asked about besides the pinned ones
    # By witness: how many sessions it saw under yet other keys, or None if it keeps no successions and cannot say
    under_other_keys: dict[str, int | None] = field(default_factory=dict)


def look_for_missing(survey: Survey, demands: Demands, span: Span) -> Completeness:
    found, seen = Completeness(), {}
    if survey.folders and demands.ask_witness:
        from recorderd.audit.verify.witness_query import list_sessions

        held = _sessions_in(survey)
        keys = [pin.public_key for pin in demands.keys] or sorted({key for key, _ in held})
        if not keys:
            found.unanswered.append("there is no key to ask a witness about: give --key")
        listings = list_sessions(keys, _successors_in(survey), demands, span)
        found.unanswered += listings.unanswered
        found.successors, found.under_other_keys, seen = listings.successors, listings.under_other_keys, listings.seen
        if not held.issuperset(seen):  # again, since a live folder gets a record before the witness hears of it
            held |= _sessions_in(Survey(survey.folders, survey.storage))
        lacking = sorted(seen.keys() - held, key=lambda name: (name[0], seen[name].first_ms, name[1]))
        found.missing = [{"recorder_key": key, **seen[key, session].fields()} for key, session in lacking]
    found.missing += [{"file": record} for record in _orphans(survey, {session for _, session in seen})]
    return found


def _sessions_in(survey: Survey) -> set[tuple[str, str]]:
    firsts = (first_line(path, survey.storage) for path in survey.records if survey.storage.size(path))
    return {(str(line["public_key"]), session_fp(str(line.get("session")))) for line in firsts if "public_key" in line}


def _successors_in(survey: Survey) -> dict[str, list[str]]:
    """By old key. The files came with the records, which does no harm, as they can only add to what is demanded."""
    found = defaultdict(list)
    for old, new in rotations_in(survey.key_files, survey.storage):
        found[old].append(new)
    return found


def _orphans(survey: Survey, reported: set[str]) -> Iterator[str]:
    orphans = dict[str, bool]()
    for path in survey.orphans:
        if record := owner_of(path):
            session = str(first_line(path, survey.storage).get("session_fp"))
            orphans[record] = orphans.get(record) or session in reported
    return (record for record, known in sorted(orphans.items()) if not known)
