"""How a session came out, by its record alone."""

from typing import Literal

from recorderd.audit.verify.timeline import Step
from recorderd_format import names

Outcome = Literal["finished", "interrupted", "api_error", "error", "open"]

_API_ERROR = "StopFailure"
# The Python API gives its status as the end's reason, and Claude Code's hook names an API error there.
_REASONS: dict[str, Outcome] = {
    "success": "finished",
    "error": "error",
    "stopped": "interrupted",
    names.API_ERROR: "api_error",
}


class LatestTurn:
    def __init__(self) -> None:
        self.active_ms = 0  # of the agent's last event: a recorder may close the record much later
        self._outcome: Outcome = "finished"

    def add(self, step: Step) -> None:
        if step.event == names.SEAL or names.CLOSED_BY in (step.labels or ()):
            return
        self.active_ms = max(self.active_ms, (step.outcome or step).at_ms)
        if step.agent and step.agent[0]:
            return
        if step.event == names.USER_PROMPT:
            self._outcome = "interrupted"
        elif step.event in (names.STOP, _API_ERROR):
            self._outcome = "finished" if step.event == names.STOP else "api_error"
        elif step.event == names.SESSION_END:
            self._outcome = _REASONS.get(str(step.cause), self._outcome)

    def outcome(self, closed: bool) -> Outcome:
        return self._outcome if closed or self._outcome == "api_error" else "open"
