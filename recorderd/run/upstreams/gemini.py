"""Gemini CLI. The environment wins over any `.env` file, so the variable is the pin."""

from collections.abc import Mapping
from pathlib import Path

from recorderd.install.runtimes.base import Fields
from recorderd.install.runtimes.gemini import Gemini
from recorderd.run.upstreams.base import (
    PROXIES,
    NotRelayed,
    ProjectsOwnProvider,
    Routing,
    folders_upwards,
    is_on,
    lookup,
    options_of,
    overruled,
    read_projects,
    relayable,
    set_in_dotenv,
)
from recorderd_durable.paths import home
from recorderd_gateway.credentials import Assumed

VARIABLE, DEFAULT = "GOOGLE_GEMINI_BASE_URL", "https://generativelanguage.googleapis.com"
_BY_KEY = ("gemini-api-key", "gateway")  # a Google login and Vertex AI have other upstreams
_LOGIN = ("security", "auth", "selectedType")
_RUNTIME = Gemini()


def routing(command: list[str], environment: Mapping[str, str]) -> Routing:
    user, project, layers = _RUNTIME.path("user"), _RUNTIME.path("project"), _layers(environment)
    projects = read_projects(_RUNTIME.read, project)
    login = selected_login(environment)
    if login not in _BY_KEY:
        raise NotRelayed(f"its login is {login}" if login else f'{user} does not select the login "{_BY_KEY[0]}"')
    if not lookup(layers[0], *_LOGIN) and lookup(projects, *_LOGIN) not in (None, *_BY_KEY):
        raise ProjectsOwnProvider(project, ".".join(_LOGIN))
    sandboxes = [environment.get("GEMINI_SANDBOX"), *(lookup(layer, "tools", "sandbox") for layer in layers)]
    if any(map(is_on, sandboxes)) or {"-s", "--sandbox"} & set(options_of(command)):
        raise NotRelayed("its sandbox cannot reach this machine's loopback")
    if is_on(lookup(projects, "tools", "sandbox")):
        raise ProjectsOwnProvider(project, "tools.sandbox, from which the gateway cannot be reached")
    upstream = relayable(environment.get(VARIABLE) or DEFAULT, environment)
    found = Routing({"gemini": upstream}, environment, {"gemini": VARIABLE}, notes=_judge_dotenv(user, environment))
    if not environment.get(VARIABLE):
        keys = frozenset([environment.get("GEMINI_API_KEY", "").strip()])
        found.assumed["gemini"] = Assumed("gemini", VARIABLE, _RUNTIME.name, keys)
    return found


def selected_login(environment: Mapping[str, str]) -> object:
    """With none, Gemini CLI takes the variable for a login of its own, and does not start."""
    return next(filter(None, (lookup(layer, *_LOGIN) for layer in _layers(environment))), None)


def _layers(environment: Mapping[str, str]) -> list[Fields]:
    """The first that says something decides."""
    system = Path(environment.get("GEMINI_CLI_SYSTEM_SETTINGS_PATH") or _RUNTIME.path("managed"))
    defaults = Path(environment.get("GEMINI_CLI_SYSTEM_DEFAULTS_PATH") or system.with_name("system-defaults.json"))
    return [_RUNTIME.read(path) for path in (system, _RUNTIME.path("user"), defaults)]


def _judge_dotenv(user: Path, environment: Mapping[str, str]) -> list[str]:
    """Which one file it reads depends on whether it trusts the folder, so all that it might read count."""
    unset = [name for name in (VARIABLE, *PROXIES) if name not in environment]
    homes = [user.parents[1], Path(home(environment)), *Path(home(environment)).parents]
    notes = []
    for folder in dict.fromkeys([*homes, *folders_upwards()]):
        for path in (folder / ".gemini/.env", folder / ".env"):
            names = set_in_dotenv(path, unset)
            if names and folder in homes:
                raise NotRelayed(f"{path} sets {names[0]}, which the gateway takes only from the environment")
            if VARIABLE in names:
                if "GEMINI_API_KEY" not in environment and set_in_dotenv(path, ["GEMINI_API_KEY"]):
                    raise ProjectsOwnProvider(path, f"{VARIABLE}, with a key")
                notes.append(overruled(path, VARIABLE))
    return notes
