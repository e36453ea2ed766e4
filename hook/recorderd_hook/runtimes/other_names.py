"""Other runtimes run Claude Code's hooks under event names of their own. A call must be read as one all the same."""

from __future__ import annotations

from recorderd_format import names

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_SPELLINGS = {
    name.lower(): name
    for name in (
        *(names.SESSION_START, names.USER_PROMPT, names.STOP, names.SUBAGENT_STOP, names.SESSION_END),
        *(names.PRE_TOOL_USE, names.POST_TOOL_USE, names.POST_TOOL_USE_FAILURE),
    )
}
_RESULTS = ("tool_response", "tool_output", "tool_result")


def rename(event: Any) -> None:
    name = event.get("hook_event_name")
    if name in _SPELLINGS.values():
        return
    name = name if isinstance(name, str) else ""
    word, has_tool = names.event_word(name), "tool_name" in event
    result = next((field for field in _RESULTS if field in event), None)
    if word in _SPELLINGS:
        event["hook_event_name"] = _SPELLINGS[word]
    elif has_tool and (result or "error" in event) and not word.startswith("permission"):
        event["hook_event_name"] = names.POST_TOOL_USE_FAILURE if event.get("error") else names.POST_TOOL_USE
    elif names.is_call_by_another_name(name, has_tool):
        event["hook_event_name"] = names.PRE_TOOL_USE
    else:
        return
    if event["hook_event_name"] == names.POST_TOOL_USE and result:
        event["tool_response"] = event[result]
    if event["hook_event_name"] == names.PRE_TOOL_USE and not (has_tool and isinstance(event.get("tool_input"), dict)):
        # In a shape that we do not know. Without a tool's name it is partial, and so counts as outside.
        event["tool_input"] = {field: value for field, value in event.items() if field != "hook_event_name"}
        event.pop("tool_name", None)
