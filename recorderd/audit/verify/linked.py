"""Checks a record together with the boundary record of its run or sandbox."""

import os
from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice, pairwise
from pathlib import Path

from recorderd.audit.verify import boundary_gate
from recorderd.audit.verify.cross_check import CrossCheck
from recorderd.audit.verify.demands import Demands
from recorderd.audit.verify.failure import Failure, Gate
from recorderd.audit.verify.observed import Observed
from recorderd.audit.verify.reading import BLOCK_BYTES, first_line, read_lines
from recorderd.audit.verify.related_files import beside, generations, identity
from recorderd.audit.verify.storage import FOLDERS, Storage
from recorderd.audit.verify.timeline import Step
from recorderd.audit.verify.usage import Usage
from recorderd.audit.verify.verdict import Verdict
from recorderd.audit.verify.verifier import unreadable, verify_record
from recorderd.datadir.record_names import boundary_id, is_boundary
from recorderd_format import limits, names

OnStep = Callable[[Step], None]


@dataclass
class _Boundary:
    observed: Observed
    parts: dict[str, Verdict] = field(default_factory=dict)  # by the session that each should have
    failures: list[Failure] = field(default_factory=list)  # that no part shows by itself
    failed_sessions: dict[str, Failure] = field(default_factory=dict)  # of those that the gateway's calls were held to
    usage: dict[str, Usage] = field(default_factory=dict)  # by session


