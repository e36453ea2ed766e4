"""The environment as the user set it: that in which they started the runtime, with their own settings for it.

A hook's own environment will not do. A project's `env` or `.env` changes it, Gemini CLI may strip it, and a runtime
that the agent starts has what the agent gave it. `/proc/PID/environ` of the outermost runtime shows none of that.
"""

from __future__ import annotations

import os

from recorderd_durable.paths import KEY_NAME, RUNS_DIR, SOCKET_NAME, default_data_dir, home
from recorderd_format.canonical import parse
from recorderd_format.errors import BadData
from recorderd_hook import choices

_PROGRAMS = {b"claude": "claude-code", b"codex": "codex", b"gemini": "gemini"}
_INSTALLED_UNDER = {
    b"/claude/versions/": "claude-code",
    b"/@anthropic-ai/claude-": "claude-code",
    b"/codex-x86_64-": "codex",
    b"/codex-aarch64-": "codex",
    b"/gemini-cli/": "gemini",
}
_MOST_ANCESTORS = 4096
_MANAGED = "/etc/claude-code"
_USUAL_MOUNT = "/run/hook"


class UserEnvironment(dict[str, str]):
    outer_folder = ""  # where the outermost runtime runs, if its agent has started this hook's runtime


def find(*, managed: bool) -> UserEnvironment | None:
    """None unless a known runtime has started this process, and shows its environment."""
    found, nested = _runtimes(os.getppid())
    for pid, runtime, words in reversed(found):
        if not (started := _environment_of(pid)):
            continue  # another user's
        # One that the agent has detached is no child of its runtime any more, but may still name it.
        named = started.get("CLAUDE_PID", "")
        for outer in reversed(_runtimes(int(named))[0] if named.isascii() and named.isdigit() else []):
            if outer[0] != pid and (before := _environment_of(outer[0])):
                (pid, runtime, words), started, nested = outer, before, True
                break
        below, above = _from_settings(runtime, pid, words, started)
        machines = _from_managed_settings() if runtime == "claude-code" else {}
        # The agent can write those files, so they must not take a managed hook away from the socket that it was given.
        if managed and (started | machines).get("HIVE_RECORDER_SOCKET"):
            below = above = {}
        environment = UserEnvironment(below | started | above | machines)
        if nested and os.access(f"/proc/{pid}/cwd", os.F_OK):
            environment.outer_folder = os.path.realpath(f"/proc/{pid}/cwd")
        return environment
    return None


def of_run(data_dir: str | None) -> UserEnvironment | None:
    """This process's own, if it names an open run in the user's data folder, which no project's `.env` can supply."""
    folder, name = os.path.split(os.environ.get("HIVE_RECORDER_SOCKET", ""))
    runs = os.path.realpath(os.path.join(data_dir or default_data_dir(os.environ), RUNS_DIR))
    is_open = name == SOCKET_NAME and os.path.dirname(os.path.realpath(folder)) == runs and holds_key(folder)
    return UserEnvironment(os.environ) if is_open else None


def _runtimes(pid: int) -> tuple[list[tuple[int, str, list[bytes]]], bool]:
    """This process and its ancestors that are runtimes, if the first that is no shell is one; and whether they nest."""
    found: list[tuple[int, str, list[bytes]]] = []
    between = nested = False
    for _ in range(_MOST_ANCESTORS):
        words = _read(f"/proc/{pid}/cmdline").split(b"\0")
        runtime = runtime_in(words)
        if not (found or runtime) and os.environ.get("CLAUDE_PID") == str(pid):  # under any name
            runtime = "claude-code"
        if runtime:
            found.append((pid, runtime, words))
            nested = between  # Codex CLI and Gemini CLI each start a copy of themselves, with nothing between
        elif found:
            between = True
        elif not words[0].endswith(b"sh"):
            break
        status = _read(f"/proc/{pid}/stat").rpartition(b")")[2].split(None, 2)
        if not status or not (pid := int(status[1])):
            break
    return found, nested


