"""What the runtimes' settings have in common: a list of groups of handlers for each event."""

import importlib
import shlex
import shutil
import sys
import sysconfig
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from recorderd.install import locations, settings_file
from recorderd.install.runtimes.starter import python_commands, starter_code
from recorderd_format.errors import BadData
from recorderd_hook import background, runtimes

SCOPES = ("managed", "user", "project")
TIMEOUT_SECONDS = 60  # the hook has a deadline of its own, to which a wait for witnesses is added
# Python heeds these two even under -I. The shell starts sooner than `env -u` does.
_UNSET = "unset PYTHONEXECUTABLE __PYVENV_LAUNCHER__"
# Claude Code goes on once it has read this line, and sends SIGTERM if it then exits. `"async": true` in the settings
# would let that signal come before it is ignored. Later hooks need the list of children to keep the order.
_GO_ON = (
    '[ "$CLAUDE_PID" = "$PPID" ] && [ -r "/proc/$PPID/task/$PPID/children" ] && '
    """trap '' TERM && echo '{"async":true}' && exec "$@" "$0\""""
)
_PACKAGES = ("recorderd_hook", "recorderd_journal", "recorderd_durable", "recorderd_format")

Fields = dict[str, Any]


@dataclass(frozen=True)
class Launch:
    argv: list[str]
    env: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


class Change(NamedTuple):
    path: Path
    old: str | None  # None: there is no such file
    new: str


class Blocker(NamedTuple):
    """A setting that keeps a runtime from running the hooks."""

    cause: str
    fix: str


class InstalledHooks(NamedTuple):
    scope: str
    path: Path
    program: str
    arguments: list[str]
    missing_events: list[str]
    isolated: bool = True  # from Python's variables, which the hooks of 0.1.0 were not

    @property
    def program_exists(self) -> bool:
        found = shutil.which(self.program)
        return found is not None and locations.can_start(found)

    @property
    def is_ours(self) -> bool:
        """Not so those that came with a cloned project, whose options are not the user's."""
        return self.scope != "project" or self.program == hook_program()

    def option(self, name: str) -> str | None:
        return next((word.partition("=")[2] for word in self.arguments if word.startswith(f"{name}=")), None)


def hook_program() -> str:
    """The hook that was installed with this code."""
    folders = (Path(sys.argv[0]).parent, sysconfig.get_path("scripts"))
    for found in (*(Path(folder, locations.PROGRAM) for folder in folders), shutil.which(locations.PROGRAM)):
        if found and Path(found).is_absolute() and Path(found).is_file():
            return str(found)
    raise BadData(f"{locations.PROGRAM} is not beside recorderd or on the PATH; install recorderd again")


def hook_command(background_if: str | None = None) -> list[str]:
    """Starts the hook so that none of Python's variables can stop it, or choose its code.

    Not `python SCRIPT`: should the script ever be removed, Python would exit 2, which blocks the tool. Its path stays
    as an argument, by which a handler is known as ours.

    `background_if` is a test for the shell. Where it holds, Claude Code does not wait for the hook.
    """
    first, name = (f"{_UNSET}; {background_if} && {_GO_ON}", background.SWITCH) if background_if else (_UNSET, "sh")
    return ["/bin/sh", "-c", f'{first}; exec "$@"', name, *own_python_commands()[0]]


def own_python_commands() -> list[list[str]]:
    """Those of the hook that was installed with this code."""
    program, folders = hook_program(), [str(package.parent) for package in hook_packages()]
    code = starter_code(sys.version_info[:2], folders[0], [sysconfig.get_path("purelib"), *folders])
    return python_commands(locations.python_of(program) or sys.executable, code, program)


def hook_packages() -> list[Path]:
    """All in one folder, unless recorderd runs from a checkout."""
    return [Path(str(importlib.import_module(package).__file__)).parent for package in _PACKAGES]


def hook_words(handler: object) -> list[str]:
    """The command of a handler that runs our hook; empty for any other handler."""
    command = handler.get("command") if isinstance(handler, dict) else None
    if not isinstance(handler, dict) or not isinstance(command, str) or locations.PROGRAM not in str(handler):
        return []
    if isinstance(handler.get("args"), list):
        words = [command, *map(str, handler["args"])]
    else:
        try:
            lexer = shlex.shlex(command, posix=True, punctuation_chars=";")
            lexer.whitespace_split = True
            words = list(lexer)
        except ValueError:
            return []
    programs = [word for word in words if Path(word).name == locations.PROGRAM]
    return programs[:1] + [word for word in words if word.startswith("--") and word != "--"] if programs else []


