"""Codex CLI. It skips a hook, silently, unless that is managed or config.toml holds its hash as trusted."""

import hashlib
import json
import os
import re
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from recorderd.install import settings_file
from recorderd.install.runtimes.base import (
    TIMEOUT_SECONDS,
    Blocker,
    Change,
    Fields,
    Launch,
    Runtime,
    handlers_of,
    hook_command,
    hook_words,
)
from recorderd_format.canonical import canonical

_FLAGS_SOURCE = "/<session-flags>/config.toml"  # Codex's name for where hooks given with `-c` come from
_SHORT_TIMEOUTS = {"SessionEnd": 3, "Interrupt": 3}  # it allows these no longer, and hashes the timeout that it allows


class Codex(Runtime):
    name = program = "codex"
    title = "Codex CLI"
    events = tuple(
        "SessionStart UserPromptSubmit PreToolUse PermissionRequest PostToolUse PreCompact PostCompact SubagentStart "
        "SubagentStop Stop Interrupt SessionEnd".split()
    )

    def handler(self, event: str, scope: str, arguments: list[str]) -> Fields:
        command = shlex.join([*hook_command(), *self.own_flags(scope), *arguments])
        return {"type": "command", "command": command, "timeout": _SHORT_TIMEOUTS.get(event, TIMEOUT_SECONDS)}

    def path(self, scope: str) -> Path:
        path = super().path(scope)
        return path.parent.resolve() / path.name if scope == "user" and os.environ.get("CODEX_HOME") else path

    @property
    def _config(self) -> Path:
        return self.path("user").with_name("config.toml")

    def registered(self, fields: Fields, scope: str, arguments: list[str] | None) -> Fields:
        fields = super().registered(fields, scope, arguments)
        if scope == "managed" and arguments is not None:  # or `--disable hooks` would silence them
            return {**fields, "features": {**_table(fields, "features"), "hooks": True}}
        return fields

    def changes(self, scope: str, arguments: list[str] | None) -> list[Change]:
        """Whoever installs the hook approves of it, so its hash goes into config.toml. No other hook's does."""
        [hooks] = super().changes(scope, arguments)
        if scope == "managed":
            return [hooks]
        before, after = (list(_places(settings_file.parse(text, hooks.path), hooks.path)) for text in hooks[1:])
        old = settings_file.read(self._config)
        config = settings_file.parse(old, self._config)
        state = dict(_table(config, "hooks", "state"))
        # What Codex knows of the other hooks moves with them.
        theirs = [state.pop(key, None) for key, _, handler in before if not hook_words(handler)]
        for key, _, _ in before:
            state.pop(key, None)
        moved = zip([key for key, _, handler in after if not hook_words(handler)], theirs, strict=True)
        state |= {key: known for key, known in moved if known} | _trust(after)
        if state != _table(config, "hooks", "state"):
            config["hooks"] = {**_table(config, "hooks"), "state": state}
        return [Change(self._config, old, settings_file.rewritten(old, config, self._config)), hooks]

    def launch(self, command: list[str], arguments: list[str], scratch: Path) -> Launch:
        self.require_unblocked("run")
        hooks = self.registered({}, "run", arguments)["hooks"]
        settings = {f"hooks.{event}": groups for event, groups in hooks.items()}
        settings |= {"hooks.state": _trust(list(_places({"hooks": hooks}, _FLAGS_SOURCE))), "features.hooks": True}
        # Codex drops the `-c`s before a subcommand if any follows it, so ours go beside the user's last.
        options = command[: command.index("--")] if "--" in command else command
        at = max([n for n, word in enumerate(options) if word.startswith(("-c", "--config"))], default=1)
        ours = [word for name, value in settings.items() for word in ("-c", f"{name}={_inline(value)}")]
        return Launch([*command[:at], *ours, *command[at:]])

    def blockers(self, scope: str) -> Iterator[Blocker]:
        managed = self.read(self.path("managed"))
        if _table(managed, "features").get("hooks") is False or (
            managed.get("allow_managed_hooks_only") and scope != "managed"
        ):
            yield Blocker(f"{self.path('managed')} forbids them", "Run `recorderd install codex --managed`, as root.")
        if scope in ("managed", "run"):
            return
        config, path = self.read(self._config), self.path(scope)
        for settings in (self._config, self.path("project").with_name("config.toml")):
            if _table(self.read(settings), "features").get("hooks") is False:
                yield Blocker(f"{settings} turns the feature `hooks` off", "Remove that line.")
        for key, wanted in _trust(list(_places(self.read(path), path))).items():
            known = _table(config, "hooks", "state", key)
            if known.get("trusted_hash") != wanted["trusted_hash"] or known.get("enabled") is False:
                fix = f"Run `recorderd install codex --{scope}` again."
                yield Blocker(f"{self._config} does not trust them, or has them off", fix)
                break
        if scope == "project" and _table(config, "projects", str(Path.cwd())).get("trust_level") != "trusted":
            yield Blocker("it does not trust this project", "Start `codex` here once, and say that you do.")


_Place = tuple[str, str, Any]  # Codex's key for a handler, its name for the event, and the handler


def _places(fields: Fields, source: Path | str) -> Iterator[_Place]:
    for event, groups in _table(fields, "hooks").items():
        label = re.sub("(?<!^)(?=[A-Z])", "_", event).lower()
        for group_number, group in enumerate(groups if isinstance(groups, list) else ()):
            for number, handler in enumerate(handlers_of(group)):
                yield f"{source}:{label}:{group_number}:{number}", label, handler


def _trust(places: list[_Place]) -> Fields:
    def digest(event: str, handler: Fields) -> str:
        return hashlib.sha256(canonical({"event_name": event, "hooks": [{**handler, "async": False}]})).hexdigest()

    return {key: {"trusted_hash": f"sha256:{digest(e, handler)}"} for key, e, handler in places if hook_words(handler)}


def _table(fields: Any, *names: str) -> Fields:
    for name in names:
        fields = fields.get(name) if isinstance(fields, dict) else None
    return fields if isinstance(fields, dict) else {}


def _inline(value: object) -> str:
    """TOML on one line."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_inline(name)} = {_inline(item)}" for name, item in value.items()) + "}"
    return f"[{', '.join(map(_inline, value))}]" if isinstance(value, list) else json.dumps(value, ensure_ascii=False)
