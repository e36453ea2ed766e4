"""Register the hook with agent runtimes: for one command (`launch`), or for good (`install`)."""

import json
import sys
from dataclasses import dataclass, field
from pathlib import Path

from recorderd_hook.precedence import RUN_VARIABLE

__all__ = ["Launch", "launch"]


@dataclass(frozen=True)
class Launch:
    argv: list[str]
    env: dict[str, str] = field(default_factory=dict)
    policy: Path | None = None
    notes: list[str] = field(default_factory=list)


def launch(command: list[str], hook_arguments: list[str], scratch: Path) -> Launch:
    if Path(command[0]).name != "claude":
        return Launch(command)
    hook = str(Path(sys.executable).with_name("recorderd-hook"))
    handler = {"type": "command", "command": hook, "args": ["--via=run", *hook_arguments], "timeout": 30}
    events = "SessionStart UserPromptSubmit PreToolUse PostToolUse PostToolUseFailure Stop SubagentStop SessionEnd"
    settings = scratch / "settings.json"
    hooks = {event: [{"hooks": [handler]}] for event in events.split()}
    settings.write_text(json.dumps({"disableAllHooks": False, "hooks": hooks}))
    policy = Path(".claude/hive-admission.json").absolute()
    argv = [command[0], "--settings", str(settings), *command[1:]]
    return Launch(argv, {RUN_VARIABLE: "claude-code"}, policy if policy.exists() else None)
