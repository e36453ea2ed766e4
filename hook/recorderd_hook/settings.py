"""The hook's settings. An argument wins over the environment, which a project can override."""

import os

from recorderd_durable.paths import HookPaths, given_or_env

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


class HookSettings(HookPaths):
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
        super().__init__(socket, hook_dir, data_dir)
        self.runtime = runtime or "claude-code"
        self.via = via  # how the hook was registered: run, managed, project, user or plugin
        self.project_dir = given_or_env(project_dir, "HIVE_PROJECT_DIR") or os.environ.get("CLAUDE_PROJECT_DIR", "")
        self.journal = given_or_env(journal, "HIVE_JOURNAL")
        self.single_key = given_or_env(fingerprint, "HIVE_FINGERPRINT").strip().lower() == "single"


def parse_arguments(arguments: list[str]) -> tuple[HookSettings, set[str], list[str]]:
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
    return HookSettings(**options), switches, unknown
