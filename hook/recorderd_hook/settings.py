"""The hook's settings: what its arguments and the user's environment say, and which of the two wins."""

from __future__ import annotations

import os
import time

from recorderd_durable.paths import (
    POLICY_IN_PROJECT,
    SOCKET_NAME,
    HookPaths,
    given_or_env,
    home,
    instance_paths,
)
from recorderd_durable.unix_socket import SocketClient
from recorderd_format import names
from recorderd_format.errors import BadData
from recorderd_format.native import sha256
from recorderd_hook import background, choices, warn

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

_OPTIONS = {
    "--runtime": "runtime",
    "--socket": "socket",
    "--hook-dir": "hook_dir",
    "--project-dir": "project_dir",
    "--journal": "journal",
    "--fingerprint": "fingerprint",
    "--dir": "data_dir",
    "--via": "via",
}
_VARIABLES = {
    "socket": "HIVE_RECORDER_SOCKET",
    "hook_dir": "HIVE_HOOK_DIR",
    "project_dir": "HIVE_PROJECT_DIR",
    "fingerprint": "HIVE_FINGERPRINT",
    "data_dir": "HIVE_RECORDER_DIR",
}
_ATTESTERS = {"witnesses": "HIVE_WITNESS_URL", "authorities": "HIVE_TSA_URL"}  # by their names in a ping's answer
_SWITCHES = ("--stream", "--flush", "--help", "-h", background.SWITCH)


class HookSettings(HookPaths):
    """What is None comes from `environment`; an empty string means unset, whatever that says."""

    def __init__(
        self,
        *,
        runtime: str | None = None,
        socket: str | None = None,
        hook_dir: str | None = None,
        project_dir: str | None = None,
        journal: str | None = None,
        fingerprint: str | None = None,
        data_dir: str | None = None,
        via: str | None = None,
        environment: Mapping[str, str] = os.environ,
    ) -> None:
        super().__init__(socket, hook_dir, data_dir, environment)
        self.environment = environment
        self.runtime = runtime or "claude-code"
        self.via = via  # how the hook was registered: run, managed, project, user or plugin
        self._fixed_root = given_or_env(project_dir, "HIVE_PROJECT_DIR", environment)
        # The other two set this for each hook. Codex CLI could only have inherited it.
        told = "" if self.runtime == "codex" else os.environ.get("CLAUDE_PROJECT_DIR", "")
        self.project_dir = self._fixed_root or told
        self.journal = given_or_env(journal, "HIVE_JOURNAL", environment)
        self.single_key = given_or_env(fingerprint, "HIVE_FINGERPRINT", environment).strip().lower() == "single"

        # A sandbox's socket is also in its hook folder, where it is found again after the daemon restarts.
        self._sockets = [self.socket, os.path.join(self.hook_dir, SOCKET_NAME)]
        self.spool_dir = self.hook_dir
        self.daemon: dict[str, str] = {}  # the variables of the user's own daemon
        self.instance = self._users_policy = ""
        if self.on_demand:
            self._choose_daemon()

    def _choose_daemon(self) -> None:
        """Each set of settings has a daemon and a spool of its own, so no session's events go out under another's."""
        try:
            chosen = choices.stored(self.environment)
        except BadData as error:
            warn("no authority is asked", error)
            chosen = {"HIVE_TSA_URL": "off"}
        self._users_policy = chosen.get("HIVE_ADMISSION", "")
        chosen |= {name: value for name in choices.STORED if (value := self.environment.get(name, "").strip())}
        chosen.pop("HIVE_ADMISSION", None)
        self.daemon = chosen | ({"HIVE_FINGERPRINT": "single"} if self.single_key else {})
        self.instance = sha256(ascii(sorted(self.daemon.items())).encode()).hexdigest()[:12]
        socket, self.spool_dir = instance_paths(self.data_dir, self.hook_dir, self.instance)
        self._sockets.insert(1, socket)  # after that of a `recorderd serve` which the user has started

    def client(self) -> SocketClient:
        return SocketClient(*self._sockets, suits=self._suits)

    def _suits(self, path: str, client: SocketClient, deadline: float) -> bool:
        """A daemon that was started by hand, or by version 0.1.0, must have the parties that the user has named."""
        said = {kind: self.daemon[name] for kind, name in _ATTESTERS.items() if name in self.daemon}
        if path != self.socket or not said:
            return True
        answer = client.ask({"ping": True}, deadline - time.monotonic())
        if not answer.get("ok"):
            raise ConnectionError(answer.get("error"))
        # Another user's daemon does not name its own.
        return all(set(answer[kind]) == set(names.listed_urls(said[kind])) for kind in said if kind in answer)

    def admission(self, start: str) -> tuple[str, str | None]:
        """The root and the policy of a session that starts in this folder, where no daemon's operator has set them."""
        if not self.on_demand:
            return self.root(start), None
        if named := self.environment.get("HIVE_ADMISSION"):
            return self.root(start), os.path.abspath(named)
        from recorderd_hook.policy import in_project

        users_home = os.path.normpath(home(self.environment))
        if self.root(start) and (found := in_project(self.root(start), users_home)):
            return self._fixed_root or found[0], found[1]
        own = self._users_policy or os.path.join(users_home, POLICY_IN_PROJECT)
        if self._users_policy or os.access(own, os.F_OK, follow_symlinks=False):
            return self.root(start), own
        if start and not self._fixed_root and start != self.root(start) and (found := in_project(start, users_home)):
            return found  # the runtime that started this one has no admission to keep
        return start, None

    def root(self, start: str) -> str:
        """A runtime that an agent has started keeps the root of that agent's."""
        return self._fixed_root or getattr(self.environment, "outer_folder", "") or start


