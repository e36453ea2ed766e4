"""Describe an event without its content: the message of docs/reference/protocol.md."""

from __future__ import annotations

import os

from recorderd_format import limits, names
from recorderd_format.native import sha256

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from recorderd_format.fingerprint import Fingerprinter
    from recorderd_hook.event import Event

UNKNOWN = "Unknown"  # stands for a session, event or tool whose name is missing or cannot be recorded

# By event: each fingerprint's name, and the field that it is taken from.
_FINGERPRINTS: dict[str, dict[str, str]] = {
    names.SESSION_START: {},
    names.USER_PROMPT: {"prompt": "prompt"},
    names.PRE_TOOL_USE: {"input": "tool_input"},
    names.POST_TOOL_USE: {"input": "tool_input", "response": "tool_response"},
    names.POST_TOOL_USE_FAILURE: {"input": "tool_input", "error": "error"},
    names.STOP: {"last_message": "last_assistant_message"},
    names.SUBAGENT_STOP: {"last_message": "last_assistant_message"},
    names.SESSION_END: {},
}
_CALLS = (names.PRE_TOOL_USE, names.POST_TOOL_USE, names.POST_TOOL_USE_FAILURE)
_OWN_IDENTIFIER = {names.SESSION_START: "source", names.SESSION_END: "reason"}
_ENVELOPE = ("session_id", "transcript_path", "cwd", "permission_mode", "hook_event_name", "prompt_id", "project_dir")


def describe(
    event: Event, fingerprinter: Fingerprinter | None, project_dir: str, *, partial: bool = False
) -> dict[str, Any]:
    """Never raises, and the daemon accepts the result: what does not fit is left out, and the message says so."""
    return _Description(event, partial).message(fingerprinter, project_dir)


def fingerprinted(event: Event) -> dict[str, object]:
    """The values of an event that get a fingerprint, by the fingerprint's name."""
    name = event.get("hook_event_name")
    if isinstance(name, str) and name in _FINGERPRINTS:
        return {label: event.get(field) for label, field in _FINGERPRINTS[name].items() if field in event}
    return {"event_fields": {field: value for field, value in event.items() if field not in _ENVELOPE}}


def root_of(project_dir: object) -> str:
    """Where the project really is, so that a link cannot pass another folder off as it. Empty if unknown."""
    if not isinstance(project_dir, str) or not 0 < len(project_dir) <= limits.PATH_CHARS or "\0" in project_dir:
        return ""
    try:
        root = os.path.realpath(project_dir.encode(errors="surrogateescape")).decode(errors="replace")
    except (OSError, UnicodeError):
        return ""
    return root if len(root) <= limits.PATH_CHARS else ""


def digest(text: str) -> str:
    return sha256(text.encode(errors="surrogatepass")).hexdigest()


class _Description:
    def __init__(self, event: Event, partial: bool) -> None:
        self._event = event
        self._partial = partial

    def message(self, fingerprinter: Fingerprinter | None, project_dir: str) -> dict[str, Any]:
        event = self._event
        name: Any = event.get("hook_event_name")
        if not names.is_client_event(name):
            name, self._partial = UNKNOWN, True
        desc: dict[str, Any] = {"event": name}
        for field in ("prompt_id", "permission_mode", "model", _OWN_IDENTIFIER.get(name)):
            if field:
                self._copy(desc, field, event.get(field))
        agent: dict[str, str] = {}
        self._copy(agent, "id", event.get("agent_id"))
        self._copy(agent, "type", event.get("agent_type"))
        if agent:
            desc["agent"] = agent
        if name in _CALLS:
            self._call(desc)
        if fingerprinter is None:
            self._partial = True
        else:
            self._fingerprints(desc, fingerprinter)
        message: dict[str, Any] = {"session_id": self._session(), "desc": desc}
        if root := root_of(project_dir or event.get("project_dir")):
            message["root"] = root
        if name == names.PRE_TOOL_USE:
            from recorderd_hook.touched import touched

            message["touched"], complete = touched(event, project_dir)
            self._partial |= not complete
        if self._partial:
            message["partial"] = True
        return message

    def _copy(self, into: dict[str, Any], field: str, value: object) -> None:
        if names.is_identifier(value):
            into[field] = value
        elif value is not None and value != "":
            self._partial = True

    def _session(self) -> str:
        session = self._event.get("session_id")
        if not isinstance(session, str) or not session:
            self._partial = True
            return UNKNOWN
        if len(session) > limits.SESSION_ID_CHARS or not session.isprintable():
            return f"sha256-{digest(session)}"  # still one record for each session
        return session

    def _call(self, desc: dict[str, Any]) -> None:
        event = self._event
        tool = desc["tool"] = {"name": UNKNOWN}
        self._copy(tool, "name", event.get("tool_name") or False)
        self._copy(tool, "use_id", event.get("tool_use_id"))
        server = event.get("mcp_server")
        self._copy(tool, "mcp_server", server.get("name") if isinstance(server, dict) else server)
        duration, interrupted = event.get("duration_ms"), event.get("is_interrupt")
        if (type(duration) is int or type(duration) is float) and 0 <= duration <= 2**53:
            desc["duration_ms"] = duration
        elif duration is not None:
            self._partial = True
        if isinstance(interrupted, bool):
            desc["interrupted"] = interrupted
        elif interrupted is not None:
            self._partial = True

    def _fingerprints(self, desc: dict[str, Any], fingerprinter: Fingerprinter) -> None:
        if isinstance(cwd := self._event.get("cwd"), str):
            desc["fp_cwd"] = fingerprinter.of_repeated(cwd)
        for label, value in fingerprinted(self._event).items():
            try:
                fingerprint, size = fingerprinter(value)
            except (RecursionError, MemoryError, TypeError):
                self._partial = True
            else:
                desc.setdefault("fp", {})[label] = fingerprint
                desc.setdefault("bytes", {})[label] = size
