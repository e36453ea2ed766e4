"""Gemini CLI has event names of its own and no call ids, so the hook makes ids and pairs the calls."""

from __future__ import annotations

import marshal
import os
import time

from recorderd_durable import fingerprint_key
from recorderd_format import limits, names
from recorderd_format.errors import BadData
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
_OPEN, _ENDED, _REPORTED = "open", "ended", "reported"
_ENDED_KEPT = 16  # for a registration that is behind the others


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
    calls = _Calls(session_state.folder_of(event, settings.hook_dir), settings)
    try:
        if name == names.PRE_TOOL_USE:
            calls.open(event)
        elif name == names.POST_TOOL_USE:
            calls.close(event)
        elif name in (names.STOP, names.SESSION_END):
            calls.forget(keep=0)  # a call that was denied must not take the outcome of a later one
        if settings.journal and name != names.SESSION_END:
            session_state.note_latest(event, settings.hook_dir)
    except OSError:
        pass  # the event is still recorded, unpaired
    return event


class _Calls:
    """Each registration of the hook gets the same payloads, and must make the same ids, so that they count as copies.

    The state is in the names of empty files, which start with the call's time and id:

    - `TIME.ID.open.TOOL.INPUT` awaits its outcome. Of hooks that race for it, the one that renames it has it.
    - `TIME.ID.ended.OUTCOME` has had it.
    - `TIME.ID.reported.VIA.WHAT` says that one registration has reported the call, or its outcome.
    """

    def __init__(self, folder: str, settings: HookSettings) -> None:
        self._folder = folder
        self._key_file = settings.key_file
        self._via = _digest(settings.via)

    def open(self, event: Event) -> None:
        when, tool, given = _time_of(event), _digest(event.get("tool_name")), _digest(event.get("tool_input"))
        try:
            secret = (
                fingerprint_key.load_or_make(self._key_file) + given.encode()
            )  # or the id would give the input away
        except (OSError, BadData):
            secret = b""
        stem = f"call-{sha256(secret + f'{when}{tool}'.encode()).hexdigest()[:24]}"
        event["tool_use_id"] = stem
        session_state.prepare(self._folder)
        self.forget(keep=limits.OPEN_CALLS - 1)
        for number in range(limits.OPEN_CALLS):  # the same call may be made twice in one millisecond
            use_id = f"{stem}-{number}" if number else stem
            if self._make(f"{when}.{use_id}.{_REPORTED}.{self._via}.call"):
                event["tool_use_id"] = use_id
                self._make(f"{when}.{use_id}.{_OPEN}.{tool}.{given}")
                return

    def close(self, event: Event) -> None:
        tool, given = _digest(event.get("tool_name")), _digest(event.get("tool_input"))
        outcome = _digest([_time_of(event), tool, given, event.get("tool_response")])
        for _ in range(limits.OPEN_CALLS):
            known = self._oldest_first()
            for when, use_id, state, *rest in known:
                if (state, rest) == (_ENDED, [outcome]) and self._make(f"{when}.{use_id}.{_REPORTED}.{self._via}.end"):
                    event["tool_use_id"] = use_id
                    return
            waiting = [call for call in known if call[2:4] == [_OPEN, tool]]
            if not waiting:
                return
            # Another hook may have rewritten the input: then the tool's newest call is the likeliest.
            call = next((call for call in waiting if call[-1] == given), waiting[-1])
            try:
                os.rename(self._path(call), self._path([*call[:2], _ENDED, outcome]))
            except FileNotFoundError:
                continue
            if self._make(f"{call[0]}.{call[1]}.{_REPORTED}.{self._via}.end"):
                event["tool_use_id"] = call[1]
                return

    def forget(self, keep: int) -> None:
        """All but the newest calls; those that have ended go first."""
        known = self._oldest_first()
        still_open = {call[1] for call in known if call[2] == _OPEN}
        ids = sorted(dict.fromkeys([call[1] for call in known]), key=still_open.__contains__)
        old = {*ids[: -keep or None], *ids[: len(ids) - len(still_open)][:-_ENDED_KEPT]}
        for call in known:
            if call[1] in old:
                try:
                    os.unlink(self._path(call))
                except FileNotFoundError:
                    pass

    def _oldest_first(self) -> list[list[str]]:
        known = [name.split(".") for name in session_state.names_in(self._folder) if ".call-" in name]
        return sorted([call for call in known if len(call) > 3])

    def _path(self, parts: list[str]) -> str:
        return f"{self._folder}/{'.'.join(parts)}"

    def _make(self, name: str) -> bool:
        try:
            os.close(os.open(f"{self._folder}/{name}", os.O_CREAT | os.O_EXCL, 0o600))
        except FileExistsError:
            return False
        return True


def _time_of(event: Any) -> str:
    """The digits of the payload's own time, which sort as times do."""
    stamp = event.get("timestamp")
    digits = "".join([digit for digit in stamp[:40] if digit in "0123456789"]) if isinstance(stamp, str) else ""
    return digits or str(time.time_ns())


def _digest(value: Any) -> str:
    try:  # far quicker than the canonical form, and version 2 writes equal values alike
        return sha256(marshal.dumps(value, 2)).hexdigest()[:16]
    except ValueError:
        return "deep"
