"""A record's lines as steps, with each outcome joined to its call."""

from collections import OrderedDict, deque
from collections.abc import Callable, Iterable
from typing import Any

import msgspec

from recorderd_format import limits, names
from recorderd_format.lines import format_time

OUTCOMES = (names.POST_TOOL_USE, names.POST_TOOL_USE_FAILURE)


class Step(msgspec.Struct, gc=False, omit_defaults=True):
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
    # Of an outcome: managed hooks of Claude Code follow each failure with a `PostToolUse`, which is no second outcome.
    echo: bool = False
    overrules: int | None = None  # of a late failure: the seq of the call that its echo had passed off as completed
    shown: bool = False  # of an outcome: a `Timeline` has handed it over with its call

    @property
    def is_call(self) -> bool:
        return self.event == names.PRE_TOOL_USE

    @property
    def is_tool(self) -> bool:
        return self.event == names.PRE_TOOL_USE or self.event in OUTCOMES

    @property
    def is_late(self) -> bool:
        return bool(self.labels and names.LATE in self.labels)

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
        if ending.is_call:
            return "no outcome"
        return "completed" if ending.event == names.POST_TOOL_USE and not ending.echo else "failed"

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


class _Waiting(OrderedDict[object, list[Step]]):
    """Lines by the call that they are of, the oldest first."""

    size = 0

    def add(self, key: object, line: Step) -> None:
        self.setdefault(key, []).append(line)
        self.size += line.size

    def take(self, key: object) -> Step:
        lines = self[key]
        line = lines.pop(0)
        if not lines:
            del self[key]
        self.size -= line.size
        return line


class CallMatcher:
    """Joins outcomes to their calls. `settle` gets each step once nothing more can be learnt of it.

    A call that waited in a spool may follow its own outcome.
    """

    def __init__(self, settle: Callable[[Step], None]) -> None:
        self._settle = settle
        self._calls, self._outcomes = _Waiting(), _Waiting()
        self._ended: OrderedDict[str, Step] = OrderedDict()  # the latest outcomes, by call id

    def add(self, lines: Iterable[Step]) -> None:
        for line in lines:
            key = line.use_id or (line.tool, line.input)  # some runtimes give no call id
            if line.event == names.PRE_TOOL_USE:
                if key in self._outcomes and line.is_late:
                    self._join(line, self._outcomes.take(key))
                else:
                    self._calls.add(key, line)
            elif line.event in OUTCOMES:
                self._add_outcome(key, line)
            else:
                self._settle(line)
        self.flush(limits.OPEN_CALL_BYTES)

    def _add_outcome(self, key: object, line: Step) -> None:
        if key in self._calls:
            self._join(self._calls.take(key), line)
        elif self._is_second_word(line):
            return
        else:
            self._outcomes.add(key, line)
        if line.use_id and line.size < limits.OPEN_CALL_BYTES // limits.ENDED_CALLS:
            self._ended[line.use_id] = line
            if len(self._ended) > limits.ENDED_CALLS:
                self._ended.popitem(last=False)

    def _is_second_word(self, line: Step) -> bool:
        """Takes the line if it and an earlier outcome are a failure and its echo."""
        first = self._ended.get(line.use_id or "")
        if not first or first.event == line.event or (first.tool, first.input) != (line.tool, line.input):
            return False
        if line.event == names.POST_TOOL_USE:
            line.echo, line.answers = True, first.answers
        elif not line.is_late:
            return False
        elif first.answers is None:
            if line.use_id not in self._outcomes:
                return False
            self._outcomes.take(line.use_id)
            self._outcomes.add(line.use_id, line)
            first.echo = True
        else:
            first.echo, line.answers, line.overrules = True, first.answers, first.answers
            self._settle(line)
        del self._ended[line.use_id or ""]
        return True

    def _join(self, call: Step, outcome: Step) -> None:
        call.outcome, outcome.answers = outcome, call.seq
        self._settle(call)

    def flush(self, keeping: int = 0) -> None:
        """Settle the oldest calls as having no outcome, and the oldest outcomes as having no call."""
        for waiting in (self._calls, self._outcomes):
            while waiting.size > keeping:
                self._settle(waiting.take(next(iter(waiting))))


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
        while held and (self._size > hold or not _incomplete(held[0])):
            step = held.popleft()
            self._size -= step.size
            if step.outcome:
                step.outcome.shown = True
            if not (step.shown or step.echo or (step.answers or 0) > step.seq):  # the last is shown with its late call
                self._take(step)


def _incomplete(step: Step) -> bool:
    return not step.outcome if step.is_call else step.event in OUTCOMES and step.answers is None and not step.echo
