"""Any other command, whose client libraries take their base URLs from the environment."""

import os
from collections.abc import Mapping
from pathlib import Path
from shutil import which
from typing import NamedTuple

from recorderd.run.upstreams import claude_code, codex, gemini
from recorderd.run.upstreams.base import (
    PROXIES,
    NotRelayed,
    Routing,
    dotenv_words,
    folders_upwards,
    relayable,
    set_in_dotenv,
)
from recorderd_format.errors import BadData
from recorderd_gateway.credentials import Assumed, is_key_of


class _Client(NamedTuple):
    variable: str
    default: str
    keys: str
    rivals: str  # by which frameworks and SDKs choose the same client's upstream


CLIENTS = {
    "anthropic": _Client(
        claude_code.VARIABLE, claude_code.DEFAULT, "ANTHROPIC_API_KEY", "ANTHROPIC_API_BASE ANTHROPIC_API_URL"
    ),
    "openai": _Client("OPENAI_BASE_URL", codex.DEFAULT, "OPENAI_API_KEY", "OPENAI_API_BASE OPENAI_API_TYPE"),
    "gemini": _Client(
        gemini.VARIABLE, gemini.DEFAULT, "GEMINI_API_KEY GOOGLE_API_KEY", "GEMINI_API_BASE GOOGLE_GENAI_USE_VERTEXAI"
    ),
}
_NO_CLIENT = "model calls do not pass the gateway, since no provider's API key or base URL is set"


def routing(command: list[str], environment: Mapping[str, str]) -> Routing:
    found, dotenvs = Routing({}, environment), _dotenvs(command)
    for name, client in CLIENTS.items():
        try:
            if url := _upstream(name, environment, dotenvs):
                found.upstreams[name], found.variables[name] = relayable(url, environment), client.variable
                if not environment.get(client.variable):
                    found.assumed[name] = Assumed(name, client.variable)
        except (NotRelayed, BadData, OSError) as why:
            found.notes.append(f"{client.variable} is left as it is, so its calls do not pass the gateway: {why}")
    return found if found.upstreams or found.notes else Routing({}, environment, notes=[_NO_CLIENT])


def _dotenvs(command: list[str]) -> list[Path]:
    """Those that it is given, and those that a library would look for: from here upwards, or from the script."""
    named = [Path(path).absolute() for word in command[1:] if os.path.isfile(path := word.rpartition("=")[2])]
    folders = dict.fromkeys([*folders_upwards(), *(folder for path in named for folder in path.parents)])
    found = [path for folder in folders for path in sorted(folder.glob(".env*"))]
    found += [path for path in named if "env" in path.name]
    return [path for path in found if path.suffix not in (".example", ".sample", ".template")]


def _upstream(name: str, environment: Mapping[str, str], dotenvs: list[Path]) -> str | None:
    """None where nothing shows that the program uses this provider."""
    client = CLIENTS[name]
    keys, rivals = client.keys.split(), client.rivals.split()
    url = environment.get(client.variable)
    given = {key: where[key] for where in (*map(dotenv_words, dotenvs), environment) for key in keys if where.get(key)}
    if not (url or given):
        return None
    if name == "anthropic":  # the command may start Claude Code
        claude_code.require_unmanaged(environment)
    if url:
        return url
    if rival := next(filter(environment.get, rivals), None):
        raise NotRelayed(f"{rival} is set")
    # A program that loads such a file keeps a variable that is set, so the file's key would go to our default.
    for path in dotenvs:
        if names := set_in_dotenv(path, [client.variable, *rivals, *(p for p in PROXIES if p not in environment)]):
            raise NotRelayed(f"{path} sets {names[0]}")
    if foreign := next((key for key, value in given.items() if not is_key_of(name, value)), None):
        raise NotRelayed(f"{foreign} does not look like a key for {client.default}. Set {client.variable} to its URL")
    if name == "anthropic":
        claude_code.require_no_profile(environment)
    if name == "gemini" and which("gemini", path=environment.get("PATH")) and not gemini.selected_login(environment):
        raise NotRelayed("Gemini CLI has no login selected, and would not start under it")
    return client.default
