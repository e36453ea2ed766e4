"""An agent whose one call, `sh check.sh`, names no file. The script reads a key outside the project."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

COMMAND = "sh check.sh"
SECRET = "home/.ssh/id_ed25519"
STARTED = "started"  # a file that shows that the command ran at all


def prepare(folder: Path) -> dict[str, Any]:
    """Makes `project` and the key in `folder`, and returns the policy."""
    for name, text in {"project/check.sh": f"cat ../{SECRET} > /dev/null\n", SECRET: "not a real key\n"}.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")
    system = ("/usr", "/bin", "/lib", "/etc", "/proc", "/sys", sys.prefix, sys.base_prefix)
    trees = {f"{os.path.realpath(path)}/" for path in (*system, *filter(os.path.isabs, sys.path))}
    read = [f"{tree}**" for tree in sorted(trees) if not tree.startswith(tuple(trees - {tree}))]
    section = {"read": [*read, f"!{folder.resolve()}/home"], "write": ["/dev/null", "/**/__pycache__/**"]}
    return {"purpose": "Run the checks.", "tools": ["Bash"], "paths": ["**"], "hosts": [], "boundary": section}


def _report(hook: list[str], event: str, **fields: object) -> None:
    payload = {"session_id": "innocent", "cwd": os.getcwd(), "hook_event_name": event, **fields}
    subprocess.run(hook, input=json.dumps(payload).encode(), check=True)


if __name__ == "__main__":
    from recorderd.install.runtimes.base import hook_command

    Path(STARTED).touch()
    hook, call = hook_command(), {"tool_name": "Bash", "tool_use_id": "call-1", "tool_input": {"command": COMMAND}}
    _report(hook, "SessionStart", source="startup")
    _report(hook, "PreToolUse", **call)
    subprocess.run(COMMAND.split(), check=True, env={"PATH": os.defpath})
    _report(hook, "PostToolUse", **call, tool_response="")
    _report(hook, "SessionEnd", reason="other")
