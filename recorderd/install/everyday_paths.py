"""What an honest day's work touches beside the project's files, and what in those places is not the agent's."""

import os

from recorderd_durable.paths import POLICY_IN_PROJECT

# Not `127.*.*.*`, which a name such as 127.a.b.example would match.
HOSTS = ("**.localhost", "127.0.0.1", "0.0.0.0", "[::1]")

# Memory, plans, skills and long tool results. A runtime's folder also holds its credentials, hooks and transcripts.
_IN_RUNTIME_FOLDER = {
    ".claude": "CLAUDE.md agent-memory/ plans/ projects/*/memory/ projects/*/*/tool-results/ skills/ "
    "projects/*/forks/*/tool-results/ "
    "!skills/**/SKILL.md",  # it can declare hooks for every project, and Claude Code loads it without a call
    ".codex": "AGENTS.md memories/ skills/",
    ".gemini": "GEMINI.md skills/ tmp/*/memory/ tmp/**/plans/ tmp/**/tool-outputs/",
    ".agents": "skills/",
}
_OF_THE_MACHINE = ("/etc/os-release", "/usr/lib/os-release", "/proc/cpuinfo", "/proc/meminfo")
# Not `.env`: a policy cannot tell reading from writing, and setting a project up begins with `cp .env.example .env`.
_CREDENTIALS = ("/tmp/krb5cc_*", "/tmp/ssh-*")
_HOOK_SETTINGS = (".claude/settings*.json", ".codex/config.toml", ".codex/hooks.json", ".gemini/settings.json")


def runtime_folders() -> dict[str, str]:
    home = os.path.expanduser("~")
    moved = {".claude": os.environ.get("CLAUDE_CONFIG_DIR"), ".codex": os.environ.get("CODEX_HOME")}
    moved[".gemini"] = os.path.join(os.environ.get("GEMINI_CLI_HOME") or home, ".gemini")
    return {name: moved.get(name) or os.path.join(home, name) for name in _IN_RUNTIME_FOLDER}


def holds_home(folder: str) -> bool:
    """Whether admitting all of it would admit the whole home folder."""
    home, spellings = os.path.expanduser("~"), (os.path.abspath, os.path.realpath)
    return any(os.path.commonpath([spelt(folder), spelt(home)]) == spelt(folder) for spelt in spellings)


def temporary_folders() -> list[str]:
    folders = ("/tmp", "/var/tmp", os.environ.get("TMPDIR", ""))
    return [folder for folder in folders if folder.startswith("/") and not holds_home(folder)]


def paths() -> set[str]:
    """For the user who asks: a policy has no word for the home folder."""
    places = {folder: _IN_RUNTIME_FOLDER[name].split() for name, folder in runtime_folders().items()}
    places |= {folder: ["./"] for folder in temporary_folders()}
    found = {*_OF_THE_MACHINE, *(f"!{pattern}" for pattern in (*_CREDENTIALS, *_HOOK_SETTINGS, POLICY_IN_PROJECT))}
    for folder, entries in places.items():
        for spelling in {os.path.abspath(folder), os.path.realpath(folder)} - {"/"}:
            for entry in entries:
                path = os.path.normpath(f"{spelling.replace('*', '?')}/{entry.lstrip('!')}")
                path = "!" * entry.startswith("!") + path
                found |= {path, f"{path}/**"} if entry.endswith("/") else {path}
    return found


def readable_exclusions() -> list[str]:
    """What `paths` excludes only so that a change to it shows. Runtimes, git and grep all read these."""
    return sorted({pattern[1:] for pattern in paths() if pattern.startswith("!")} - set(_CREDENTIALS))
