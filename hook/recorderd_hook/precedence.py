"""Which of several registrations of the hook records an event: managed or `run`, else user, project, plugin.

A runtime starts them all. One stands down only on evidence that a higher one is running, since an event recorded twice
is a nuisance and an event lost is a gap. A managed hook looks at nothing, so nothing can silence it.
"""

import os

from recorderd_hook.settings import HookSettings

PROGRAM = "recorderd-hook"
RUN_VARIABLE = "HIVE_RUN"  # set by `run`, to a word that is also in the command line of the runtime that it starts

_OUTRANKED_BY = {"user": ("managed",), "project": ("managed", "user"), "plugin": ("managed", "user", "project")}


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


def stands_down(settings: HookSettings) -> bool:
    if settings.via not in _OUTRANKED_BY:
        return False
    run = os.environ.get(RUN_VARIABLE)
    # A runtime that the agent starts inherits the variable, but not `run`'s hooks. Gemini CLI never gets those.
    if run and settings.runtime != "gemini":
        started_as = _runtime_command_line()
        if not started_as or os.fsencode(run) in started_as:
            return True
    for scope in _OUTRANKED_BY[settings.via]:
        text = _read(settings_file(settings.runtime, scope, os.environ.get("CLAUDE_PROJECT_DIR", "")))
        if run and settings.runtime == "gemini" and scope == "managed" and b"--socket=" in text:
            continue  # that one reports to another recorder than `run`'s
        if f"--via={scope}".encode() in text and _program_exists(text):
            if settings.runtime != "claude-code" or _claude_code_loads(scope, text):
                return True
    return False


def _read(path: str, max_bytes: int = 1 << 22) -> bytes:
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as file:
            return file.read(max_bytes) or b""
    except OSError:
        return b""


def _runtime_command_line() -> bytes:
    """Empty where there is no /proc."""
    parent = os.getppid()
    words = _read(f"/proc/{parent}/cmdline")
    if words.partition(b"\0")[0].endswith(b"sh"):  # a shell, which waits for the hook
        if status := _read(f"/proc/{parent}/stat").rpartition(b")")[2].split():
            return _read(f"/proc/{status[1].decode()}/cmdline")
    return words


def _program_exists(text: bytes) -> bool:
    before = text.partition(b"/" + PROGRAM.encode())[0]
    start = max(before.rfind(b'"/'), before.rfind(b"'/"), before.rfind(b" /")) + 1
    return can_start(os.fsdecode(before[start:].replace(b"\0", b"")) + "/" + PROGRAM)


def python_of(script: str) -> str:
    """The interpreter that a script's first line names, spaces and all; empty if that line is of another kind."""
    line = os.fsdecode(_read(script, 4096).partition(b"\n")[0])
    name = line.rpartition("/")[2]
    return line[2:] if line.startswith("#!/") and name.startswith("python") and " " not in name else ""


def can_start(script: str) -> bool:
    """An upgrade of the system can take away the Python of a virtual environment, and leave its scripts."""
    return os.access(script, os.X_OK) and os.access(python_of(script).replace("\0", "") or script, os.X_OK)


def _claude_code_loads(scope: str, text: bytes) -> bool:
    from recorderd_hook.payload import parse

    words = _runtime_command_line().replace(b"--setting-sources=", b"--setting-sources\0")
    _, limited, rest = words.partition(b"\0--setting-sources\0")
    if limited and scope != "managed" and scope.encode() not in rest.partition(b"\0")[0]:
        return False
    fields, broken = parse(text)
    return fields is not None and not broken
