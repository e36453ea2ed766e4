"""What a provider's codec reports to, so that none of them knows the writer."""

from typing import Any, NamedTuple, Protocol


class ModelCall(NamedTuple):
    """The handle of a journaled request, which its response takes."""

    turn: int
    phase: str


class CallSink(Protocol):
    """The part of `Journal` that takes model calls."""

    @property
    def model(self) -> str: ...

    def model_swap(self, model: str, *, provider: str) -> None: ...

    def model_call(self, *, messages: Any, system: Any, tools: Any, model: str, aside: bool) -> ModelCall | None: ...

    def model_response(
        self, text: str, *, call: Any, stop_reason: Any, tool_calls: list[str], usage: Any, model: Any, request_id: Any
    ) -> None: ...
