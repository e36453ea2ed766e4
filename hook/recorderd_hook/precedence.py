"""Which of several registrations of the hook records an event."""

from __future__ import annotations

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from recorderd_hook.settings import Settings

RUN_VARIABLE = "HIVE_RUN_HOOKS"


def stands_down(settings: Settings) -> bool:
    return settings.via in ("user", "project", "plugin") and os.environ.get(RUN_VARIABLE) == settings.runtime
