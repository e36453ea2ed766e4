"""What passed the gateway of a run or sandbox, and how much of it the hooks reported."""

from typing import Any, Literal

from msgspec import Struct, field

from recorderd.audit.verify.summary import CappedList

# Of a connection to a provider that does not go through the gateway
Direct = Literal["seen", "unrecorded", "unobserved", "not seen"]
Calls = CappedList[dict[str, Any]]


class Relayed(Struct):
    """Each issued call is `reported`, or in one of the six lists after it."""

    model_calls: int = 0
    issued: int = 0
    reported: int = 0
    unreported: Calls = field(default_factory=CappedList)  # a runtime ran them, and they count as outside
    rejected: Calls = field(default_factory=CappedList)
    unclear: Calls = field(default_factory=CappedList)  # cancelled or failed, perhaps before they ran
    without_result: Calls = field(default_factory=CappedList)
    without_hook: Calls = field(default_factory=CappedList)  # of a tool for which the runtime has none
    of_programs: Calls = field(default_factory=CappedList)  # that are not known to have hooks
    other_input: Calls = field(default_factory=CappedList)  # among the reported
    not_compared: int = 0  # among the reported: the gateway could not work out the input that the hook would get
    gaps: int = 0
    ended: bool = False  # every gateway that started has sent its last batch, and the record is closed
    direct: dict[str, Direct] = {}  # by the provider's HOST:PORT

    @property
    def complete(self) -> bool:
        """Every call that passed the gateway and ran was reported."""
        doubtful = self.unreported, self.unclear, self.without_hook, self.of_programs
        return self.ended and not (self.gaps or any(calls.count for calls in doubtful))

    def lists(self) -> dict[str, Calls]:
        named = ("unreported", "other_input", "rejected", "unclear", "without_result", "without_hook", "of_programs")
        return {name: getattr(self, name) for name in named}

    def as_json(self) -> dict[str, Any]:
        counts = {"issued": self.issued, "reported": self.reported, "not_compared": self.not_compared}
        return {
            "complete": self.complete,
            "model_calls": self.model_calls,
            "tool_calls": counts | {name: calls.count for name, calls in self.lists().items()},
            **{name: calls.first for name, calls in self.lists().items()},
            "gaps": self.gaps,
            "ended": self.ended,
            "direct": self.direct,
        }
