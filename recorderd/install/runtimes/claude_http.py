"""Claude Code's HTTP hooks under `run`: where they are as sure as command hooks, and the settings that keep them so."""

import json
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from shutil import which
from typing import Self

from recorderd.install.runtimes import claude_managed
from recorderd.install.runtimes.base import TIMEOUT_SECONDS, Fields, handlers_of, hook_words
from recorderd.install.runtimes.claude_code import ClaudeCode
from recorderd_format import names
from recorderd_format.errors import BadData

# Those that come with each call or message. The others stay command hooks: SessionStart and Setup never come by HTTP,
# SessionEnd's request may be cut off by the exit, and the observer knows by a hook's start that the work has begun.
EVENTS = (
    *("PreToolUse", "PostToolUse", "PostToolUseFailure", "PostToolBatch", "PermissionRequest"),
    *("SubagentStart", "SubagentStop", "MessageDisplay"),
)
# The first that we have seen to send a hook on loopback past every proxy, and to let `--settings` win as it must.
_SINCE = (2, 1, 358)
_ALLOWED = "allowedHttpHookUrls"
_UNKNOWN_SETTINGS = re.compile(r"-w.*|--(worktree|managed-settings)(=.*)?", re.DOTALL)  # flags that bring more
_VARIABLES = ("HOME", "USER")  # the hook spells out a command's paths with these
_RUNTIME = ClaudeCode()


class HttpHooks:
    flags = _RUNTIME.own_flags("run")

    def __init__(self, path: Path, environment: Mapping[str, str]) -> None:
        self._path, self._environment = path, environment
        self._managed = _RUNTIME.path("managed")
        self._served = claude_managed.served_settings(_RUNTIME.path("user"))
        self._own_files = _RUNTIME.own_files()  # now, since the working folder may be gone by the end

    @classmethod
    def of(cls, argv: list[str], environment: Mapping[str, str]) -> Self | None:
        """For a command as `ClaudeCode.launch` gives it. None if it is another, or must keep its command hooks."""
        if Path(argv[0]).name != _RUNTIME.program or argv[1:2] != ["--settings"]:
            return None
        with suppress(BadData, OSError):
            hooks = cls(Path(argv[2]), environment)
            if _version(argv[0], environment) >= _SINCE and not any(map(_UNKNOWN_SETTINGS.fullmatch, argv)):
                return hooks if hooks._are_sure() else None
        return None

    def _are_sure(self) -> bool:
        # Managed hooks are processes in any case, and ours would have to follow their settings.
        if _RUNTIME.installed("managed") or _RUNTIME.read_if_file(self._served):
            return False
        managed = list(map(_RUNTIME.read_if_file, claude_managed.local_files(self._managed)))
        if any(_ALLOWED in fields or "policyHelper" in fields for fields in managed):
            return False
        # With the sandbox on, HTTP hooks go through its proxy, whose port and rules a project can set.
        return not any(
            "sandbox" in fields or any(name in _env(fields) for name in _VARIABLES)
            for fields in (*managed, *self._unmanaged())
        )

    def register(self, url: str) -> None:
        """In the place of the command hooks. What a project could change during the run is pinned as it is now."""
        fields = _RUNTIME.read(self._path)
        handler = {"type": "http", "url": url, "timeout": TIMEOUT_SECONDS, "onFailure": "continue"}
        for event in EVENTS:
            for group in fields["hooks"][event]:
                if any(map(hook_words, handlers_of(group))):
                    group["hooks"] = [handler]
        # The lists of all files add up. Where there is none, the user's other hooks may go anywhere.
        is_listed = any(_ALLOWED in other for other in self._unmanaged())
        given = fields.get(_ALLOWED)
        fields[_ALLOWED] = [*(given if isinstance(given, list) else ()), url if is_listed else "*"]
        fields["sandbox"] = {"enabled": False}
        if "USER" in self._environment:  # HOME is no project's to set
            fields["env"] = {**_env(fields), "USER": self._environment["USER"]}
        self._path.write_text(json.dumps(fields), encoding="utf-8")

    def administrators_sandbox(self) -> Path | None:
        """The file that has turned it on since the start, which wins over ours."""
        return _turning_sandbox_on([*claude_managed.local_files(self._managed), self._served])

    def overruled_sandbox(self) -> str:
        """What to tell a user whose own file has turned it on since the start, and loses to ours."""
        path = _turning_sandbox_on(self._own_files)
        return f"{path} turned on Claude Code's sandbox during the run; it stays off until the next run" if path else ""

    def warning(self, payload: Fields) -> str:
        """Before each command, which the user may believe to be sandboxed."""
        is_command = (payload.get("hook_event_name"), payload.get("tool_name")) == (names.PRE_TOOL_USE, "Bash")
        return self.overruled_sandbox() if is_command else ""

    def _unmanaged(self) -> list[Fields]:
        return list(map(_RUNTIME.read_if_file, (self._path, *self._own_files)))


def _version(program: str, environment: Mapping[str, str]) -> tuple[int, ...]:
    """From where it is installed, since to ask would slow the start. A wrapper has none: it may leave our network."""
    path = Path(os.path.realpath(which(program, path=environment.get("PATH")) or os.devnull))
    said = path.name if path.parent.name == "versions" else ""
    for folder in path.parents[:2]:
        if folder.parent.name == "@anthropic-ai":
            said = str(_RUNTIME.read(folder / "package.json").get("version"))
    found = re.fullmatch(r"([0-9]+)\.([0-9]+)\.([0-9]+)", said)
    return tuple(map(int, found.groups())) if found else ()


def _turning_sandbox_on(paths: list[Path]) -> Path | None:
    for path in paths:
        with suppress(BadData, OSError):
            if isinstance(sandbox := _RUNTIME.read_if_file(path).get("sandbox"), dict) and sandbox.get("enabled"):
                return path
    return None


def _env(fields: Fields) -> Fields:
    return given if isinstance(given := fields.get("env"), dict) else {}
