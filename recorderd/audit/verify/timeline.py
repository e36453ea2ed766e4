"""A record's lines as steps, with each outcome joined to its call."""

from collections import OrderedDict, deque
from collections.abc import Callable, Iterable
from typing import Any

import msgspec

from recorderd_format import limits, names
from recorderd_format.lines import format_time

OUTCOMES = (names.POST_TOOL_USE, names.POST_TOOL_USE_FAILURE)


class Step(msgspec.Struct, gc=False):
    """A call with its outcome, an outcome that has no call, or any other event."""

    seq: int
    at_ms: int
    hash: str
    event: str
    size: int  # of the line's body
    labels: dict[str, Any] | None
    model: Any
    tool: str = ""
    use_id: str | None = None
    input: str | None = None  # its fingerprint
    outside: dict[str, Any] | None = None  # None unless something was
    # The details, which only a step that someone will read has
    agent: tuple[str, str] | None = None  # a subagent's id and type
    fp: dict[str, str] | None = None
    fp_cwd: str | None = None
    touched: dict[str, list[str]] | None = None
    duration_ms: Any = None
    cause: Any = None  # a session's `source` or `reason`
    outcome: "Step | None" = None
    answers: int | None = None  # of an outcome: its call's seq
    shown: bool = False  # of an outcome: a `Timeline` has handed it over with its call

    @property
    def is_call(self) -> bool:
        return self.event == names.PRE_TOOL_USE

    @property
    def is_tool(self) -> bool:
        return self.event == names.PRE_TOOL_USE or self.event in OUTCOMES

    @property
    def input_changed(self) -> bool:
        """The outcome is not of what was asked, and so not of what the scope check saw."""
        ran = self.outcome
        if not ran:
            return False
        return bool(ran.input and self.input and ran.input != self.input) or ran.tool not in ("", self.tool)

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
            "call_seq": self.seq if self.is_call else self.answers,
            "outcome_seq": self.outcome and self.outcome.seq,
            "duration_ms": self.took_ms,
            "touched": self.touched,
            "outside": self.outside,
        }


class CallMatcher:
    """Joins outcomes to their calls. `settle` gets each step once nothing more can be learnt of it."""

    def __init__(self, settle: Callable[[Step], None]) -> None:
        self._settle = settle
        self._open: OrderedDict[object, list[Step]] = OrderedDict()
        self._size = 0

    def add(self, lines: Iterable[Step]) -> None:
        for line in lines:
            key = line.use_id or (line.tool, line.input)  # some runtimes give no call id
            if line.event == names.PRE_TOOL_USE:
                self._open.setdefault(key, []).append(line)
                self._size += line.size
            elif line.event in OUTCOMES and key in self._open:
                call = self._close(key)
                call.outcome, line.answers = line, call.seq
                self._settle(call)
            else:
                self._settle(line)
        self.flush(limits.OPEN_CALL_BYTES)

    def flush(self, keeping: int = 0) -> None:
        """Settle the oldest open calls as having no outcome."""
        while self._size > keeping:
            self._settle(self._close(next(iter(self._open))))

    def _close(self, key: object) -> Step:
        calls = self._open[key]
        call = calls.pop(0)
        if not calls:
            del self._open[key]
        self._size -= call.size
        return call


class Timeline:
    """Hands paired lines to `take` in the record's order, holding back what follows a call until its outcome is in.

    Once `hold` bytes wait, the call is handed over as it is, and any outcome later as a step of its own.
    """

    def __init__(self, take: Callable[[Step], None], hold: float) -> None:
        self._take = take
        self._hold = hold
        self._held: deque[Step] = deque()
        self._size = 0

    def add(self, lines: list[Step]) -> None:
        self._held += lines
        self._size += sum(line.size for line in lines)
        self._release(self._hold)

    def finish(self) -> None:
        self._release(0)

    def _release(self, hold: float) -> None:
        held = self._held
        while held and (self._size > hold or held[0].outcome or not held[0].is_call):
            step = held.popleft()
            self._size -= step.size
            if step.outcome:
                step.outcome.shown = True
            if not step.shown:
                self._take(step)