class LinkedVerifier:
    """Remembers long boundary records, so that a folder's sessions share one check of theirs."""

    def __init__(self, demands: Demands, storage: Storage = FOLDERS) -> None:
        self._demands, self._storage = demands, storage
        self._long: dict[tuple[tuple[str, int | None], ...], _Boundary] = {}

    def verify(
        self,
        path: str,
        *,
        parallel: bool = True,
        on_step: OnStep | None = None,
        hold: float = limits.TIMELINE_BYTES,
        on_observed: OnStep | None = None,
    ) -> Verdict:
        """As `verify_record`. `on_observed` sees each line of observations in the boundary record."""
        session, labels = identity(first_line(path, self._storage) if self._storage.size(path) else {})
        boundary = None
        if is_boundary(session, labels) and (named := boundary_id(session, labels)):
            boundary = self._boundary(path, session, named, parallel, on_step, on_observed)
        checked: dict[str, Verdict] = {}
        if not (boundary or on_step or on_observed) and (named := boundary_id(session, labels)):
            boundary = self._boundary(path, "", named, parallel, None, None, checked)
        if boundary and session in boundary.parts:
            verdict = copy(boundary.parts[session])
        elif path in checked:
            verdict = checked[path]
        else:
            verdict = verify_record(path, self._demands, self._storage, parallel=parallel, on_step=on_step, hold=hold)
        summary = verdict.summary
        named = boundary_id(summary.session, summary.labels)
        if boundary and not is_boundary(session, labels):
            if not named or (summary.closed and not boundary.observed.closed):  # the run may have ended meanwhile
                boundary = None
        if named and not boundary:
            boundary = self._boundary(path, "", named, parallel, None, on_observed)
        if boundary:
            verdict.boundary, failures = boundary.observed, self._failures(verdict, boundary)
            summary.usage = boundary.usage.get(summary.session, summary.usage)
        elif boundary_gate.should_be_observed(summary, self._demands):
            verdict.unobserved, failures = True, list(boundary_gate.unobserved(summary, self._demands))
        else:
            return verdict
        if failures:
            verdict.failures = [*verdict.failures, max(failures, key=Failure.severity)]
        elif verdict.unobserved:
            verdict.skipped = {**verdict.skipped, Gate.BOUNDARY: "the session was not observed"}
        return verdict

    def _failures(self, verdict: Verdict, boundary: _Boundary) -> list[Failure]:
        summaries = [part.summary for part in boundary.parts.values()]
        found = [
            Failure(Gate.BOUNDARY, kind, f"the boundary record {part.file} fails {gate}: {why}", advice=advice)
            for part in boundary.parts.values()
            if part.file != verdict.file
            for gate, kind, why, _, advice in part.failures
        ]
        if found:  # what a failed record says of the others is no finding
            return found
        found = [*boundary.failures, *boundary_gate.whole(boundary.observed, summaries, self._demands)]
        found += [
            failure for session, failure in boundary.failed_sessions.items() if session != verdict.summary.session
        ]
        if not verdict.is_boundary and summaries:
            found += boundary_gate.belongs(verdict.summary, boundary.observed, summaries[0])
        elif summaries and verdict.summary.session not in boundary.parts:
            found.append(boundary_gate.gap("a boundary record that this one succeeds is missing"))
        return found if verdict.ok or not verdict.is_boundary else []

    def _boundary(
        self,
        path: str,
        own: str,
        named: str,
        parallel: bool,
        on_step: OnStep | None,
        on_observed: OnStep | None,
        checked: dict[str, Verdict] | None = None,
    ) -> _Boundary:
        """If the session at `path` has to be read too, its verdict is left in `checked`."""
        files = dict(generations(path, own, named, self._storage))
        state = tuple((file, self._storage.size(file)) for file in files.values())
        if state in self._long and not (on_step or on_observed):
            return self._long[state]
        boundary = _Boundary(observed := Observed(named, files=list(files.values())))
        calls = CrossCheck()

        def add(session: str, step: Step) -> None:
            observed.add(session, step)
            calls.add_seen(session, step)
            if on_observed and step.is_call:
                on_observed(step)
            if on_step and session == own:
                on_step(step)

        for session, file in files.items():
            demands = self._demands if session == own else _beside(self._demands)
            try:
                part = verify_record(file, demands, self._storage, parallel=parallel, on_step=partial(add, session))
            except PermissionError as error:
                part = unreadable(file, error)
            boundary.parts[session] = part
        _conclude(observed, list(boundary.parts.values()))
        boundary.failures = [*self._misfits(boundary), *self._look_for_sessions(path, observed)]
        read = self._add_sessions(path, boundary, calls, parallel, checked) if calls.relayed else 0
        admission = next((part.summary.admission for part in boundary.parts.values()), None) or {}
        observed.gateway = calls.conclude(observed, admission.get("scope"))
        boundary.usage = {session or named: used for session, used in calls.usage_by_session(observed.sessions).items()}
        if read + sum(size or 0 for _, size in state) >= BLOCK_BYTES:
            self._long[state] = boundary
        return boundary

    def _add_sessions(
        self, path: str, boundary: _Boundary, calls: CrossCheck, parallel: bool, checked: dict[str, Verdict] | None
    ) -> int:
        """Each is checked, or forged lines in one could cover another's calls. Returns their size."""
        nothing, size = Path(os.devnull), 0
        demands = Demands(keys=self._demands.keys, statements=nothing, timestamps=nothing, proofs=nothing)
        for session, file in self._session_files(path, boundary.observed):
            add = partial(calls.add_reported, session)
            try:
                check = partial(verify_record, file, storage=self._storage, parallel=parallel)
                if checked is None or file != path:
                    verdict = check(demands, on_step=add)
                else:
                    verdict = checked[path] = check(self._demands, on_step=add)
                    if verdict.failures:  # perhaps only of what this auditor demands, which is no matter to the others
                        verdict = check(demands)
            except PermissionError as error:
                verdict = unreadable(file, error)
            for gate, kind, why, _, advice in verdict.failures:
                why = f"{file}, which holds reports of the gateway's calls, fails {gate}: {why}"
                boundary.failed_sessions[session] = Failure(Gate.BOUNDARY, kind, why, advice=advice)
            size += self._storage.size(file) or 0
        return size

    def _misfits(self, boundary: _Boundary) -> Iterator[Failure]:
        for session, part in boundary.parts.items():
            if part.summary.session != session or not part.is_boundary:
                yield boundary_gate.contradiction(f"{part.file} holds {part.summary.session}, not the boundary record")
        for earlier, later in pairwise(boundary.parts.values()):
            _, count, head = later.summary.follows or ("", 0, "")
            if count and earlier.ok:
                line = next(islice(read_lines(earlier.file, self._storage), min(count - 1, earlier.entries), None), {})
                if line.get("hash") != head:
                    yield boundary_gate.contradiction(f"{earlier.file} lacks the head that its successor names")

    def _look_for_sessions(self, path: str, observed: Observed) -> Iterator[Failure]:
        for session, file in self._session_files(path, observed):
            observed.sessions[session] = True
            if not (first := first_line(file, self._storage)):
                self._storage.open(file).close()  # a file that cannot be read contradicts nothing
            found, labels = identity(first)
            if found != session or boundary_id(found, labels) != observed.record:
                yield boundary_gate.contradiction(f"{file} is not the session that the boundary record names")

    def _session_files(self, path: str, observed: Observed) -> Iterator[tuple[str, str]]:
        asked = identity(first_line(path, self._storage))[0] if self._storage.size(path) else None
        for session in observed.sessions:
            file = path if session == asked else beside(path, session, self._storage)
            if self._storage.size(file) is not None:
                yield session, file


def _beside(demands: Demands) -> Demands:
    """Statements and tokens that were named for one record are not another's."""
    return replace(demands, statements=None, timestamps=None, proofs=None)


def _conclude(observed: Observed, parts: list[Verdict]) -> None:
    if parts:
        observed.key = parts[0].summary.public_key
        observed.of = "sandbox" if parts[0].summary.labels.get(names.BOUNDARY_OF) == "sandbox" else "run"
        observed.closed = observed.ended_ms is not None and parts[-1].summary.closed
        observed.witnessed = all(part.witnesses.lines_covered == part.entries for part in parts)
        observed.remembered = all(part.remembered for part in parts)
        observed.excused = any(part.witnesses.excused or part.timestamps.excused for part in parts)
