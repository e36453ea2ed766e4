"""What the report, and the console's page of evidence, say of one record."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from recorderd.audit.collection.placement import Placement
from recorderd.audit.disclosure.values import ShownValue
from recorderd.audit.render import boundary_sentences, sentences
from recorderd.audit.render.observed_rows import ObservedRows
from recorderd.audit.render.timeline_chart import TimelineChart
from recorderd.audit.render.touched_names import TouchedNames
from recorderd.audit.verify.timeline import Step
from recorderd.audit.verify.verdict import Verdict
from recorderd_format.lines import format_time

Fork = tuple[tuple[str, str], int | None]  # an item of `Totals.forks`


class RecordSection:
    """Goes through the steps once, and keeps none."""

    def __init__(
        self,
        verdict: Verdict,
        steps: Iterable[Step],
        count: int,
        values: dict[int, list[ShownValue]],
        placement: Placement | None = None,
    ) -> None:
        self.verdict = verdict
        self.summary = verdict.summary
        self.observed = ObservedRows(verdict)
        self.chart = TimelineChart(verdict, count)
        self.tools: Counter[str] = Counter()
        self.forks: list[Fork] = []  # with other records
        self._values = values
        touched, step = TouchedNames(), None
        for place, step in enumerate(steps):
            self.chart.add(place, step, outside_during=bool(placement and self.observed.add(placement, step)))
            if step.is_tool:
                self.tools[sentences.title(step)] += 1
            if step.is_call:
                touched.add(step)
        if placement and step:
            self.observed.finish(placement, step)
        self.touched = touched.finish((self.summary.admission or {}).get("scope"))

    @property
    def failed(self) -> bool:
        return not self.verdict.ok or bool(self.forks)

    @property
    def failing_line(self) -> int | None:
        lines = [failure.line for failure in self.verdict.failures[:1]] + [line for _, line in self.forks]
        return next((line for line in lines if line is not None), None)

    @property
    def state(self) -> tuple[str, str]:
        """Its tone, and a word or two."""
        if self.failed:
            return "bad", "contradicted" if self.verdict.ok else "FAILED"
        lacks = ["outside"] * bool(self.verdict.exit_code) + sentences.shortcomings(self.verdict)
        return ("warn", ", ".join(lacks)) if lacks else ("good", "intact")

    def rank(self) -> tuple[bool, bool, bool]:
        """The worst come first."""
        return not self.failed, not self.verdict.exit_code, self.state[0] == "good"

    def rows(self, steps: Iterable[Step]) -> Iterator[tuple[Any, ...]]:
        failed_at, failed = self.failing_line, self.failed
        for step in steps:
            if self.verdict.is_boundary and step.is_call:
                yield from self._observed_rows(step)
                continue
            marks, took = sentences.marks(step), step.took_ms if step.is_tool else None
            result = step.result if step.is_tool else ""
            fails = failed_at is not None and any(line.seq == failed_at for line in step.lines())
            yield (
                "broken" if fails else "outside" if step.outside else "",
                f"{step.seq}, {step.outcome.seq}" if step.outcome else step.seq,
                format_time(step.at_ms)[11:19],
                sentences.title(step),
                step.agent and (step.agent[1] or step.agent[0] or "unnamed"),
                result,
                "" if took is None else sentences.duration(took),
                sentences.outside_words(step.outside) if step.outside else (),
                ", ".join(sentences.inside_names(step)),
                ["the check fails here", *marks] if fails else marks,
                [value.unproven() if failed else value for value in self._values.get(step.seq, ())],
                _listed(name for touched in (step.touched or {}).values() for name in touched),
            )
            yield from self._observed_rows(step)

    def _observed_rows(self, step: Step) -> Iterator[tuple[Any, ...]]:
        for placed in self.observed.shown.get(step.seq, ()):
            seen, here = placed.as_json(), placed.session == self.summary.session
            action, marks = boundary_sentences.action(seen), boundary_sentences.place(placed, in_timeline=here)
            style = "observed" + " under" * bool(placed.call and here) + " outside" * seen["outside"]
            beyond, inside = ([action], "") if seen["outside"] else ((), action)
            named = _listed(seen.get(name) for name in ("path", "host", "address"))
            yield style, "", seen["t"][11:19], "Observed", None, "", "", beyond, inside, marks, (), named
        if more := self.observed.left_out[step.seq]:
            rest = f"and {more:,} more, which recorderd show lists"
            yield "observed under", "", "", "Observed", None, "", "", (), rest, (), (), ""


def _listed(touched: Iterable[str | None]) -> str:
    """For the filter by exact path or host."""
    found = [name for name in touched if name]
    return json.dumps(found, separators=(",", ":")) if found else ""
