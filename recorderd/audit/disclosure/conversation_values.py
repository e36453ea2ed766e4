"""What hooks fingerprint, worked out from the model's side. For a journal without hook events, such as a sandbox's."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from recorderd_journal.fold import FOLDED
from recorderd_journal.providers.codec import is_objects
from recorderd_journal.providers.results import tool_inputs, tool_results
from recorderd_journal.reader import JournalReader

FIELDS = ("prompt", "input", "response", "error", "last_message")

_GEMINIS_OUTPUT = re.compile(r"<untrusted_context>\nOutput: (.*?)\n(?:Exit Code|Process Group PGID): ", re.DOTALL)


def candidates(path: Path) -> Iterator[Any]:
    """Only a fingerprint can tell which of them a hook was given."""
    for entry in JournalReader(path):
        if entry.type == "model_response":
            yield from _texts(entry.payload.get("text"))
        elif entry.type in FOLDED:
            payload = entry.payload
            if is_objects(messages := payload.get("messages") or [payload.get("message")]):
                for _, given in tool_inputs(messages):
                    yield given
                    yield {"command": given.get("cmd") if isinstance(given, dict) else given}  # Codex CLI
                for result in tool_results(messages):
                    yield from _as_hooks_get(result.content)
                for message in messages:
                    if message.get("role") == "user":
                        yield from _texts(message.get("content") or message.get("parts"))


def _texts(content: object) -> Iterator[str]:
    for block in content if isinstance(content, list) else [content]:
        if isinstance(text := block.get("text") if isinstance(block, dict) else block, str):
            yield from {text, text.strip()}


def _as_hooks_get(content: object) -> Iterator[Any]:
    """Each runtime wraps a command's output in its own way. What most other tools give hooks, the model never sees."""
    yield content
    match content:
        case str(text):
            yield text.partition("\nOutput:\n")[2]  # Codex CLI
            for stdout, expected in ((text, False), ("", False), ("", True)):  # Claude Code
                flags = {"interrupted": False, "isImage": False, "noOutputExpected": expected}
                yield {"stdout": stdout, "stderr": "", **flags}
        case {"output": str(text)}:
            shown = _GEMINIS_OUTPUT.match(text)
            yield {"llmContent": text, "returnDisplay": shown[1] if shown else ""}
