"""What each runtime does between a call that the model issues and the call that its hooks are given."""

import posixpath
import re
from typing import Any, NamedTuple

from recorderd_format.model_reports import Result
from recorderd_journal.providers.calls import Request, ToolUse
from recorderd_journal.providers.results import ToolResult

CLAUDE_CODE, CODEX, GEMINI = "claude-code", "codex", "gemini"

# How a runtime's answer starts. A shell's output never stands there. A cancelled call may well have been running.
_CLAUDE_REFUSAL = "<tool_use_error>"
_CLAUDE_CANCELLATIONS = (
    "<tool_use_error>Cancelled",
    "<tool_use_error>Error calling tool",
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
)
_CODEX_CANCELLATION = re.compile(r"(Wall time: [\d.]+ seconds\n)?aborted")
# Each of Gemini CLI's tools has words of its own. These are the usual ones of its checks, and of tools that did run.
_GEMINI_REFUSAL = re.compile(
    r"""Tool "[^"]*" not found|params[ /]|Path (not in workspace|is a directory|is not a|does not exist)|Search path """
    r"|The '\w+' (parameter|must)|Command cannot be empty|Invalid (regular expression|URL)|Missing or empty"
    r"|File path '.*' is ignored|`\w+` contains an omission|Failed to (resolve|access) path|Error accessing"
    r"|Unauthorized tool call"
)
_GEMINI_FAILURES = ("MCP tool ", "<untrusted_context>", "File not found", "Error ", "Error: ", "Failed to ")

_CODEX_WITHOUT_HOOK = ("write_stdin", "exec", "wait")  # the last two run scripts, whose own calls have hooks
_CODEX_SHELLS = ("exec_command", "shell_command", "shell", "local_shell")
_CLAUDE_ADDS_FIELDS = ("ExitPlanMode", "SendMessage")
_CLAUDE_MCP = "mcp__"
_CLAUDE_FOLDER = re.compile(r"Primary working directory: (/.*)")
_CLAUDE_PATHS = ("file_path", "notebook_path")
_CLAUDE_TEXTS = ("command", "content", "description", "new_string", "old_string", "path", "pattern", "prompt", "query")


class HookCall(NamedTuple):
    name: str
    forms: list[Any]  # that its input may take, besides the model's own
    is_open: bool = False  # it may take still another, which the gateway cannot work out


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
    """A call is `rejected` only by words that no tool's own output can have given."""
    said = result.opening
    if runtime == CLAUDE_CODE and result.is_error and said.startswith((_CLAUDE_REFUSAL, *_CLAUDE_CANCELLATIONS)):
        is_passed_on = use.name.startswith(_CLAUDE_MCP)  # a server's error goes to the model as it is
        return "unclear" if is_passed_on or said.startswith(_CLAUDE_CANCELLATIONS) else "rejected"
    if runtime == GEMINI and result.is_error:
        return "rejected" if _GEMINI_REFUSAL.match(said) else "ran" if said.startswith(_GEMINI_FAILURES) else "unclear"
    if runtime != CODEX:
        return "ran"
    if said.startswith(_CODEX_REFUSALS):
        return "rejected"
    return "no_hook" if use.name in _CODEX_WITHOUT_HOOK else "unclear" if _CODEX_CANCELLATION.match(said) else "ran"


def as_hooks_get(runtime: str | None, use: ToolUse, result: ToolResult, request: Request) -> HookCall:
    """Claude Code repeats a call with its defaults filled in and its text trimmed, and that is also what it runs."""
    if runtime == CODEX:
        if use.name in _CODEX_SHELLS and isinstance(use.input, dict):
            command = use.input.get("cmd", use.input.get("command"))
            return HookCall("Bash", [{"command": command}], is_open=not isinstance(command, str))
        return HookCall(use.name, [{"command": use.input}] if isinstance(use.input, str) else [])
    if not (runtime and isinstance(result.input, dict)):
        return HookCall(use.name, [])
    if runtime != CLAUDE_CODE or result.name.startswith(_CLAUDE_MCP):
        return HookCall(result.name, [result.input])
    paths = {name: path for name in _CLAUDE_PATHS if isinstance(path := result.input.get(name), str)}
    is_relative = not all(map(posixpath.isabs, paths.values()))  # to where the shell is, which a `cd` can change
    folder = _first_folder(request) if is_relative else "/"
    resolved = result.input | {name: posixpath.normpath(posixpath.join(folder, path)) for name, path in paths.items()}
    typed = {name: value if name in _CLAUDE_TEXTS else _typed(value) for name, value in resolved.items()}
    return HookCall(result.name, [result.input, resolved, typed], is_relative or result.name in _CLAUDE_ADDS_FIELDS)


def _first_folder(request: Request) -> str:
    """Where Claude Code tells the model that it was started."""
    for content in (request.system, *(message.get("content") for message in request.messages[:3])):
        for block in content if isinstance(content, list) else [{"text": content}]:
            if isinstance(block, dict) and (found := _CLAUDE_FOLDER.search(str(block.get("text")))):
                return found[1]
    return "/"


def _typed(value: object) -> object:
    """Claude Code takes "5" and "true" where a tool wants a number or a boolean."""
    if not isinstance(value, str) or len(value) > 15:
        return value
    return int(value) if value.removeprefix("-").isdecimal() else {"true": True, "false": False}.get(value, value)
