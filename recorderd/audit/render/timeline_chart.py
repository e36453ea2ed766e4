"""The geometry of a report's timeline. Across it runs the record's order, which no clock fault can disturb."""

from collections import Counter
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

    def __init__(self, verdict: Verdict, steps: int) -> None:
        """`add` then takes each of so many steps."""
        self._lines = max(verdict.entries, 1)
        self._prompts: dict[Bar, None] = {}
        self._calls: Counter[str] = Counter()
        self._bars: dict[str, set[Bar]] = {}  # by tool
        self.attestations = [
            Lane("Witnesses", self._coverage(verdict.witnesses)),
            Lane("Timestamps", self._coverage(verdict.timestamps)),
        ]
        self._tick_places = {(steps - 1) * tick // (_TICKS - 1) for tick in range(_TICKS)}
        self.ticks: list[tuple[int, int, str]] = []
        failure = verdict.first_failure
        self.failure_x = self._x(failure.line + 0.5) if failure and failure.line is not None else None

    def add(self, place: int, step: Step, *, outside_during: bool) -> None:
        """`outside_during` says that something outside was observed during this call."""
        if place in self._tick_places and (not self.ticks or self._x(step.seq) - self.ticks[-1][0] > WIDTH // 7):
            self.ticks.append((self._x(step.seq), step.seq, format_time(step.at_ms)[11:19]))
        if step.event == names.USER_PROMPT:
            self._prompts[self._bar(step.seq, step.seq, "prompt")] = None
        elif step.is_tool:
            style = "outside" if step.outside or outside_during else step.result.replace(" ", "-")
            self._calls[step.tool] += 1
            self._bars.setdefault(step.tool, set()).add(self._bar(step.seq, (step.outcome or step).seq, style))

    @property
    def lanes(self) -> list[Lane]:
        named = dict(self._calls.most_common(_TOOL_LANES if len(self._calls) > _TOOL_LANES + 1 else None))
        others = {bar for tool, bars in self._bars.items() if tool not in named for bar in bars}
        lanes = [Lane("Prompts", [*self._prompts])]
        for name, bars in (*((tool, self._bars[tool]) for tool in named), ("Other tools", others)):
            lanes.append(Lane(name, sorted(bars, key=lambda bar: (_STYLES.index(bar.style), bar))))
        return [lane for lane in lanes if lane.bars]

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
