"""What the gateway tells those who keep model calls. Nothing here holds a header's or a URL's credential."""

from typing import Protocol

import msgspec

from recorderd_journal.providers.calls import Answer, Json, Request


class Origin(msgspec.Struct, frozen=True):
    """Who made a call, as the client says in its headers. What it does not say is empty."""

    session_id: str = ""
    agent_id: str = ""  # a subagent's; empty for the main agent
    request_class: str = ""  # in the runtime's own word, such as `main`, `subagent`, `compaction` or `auxiliary`
    runtime: str = ""  # `claude-code`, `codex` or `gemini`
    journaled_in: str = ""  # the `folder_id` of the trace folder in which a wrapped client has kept it


class Call(msgspec.Struct, eq=False):
    """One attempt at a model call: a client's retry is another. It is hashed by identity, so it can be a key."""

    number: int  # from 1 for each route, in the order of `begin`
    upstream: str  # its name in the route
    request: Request  # shared by all sinks, so none may change it
    body: bytes  # as sent, but decompressed. It may hold credentials that `request` does not: hash it, never keep it
    origin: Origin
    started: float  # seconds since the epoch

    # Known from `end` on.
    ended: float | None = None
    status: int | None = None  # None if the upstream sent no response
    request_id: str | None = None  # the provider's
    cancelled: bool = False  # the client hung up before the answer was complete
    wire: Json | None = None  # the answer, to be served again


class Sink(Protocol):
    """A route calls its sinks on a thread of its own, one call at a time, so a sink may block.

    An exception is a gap for every sink of the route. A sink whose `begin` raised gets no `end` for that call.
    """

    def begin(self, call: Call) -> None:
        """The whole request went on a moment ago. Several calls may be in flight."""

    def end(self, call: Call, answer: Answer) -> None:
        """`answer` has all that passed, even if it broke off.

        Its `error` is the provider's kind of error, or else `http_STATUS`, `unreachable` or `connection_lost`.
        """

    def gap(self, why: str) -> None:
        """A call passed that is not kept, or not whole. `why` is a phrase of ours, which quotes nothing."""

    def close(self) -> None:
        """The last call: every `begin` has had its `end`."""
