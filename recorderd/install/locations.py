"""Where the runtimes keep their hooks, and whether the script that one names can start."""

import os

PROGRAM = "recorderd-hook"


def settings_file(runtime: str, scope: str, project: str) -> str:
    """The file in which a runtime finds the hooks of a scope: managed, user or project."""
    folder, name = {"codex": (".codex", "hooks.json"), "gemini": (".gemini", "settings.json")}.get(
        runtime, (".claude", "settings.json")
    )
    if scope == "managed":
        return {
            ".claude": "/etc/claude-code/managed-settings.json",
            ".codex": "/etc/codex/requirements.toml",
            ".gemini": "/etc/gemini-cli/settings.json",
        }[folder]
    if scope == "project":
        return os.path.join(project, folder, name)
    if runtime == "gemini":
        return os.path.join(os.environ.get("GEMINI_CLI_HOME") or os.path.expanduser("~"), folder, name)
    moved = os.environ.get("CODEX_HOME" if runtime == "codex" else "CLAUDE_CONFIG_DIR")
    return os.path.join(moved or os.path.expanduser(f"~/{folder}"), name)


def python_of(script: str) -> str:
    """The interpreter that a script's first line names, spaces and all; empty if that line is of another kind."""
    line = os.fsdecode(_start_of(script).partition(b"\n")[0])
    name = line.rpartition("/")[2]
    return line[2:] if line.startswith("#!/") and name.startswith("python") and " " not in name else ""


def can_start(script: str) -> bool:
    """An upgrade of the system can take away the Python of a virtual environment, and leave its scripts."""
    return os.access(script, os.X_OK) and os.access(python_of(script).replace("\0", "") or script, os.X_OK)


def _start_of(path: str) -> bytes:
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as file:
            return file.read(4096) or b""
    except OSError:
        return b""
