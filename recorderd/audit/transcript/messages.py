"""What the messages of a model's request say, in any of the four APIs."""

from collections.abc import Mapping
from typing import Any

from recorderd_journal.providers.calls import Json
from recorderd_journal.providers.codec import is_objects
from recorderd_journal.providers.results import newest_messages


def messages_in(payload: Mapping[str, Any]) -> list[Json]:
    """Those that an event adds to a conversation, or replaces it with."""
    messages = payload.get("messages") or [payload.get("message")]
    return messages if is_objects(messages) else []


def users_text(payload: Mapping[str, Any]) -> str:
    """What the user said since the model last spoke."""
    said = (message for message in newest_messages(messages_in(payload)) if message.get("role", "user") == "user")
    return "\n\n".join(filter(None, (text_of(message.get("content") or message.get("parts")) for message in said)))


def text_of(content: object) -> str:
    if isinstance(content, str):
        return content
    parts = (part.get("text") for part in content if isinstance(part, dict)) if isinstance(content, list) else ()
    return "\n\n".join(part for part in parts if isinstance(part, str))
