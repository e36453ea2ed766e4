"""Claude Code's payloads are in the common shape already."""

from __future__ import annotations

import os

from recorderd_hook import precedence, runtimes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from recorderd_hook.settings import Settings

_RESUMING = {b"--resume", b"-r", b"--continue", b"-c"}


class Adapter(runtimes.Adapter):
    def reshape(self, payload: dict[str, Any], settings: Settings) -> dict[str, Any] | None:
        # When it resumes, it can announce CLAUDE.md under an id that it then throws away. That is no session.
        if payload.get("hook_event_name") == "InstructionsLoaded" and payload.get("load_reason") == "session_start":
            if settings.via and not os.path.exists(str(payload.get("transcript_path"))):
                if _RESUMING & {word.partition(b"=")[0] for word in precedence.runtime_command_line().split(b"\0")}:
                    return None
        return payload
