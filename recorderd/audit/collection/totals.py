"""Adds up many verdicts, and finds the records that are missing or that contradict each other."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from recorderd.audit.collection.discovery import owner_of
from recorderd.audit.verify.demands import Demands
from recorderd.audit.verify.failure import Failure, FailureKind
from recorderd.audit.verify.reading import first_line, read_lines
from recorderd.audit.verify.storage import FOLDERS, Storage
from recorderd.audit.verify.verdict import Verdict
from recorderd.datadir.layout import is_record
from recorderd_format import names
from recorderd_format.errors import RecorderdError
from recorderd_format.lines import session_fp
from recorderd_format.spans import Span


class BriefVerdict(NamedTuple):
    """As much of a verdict as a folder's totals need."""

    file: str
    exit_code: int
    kind: FailureKind | None
    failures: list[Failure]
    counts: dict[str, int]
    warnings: list[str]
    identity: tuple[str | None, str]  # the key and the session
    head: str | None
    follows: tuple[str, int, str] | None

    @classmethod
    def of(cls, verdict: Verdict) -> "BriefVerdict":
        summary = verdict.summary
        counts = {
            "lines": verdict.entries,
            "calls": summary.asked,
            "calls_outside": summary.outside.count,
            **summary.anomalies(),
            "outcomes_without_call": summary.without_call.count,
            "inputs_changed": summary.input_changed.count,
            "nothing_sent": summary.nothing_sent,
            "without_admission": not summary.admission,
            "with_statements": bool(verdict.witnesses.counted),
            "not_remembered": not verdict.remembered,
            "excused_by_outage": bool(verdict.witnesses.excused or verdict.timestamps.excused),
            "not_closed": not summary.closed,
            "not_witnessed": verdict.witnesses.lines_covered < verdict.entries,
            "keys_in_reach": summary.labels.get(names.MODE) != names.MODE_SERVICE,
        }
        counts = {name: int(count) for name, count in counts.items()}
        found = verdict.exit_code, verdict.kind, verdict.failures, counts, verdict.warnings
        head = summary.last.hash if summary.last else None
        return cls(verdict.file, *found, (summary.public_key, summary.session), head, summary.follows)


