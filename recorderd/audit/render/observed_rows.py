"""The observations that a report shows for one record: a bounded number, with those outside before any other."""

from collections import Counter
from collections.abc import Iterator, Sequence

from recorderd.audit.collection.placement import Placed, Placement
from recorderd.audit.verify.timeline import Step
from recorderd.audit.verify.verdict import Verdict
from recorderd_format import limits


class ObservedRows:
    """By the seq of the step that they follow."""

    def __init__(self, placement: Placement | None, verdict: Verdict, steps: Sequence[Step]) -> None:
        self.shown: dict[int, list[Placed]] = {}
        self.left_out: Counter[int] = Counter()
        self.outside_during: set[int] = set()  # the calls
        self._counts: Counter[bool] = Counter()
        if not placement:
            return
        session, look_up = verdict.summary.session, placement.in_line if verdict.is_boundary else placement.after
        for step in steps:
            for placed in look_up(session, step):
                self._add(step.seq, placed)
                if placed.recorded.outside and placed.call:
                    self.outside_during.add(step.seq)
        for placed in placement.outside_elsewhere(session) if steps and not verdict.is_boundary else ():
            self._add(steps[-1].seq, placed)

    def between(self, first: int, last: int) -> Iterator[tuple[int, Placed]]:
        return ((seq, placed) for seq, here in self.shown.items() if first <= seq <= last for placed in here)

    def _add(self, seq: int, placed: Placed) -> None:
        outside, here = placed.recorded.outside, self.shown.setdefault(seq, [])
        if self._counts[outside] < limits.REPORT_OBSERVATIONS and (
            outside or len(here) < limits.REPORT_STEP_OBSERVATIONS
        ):
            self._counts[outside] += 1
            here.append(placed)
        else:
            self.left_out[seq] += 1
