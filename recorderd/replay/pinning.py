"""Sends a replayed command's model calls to the gateway, and refuses a command that could go round it."""

import os
from collections.abc import Mapping
from pathlib import Path

from recorderd.install import runtimes
from recorderd.run import nesting, upstreams
from recorderd.run.upstreams import programs
from recorderd.run.upstreams.base import Routing
from recorderd_durable.paths import home
from recorderd_format.errors import BadData

NO_KEY = "replay-needs-no-key"
_NOWHERE = "http://127.0.0.1:1"  # never connected to
_CLAUDE_LOGINS = ("ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN")


def environment_for(goes_live: bool) -> dict[str, str]:
    """Clients do not start without a key. Unless the replay goes live, they get one that nobody accepts."""
    environment = nesting.without_enclosing_gateway(os.environ)
    environment["HIVE_JOURNAL"] = ""  # or installed hooks would journal the copy's changes as the original's
    if not goes_live:
        keys = [key for client in programs.CLIENTS.values() for key in client.keys.split()]
        given = {key: NO_KEY for key in keys if key != "GOOGLE_API_KEY" or key in environment}
        environment |= {name: NO_KEY for name in _CLAUDE_LOGINS if environment.get(name)}
        if not environment.get("ANTHROPIC_API_KEY") and _has_claude_login(environment):
            del given["ANTHROPIC_API_KEY"]  # a key would win over the login, and change the requests
        environment |= given | {"CODEX_API_KEY": NO_KEY}
    return environment


def _has_claude_login(environment: Mapping[str, str]) -> bool:
    folder = Path(environment.get("CLAUDE_CONFIG_DIR") or Path(home(environment), ".claude"))
    return any(map(environment.get, _CLAUDE_LOGINS)) or (folder / ".credentials.json").exists()


def routing_for(command: list[str], environment: dict[str, str], runtime: str, goes_live: bool) -> Routing:
    """`runtime` made the recording. An upstream is empty where none is certain: its calls are only replayed."""
    routing = upstreams.routing(command, environment)
    if runtimes.started_by(command):
        if not routing.upstreams:
            raise BadData(f"{command[0]} cannot be replayed. Under `run`, {routing.notes[0]}")
        return routing
    _require_heeded(runtime, environment)
    if goes_live and not routing.upstreams:
        raise BadData(f"--until needs an upstream, but {routing.notes[0]}")
    for name, client in programs.CLIENTS.items():
        routing.upstreams.setdefault(name, "")
        routing.variables[name] = client.variable
        for rival in client.rivals.split():
            environment.pop(rival, None)
    return routing


def _require_heeded(name: str, environment: Mapping[str, str]) -> None:
    """A script that starts a runtime can only hand it a variable, over which the runtime's settings may win."""
    if runtime := next((runtime for runtime in runtimes.RUNTIMES if runtime.name == name), None):
        probe = {client.variable: _NOWHERE for client in programs.CLIENTS.values()}
        routing = upstreams.routing([runtime.program], {**environment, **probe})
        if list(routing.upstreams.values()) != [_NOWHERE] or routing.notes:
            raise BadData(
                f"the run is {runtime.program}'s, which would not heed the gateway's variable here. "
                f"Give `{runtime.program}` itself as the command"
            )
