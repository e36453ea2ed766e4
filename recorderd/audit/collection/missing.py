"""Finds what folders lack: sessions that a witness saw, and records whose companions are there."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

from recorderd.audit.collection.name_list import NameList
from recorderd.audit.collection.rotations import rotations_in
from recorderd.audit.collection.survey import Survey, owner_of
from recorderd.audit.verify.demands import Demands
from recorderd.audit.verify.reading import first_line
from recorderd_format.lines import session_fp
from recorderd_format.spans import Span


class MissingList:
    """A folder may be a small part of what a witness saw, so this does not grow in memory."""

    def __init__(self, entries: Iterable[dict[str, Any]] = ()) -> None:
        self._texts = NameList()
        for entry in entries:
            self._texts.append(json.dumps(entry))

    def __len__(self) -> int:
        return len(self._texts)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return map(json.loads, self._texts)


@dataclass
class Completeness:
    missing: MissingList = field(default_factory=MissingList)
    unanswered: list[str] = field(default_factory=list)  # why a witness's sessions could not be listed
    successors: list[str] = field(default_factory=list)  # the keys that were asked about besides the pinned ones
    # By witness: how many sessions it saw under yet other keys, or None if it keeps no successions and cannot say
    under_other_keys: dict[str, int | None] = field(default_factory=dict)


def look_for_missing(survey: Survey, demands: Demands, span: Span) -> Completeness:
    if not (survey.folders and demands.ask_witness):
        return Completeness(MissingList(_orphans(survey, lambda _: False)))
    from recorderd.audit.verify.witness_query import list_sessions
    from recorderd.audit.verify.witnessed_sessions import WitnessedSessions

    with closing(WitnessedSessions()) as seen:
        seen.hold(_sessions_in(survey))
        keys = [pin.public_key for pin in demands.keys] or seen.held_keys()
        unanswered = [] if keys else ["there is no key to ask a witness about: give --key"]
        listings = list_sessions(keys, _successors_in(survey), demands, span, seen)
        if seen.any_lacking():  # again, since a live folder gets a record before the witness hears of it
            seen.hold(_sessions_in(Survey(survey.folders, survey.storage)))
        lacking = ({"recorder_key": key, **session.fields()} for key, session in seen.lacking())
        missing = MissingList(chain(lacking, _orphans(survey, seen.is_listed)))
    return Completeness(missing, unanswered + listings.unanswered, listings.successors, listings.under_other_keys)


def _sessions_in(survey: Survey) -> Iterator[tuple[str, str]]:
    firsts = (first_line(path, survey.storage) for path in survey.records if survey.storage.size(path))
    return ((str(line["public_key"]), session_fp(str(line.get("session")))) for line in firsts if "public_key" in line)


def _successors_in(survey: Survey) -> dict[str, list[str]]:
    """By old key. The files came with the records, which does no harm, as they can only add to what is demanded."""
    found = defaultdict(list)
    for old, new in rotations_in(survey.key_files, survey.storage):
        found[old].append(new)
    return found


def _orphans(survey: Survey, is_reported: Callable[[str], bool]) -> Iterator[dict[str, Any]]:
    orphans = dict[str, bool]()
    for path in survey.orphans:
        if record := owner_of(path):
            session = str(first_line(path, survey.storage).get("session_fp"))
            orphans[record] = orphans.get(record) or is_reported(session)
    return ({"file": record} for record, known in sorted(orphans.items()) if not known)
