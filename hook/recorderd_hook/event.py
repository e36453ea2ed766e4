"""The common event. The hook imports this module only for type checking, since `typing` is slow to load."""

from typing import TypedDict


class Event(TypedDict, total=False):
    """Claude Code's payload, into which the others are translated. A runtime may send any value, and more fields."""

    session_id: object
    hook_event_name: object
    cwd: object
    prompt_id: object
    permission_mode: object
    model: object
    agent_id: object
    agent_type: object
    source: object  # SessionStart
    reason: object  # SessionEnd
    prompt: object  # UserPromptSubmit
    last_assistant_message: object  # Stop, SubagentStop

    # A tool call, and its outcome
    tool_name: object
    tool_input: object
    tool_use_id: object
    mcp_server: object
    tool_response: object
    error: object
    duration_ms: object
    is_interrupt: object

    project_dir: str  # added by the hook where no setting names the project: the folder in which the session started
