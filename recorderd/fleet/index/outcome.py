"""How a session came out, by its record alone."""

from typing import Literal

from recorderd.audit.verify.timeline import Step
from recorderd_format import names
from recorderd_format.turns import Outcome, outcome_after


class Activity:
    def __init__(self) -> None:
        self.active_ms = 0  # of the agent's last event: a recorder may close the record much later
        self._outcome: Outcome = "finished"

    def add(self, step: Step) -> None:
        if step.event == names.SEAL or names.CLOSED_BY in (step.labels or ()):
            return
        self.active_ms = max(self.active_ms, (step.outcome or step).at_ms)
        if not (step.agent and step.agent[0]):
            self._outcome = outcome_after(self._outcome, step.event, step.cause)

    def outcome(self, closed: bool) -> Outcome | Literal["open"]:
        return self._outcome if closed or self._outcome == "api_error" else "open"
