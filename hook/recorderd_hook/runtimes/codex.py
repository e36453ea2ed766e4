"""Codex CLI sends Claude Code's shape, with another word for a prompt and no field for an MCP server."""

from __future__ import annotations

from recorderd_format import names
from recorderd_hook.runtimes import session_state

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from recorderd_hook.event import Event
    from recorderd_hook.settings import HookSettings


def to_event(payload: Any, settings: HookSettings) -> Event:
    event: Event = payload
    if "turn_id" in payload:
        event["prompt_id"] = payload.pop("turn_id")
    tool, response = event.get("tool_name"), event.get("tool_response")
    if isinstance(tool, str) and tool.startswith("mcp__"):
        event["mcp_server"] = {"name": tool.split("__")[1]}
    if event.get("hook_event_name") == names.POST_TOOL_USE and isinstance(response, dict):
        if response.get("isError") is True:
            event["hook_event_name"], event["error"] = names.POST_TOOL_USE_FAILURE, event.pop("tool_response")
    if settings.journal and event.get("hook_event_name") == names.USER_PROMPT:  # from which it makes a title
        try:
            session_state.note_latest(event, settings.hook_dir)
        except OSError:
            pass  # that call then goes to a journal of the gateway's own
    return event
