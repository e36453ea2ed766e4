"""Adapters from each runtime's hook payloads to the common shape of an event, which is Claude Code's."""

from __future__ import annotations

from recorderd_format.errors import BadData

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from recorderd_hook.settings import Settings

NAMES = ("claude-code", "codex", "gemini")  # each has a module here, with its `Adapter`


class Adapter:
    def translate(self, payload: dict[str, Any], settings: Settings) -> dict[str, Any]:
        """The event in the common shape. Every payload gives one.

        Where no setting names the project, the event's `project_dir` is the folder in which its session started.
        """
        event = self.reshape(payload, settings)
        if settings.project_dir:
            return event
        from recorderd_hook.runtimes.memory import project_of

        return {**event, "project_dir": project_of(event, settings.hook_dir)}

    def reshape(self, payload: dict[str, Any], settings: Settings) -> dict[str, Any]:
        return payload


def adapter(name: str) -> Adapter:
    if name not in NAMES:
        raise BadData(f"unknown runtime {name!r}: choose one of {', '.join(NAMES)}")
    found: Adapter = __import__(f"{__name__}.{name.replace('-', '_')}", fromlist=["Adapter"]).Adapter()
    return found
