"""How the latest turn of a session came out, by the events of its main agent."""

from typing import Literal

from recorderd_format import names

Outcome = Literal["finished", "interrupted", "api_error", "error"]

STOP_FAILURE = "StopFailure"  # Claude Code's event for a turn that an API error ended
# It does not report every API error: some only leave out the `Stop`, so that the turn stays "interrupted".
_EVENTS: dict[str, Outcome] = {names.USER_PROMPT: "interrupted", names.STOP: "finished", STOP_FAILURE: "api_error"}
# The Python API gives its status as the end's reason, and Claude Code's hook names an API error there.
_REASONS: dict[str, Outcome] = {
    "success": "finished",
    "error": "error",
    "stopped": "interrupted",
    names.API_ERROR: "api_error",
}


def outcome_after(before: Outcome, event: str, reason: object = None) -> Outcome:
    """Before any event it is "finished"."""
    return _REASONS.get(str(reason), before) if event == names.SESSION_END else _EVENTS.get(event, before)
