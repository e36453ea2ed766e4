"""Codex CLI. Each layer wins over those before: the system's, the user's, a profile's, `-c`, managed.

It ignores a project's providers and base URLs by itself.
"""

import json
import re
import tomllib
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from recorderd.install.runtimes.base import Fields
from recorderd.install.runtimes.codex import Codex
from recorderd.run.upstreams.base import (
    PROXIES,
    NotRelayed,
    Routing,
    lookup,
    option_values,
    options_of,
    relayable,
    set_in_dotenv,
)

DEFAULT = "https://api.openai.com/v1"
_ROUTING = ("model_provider", "model_providers", "openai_base_url")
_TURNED_OFF = "behind a gateway, Codex CLI calls the model over HTTP and not a WebSocket; --no-gateway keeps that"
_RUNTIME = Codex()


def routing(command: list[str], environment: Mapping[str, str]) -> Routing:
    managed, own = _RUNTIME.path("managed"), _RUNTIME.path("user").parent
    words = [word.partition("=")[0] for word in options_of(command)]
    if flag := next((flag for flag in ("--oss", "--local-provider", "--remote") if flag in words), None):
        raise NotRelayed(f"{flag} is given")
    for path in (managed, managed.with_name("managed_config.toml")):
        if name := next((name for name in _ROUTING if name in _RUNTIME.read(path)), None):
            raise NotRelayed(f"{path} sets {name}")
    if names := set_in_dotenv(own / ".env", (*PROXIES, "NO_PROXY", "no_proxy")):
        raise NotRelayed(f"{own / '.env'} sets {names[0]}")
    paths = [managed.with_name("config.toml")]
    if "--ignore-user-config" not in words:
        paths.append(own / "config.toml")
    profiles = [own / f"{name}.config.toml" for _, name in option_values(command, "--profile", "-p")]
    if profiles and (len(paths) == 1 or not profiles[-1].exists()):
        raise NotRelayed(f"it is not certain what the profile {profiles[-1]} says")
    layers = [*map(_RUNTIME.read, [*paths, *profiles[-1:]]), *_overrides(command)]

    def setting(*names: str) -> Any:
        return next((value for layer in reversed(layers) if (value := lookup(layer, *names)) is not None), None)

    if setting("profile"):
        raise NotRelayed("its settings select a profile in the older way")
    provider = str(setting("model_provider") or "openai")
    if provider == "openai":
        key, url = "openai_base_url", setting("openai_base_url")
        url = url or _by_login(own, setting("cli_auth_credentials_store"), environment, "exec" in words)
    else:
        key, url = f"model_providers.{provider}.base_url", setting("model_providers", provider, "base_url")
        if not url or setting("model_providers", provider, "aws") is not None or not re.fullmatch(r"[\w-]+", provider):
            raise NotRelayed(f"the provider {provider} has no base URL that can be replaced")
    uses_websocket = provider == "openai" or setting("model_providers", provider, "supports_websockets")
    upstreams = {"openai": relayable(str(url), environment)}
    notes = [_TURNED_OFF] if uses_websocket else []
    return Routing(upstreams, environment, {}, partial(_pin, provider, key), notes, is_public=True)


def _by_login(own: Path, store: object, environment: Mapping[str, str], is_exec: bool) -> str:
    """Only an API key settles it. A ChatGPT login's upstream depends on its workspace, which the server tells."""
    for name in ("OPENAI_BASE_URL", "CODEX_ACCESS_TOKEN"):
        if environment.get(name):
            raise NotRelayed(f"{name} is set, and openai_base_url is not")
    login = _RUNTIME.read(own / "auth.json") if store in (None, "file") else {}
    by_key = login.get("auth_mode", "apikey") == "apikey" and login.get("OPENAI_API_KEY") and not login.get("tokens")
    if by_key or (is_exec and environment.get("CODEX_API_KEY")):
        return DEFAULT
    raise NotRelayed("Codex CLI is not logged in with an API key, and the upstream of any other login is not certain")


def _overrides(command: list[str]) -> list[Fields]:
    layers = []
    for _, given in option_values(command, "--config", "-c"):
        key, _, text = (part.strip() for part in given.partition("="))
        try:
            value = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            value = text.strip("\"'")
        for name in reversed(key.split(".")):
            value = {name: value}
        layers.append(value)
    return layers


def _pin(
    provider: str, key: str, command: list[str], urls: Mapping[str, str], variables: Mapping[str, str], folder: Path
) -> list[str]:
    """After the user's last `-c`, so that these win and a subcommand does not drop them."""
    at = max([index for index, _ in option_values(command, "--config", "-c")], default=0) + 1
    ours = ["-c", f"model_provider={json.dumps(provider)}", "-c", f"{key}={json.dumps(urls['openai'])}"]
    return [*command[:at], *ours, *command[at:]]
