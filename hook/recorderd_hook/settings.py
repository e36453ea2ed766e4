"""The hook's settings. An argument wins over the environment, which a project can override."""

from __future__ import annotations

import os

from recorderd_format.native import sha256

SOCKET_NAME = "recorderd.sock"
SPOOL_NAME = "spool.jsonl"
LOSSES_NAME = "lost.jsonl"
KEY_NAME = "fingerprint.key"

# In the data folder
KEYS_DIR = "keys"
HOOK_DIR = "hook"  # of hooks that report to the user's own daemon; a socket's has a suffix
LOG_NAME = "recorderd.log"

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
_SWITCHES = ("--stream", "--flush", "--help", "-h")


def default_data_dir() -> str:
    state = os.environ.get("XDG_STATE_HOME", "")
    return os.path.join(state if os.path.isabs(state) else os.path.expanduser("~/.local/state"), "recorderd")


class Settings:
    """What is None comes from the environment; an empty string means unset, whatever the environment says."""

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
    ) -> None:
        self.runtime = runtime or "claude-code"
        self.via = via  # how the hook was registered: run, managed, project, user or plugin
        self.project_dir = _setting(project_dir, "HIVE_PROJECT_DIR") or os.environ.get("CLAUDE_PROJECT_DIR", "")
        self.journal = _setting(journal, "HIVE_JOURNAL")
        self.single_key = _setting(fingerprint, "HIVE_FINGERPRINT").strip().lower() == "single"

        socket = _setting(socket, "HIVE_RECORDER_SOCKET")
        self.on_demand = not socket
        # With a socket configured, HIVE_RECORDER_DIR is the daemon's, and may well be another user's.
        self.data_dir = (self.on_demand and _setting(data_dir, "HIVE_RECORDER_DIR")) or default_data_dir()
        self.socket = socket or os.path.join(self.data_dir, SOCKET_NAME)

        hook_dir = _setting(hook_dir, "HIVE_HOOK_DIR")
        # A spool of its own for each socket, or one recorder's events would be delivered to another.
        suffix = "" if self.on_demand else f"-{sha256(os.fsencode(os.path.abspath(socket))).hexdigest()[:12]}"
        self.hook_dir = hook_dir or os.path.join(self.data_dir, HOOK_DIR + suffix)
        self.key_file = os.path.join(hook_dir or os.path.join(self.data_dir, KEYS_DIR), KEY_NAME)


def _setting(given: str | None, variable: str) -> str:
    return os.environ.get(variable, "") if given is None else given


def parse_arguments(arguments: list[str]) -> tuple[Settings, set[str], list[str]]:
    """The settings, the switches, and the words not understood. A wrong word must not cost the event."""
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
    return Settings(**options), switches, unknown