def parse_arguments(
    arguments: list[str], environment: Mapping[str, str] = os.environ, *, as_hook: bool = False
) -> tuple[HookSettings, set[str], list[str]]:
    """The settings, the switches, and the words not understood. A wrong word must not cost the event.

    `as_hook` says that these are this process's own arguments, so that a runtime may be its parent.
    """
    options: dict[str, str] = {}
    switches, unknown = set(), []
    words = iter(arguments)
    for word in words:
        name, equals, attached = word.partition("=")
        if word in _SWITCHES:
            switches.add(word)
        elif name in _OPTIONS and (value := attached if equals else next(words, None)) is not None:
            options[_OPTIONS[name]] = value
        else:
            unknown.append(word)
    if as_hook and options.get("via"):
        environment = _as_the_user_said(options)
    return HookSettings(**options, environment=environment), switches, unknown


def _as_the_user_said(options: dict[str, str]) -> Mapping[str, str]:
    """The environment for a hook that a runtime has started. Changes the `options` that must yield."""
    from recorderd_hook import user_environment

    via = options["via"]
    found = user_environment.find(managed=via == "managed")
    if found is None and options.get("runtime") == "gemini":  # it exits without waiting for its last SessionEnd hook
        found = user_environment.of_run(options.get("data_dir"))
    if found is not None and via in ("user", "project"):  # what is said for one session wins over what was installed
        if found.get("HIVE_RECORDER_SOCKET", "") not in ("", options.get("socket")):
            options.pop("hook_dir", None)  # its spool is for another recorder
        for option, variable in _VARIABLES.items():
            if found.get(variable):
                options.pop(option, None)
        if "HIVE_JOURNAL" in found:
            options.pop("journal", None)
    environment = os.environ if found is None else found
    if via == "managed":
        named = options.get("socket")
        socket = named or environment.get("HIVE_RECORDER_SOCKET", "")
        if not named and (mounted := user_environment.sandbox_folder(socket)):
            socket = options["socket"] = os.path.join(mounted, SOCKET_NAME)
        folder, name = os.path.split(socket)
        if name == SOCKET_NAME and user_environment.holds_key(folder):  # the one key of which the recorder has a copy
            options["hook_dir"] = (options.get("hook_dir") if named else "") or folder
    return environment
