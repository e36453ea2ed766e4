"""Codex CLI sends Claude Code's shape, with another word for a prompt and no field for an MCP server."""

from __future__ import annotations

from recorderd_format import names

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
    return event
