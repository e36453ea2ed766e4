"""Any other command, whose client libraries take their base URLs from the environment."""

from collections.abc import Mapping

from recorderd.run.upstreams import claude_code, codex, gemini
from recorderd.run.upstreams.base import PROXIES, NotRelayed, Routing, folders_upwards, relayable, set_in_dotenv
from recorderd_format.errors import BadData

# The variable, its default, and the others by which frameworks and SDKs choose the same client's upstream.
_CLIENTS = {
    "anthropic": (claude_code.VARIABLE, claude_code.DEFAULT, ("ANTHROPIC_API_BASE", "ANTHROPIC_API_URL")),
    "openai": ("OPENAI_BASE_URL", codex.DEFAULT, ("OPENAI_API_BASE", "OPENAI_API_TYPE")),
    "gemini": (gemini.VARIABLE, gemini.DEFAULT, ("GEMINI_API_BASE", "GOOGLE_GENAI_USE_VERTEXAI")),
}


def routing(command: list[str], environment: Mapping[str, str]) -> Routing:
    found = Routing({}, environment)
    for name, (variable, _, _) in _CLIENTS.items():
        try:
            found.upstreams[name], found.variables[name] = _upstream(name, environment), variable
        except (NotRelayed, BadData, OSError) as why:
            found.notes.append(f"{variable} is left as it is, so its calls do not pass the gateway: {why}")
    return found


def _upstream(name: str, environment: Mapping[str, str]) -> str:
    variable, default, others = _CLIENTS[name]
    if name == "anthropic":  # the command may start Claude Code
        claude_code.require_unmanaged(environment)
    if url := environment.get(variable):
        return relayable(url, environment)
    if other := next(filter(environment.get, others), None):
        raise NotRelayed(f"{other} is set")
    # A program that loads such a file keeps a variable that is set, so the file's key would go to our default.
    for folder in folders_upwards():
        for path in sorted(folder.glob(".env*")):
            unset = [proxy for proxy in PROXIES if proxy not in environment]
            names = set_in_dotenv(path, (variable, *others, *unset))
            if names and path.suffix not in (".example", ".sample", ".template"):
                raise NotRelayed(f"{path} sets {names[0]}")
    if name == "anthropic":
        claude_code.require_no_profile(environment)
    return relayable(default, environment)
