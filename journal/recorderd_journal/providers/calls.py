"""A model call's request and answer, in the one shape that every codec gives."""

from typing import Any

import msgspec

Json = dict[str, Any]

# What a call is for: the main conversation, a subagent's, a summary of either, or something else, such as a title.
MAIN_CLASS, SUBAGENT, COMPACTION, AUXILIARY = "main", "subagent", "compaction", "auxiliary"
UNNAMED_PAGE = "https://unnamed.invalid/"  # stands for one that a provider fetched without saying which


class CacheMarks(msgspec.Struct):
    """What `cache_marks` has set aside."""

    marks: list[list[Any]]  # each a message's index, a block's, and its `cache_control`
    blocks: frozenset[int]  # the messages whose text was sent as one block


class Request(msgspec.Struct):
    """A request in parts, each as the API spells it. `parameters` is all the rest of the body, or None if unknown."""

    messages: Any
    system: Any = ""
    tools: Any = ()
    parameters: Any = None
    model: str = ""
    api: str = ""
    provider: str = ""
    headers: dict[str, str] = {}  # only those that change what the model does
    omitted: str = ""  # why this is less than what was sent: a key of `OMISSIONS`
    stored_history: bool = False  # the provider holds the earlier messages, and these are only the new ones
    request_class: str = ""  # where the client says it
    agent_id: str = ""  # a subagent's
    cache_marks: CacheMarks | None = None  # if they were taken out of `messages`


OMISSIONS = {
    "credentials": "the request held credentials, which are never kept",
    "reported": "this is the request as a framework reported it, not as its client sent it",
}


class ToolUse(msgspec.Struct):
    """A tool call that the model issued. `input` is text where the model's is no JSON, or was cut short."""

    id: str
    name: str
    input: Any


class Answer(msgspec.Struct):
    """`usage` has the counts of `usage.USAGE`, or is None if the provider gave none."""

    text: str
    tool_calls: list[ToolUse]
    stop_reason: str | None
    usage: dict[str, int] | None
    model: str | None
    complete: bool
    error: str | None  # the kind of failure that the provider reported in place of the rest
    fetched: list[str] = []  # the URLs of the pages that the provider fetched for the model
    wire: Json | None = None  # all that the provider sent, as `wire.Wire` keeps it, if it is to be served again
