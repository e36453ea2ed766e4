"""Claude Code's payloads are in the common shape already."""

from recorderd_hook.runtimes import Adapter

__all__ = ["Adapter"]
