"""What each runtime does between a call that the model issues and the call that its hooks are given."""

import posixpath
from typing import Any

from recorderd_format.model_reports import Result
from recorderd_journal.providers.calls import Request, ToolUse
from recorderd_journal.providers.results import ToolResult

CLAUDE_CODE, CODEX, GEMINI = "claude-code", "codex", "gemini"

# How a runtime's answer starts when it refuses or cancels a call. A shell's output never stands at the start.
_CLAUDE_REFUSALS = (
    "<tool_use_error>",
    "The user doesn't want to ",
    "[Request interrupted",
    "[Tool call ",
    "[Tool use ",
    "[Tool result missing",
)
_CODEX_REFUSALS = (
    "unsupported call",
    "unsupported custom tool call",
    "failed to parse function arguments",
    "failed to parse tool call arguments",
    "apply_patch verification failed",
    "aborted",
)
# Gemini CLI words each tool's refusals freely, so it is the errors of tools that did run that are listed.
_GEMINI_FAILURES = ("MCP tool ", "<untrusted_context>", "File not found", "Error ", "Failed to ")

_CODEX_WITHOUT_HOOK = ("write_stdin", "exec", "wait")  # the last two run scripts, whose own calls have hooks
_CODEX_SHELLS = ("exec_command", "shell_command", "shell", "local_shell")
_CLAUDE_ADDS_FIELDS = ("ExitPlanMode", "SendMessage")
_CLAUDE_PATHS = ("file_path", "notebook_path")
_CLAUDE_TEXTS = ("command", "content", "description", "new_string", "old_string", "path", "pattern", "prompt", "query")


def runtime_of(request: Request, said: str) -> str | None:
    """`said` is by the headers, which a project's settings can replace, so the body counts as well."""
    if said:
        return said
    match request.parameters, request.system:
        case _, [{"text": str(first)}, *_] if first.startswith("x-anthropic-billing-header: cc_version="):
            return CLAUDE_CODE
        case {"metadata": {"user_id": str(user)}}, _ if '"device_id"' in user and '"session_id"' in user:
            return CLAUDE_CODE
        case {"client_metadata": {"x-codex-turn-metadata": _}}, _:
            return CODEX
    match request.tools:
        case [{"functionDeclarations": list(declared)}, *_]:
            named = {str(tool.get("name")) for tool in declared if isinstance(tool, dict)}
            return GEMINI if named >= {"run_shell_command", "read_file", "list_directory"} else None
    return None


def result_of(runtime: str | None, use: ToolUse, result: ToolResult) -> Result:
    if runtime == CLAUDE_CODE:
        rejected = result.is_error and result.opening.startswith(_CLAUDE_REFUSALS)
    elif runtime == GEMINI:
        rejected = result.is_error and not result.opening.startswith(_GEMINI_FAILURES)
    else:
        rejected = runtime == CODEX and result.opening.startswith(_CODEX_REFUSALS)
    return "rejected" if rejected else "no_hook" if runtime == CODEX and use.name in _CODEX_WITHOUT_HOOK else "ran"


def as_hooks_get(runtime: str | None, use: ToolUse, result: ToolResult) -> tuple[str, list[Any] | None]:
    """The tool's name, and the other forms that its input may take. None if the gateway cannot work them out.

    Claude Code repeats a call with its defaults filled in and its text trimmed, and that is also what it runs.
    """
    if runtime == CODEX:
        if use.name in _CODEX_SHELLS and isinstance(use.input, dict):
            command = use.input.get("cmd", use.input.get("command"))
            return "Bash", [{"command": command}] if isinstance(command, str) else None
        return use.name, [{"command": use.input}] if isinstance(use.input, str) else []
    if not (runtime and isinstance(result.input, dict)):
        return use.name, []
    if runtime != CLAUDE_CODE or result.name.startswith("mcp__"):
        return result.name, [result.input]
    paths = {name: path for name in _CLAUDE_PATHS if isinstance(path := result.input.get(name), str)}
    if result.name in _CLAUDE_ADDS_FIELDS or not all(map(posixpath.isabs, paths.values())):
        return result.name, None
    resolved = result.input | {name: posixpath.normpath(path) for name, path in paths.items()}
    typed = {name: value if name in _CLAUDE_TEXTS else _typed(value) for name, value in resolved.items()}
    return result.name, [result.input, resolved, typed]


def _typed(value: object) -> object:
    """Claude Code takes "5" and "true" where a tool wants a number or a boolean."""
    if not isinstance(value, str) or len(value) > 15:
        return value
    return int(value) if value.removeprefix("-").isdecimal() else {"true": True, "false": False}.get(value, value)