@dataclass
class Totals:
    storage: Storage = FOLDERS
    records: int = 0
    kinds: Counter[FailureKind] = field(default_factory=Counter)
    failed: list[tuple[str, FailureKind, list[Failure]]] = field(default_factory=list)  # each record's file first
    with_outside: int = 0
    counts: Counter[str] = field(default_factory=Counter)
    missing: list[dict[str, Any]] = field(default_factory=list)
    unanswered: list[str] = field(default_factory=list)  # why a witness's sessions could not be listed
    forks: list[tuple[str, str]] = field(default_factory=list)  # two files that tell one session differently
    warnings: dict[str, None] = field(default_factory=dict)
    _longest: dict[object, tuple[int, str, str | None]] = field(default_factory=dict)
    # By folder and session: the file unless it failed, and what successors say of it (their file, a count, a head)
    _sessions: dict[tuple[str, str], str | None] = field(default_factory=dict)
    _awaited: dict[tuple[str, str], list[tuple[str, int, str]]] = field(default_factory=dict)

    def add(self, brief: BriefVerdict) -> None:
        self.records += 1
        self.with_outside += brief.exit_code == 3
        self.counts.update(brief.counts)
        self.warnings |= dict.fromkeys(brief.warnings)
        if brief.kind:
            self.kinds[brief.kind] += 1
            self.failed.append((brief.file, brief.kind, brief.failures))
        comparable = not brief.kind and self.storage.size(brief.file) is not None
        if comparable:
            self._compare(brief)
        self._link(brief, comparable)

    def _link(self, brief: BriefVerdict, comparable: bool) -> None:
        """A successor names the head of the record that it follows, which shows offline if that was cut short."""
        folder = os.path.dirname(brief.file)
        places = [(folder, brief.identity[1])]
        self._sessions[places[0]] = brief.file if comparable else None
        if comparable and brief.follows:
            session, count, head = brief.follows
            places.append((folder, session))
            self._awaited.setdefault(places[1], []).append((brief.file, count, head))
        for place in filter(self._sessions.__contains__, places):
            for successor, count, head in self._awaited.pop(place, ()):
                if (earlier := self._sessions[place]) and count and self._head_at(earlier, count) != head:
                    self.forks.append((earlier, successor))

    @property
    def absent_predecessors(self) -> int:
        return len(self._awaited)

    def _compare(self, brief: BriefVerdict) -> None:
        """Of two copies of one record, the shorter must be the start of the longer."""
        copy = brief.counts["lines"], brief.file, brief.head
        if (other := self._longest.setdefault(brief.identity, copy)) is not copy:
            (lines, shorter, head), longer = sorted((other, copy))
            self._longest[brief.identity] = longer
            if self._head_at(longer[1], lines) != head:
                self.forks.append((shorter, longer[1]))

    @property
    def intact(self) -> int:
        return self.records - self.kinds.total()

    @property
    def exit_code(self) -> int:
        return 1 if self.kinds or self.forks or self.missing or self.unanswered else 3 if self.with_outside else 0

    def as_json(self) -> dict[str, Any]:
        totals = {
            "records": self.records,
            "intact": self.intact,
            "with_calls_outside": self.with_outside,
            "contradictions": self.kinds[FailureKind.CONTRADICTION] + len(self.forks),
            "gaps": self.kinds[FailureKind.GAP],
            "clock_faults": self.kinds[FailureKind.CLOCK],
            "unreadable": self.kinds[FailureKind.UNREADABLE],
            "unsupported": self.kinds[FailureKind.UNSUPPORTED],
            "missing": len(self.missing),
            **self.counts,
        }
        found = {"totals": totals, "missing": self.missing, "forks": self.forks, "unanswered": self.unanswered}
        return {"ok": self.exit_code != 1, "exit_code": self.exit_code, **found}

    def look_for_missing(self, folders: Sequence[str], others: Sequence[str], demands: Demands, span: Span) -> None:
        """Sessions that a witness saw, and companions without their record. `others` are records known to be there."""

        def present() -> set[tuple[str, str]]:
            paths = {*others, *(path for folder in folders for path in self.storage.files(folder) if is_record(path))}
            firsts = [line for path in paths if "public_key" in (line := first_line(path, self.storage))]
            return {(str(line["public_key"]), session_fp(str(line.get("session")))) for line in firsts}

        seen: dict[tuple[str, str], dict[str, Any]] = {}
        if folders and demands.ask_witness:
            from recorderd.audit.verify.witness_query import list_sessions

            keys = [pin.public_key for pin in demands.keys] or sorted({key for key, _ in present()})
            if not keys:
                self.unanswered.append("there is no key to ask a witness about: give --key")
            for url in demands.ask_witness:
                try:
                    for key, listed in list_sessions(url, keys, demands, span).items():
                        seen |= {(key, s.session_fp): {"recorder_key": key, **s.fields()} for s in listed}
                except RecorderdError as error:
                    self.unanswered.append(str(error))
            held = present()  # only now, since a live folder gets a record before the witness hears of it
            self.missing += [session for name, session in seen.items() if name not in held]
        self.missing += [{"file": record} for record in self._orphans(folders, {fp for _, fp in seen})]

    def _head_at(self, record: str, count: int) -> object:
        lines = enumerate(read_lines(record, self.storage), 1)
        return next((line.get("hash") for number, line in lines if number == count), None)

    def _orphans(self, folders: Sequence[str], reported: set[str]) -> Iterator[str]:
        files = dict.fromkeys(path for folder in folders for path in self.storage.files(folder))
        orphans: dict[str, bool] = {}
        for path in files:
            if (record := owner_of(path)) and record not in files:
                session = str(first_line(path, self.storage).get("session_fp"))
                orphans[record] = orphans.get(record) or session in reported
        return (record for record, known in orphans.items() if not known)
