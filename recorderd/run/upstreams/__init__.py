"""Finds the upstream that a command would have used. No credential may reach another, so in doubt there is none."""

from collections.abc import Mapping

from recorderd.install import runtimes
from recorderd.run.upstreams import claude_code, codex, gemini, programs
from recorderd.run.upstreams.base import NotRelayed, Routing
from recorderd_format.errors import BadData

_ROUTINGS = {"claude-code": claude_code.routing, "codex": codex.routing, "gemini": gemini.routing}


def routing(command: list[str], environment: Mapping[str, str]) -> Routing:
    """It has no upstreams if nothing can be relayed, and then a note says why."""
    runtime = runtimes.started_by(command)
    try:
        return (_ROUTINGS[runtime.name] if runtime else programs.routing)(command, environment)
    except (NotRelayed, BadData, OSError) as why:
        return Routing({}, environment, notes=[f"model calls do not pass the gateway, so hooks alone record: {why}"])
