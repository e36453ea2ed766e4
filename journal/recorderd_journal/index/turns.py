"""How the latest turn of a session from hooks came out."""

from collections.abc import Mapping
from typing import Any

from recorderd_format import names
from recorderd_format.turns import STOP_FAILURE, Outcome, outcome_after
from recorderd_journal.hook_events import ENDED, OPEN
from recorderd_journal.index.coerce import mapping, text

API_ERROR, INTERRUPTED = "api_error", "interrupted"
NO_STOP = "the last prompt got no answer: an API error or an interrupt ended the turn"
_EVENTS = {"user_prompt": names.USER_PROMPT, "turn_finished": names.STOP}


def api_error(kind: str, payload: Mapping[str, Any]) -> str:
    """What a `StopFailure` says. Empty for any other event."""
    if kind != "session_event" or payload.get("event") != STOP_FAILURE:
        return ""
    fields = mapping(payload.get("fields"))
    details = text(fields.get("error_details")) or text(fields.get("last_assistant_message"))
    return f"{text(fields.get('error')) or 'unknown'}: {details or 'API error'}"


class LatestTurn:
    def __init__(self) -> None:
        self._outcome: Outcome = "finished"
        self._error = ""

    def observe(self, kind: str, payload: Mapping[str, Any]) -> None:
        if payload.get("agent_id"):  # a subagent's
            return
        if error := api_error(kind, payload):
            self._outcome, self._error = outcome_after(self._outcome, STOP_FAILURE), error
        elif kind in _EVENTS:
            self._outcome, self._error = outcome_after(self._outcome, _EVENTS[kind]), ""
        elif kind == "run_finished" and payload.get("reason") == API_ERROR:  # any other is the run's own status
            self._outcome = outcome_after(self._outcome, names.SESSION_END, API_ERROR)

    def outcome(self, status: str) -> dict[str, str]:
        """The `status` and `reason` that replace a session's, if any."""
        if self._outcome == API_ERROR and status in (OPEN, ENDED):
            return {"status": API_ERROR, "reason": self._error or "the last prompt ended in an API error"}
        return {"status": INTERRUPTED, "reason": NO_STOP} if self._outcome == INTERRUPTED and status == ENDED else {}
