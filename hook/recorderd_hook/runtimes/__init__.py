"""Adapters from each runtime's hook payloads to the common shape of an event, which is Claude Code's."""

from __future__ import annotations

from recorderd_format.errors import BadData

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from recorderd_hook.settings import Settings

# Each runtime's module here, with its `Adapter`. Claude Code needs none of its own.
MODULES = {"claude-code": __name__, "codex": f"{__name__}.codex", "gemini": f"{__name__}.gemini"}


class Adapter:
    def translate(self, payload: dict[str, Any], settings: Settings) -> dict[str, Any] | None:
        """The event in the common shape, or None if there is nothing to record.

        Where no setting names the project, the event's `project_dir` is the folder in which its session started.
        """
        event = self.reshape(payload, settings)
        if event is None or settings.project_dir:
            return event
        from recorderd_hook.runtimes.memory import project_of

        return {**event, "project_dir": project_of(event, settings.hook_dir)}

    def reshape(self, payload: dict[str, Any], settings: Settings) -> dict[str, Any] | None:
        return payload


def adapter(name: str) -> Adapter:
    if name not in MODULES:
        raise BadData(f"unknown runtime {name!r}: choose one of {', '.join(MODULES)}")
    found: Adapter = __import__(MODULES[name], fromlist=["Adapter"]).Adapter()
    return found
