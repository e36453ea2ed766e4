"""Gemini CLI has event names of its own and no call ids, so the hook makes ids and pairs the calls."""

from __future__ import annotations

import marshal
import os
import time

from recorderd_format import limits, names
from recorderd_format.native import sha256
from recorderd_hook.runtimes import session_state

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from recorderd_hook.event import Event
    from recorderd_hook.settings import HookSettings

_EVENTS = {
    "BeforeAgent": names.USER_PROMPT,
    "BeforeTool": names.PRE_TOOL_USE,
    "AfterTool": names.POST_TOOL_USE,
    "AfterAgent": names.STOP,
}
_CALL = "call-"


def to_event(payload: Any, settings: HookSettings) -> Event:
    event: Event = payload
    name = event.get("hook_event_name")
    if isinstance(name, str):
        name = event["hook_event_name"] = _EVENTS.get(name, name)
    if "prompt_response" in payload:
        event["last_assistant_message"] = payload.pop("prompt_response")
    if isinstance(context := payload.get("mcp_context"), dict):
        event["mcp_server"] = {"name": context.get("server_name")}
    response = event.get("tool_response")
    if name == names.POST_TOOL_USE and isinstance(response, dict) and response.get("error"):
        event["hook_event_name"], event["error"] = names.POST_TOOL_USE_FAILURE, response["error"]
    calls = _OpenCalls(session_state.folder_of(event, settings.hook_dir))
    try:
        if name == names.PRE_TOOL_USE:
            calls.open(event)
        elif name == names.POST_TOOL_USE:
            calls.close(event)
        elif name in (names.STOP, names.SESSION_END):
            calls.forget(keep=0)  # a call that was denied must not take the outcome of a later one
    except OSError:
        pass  # the event is still recorded, unpaired
    return event


class _OpenCalls:
    """An empty file for each: `ID.TOOL.INPUT`. Of hooks that race for a call, the one that removes its file has it."""

    def __init__(self, folder: str) -> None:
        self._folder = folder

    def open(self, event: Event) -> None:
        use_id = event["tool_use_id"] = f"{_CALL}{time.time_ns():016x}{os.urandom(4).hex()}"
        session_state.prepare(self._folder)
        self.forget(keep=limits.OPEN_CALLS - 1)
        os.close(os.open(f"{self._folder}/{use_id}{''.join(_digests(event))}", os.O_CREAT | os.O_EXCL, 0o600))

    def close(self, event: Event) -> None:
        tool, given = _digests(event)
        waiting = [call for call in self._oldest_first() if tool in call]
        # Another hook may have rewritten the input: then the tool's newest call is the likeliest.
        for call in [call for call in waiting if call.endswith(given)] + waiting[::-1]:
            if self._take(call):
                event["tool_use_id"] = call.partition(".")[0]
                return

    def forget(self, keep: int) -> None:
        for call in self._oldest_first()[: -keep or None]:
            self._take(call)

    def _oldest_first(self) -> list[str]:
        return sorted([name for name in os.listdir(self._folder) if name.startswith(_CALL)])

    def _take(self, call: str) -> bool:
        try:
            os.unlink(f"{self._folder}/{call}")
        except FileNotFoundError:
            return False
        return True


def _digests(event: Event) -> list[str]:
    return [_digest(event.get("tool_name")), _digest(event.get("tool_input"))]


def _digest(value: Any) -> str:
    try:  # far quicker than the canonical form, and version 2 writes equal values alike
        return "." + sha256(marshal.dumps(value, 2)).hexdigest()[:16]
    except ValueError:
        return ".deep"
