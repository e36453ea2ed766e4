"""How the latest turn of a session from hooks came out."""

from collections.abc import Mapping
from typing import Any

from recorderd_journal.hook_events import ENDED, OPEN
from recorderd_journal.index.coerce import mapping, text

API_ERROR, INTERRUPTED = "api_error", "interrupted"
NO_STOP = "the last prompt got no answer: an API error or an interrupt ended the turn"


def api_error(kind: str, payload: Mapping[str, Any]) -> str:
    """What a `StopFailure` says. Empty for any other event."""
    if kind != "session_event" or payload.get("event") != "StopFailure":
        return ""
    fields = mapping(payload.get("fields"))
    details = text(fields.get("error_details")) or text(fields.get("last_assistant_message"))
    return f"{text(fields.get('error')) or 'unknown'}: {details or 'API error'}"


class LatestTurn:
    def __init__(self) -> None:
        self._waiting = False
        self._error = ""

    def observe(self, kind: str, payload: Mapping[str, Any]) -> None:
        if payload.get("agent_id"):  # a subagent's
            return
        if kind in ("user_prompt", "turn_finished"):
            self._waiting, self._error = kind == "user_prompt", ""
        elif error := api_error(kind, payload):
            self._waiting, self._error = False, error
        elif kind == "run_finished" and payload.get("reason") == API_ERROR and self._waiting:
            self._waiting, self._error = False, "the last prompt ended in an API error"

    def outcome(self, status: str) -> dict[str, str]:
        """The `status` and `reason` that replace a session's, if any."""
        if self._error and status in (OPEN, ENDED):
            return {"status": API_ERROR, "reason": self._error}
        # Claude Code does not report every API error: some only leave out the `Stop`.
        return {"status": INTERRUPTED, "reason": NO_STOP} if self._waiting and status == ENDED else {}
