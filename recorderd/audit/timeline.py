"""A record's lines as steps, with each outcome joined to its call."""

from collections import deque
from collections.abc import Callable, Iterable
from typing import Any

import msgspec

from recorderd_format import limits_audit as limits
from recorderd_format import names
from recorderd_format.lines import format_time

Facts = tuple[Any, ...]  # a `Step`'s fields, which cross between processes faster as a tuple
OUTCOMES = (names.POST_TOOL_USE, names.POST_TOOL_USE_FAILURE)


class Step(msgspec.Struct, gc=False):
    """A call with its outcome, an outcome that has no call, or any other event."""

    seq: int
    at_ms: int
    hash: str
    event: str
    tool: str
    use_id: str | None
    agent: tuple[str, str] | None  # a subagent's id and type
    fp: dict[str, str] | None
    fp_cwd: str | None
    touched: dict[str, list[str]] | None
    outside: dict[str, Any] | None  # None unless something was
    labels: dict[str, Any] | None
    duration_ms: object
    model: object
    cause: object  # a session's `source` or `reason`
    outcome: "Step | None" = None

    @property
    def is_call(self) -> bool:
        return self.event == names.PRE_TOOL_USE

    @property
    def is_tool(self) -> bool:
        return self.event == names.PRE_TOOL_USE or self.event in OUTCOMES

    @property
    def input(self) -> str | None:
        return self.fp.get("input") if self.fp else None

    @property
    def input_changed(self) -> bool:
        other = self.outcome and self.outcome.input
        return bool(other and self.input and other != self.input)

    @property
    def result(self) -> str:
        """Of a call, or of an outcome without one."""
        ending = self.outcome or self
        return "no outcome" if ending.is_call else "completed" if ending.event == names.POST_TOOL_USE else "failed"

    @property
    def took_ms(self) -> float | None:
        """As the runtime measured it, or else by the recorder's clock."""
        ending = self.outcome or self
        if isinstance(ending.duration_ms, int | float) and 0 <= ending.duration_ms <= 2**53:
            return ending.duration_ms
        return max(0, ending.at_ms - self.at_ms) if self.outcome else None

    def fingerprints(self) -> dict[str, str]:
        return {**(self.fp or {}), **({"cwd": self.fp_cwd} if self.fp_cwd else {})}

    def lines(self) -> tuple["Step", ...]:
        return (self, self.outcome) if self.outcome else (self,)

    def as_json(self) -> dict[str, Any]:
        fields = {
            "seq": self.seq,
            "t": format_time(self.at_ms),
            "event": self.event,
            "agent": self.agent and {"id": self.agent[0], "type": self.agent[1]},
        }
        if not self.is_tool:
            return fields
        return fields | {
            "tool": self.tool,
            "use_id": self.use_id,
            "result": self.result,
            "outcome_seq": self.outcome and self.outcome.seq,
            "duration_ms": self.took_ms,
            "touched": self.touched,
            "outside": self.outside,
        }


class Timeline:
    """Hands each step to `take`, in the record's order, once its outcome is known."""

    def __init__(self, take: Callable[[Step], None]) -> None:
        self._take = take
        self.answered: Step | None = None  # the call that got its outcome last
        self._held: deque[Step] = deque()
        self._open: dict[object, list[Step]] = {}

    def add(self, steps: Iterable[Step]) -> None:
        held = self._held
        for step in steps:
            if step.event == names.PRE_TOOL_USE:
                self._open.setdefault(_pairing(step), []).append(step)
            elif step.event in OUTCOMES and (call := self._close(step)):
                call.outcome, self.answered = step, call
                continue
            held.append(step)
            if len(held) > limits.OUTCOME_WINDOW:
                self._release()
        while held and (held[0].outcome or held[0].event != names.PRE_TOOL_USE):
            self._take(held.popleft())

    def finish(self) -> None:
        while self._held:
            self._release()

    def _release(self) -> None:
        step = self._held.popleft()
        if step.is_call and not step.outcome:
            self._close(step)
        self._take(step)

    def _close(self, step: Step) -> Step | None:
        """The oldest open call that `step` pairs with."""
        key = _pairing(step)
        calls = self._open.pop(key, None)
        if not calls:
            return None
        call = calls.pop(0)
        if calls:
            self._open[key] = calls
        return call


def _pairing(step: Step) -> object:
    """Some runtimes give no call id."""
    return step.use_id or (step.tool, step.input)