def runtime_in(words: list[bytes]) -> str | None:
    program = words[0]
    if program.rpartition(b"/")[2] in (b"node", b"nodejs", b"bun"):
        program = next((word for word in words[1:] if not word.startswith(b"-")), b"")
    if runtime := _PROGRAMS.get(program.rpartition(b"/")[2].removesuffix(b".exe").removesuffix(b".js")):
        return runtime
    for part, runtime in _INSTALLED_UNDER.items():
        if part in program:
            return runtime
    return None


def _environment_of(pid: int) -> dict[str, str]:
    entries = os.fsdecode(_read(f"/proc/{pid}/environ")).split("\0")
    return dict(entry.split("=", 1) for entry in entries if "=" in entry[1:])


def _from_settings(
    runtime: str, pid: int, words: list[bytes], started: dict[str, str]
) -> tuple[dict[str, str], dict[str, str]]:
    """Our variables in the user's own settings of the runtime: those that yield to `started`, and those that win."""
    if runtime == "claude-code":
        folder, given = started.get("CLAUDE_CONFIG_DIR") or f"{home(started)}/.claude", b""
        for before, word in zip(words, words[1:], strict=False):  # noqa: RUF007 - `itertools` is one more import
            if before == b"--settings" or word.startswith(b"--settings="):
                given = word.removeprefix(b"--settings=")
        if given and not given.lstrip().startswith(b"{"):
            given = _read(os.path.join(f"/proc/{pid}/cwd", os.fsdecode(given)))
        from_server = _env_block(_read(f"{folder}/remote-settings.json"))
        return _env_block(_read(f"{folder}/settings.json")), _env_block(given) | from_server
    if runtime == "codex":
        data = _read(f"{started.get('CODEX_HOME') or home(started) + '/.codex'}/.env")
    else:
        folder = started.get("GEMINI_CLI_HOME") or home(started)
        data = _read(f"{folder}/.gemini/.env") or _read(f"{folder}/.env")
    return {name: value for name, value in choices.assignments(data).items() if name.startswith("HIVE_")}, {}


def _from_managed_settings() -> dict[str, str]:
    if not os.access(_MANAGED, os.F_OK):
        return {}
    found = _env_block(_read(f"{_MANAGED}/managed-settings.json"))
    if os.access(folder := f"{_MANAGED}/managed-settings.d/", os.R_OK):
        for name in sorted(os.listdir(folder)):
            found |= _env_block(_read(folder + name)) if name.endswith(".json") and name[0] != "." else {}
    return found


def _env_block(settings: bytes) -> dict[str, str]:
    if b'"HIVE_' not in settings:
        return {}
    try:
        block = parse(settings.removeprefix(b"\xef\xbb\xbf").strip())["env"]
        return {name: str(value) for name, value in block.items() if name.startswith("HIVE_")}
    except (BadData, KeyError, TypeError, AttributeError):
        return {}


def sandbox_folder(socket: str) -> str:
    """The hook folder that an orchestrator has mounted here, if any. Of several, the one that holds `socket`.

    No variable moves a mount, so this holds even for a runtime that the agent has cut off from its ancestors.
    """
    folders = []
    if not os.access("/proc/self/mountinfo", os.R_OK):
        return _USUAL_MOUNT if holds_key(_USUAL_MOUNT) else ""
    with open("/proc/self/mountinfo", "rb") as mounts:
        for line in mounts:
            _, _, _, source, target, _ = os.fsdecode(line).split(" ", 5)
            name = source.rpartition("/")[2]  # the daemon names the folder with 24 hex digits
            if target == _USUAL_MOUNT or (len(name) == 24 and not name.strip("0123456789abcdef")):
                if holds_key(target := target.replace("\\040", " ")):
                    folders.append(target)
    if socket.removesuffix(f"/{SOCKET_NAME}") in folders:
        return os.path.dirname(socket)
    return folders[0] if len(folders) == 1 else ""


def holds_key(folder: str) -> bool:
    """Whether the folder's owner has put a fingerprint key there, as a daemon does for a sandbox or a run."""
    try:
        return os.stat(f"{folder}/{KEY_NAME}").st_uid == os.stat(folder).st_uid
    except OSError:
        return False


def _read(path: str) -> bytes:
    try:
        return choices.contents(path)
    except (OSError, ValueError):
        return b""
