"""Tells one start's rows of a transcript from those of another Claude Code, which has resumed the same session."""

from __future__ import annotations

from recorderd_format import names

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from recorderd_hook.event import Event

_EVERY = "*"  # in place of the ids of prompts, where hooks are told none


class OwnRows:
    """Each row names its parent, and a user's row names its prompt. A start's hooks are told its prompts."""

    def __init__(self, event: Event) -> None:
        self.prompts: set[str] = set()
        self.latest: dict[str, str] = {}  # the last own row of each file, which is all that the next hook needs
        self._read: set[str] = set()
        if names.is_identifier(prompt := event.get("prompt_id")):
            self.prompts.add(str(prompt))
        elif event["hook_event_name"] in (names.USER_PROMPT, names.STOP):
            self.prompts.add(_EVERY)

    def takes(self, row: Any, file: str, *, of_subagent: bool) -> bool:
        """Call it for a file's rows in their order."""
        parent, prompt = row.get("parentUuid"), row.get("promptId")
        follows = parent is not None and (parent in self._read or parent == self.latest.get(file))
        if row.get("type") == "user":  # a subagent stays with its process, whatever the user types meanwhile
            is_own = prompt is None or prompt in self.prompts or (follows and of_subagent)
        else:
            is_own = parent is None or follows
        if is_own and names.is_identifier(key := row.get("uuid")) and " " not in key:
            self._read.add(key)
            self.latest[file] = key
        return is_own or _EVERY in self.prompts
