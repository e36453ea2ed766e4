"""The observations that a report shows for one record: a bounded number, with those outside before any other."""

from collections import Counter
from collections.abc import Iterator

from recorderd.audit.collection.placement import Placed, Placement
from recorderd.audit.verify.timeline import Step
from recorderd.audit.verify.verdict import Verdict
from recorderd_format import limits


class ObservedRows:
    """By the seq of the step that they follow."""

    def __init__(self, verdict: Verdict) -> None:
        self.shown: dict[int, list[Placed]] = {}
        self.left_out: Counter[int] = Counter()
        self._counts: Counter[bool] = Counter()
        self._session, self._is_boundary = verdict.summary.session, verdict.is_boundary

    def add(self, placement: Placement, step: Step) -> bool:
        """Returns whether something outside was observed during this call."""
        look_up, outside_during = placement.in_line if self._is_boundary else placement.after, False
        for placed in look_up(self._session, step):
            self._add(step.seq, placed)
            outside_during |= bool(placed.recorded.outside and placed.call)
        return outside_during

    def finish(self, placement: Placement, last: Step) -> None:
        for placed in () if self._is_boundary else placement.outside_elsewhere(self._session):
            self._add(last.seq, placed)

    def between(self, first: int, last: int) -> Iterator[tuple[int, Placed]]:
        return ((seq, placed) for seq, here in self.shown.items() if first <= seq <= last for placed in here)

    def _add(self, seq: int, placed: Placed) -> None:
        outside = placed.recorded.outside
        if self._counts[outside] < limits.REPORT_OBSERVATIONS and (
            outside or len(self.shown.get(seq, ())) < limits.REPORT_STEP_OBSERVATIONS
        ):
            self._counts[outside] += 1
            self.shown.setdefault(seq, []).append(placed)
        else:
            self.left_out[seq] += 1
