"""A folder's sessions as rows, and the filters over them."""

from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from recorderd.audit.collection.totals import BriefVerdict
from recorderd.audit.collection.verifier import RecordCheck
from recorderd.audit.verify.observed import recorded_in
from recorderd.audit.verify.summary import label_text
from recorderd.audit.verify.timeline import Step
from recorderd_format import names
from recorderd_format.globs import Globs
from recorderd_format.lines import format_time
from recorderd_format.spans import Span

_COVERS = (("files", "paths"), ("connections", "hosts"))


class SessionFilter:
    """A session must have every label, and one call or observation that fits all of tool, host, path and `outside`."""

    def __init__(
        self,
        span: Span = (None, None),
        *,
        labels: Sequence[str] = (),
        tools: Sequence[str] = (),
        hosts: Sequence[str] = (),
        paths: Sequence[str] = (),
        outside: bool = False,
    ) -> None:
        self._since, self._until = span
        self._labels = [label.partition("=") for label in labels]
        self._outside = outside
        self._tools = Globs([tool.lower() for tool in tools], "\0") if tools else None
        # A bare file name, or a folder, is found wherever it stands.
        anywhere = [path.rstrip("/") if "/" in path.rstrip("/") else f"**/{path.rstrip('/')}" for path in paths]
        wanted = {
            "paths": ([*anywhere, *(f"{path}/**" for path in anywhere)], "/"),
            "hosts": ([*map(str.lower, hosts)], "."),
        }
        self._touched = {kind: Globs(*patterns) for kind, patterns in wanted.items() if patterns[0]}
        self.of_calls = bool(outside or tools or self._touched)

    def fits_call(self, step: Step) -> bool:
        touched = step.touched or {}
        return (
            step.is_tool
            and (not self._outside or step.outside is not None)
            and (not self._tools or self._tools.match(step.tool.lower()))
            and all(any(map(globs.match, touched.get(kind, ()))) for kind, globs in self._touched.items())
        )

    def fits_observations(self, line: Step) -> bool:
        """Of a boundary record's line. A connection is found by its name and by its address."""
        if names.PEERS in (line.labels or ()):
            hosts = [
                name for one in recorded_in(line) for name in (one.observation.host, one.observation.address) if name
            ]
            line = replace(line, touched={**(line.touched or {}), "hosts": hosts})
        return self.fits_call(line)

    def fits_session(self, first_ms: int, last_ms: int, labels: dict[str, Any]) -> bool:
        return (
            (self._since is None or last_ms >= self._since)
            and (self._until is None or first_ms <= self._until)
            and all(
                name in labels and (not sign or label_text(labels[name]) == value) for name, sign, value in self._labels
            )
        )

    def row(self, check: RecordCheck) -> tuple[BriefVerdict, dict[str, Any] | None, str | None]:
        """The record's brief verdict, its row if it fits, and else why it might have fitted unseen."""
        fitting = not self.of_calls

        def look(step: Step) -> None:
            nonlocal fitting
            fitting = fitting or self.fits_call(step)

        def look_at_observed(line: Step) -> None:
            nonlocal fitting
            fitting = fitting or self.fits_observations(line)

        verdict = check(on_step=look, on_observed=look_at_observed) if self.of_calls else check()
        summary, covered = verdict.summary, verdict.witnesses.lines_covered
        first_ms, last_ms = summary.started_ms or 0, summary.last.at_ms if summary.last else 0
        row = {
            "file": verdict.file,
            "session": summary.session or None,
            "started": summary.last and format_time(first_ms),
            "ended": summary.last and format_time(last_ms),
            "labels": summary.own_labels,
            "calls": verdict.calls[0],
            "outside": verdict.calls[1] + verdict.observed_outside if summary.admission else None,
            "observations": verdict.boundary.count if verdict.boundary else None,
            "observations_outside": verdict.observed_outside if verdict.boundary else None,
            "lost": summary.lost,
            "closed": summary.closed,
            "witnessed": "no" if not covered else "yes" if covered == verdict.entries else "partly",
            "intact": verdict.ok,
            "first_failure": verdict.first_failure and verdict.first_failure.as_json(),
        }
        brief = BriefVerdict.of(verdict)
        if brief.annex or not self.fits_session(first_ms, last_ms, summary.labels | summary.own_labels):
            return brief, None, None
        return (brief, row, None) if fitting else (brief, None, self._obstacle(brief.counts))

    def _obstacle(self, counts: dict[str, int]) -> str | None:
        of_scope = self._outside or self._touched
        if of_scope and counts["without_admission"]:
            return "for hosts, paths or calls outside: without an admission, a record names none"
        if counts["lost_events"] or (of_scope and (counts["partial_events"] or counts["outcomes_without_call"])):
            return "in full: events were lost, or recorded only in part"
        unwatched = counts.get("unobserved") or any(
            counts.get(f"{kind}_uncovered") for kind, name in _COVERS if name in self._touched
        )
        return "in full: they were not observed" if of_scope and unwatched else None
