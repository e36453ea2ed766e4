"""Claude Code."""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from recorderd.install import settings_file
from recorderd.install.runtimes import claude_managed
from recorderd.install.runtimes.base import (
    TIMEOUT_SECONDS,
    Blocker,
    Fields,
    InstalledHooks,
    Launch,
    Runtime,
    hook_command,
    hook_program,
)
from recorderd_durable import files
from recorderd_format.errors import BadData
from recorderd_hook.policy import main_worktree
from recorderd_journal.snapshots.events import OUTCOMES

# Flags and variables under which it runs none of the hooks that `--settings` gives it.
_WITHOUT_HOOKS = {"--bare": "CLAUDE_CODE_SIMPLE", "--safe-mode": "CLAUDE_CODE_SAFE_MODE"}
_PLUGIN = "recorderd@"  # and then its marketplace, which is "inline" for `--plugin-dir`


class ClaudeCode(Runtime):
    name = "claude-code"
    program = "claude"
    title = "Claude Code"
    # All but WorktreeCreate and WorktreeRemove, whose hooks replace what Claude Code itself would do.
    events = tuple(
        "SessionStart UserPromptSubmit PreToolUse PostToolUse PostToolUseFailure Stop SubagentStop SessionEnd "
        "ConfigChange CwdChanged DirectoryAdded Elicitation ElicitationResult FileChanged InstructionsLoaded Interrupt "
        "MessageDisplay Notification PermissionDenied PermissionRequest PostCompact PostModelSwitch PostToolBatch "
        "PreCompact PreModelSwitch PreSkillShellCommand Setup StopFailure SubagentStart TaskCompleted TaskCreated "
        "TeammateIdle UserPromptExpansion".split()
    )

    def handler(self, event: str, scope: str, arguments: list[str]) -> Fields:
        words = [*hook_command(_background_if(event, scope, arguments)), *self.own_flags(scope), *arguments]
        return {"type": "command", "command": words[0], "args": words[1:], "timeout": TIMEOUT_SECONDS}

    def launch(self, command: list[str], arguments: list[str], scratch: Path) -> Launch:
        given, words = take_settings(command[1:])
        for flag, variable in _WITHOUT_HOOKS.items():
            if flag in words or os.environ.get(variable, "").lower() in ("1", "true"):
                raise BadData(f"Claude Code runs no hooks with {flag} or {variable}, so leave that out")
        self.require_unblocked("run")
        fields = self._without_plugin(self.registered(given, "run", arguments))
        path = scratch / "claude-settings.json"  # not on the command line, since the user's settings may hold secrets
        files.replace(path, json.dumps({**fields, "disableAllHooks": False}).encode())
        return Launch([command[0], "--settings", str(path), *words])

    def _without_plugin(self, fields: Fields) -> Fields:
        """It would only repeat the hooks of these very settings, with a process for each event."""
        names = [f"{_PLUGIN}inline", f"{_PLUGIN}recorderd", *_plugins(fields)]
        for path in self.own_files():
            with suppress(BadData, OSError):
                names += _plugins(self.read_if_file(path))
        ours = {name: False for name in names if name.startswith(_PLUGIN)}
        return {**fields, "enabledPlugins": _plugins(fields) | ours}

    def own_files(self) -> list[Path]:
        """The user's settings, and those of each folder that may count as the project."""
        folders = [Path.cwd(), *Path.cwd().parents]
        folders += [Path(main) for folder in folders if (main := main_worktree(str(folder)))]
        names = ("settings.json", "settings.local.json")
        return [self.path("user"), *(folder / ".claude" / name for folder in folders for name in names)]

    def read_if_file(self, path: Path) -> Fields:
        return self.read(path) if os.path.isfile(path) else {}  # a pipe would never end

    def blockers(self, scope: str) -> Iterator[Blocker]:
        project = self.path("project")
        as_managed = "`recorderd install claude-code --managed`, as root"
        if by_administrator := list(claude_managed.blockers(scope, self.path("managed"), self.path("user"), self.read)):
            yield from by_administrator
        elif scope not in ("managed", "run"):
            for path in (project.with_name("settings.local.json"), project, self.path("user")):
                if (disabled := self.read(path).get("disableAllHooks")) is False:
                    return  # the first that says either decides
                if disabled:
                    fix = f"Remove that, or use `recorderd run -- claude`, or {as_managed}."
                    yield Blocker(f'{path} sets "disableAllHooks"', fix)

    def all_installed(self) -> list[InstalledHooks]:
        installed = super().all_installed()
        for scope in ("user", "project"):
            if any(name.startswith(_PLUGIN) and on for name, on in _plugins(self.read(self.path(scope))).items()):
                return [*installed, InstalledHooks("plugin", self.path(scope), hook_program(), [], [])]
        return installed


def _plugins(fields: Fields) -> Fields:
    return plugins if isinstance(plugins := fields.get("enabledPlugins"), dict) else {}


def _background_if(event: str, scope: str, arguments: list[str]) -> str | None:
    """What follows a call need not hold up the agent. But a journal's snapshot must precede the user's later hooks."""
    if scope == "run":  # whose gateway writes the same journal
        return None
    if event in OUTCOMES and not any(word.removeprefix("--journal=") not in (word, "") for word in arguments):
        return '[ -z "$HIVE_JOURNAL" ]'
    return "true" if event == "PostToolBatch" else None


def take_settings(words: list[str]) -> tuple[Fields, list[str]]:
    """The user's own `--settings`, of which Claude Code reads only the last, and the other words."""
    given, others, remaining = "", [], iter(words)
    for word in remaining:
        if word == "--":
            others += [word, *remaining]
        elif word == "--settings" or word.startswith("--settings="):
            given = word.partition("=")[2] or next(remaining, "")
        else:
            others.append(word)
    text = given if not given or given.lstrip().startswith("{") else settings_file.read(Path(given))
    if text is None:
        raise BadData(f"the settings file {given} does not exist")
    return settings_file.parse(text, Path("--settings" if text is given else given)), others
