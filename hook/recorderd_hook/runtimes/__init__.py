"""Translates each runtime's hook payloads into the common event."""

from __future__ import annotations

from recorderd_format import names
from recorderd_format.errors import BadData

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from recorderd_hook.event import Event
    from recorderd_hook.settings import HookSettings

# The module here whose `to_event` adapts each runtime's payloads. Claude Code's are common events already.
ADAPTERS = {"claude-code": None, "codex": "codex", "gemini": "gemini"}
_USUAL = (names.PRE_TOOL_USE, names.POST_TOOL_USE, "PostToolBatch")


def translate(payload: Any, settings: HookSettings) -> Event:
    if settings.runtime not in ADAPTERS:
        raise BadData(f"unknown runtime {settings.runtime!r}: choose one of {', '.join(ADAPTERS)}")
    event: Event = payload.copy()
    if adapter := ADAPTERS[settings.runtime]:
        event = __import__(f"{__name__}.{adapter}", fromlist=["to_event"]).to_event(event, settings)
    if event.get("hook_event_name") not in _USUAL:
        from recorderd_hook.runtimes.other_names import rename

        rename(event)
    if not settings.project_dir:
        from recorderd_hook.runtimes.session_state import project_of

        event["project_dir"] = project_of(event, settings.hook_dir)
    return event