class Runtime(ABC):
    name: str  # as `--runtime` takes it
    program: str
    title: str
    events: tuple[str, ...]
    allows_comments = False

    @abstractmethod
    def handler(self, event: str, scope: str, arguments: list[str]) -> Fields:
        """The entry that runs the hook. `arguments` are its settings."""

    @abstractmethod
    def launch(self, command: list[str], arguments: list[str], scratch: Path) -> Launch: ...

    @abstractmethod
    def blockers(self, scope: str) -> Iterator[Blocker]:
        """What keeps the hooks of a scope from running. `run` is a scope too."""

    def own_flags(self, scope: str) -> list[str]:
        return [f"--runtime={self.name}", f"--via={scope}"]

    def path(self, scope: str) -> Path:
        return Path(runtimes.settings_file(self.name, scope)).absolute()

    def read(self, path: Path) -> Fields:
        return settings_file.parse(settings_file.read(path), path, comments=self.allows_comments)

    def changes(self, scope: str, arguments: list[str] | None) -> list[Change]:
        """The files as they are with the hook registered; with `arguments` None, as they are without it."""
        path = self.path(scope)
        old = settings_file.read(path)
        fields = self.registered(settings_file.parse(old, path, comments=self.allows_comments), scope, arguments)
        return [Change(path, old, settings_file.rewritten(old, fields, path))]

    def registered(self, fields: Fields, scope: str, arguments: list[str] | None) -> Fields:
        hooks = fields.get("hooks", {})
        if not isinstance(hooks, dict) or not all(isinstance(hooks.get(event, []), list) for event in self.events):
            raise BadData(f'"hooks" in {self.path(scope)} must be an object that has a list for each event')
        hooks = dict(hooks)
        for event in {**hooks, **dict.fromkeys(self.events)}:
            ours = self.handler(event, scope, arguments) if arguments is not None and event in self.events else None
            if isinstance(groups := hooks.get(event, []), list):
                if kept := _with_handler(groups, ours):
                    hooks[event] = kept
                elif groups:
                    del hooks[event]
        if hooks or fields.get("hooks") == {}:
            return {**fields, "hooks": hooks}
        return {name: value for name, value in fields.items() if name != "hooks"}

    def all_installed(self) -> list[InstalledHooks]:
        """The runtime starts them all. In the home folder, the project's file is the user's."""
        scopes = {self.path(scope): scope for scope in reversed(SCOPES)}
        return [hooks for scope in SCOPES if scope in scopes.values() and (hooks := self.installed(scope))]

    def require_unblocked(self, scope: str) -> None:
        for cause, fix in self.blockers(scope):
            raise BadData(f"{self.title} would not run the hooks: {cause}. {fix}")

    def installed(self, scope: str) -> InstalledHooks | None:
        hooks = self.read(self.path(scope)).get("hooks")
        found = {
            event: handler
            for event, groups in (hooks.items() if isinstance(hooks, dict) else ())
            for group in (groups if isinstance(groups, list) else ())
            for handler in handlers_of(group)
            if hook_words(handler)
        }
        if not found:
            return None
        program, *arguments = hook_words(first := next(iter(found.values())))
        missing = [event for event in self.events if event not in found]
        isolated = "-I" in first.get("args", first["command"].split())
        return InstalledHooks(scope, self.path(scope), program, arguments, missing, isolated)

    def installed_option(self, name: str, usual: str) -> str | None:
        """What `install` was given for one of the hook's options, in the first scope that has it.

        A cloned project can guess our program's path, so of a project's values only the `usual` one counts.
        """
        for scope in SCOPES:
            with suppress(BadData, OSError):  # the runtime would not read that file either
                if (hooks := self.installed(scope)) and hooks.is_ours and (value := hooks.option(name)):
                    if scope != "project" or value == usual:
                        return value
        return None


def handlers_of(group: object) -> list[Any]:
    handlers = group.get("hooks") if isinstance(group, dict) else None
    return handlers if isinstance(handlers, list) else []


def _with_handler(groups: list[Any], ours: Fields | None) -> list[Any]:
    """Ours takes the place of an earlier group of ours, since Codex CLI knows the others' hooks by their places."""
    kept = []
    for group in groups:
        others = [handler for handler in handlers_of(group) if not hook_words(handler)]
        if len(others) == len(handlers_of(group)):
            kept.append(group)
        elif others:
            kept.append({**group, "hooks": others})
        elif ours:
            kept.append({"hooks": [ours]})
            ours = None
    return [*kept, {"hooks": [ours]}] if ours else kept
