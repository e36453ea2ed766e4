"""Translates each runtime's hook payloads into the common event."""

from __future__ import annotations

import os

from recorderd_durable.paths import home
from recorderd_format import names
from recorderd_format.errors import BadData

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any

    from recorderd_hook.event import Event
    from recorderd_hook.settings import HookSettings

# The module here whose `to_event` adapts each runtime's payloads. Claude Code's are common events already.
ADAPTERS = {"claude-code": None, "codex": "codex", "gemini": "gemini"}
_USUAL = (names.PRE_TOOL_USE, names.POST_TOOL_USE, "PostToolBatch")
# The managed file, the file in a home folder or a project, and the variable that moves the user's.
_SETTINGS = {
    "claude-code": ("/etc/claude-code/managed-settings.json", ".claude/settings.json", "CLAUDE_CONFIG_DIR"),
    "codex": ("/etc/codex/requirements.toml", ".codex/hooks.json", "CODEX_HOME"),
    "gemini": ("/etc/gemini-cli/settings.json", ".gemini/settings.json", "GEMINI_CLI_HOME"),
}


def settings_file(runtime: str, scope: str, environment: Mapping[str, str] = os.environ) -> str:
    """The file in which a runtime finds the hooks of a scope: managed, user or project, whose path is relative."""
    managed, own, variable = _SETTINGS.get(runtime, _SETTINGS["claude-code"])
    if scope != "user":
        return managed if scope == "managed" else own
    moved = environment.get(variable)
    return os.path.join(moved or home(environment), os.path.basename(own) if moved and runtime != "gemini" else own)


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
