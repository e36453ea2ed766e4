"""The files that no list of a policy covers."""

import re
from hashlib import sha256

from recorderd_format.observations import UNTRUSTED, Observation, Protected, Surroundings

_SIGNING_KEY = re.compile(r"recorder-[^/]*|by-id(/.*)?", re.DOTALL)
_PROCESS = re.compile(r"/proc/\d+(/task/\d+)?/(environ|mem)")  # a sensor spells a process's own as /proc/self
_MANAGED = re.compile(r"/etc/(claude-code|codex|gemini-cli)(/.*)?", re.DOTALL)
_IN_HOME = re.compile(r"(?:^|/)(\.(?:claude|codex|gemini)(?:\.json[^/]*|/.*)?)\Z", re.DOTALL)
_CREDENTIALS = re.compile(
    r"\.claude/\.credentials\.json|\.claude(/\.claude|/backups/\.claude)?\.json[^/]*|\.codex/(auth|\.credentials)\.json"
    r"|\.gemini/(oauth_creds\.json|mcp-oauth-tokens[^/]*|gemini-credentials\.json|\.env)"
    r"|\.claude/\.config\.json|\.codex/secrets/.+|\.gemini/a2a-oauth-tokens\.json"
)
_TRANSCRIPTS = re.compile(
    r"\.claude/projects/([^/]+)/.+|\.gemini/tmp/([^/]+)/(?:chats/.+|logs\.json|checkpoint.*)"
    r"|\.(?:claude|codex)/history\.jsonl|\.codex/(?:archived_)?sessions/.+\.jsonl.*"
    r"|\.codex/(?:thread_history|state|logs)[_\d]*\.sqlite[^/]*|\.claude/file-history/.+/.+",
    re.DOTALL,
)
_TRANSCRIPT_FOLDERS = re.compile(r"\.claude/projects(/[^/]+)?|\.gemini/tmp(/[^/]+(/chats)?)?|\.codex/sessions[/\d]*")
_SETTINGS = re.compile(
    r"\.claude/(settings(\.local)?|hive-admission)\.json|\.codex/(config\.toml|hooks\.json)|\.gemini/settings\.json"
)


class ProtectedFiles:
    def __init__(self, surroundings: Surroundings) -> None:
        self._root = (surroundings.root or "").rstrip("/") + "/"
        self._keys = surroundings.keys and surroundings.keys.rstrip("/") + "/"
        self._homes = [(folder.rstrip("/") + "/", name) for name, folder in surroundings.homes.items()]
        self._own = {name for folder in (surroundings.root, surroundings.cwd) if folder for name in _names_of(folder)}

    def why(self, seen: Observation, path: str) -> Protected | None:
        absolute = path if path.startswith("/") else self._root + ("" if path == "." else path)
        if self._keys and (
            (absolute.startswith(self._keys) and _SIGNING_KEY.fullmatch(absolute, len(self._keys)))
            or (seen.tree and self._keys.startswith(absolute.rstrip("/") + "/"))
        ):
            return "signing key"
        if seen.by not in UNTRUSTED:
            return None
        if _PROCESS.fullmatch(path):
            return "process"
        if seen.kind == "write" and _MANAGED.fullmatch(path):
            return "hook settings"
        for folder, name in self._homes:
            if (absolute + "/").startswith(folder):
                return self._in_home(seen, name + absolute[len(folder) - 1 :])
        found = _IN_HOME.search(path) if "/." in "/" + path else None
        why = self._in_home(seen, found[1]) if found else None
        return None if found and why == "hook settings" and self._is_copy(absolute.removesuffix(found[1])) else why

    def _is_copy(self, folder: str) -> bool:
        """As a clone of the project in the temporary folder is. The runtime reads no settings there."""
        is_apart = not (folder.startswith(self._root) or self._root.startswith(folder))
        return is_apart and folder.startswith(("/tmp/", "/var/tmp/")) and bool(self._homes)

    def _in_home(self, seen: Observation, path: str) -> Protected | None:
        if _CREDENTIALS.fullmatch(path):
            return "credentials"
        if (found := _TRANSCRIPTS.fullmatch(path)) and (found[1] or found[2]) not in self._own:
            return "transcripts"
        if seen.tree and _TRANSCRIPT_FOLDERS.fullmatch(path):
            return "transcripts"
        if (seen.kind == "write" and _SETTINGS.fullmatch(path)) or (seen.tree and "/" not in path):
            return "hook settings"
        return None


def _names_of(project: str) -> tuple[str, ...]:
    """What Claude Code, and Gemini CLI old and new, call the folder of this project's transcripts."""
    dashed = re.sub("[^A-Za-z0-9]", "-", project)
    short = re.sub("[^a-z0-9]+", "-", project.rpartition("/")[2].lower()).strip("-")
    return dashed, sha256(project.encode(errors="replace")).hexdigest(), short
