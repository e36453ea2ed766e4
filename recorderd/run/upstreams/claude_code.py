"""Claude Code. Each `env` wins over those before: the process's, the user's, the project's, `--settings`, managed."""

import json
import os
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

from recorderd.install.runtimes import claude_managed
from recorderd.install.runtimes.base import Fields
from recorderd.install.runtimes.claude_code import ClaudeCode, take_settings
from recorderd.run.upstreams.base import (
    PROXIES,
    NotRelayed,
    ProjectsOwnProvider,
    Routing,
    exempts_loopback,
    folders_upwards,
    is_on,
    option_values,
    overruled,
    read_projects,
    relayable,
)
from recorderd_durable import files
from recorderd_durable.paths import home
from recorderd_gateway.credentials import Assumed

VARIABLE, DEFAULT = "ANTHROPIC_BASE_URL", "https://api.anthropic.com"
_PROVIDERS = (
    *(
        f"CLAUDE_CODE_USE_{name}"
        for name in "BEDROCK VERTEX FOUNDRY MANTLE ANTHROPIC_AWS ANTHROPIC_GOOGLE_CLOUD".split()
    ),
    "CLAUDE_CODE_USE_GATEWAY",
    "ANTHROPIC_UNIX_SOCKET",
)
_NOT_RELAYED = (*_PROVIDERS, "CLAUDE_CODE_PROVIDER_MANAGED_BY_HOST", "CLAUDE_CODE_CLIENT_CERT")
_CREDENTIALS = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_CUSTOM_HEADERS", "CLAUDE_CODE_OAUTH_TOKEN")
# Under these, another base URL keeps it from starting, or from fetching the organization's policy.
_POLICIES = ("allowedProviders", "forceLoginGatewayUrl", "forceLoginOrgUUID", "forceRemoteSettingsRefresh")
_TURNED_OFF = (
    "behind a gateway, Claude Code turns off Remote Control, Artifacts and the fetching of an organization's "
    "settings; --no-gateway keeps them"
)
_SHELL_PREAMBLE = "CLAUDE_ENV_FILE"  # a script that it runs before each shell command
_RUNTIME = ClaudeCode()


def routing(command: list[str], environment: Mapping[str, str]) -> Routing:
    scopes = option_values(command, "--setting-sources")
    sources = [name.strip() for name in scopes[-1][1].split(",")] if scopes else ["user", "project", "local"]
    user, flags = _RUNTIME.path("user"), _env(take_settings(command[1:])[0])
    state = Path(environment.get("CLAUDE_CONFIG_DIR") or home(environment), ".claude.json")
    remembered = _env(_RUNTIME.read(state))
    managed = require_unmanaged(environment)
    own = {**environment, **remembered, **(_env(_RUNTIME.read(user)) if "user" in sources else {}), **flags, **managed}
    for name in _NOT_RELAYED:
        if is_on(own.get(name)):
            raise NotRelayed(f"{name} is set")
    if not (url := own.get(VARIABLE, "").strip()):
        require_no_profile(own)
    upstream = relayable(url or DEFAULT, own)
    notes = [_TURNED_OFF] if urlsplit(upstream).hostname == urlsplit(DEFAULT).hostname else []
    notes += _judge_project(sources, upstream, {*flags, *managed})
    keys = frozenset(own[name].strip() for name in _CREDENTIALS if own.get(name))
    assumed = {} if url else {"anthropic": Assumed("anthropic", VARIABLE, _RUNTIME.name, keys)}
    return Routing({"anthropic": upstream}, own, {"anthropic": VARIABLE}, partial(_pin, own), notes, assumed)


def require_unmanaged(environment: Mapping[str, str]) -> dict[str, str]:
    """Returns the managed `env`, which nothing can overrule."""
    managed, served = _RUNTIME.path("managed"), claude_managed.served_settings(_RUNTIME.path("user"))
    if _RUNTIME.read(served):
        raise NotRelayed(
            f"Claude Code has server-managed settings ({served}), which it does not fetch behind a gateway"
        )
    merged: dict[str, str] = {}
    for path in claude_managed.local_files(managed):
        fields = _RUNTIME.read(path)
        if name := next((name for name in (*_POLICIES, VARIABLE) if name in fields or name in _env(fields)), None):
            raise NotRelayed(f"{path} sets {name}")
        merged |= _env(fields)
    if any({**environment, **merged}.get(name) for name in PROXIES):
        if not all(exempts_loopback(merged[name]) for name in ("NO_PROXY", "no_proxy") if name in merged):
            raise NotRelayed("the managed NO_PROXY would send the gateway's address to a proxy")
    return merged


def require_no_profile(environment: Mapping[str, str]) -> None:
    """A profile has a `base_url` of its own, over which the variable would win."""
    config = Path(environment.get("XDG_CONFIG_HOME") or Path(home(environment), ".config"), "anthropic")
    profiles = Path(environment.get("ANTHROPIC_CONFIG_DIR") or config, "configs")
    for path in profiles.glob("*.json"):
        if _RUNTIME.read(path).get("base_url") not in (None, "", DEFAULT):
            raise NotRelayed(f"the profile {path} has a base URL, and {VARIABLE} is not set")


def _judge_project(sources: list[str], upstream: str, settled: set[str]) -> list[str]:
    root = next((folder for folder in folders_upwards() if (folder / ".git").exists()), Path.cwd())
    paths = [_RUNTIME.path("project")] if "project" in sources else []
    if "local" in sources:
        paths += [folder / ".claude/settings.local.json" for folder in dict.fromkeys((root, Path.cwd()))]
    read = {path: read_projects(_RUNTIME.read, path) for path in paths if path != _RUNTIME.path("user")}
    has_login = any("apiKeyHelper" in fields or any(map(_env(fields).get, _CREDENTIALS)) for fields in read.values())
    notes = []
    for path, fields in read.items():
        said = {name: value for name, value in _env(fields).items() if name not in settled}
        if name := next((name for name in _PROVIDERS if is_on(said.get(name))), None):
            raise ProjectsOwnProvider(path, name)
        if VARIABLE in said and (said[VARIABLE].strip() or DEFAULT).rstrip("/") != upstream.rstrip("/"):
            if has_login:
                raise ProjectsOwnProvider(path, f"{VARIABLE}, with a login")
            notes.append(overruled(path, VARIABLE))
    return notes


def _pin(
    own: Mapping[str, str], command: list[str], urls: Mapping[str, str], variables: Mapping[str, str], folder: Path
) -> list[str]:
    given, words = take_settings(command[1:])
    pinned = {**_env(given), **dict.fromkeys(_PROVIDERS, ""), **variables, "CLAUDE_CODE_GATEWAY_HINT_HEADERS": "1"}
    if not own.get(VARIABLE):
        # A tool's `.env` file or default would lose to our variable, and its key for another host go to our upstream.
        users = Path(own.get(_SHELL_PREAMBLE) or os.devnull)
        preamble = f"unset {VARIABLE}\n".encode() + (users.read_bytes() if users.is_file() else b"")
        files.replace(script := folder / "claude-tools.sh", preamble)
        pinned[_SHELL_PREAMBLE] = str(script)
    files.replace(path := folder / "claude-gateway.json", json.dumps({**given, "env": pinned}).encode())
    return [command[0], "--settings", str(path), *words]


def _env(fields: Fields) -> dict[str, str]:
    given = fields.get("env")
    return {name: str(value) for name, value in given.items() if value is not None} if isinstance(given, dict) else {}
