"""Gemini CLI has event names of its own and no call ids, so the hook makes ids and pairs the calls."""

from __future__ import annotations

import marshal
import os
import time

from recorderd_format import limits, names
from recorderd_format.native import sha256
from recorderd_hook import runtimes
from recorderd_hook.runtimes import memory

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from recorderd_hook.settings import Settings

_EVENTS = {
    "BeforeAgent": names.USER_PROMPT,
    "BeforeTool": names.PRE_TOOL_USE,
    "AfterTool": names.POST_TOOL_USE,
    "AfterAgent": names.STOP,
}
_CALL = "call-"


class Adapter(runtimes.Adapter):
    def reshape(self, payload: dict[str, Any], settings: Settings) -> dict[str, Any]:
        event = dict(payload)
        name = event.get("hook_event_name")
        if isinstance(name, str):
            name = event["hook_event_name"] = _EVENTS.get(name, name)
        if "prompt_response" in event:
            event["last_assistant_message"] = event.pop("prompt_response")
        if isinstance(context := event.get("mcp_context"), dict):
            event["mcp_server"] = {"name": context.get("server_name")}
        response = event.get("tool_response")
        if name == names.POST_TOOL_USE and isinstance(response, dict) and response.get("error"):
            event["hook_event_name"], event["error"] = names.POST_TOOL_USE_FAILURE, response["error"]
        calls = _OpenCalls(memory.folder_of(event, settings.hook_dir))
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

    def open(self, event: dict[str, Any]) -> None:
        use_id = event["tool_use_id"] = f"{_CALL}{time.time_ns():016x}{os.urandom(4).hex()}"
        memory.prepare(self._folder)
        self.forget(keep=limits.OPEN_CALLS - 1)
        os.close(os.open(f"{self._folder}/{use_id}{''.join(_marks(event))}", os.O_CREAT | os.O_EXCL, 0o600))

    def close(self, event: dict[str, Any]) -> None:
        tool, given = _marks(event)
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


def _marks(event: dict[str, Any]) -> list[str]:
    return [_mark(event.get("tool_name")), _mark(event.get("tool_input"))]


def _mark(value: Any) -> str:
    try:  # far quicker than the canonical form, and version 2 writes equal values alike
        return "." + sha256(marshal.dumps(value, 2)).hexdigest()[:16]
    except ValueError:
        return ".deep"
