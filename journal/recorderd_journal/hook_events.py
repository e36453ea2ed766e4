"""Maps the events that hooks report to journal events, and back. The hook imports this."""

from __future__ import annotations

from recorderd_format import names
from recorderd_format.canonical import canonical
from recorderd_format.native import sha256
from recorderd_journal.folder import is_run_id

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any

    from recorderd_format.fingerprint import Fingerprinter
    from recorderd_journal.appender import Draft

HASHED_RUN = "session-"
HOOKS = "hooks"  # the `policy` of a journal that is written an event at a time
PYTHON_API = "python"  # its runtime, where a `Session` writes it
# The statuses of such a session, after its end and before. Neither is a success or a failure.
ENDED, OPEN = "ended", "open"
FORK_CHECK = "fork_check"  # how the first request of a forked session differs from its parent's
GATEWAY_RUN = "gateway-"  # begins the id of a gateway's journal for calls that name no session
PRICED_ELSEWHERE = "priced_elsewhere"  # there: the `turns` of answers whose cost is in the program's own journal
TRANSCRIPT_USAGE = "transcript_usage"  # in a payload: what the record has as `recorderd.usage`
VOUCHED_AT = (names.STOP, names.SESSION_END)

_TYPES = {
    names.USER_PROMPT: "user_prompt",
    names.PRE_TOOL_USE: "tool_call",
    names.POST_TOOL_USE: "tool_result",
    names.POST_TOOL_USE_FAILURE: "tool_result",
    names.STOP: "turn_finished",
}
KINDS = frozenset((*_TYPES.values(), "session_event", "run_started", "run_finished"))
# Where a payload keeps the value behind each fingerprint.
_KEYS = {
    "prompt": "prompt",
    "input": "input",
    "response": "content",
    "error": "content",
    "last_message": "output",
    "event_fields": "fields",
    "cwd": "cwd",
}


def run_id_for(session_id: object) -> str:
    if isinstance(session_id, str) and is_run_id(session_id):
        return session_id
    return HASHED_RUN + sha256(canonical(session_id)).hexdigest()[:32]


def draft(event: Mapping[str, Any], values: Mapping[str, Any], fingerprinter: Fingerprinter | None) -> Draft:
    """`values` are those of the event that get a fingerprint, by the fingerprint's name."""
    name = event["hook_event_name"] if names.is_client_event(event.get("hook_event_name")) else "Unknown"
    kind = _TYPES.get(name, "session_event")
    content = {_KEYS[label]: value for label, value in values.items()}
    if "cwd" in event:
        content["cwd"] = event["cwd"]
    metadata: dict[str, Any] = {"event": name}  # what the record shows in the clear anyway
    if kind in ("tool_call", "tool_result"):
        metadata |= {"name": identifier(event, "tool_name"), "id": identifier(event, "tool_use_id")}
    if kind == "tool_result":
        metadata |= {"is_error": name == names.POST_TOOL_USE_FAILURE, "artifacts": []}
    if agent := identifier(event, "agent_id"):
        metadata["agent_id"] = agent
    if values and fingerprinter and not metadata.get("id"):
        try:
            metadata["fp"] = {label: tag(fingerprinter(value)[0]) for label, value in values.items()}
        except RecursionError:  # the record has no fingerprint of it either
            pass
    return kind, content, metadata


def tag(fingerprint: str) -> str:
    """Pairs an event that has no id with its line of the record, even once its value has been redacted."""
    return fingerprint[:16]


def identifier(event: Mapping[str, Any], field: str) -> str:
    return event[field] if names.is_identifier(event.get(field)) else ""


def recorded_as(kind: str, payload: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
    """The record's name for a journal's event, and its values by fingerprint. hiveloom's own events have one too."""
    if kind == "run_started":
        return names.USER_PROMPT, {"prompt": payload["input"]} if payload.get("input") else {}
    if kind == "tool_result":
        name = names.POST_TOOL_USE_FAILURE if payload.get("is_error") else names.POST_TOOL_USE
    else:
        name = str(payload.get("event") or {"tool_call": names.PRE_TOOL_USE, "run_finished": names.STOP}.get(kind, ""))
    return name, {label: payload[key] for label, key in _KEYS.items() if key in payload}


def fork_statement(lineage: Mapping[str, Any]) -> dict[str, Any]:
    """The fields of a `JournalFork`."""
    return {name: lineage.get(name) for name in ("parent_run_id", "forked_at_seq", "parent_line_hash")}


def voucher(session_id: object, name: str, fields: Mapping[str, Any]) -> dict[str, Any]:
    """An event by which the record vouches for something in the journal."""
    return {"session_id": session_id, "hook_event_name": name, **fields}
