"""The geometry of a report's timeline. Across it runs the record's order, which no clock fault can disturb."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from recorderd.audit.verify.evidence import Evidence
from recorderd.audit.verify.timeline import Step
from recorderd.audit.verify.verdict import Verdict
from recorderd_format import names
from recorderd_format.lines import format_time

WIDTH = 800
_TOOL_LANES = 7
_TICKS = 5
_NARROWEST = 3
_STYLES = ("completed", "no-outcome", "failed", "outside")  # a later one is drawn over an earlier


class Bar(NamedTuple):
    x: int
    width: int
    style: str


class Lane(NamedTuple):
    name: str
    bars: list[Bar]


class TimelineChart:
    """Its size does not grow with the record: what falls on the same pixels is drawn once."""

    def __init__(self, steps: Sequence[Step], verdict: Verdict, outside_during: Collection[int] = ()) -> None:
        """`outside_during` has the calls during which something outside was observed."""
        self._outside_during = outside_during
        self._lines = max(verdict.entries, 1)
        self.lanes = [lane for lane in self._lanes(steps) if lane.bars]
        self.attestations = [
            Lane("Witnesses", self._coverage(verdict.witnesses)),
            Lane("Timestamps", self._coverage(verdict.timestamps)),
        ]
        places = sorted({(len(steps) - 1) * tick // (_TICKS - 1) for tick in range(_TICKS)}) if steps else []
        self.ticks: list[tuple[int, int, str]] = []
        for step in (steps[place] for place in places):
            if not self.ticks or self._x(step.seq) - self.ticks[-1][0] > WIDTH // 7:
                self.ticks.append((self._x(step.seq), step.seq, format_time(step.at_ms)[11:19]))
        failure = verdict.first_failure
        self.failure_x = self._x(failure.line + 0.5) if failure and failure.line is not None else None

    def _lanes(self, steps: Sequence[Step]) -> Iterator[Lane]:
        yield Lane("Prompts", [*{self._bar(s.seq, s.seq, "prompt"): 0 for s in steps if s.event == names.USER_PROMPT}])
        calls = [step for step in steps if step.is_tool]
        tools = Counter(call.tool for call in calls)
        named = tools.most_common(_TOOL_LANES if len(tools) > _TOOL_LANES + 1 else None)
        lanes: dict[str | None, set[Bar]] = {tool: set() for tool, _ in named}
        lanes[None] = set()
        for call in calls:
            style = "outside" if call.outside or call.seq in self._outside_during else call.result.replace(" ", "-")
            lanes.get(call.tool, lanes[None]).add(self._bar(call.seq, (call.outcome or call).seq, style))
        for tool, bars in lanes.items():
            name = "Other tools" if tool is None else tool
            yield Lane(name, sorted(bars, key=lambda bar: (_STYLES.index(bar.style), bar)))

    def _coverage(self, evidence: Evidence) -> list[Bar]:
        bars = [self._bar(0, self._lines - 1, "none")]
        if evidence.lines_covered:
            bars.append(self._bar(0, evidence.lines_covered - 1, "covered"))
            bars += {self._bar(short.first, short.last, short.cover): 0 for short in evidence.shortfalls}
        return bars

    def _bar(self, first: int, last: int, style: str) -> Bar:
        x = min(self._x(first), WIDTH - _NARROWEST)
        return Bar(x, max(self._x(last + 1) - x - 1, _NARROWEST), style)

    def _x(self, seq: float) -> int:
        return round(seq * WIDTH / self._lines)
