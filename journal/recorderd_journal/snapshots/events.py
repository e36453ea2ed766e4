"""When a snapshot is due, and what the journal and the record say of it. The hook imports this."""

from __future__ import annotations

from recorderd_format import names

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any

SNAPSHOT = "snapshot"  # the journal's event
OUTCOMES = (names.POST_TOOL_USE, names.POST_TOOL_USE_FAILURE)
TURN_STARTS = (names.SESSION_START, names.USER_PROMPT)
TURN_ENDS = (names.STOP, "StopFailure")

# Claude Code's, Gemini CLI's and Codex CLI's. A subagent's calls have hooks of their own.
_READ_ONLY = frozenset(
    "Read Grep Glob LS NotebookRead WebFetch WebSearch ToolSearch TodoWrite TaskCreate TaskUpdate TaskGet TaskList"
    " Task Agent AskUserQuestion EnterPlanMode ExitPlanMode LSP ListMcpResourcesTool ReadMcpResourceTool"
    " read_file read_many_files list_directory glob grep_search search_file_content web_fetch google_web_search"
    " write_todos ask_user view_image update_plan web_search".split()
)
EDITORS = frozenset(("Edit", "MultiEdit", "Write", "NotebookEdit", "write_file", "replace", "apply_patch"))


def is_due(event: Mapping[str, Any]) -> bool:
    """Not at a session's end, for which a runtime gives its hooks a second."""
    name, tool = event.get("hook_event_name"), event.get("tool_name")
    if name == names.PRE_TOOL_USE or name in OUTCOMES:
        return not (isinstance(tool, str) and tool in _READ_ONLY)
    return name in TURN_STARTS or name in TURN_ENDS


def tree_statement(payload: Mapping[str, Any]) -> dict[str, Any]:
    """The fields of a `JournalSnapshot`. They are disclosed together, so they hold the link and no more."""
    return {name: payload.get(name) for name in ("tree", "folder", "event", "call")}


def commit_statement(payload: Mapping[str, Any], commit: str) -> dict[str, Any]:
    """The fields of a `JournalCommit`."""
    return {"commit": commit, "call": payload.get("call")}


def statements(payload: Mapping[str, Any]) -> list[tuple[str, dict[str, Any]]]:
    """The record's events for a snapshot, each with its fields."""
    commits = payload["commits"] if isinstance(payload.get("commits"), list) else []
    found = [(names.JOURNAL_SNAPSHOT, tree_statement(payload))] if payload.get("changed") else []
    return found + [(names.JOURNAL_COMMIT, commit_statement(payload, commit)) for commit in commits]
