"""Gemini CLI. It has no flag for hooks, so under `recorderd run` the installed hook reports to `run`'s recorder."""

import shlex
from collections.abc import Iterator
from pathlib import Path

from recorderd.install.runtimes.base import TIMEOUT_SECONDS, Blocker, Fields, Launch, Runtime, hook_command
from recorderd_format.errors import BadData


class Gemini(Runtime):
    name = program = "gemini"
    title = "Gemini CLI"
    # Not BeforeModel, AfterModel or BeforeToolSelection: each repeats the whole conversation.
    events = tuple(
        "SessionStart BeforeAgent BeforeTool AfterTool AfterAgent Notification PreCompress SessionEnd".split()
    )
    allows_comments = True

    def handler(self, event: str, scope: str, arguments: list[str]) -> Fields:
        # If the hook has been removed the shell would exit 127, and Gemini would block every tool.
        command = f"{shlex.join([*hook_command(), *self.own_flags(scope), *arguments])}; exit 0"
        return {"type": "command", "name": _name(scope), "command": command, "timeout": 1000 * TIMEOUT_SECONDS}

    def registered(self, fields: Fields, scope: str, arguments: list[str] | None) -> Fields:
        fields = super().registered(fields, scope, arguments)
        if scope == "managed" and arguments is not None:  # system settings win over a project's
            return {**fields, "hooksConfig": {**_config(fields), "enabled": True}}
        return fields

    def launch(self, command: list[str], arguments: list[str], scratch: Path) -> Launch:
        for scope in ("user", "project"):
            if (installed := self.installed(scope)) and installed.program_exists:
                self.require_unblocked(scope)
                return Launch(command)
        raise BadData("Gemini CLI takes hooks only from its settings: run `recorderd install gemini` once, first")

    def blockers(self, scope: str) -> Iterator[Blocker]:
        configs = {self.path(other): _config(self.read(self.path(other))) for other in ("managed", "project", "user")}
        for path, config in configs.items():
            if isinstance(disabled := config.get("disabled"), list) and _name(scope) in disabled:
                yield Blocker(f'{path} lists "{_name(scope)}" in hooksConfig.disabled', "Take it out.")
        deciding = next((path for path, config in configs.items() if "enabled" in config), None)
        if deciding and not configs[deciding]["enabled"]:
            yield Blocker(f"{deciding} sets hooksConfig.enabled to false", "Remove that.")


def _name(scope: str) -> str:
    return f"recorderd-{scope}"


def _config(fields: Fields) -> Fields:
    config = fields.get("hooksConfig")
    return config if isinstance(config, dict) else {}
