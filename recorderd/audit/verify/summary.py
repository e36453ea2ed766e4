"""What a record says happened."""

from collections import Counter
from operator import itemgetter
from typing import Any, Generic, Self, TypeVar

from msgspec import Struct, field

from recorderd.audit.verify.gates import RecordHeader
from recorderd.audit.verify.timeline import OUTCOMES, Step
from recorderd.audit.verify.usage import Usage
from recorderd_format import limits, names
from recorderd_format.canonical import canonical
from recorderd_format.lines import format_time, session_fp
from recorderd_format.transcript_totals import TranscriptTotals

T = TypeVar("T")


class CappedList(Struct, Generic[T]):
    """Counts all, and keeps the first, so that memory stays flat."""

    first: list[T] = []
    count: int = 0
    chars: int = 0

    def add(self, item: T) -> None:
        self.count += 1
        if len(self.first) < limits.LISTED and self.chars < limits.LISTED_CHARS:
            self.first.append(item)
            self.chars += len(str(item))


class Summary(Struct):
    """`add_lines` sees every line as it comes, and `add_step` each step once it has its outcome."""

    session: str = ""
    session_fp: str = ""
    public_key: str | None = None
    recorder: str | None = None
    labels: dict[str, Any] = {}
    admission: dict[str, Any] | None = None
    model: Any = None
    started_ms: int | None = None
    last: Step | None = None
    last_seal: int | None = None
    last_call_ms: int = 0  # of the calls that were delivered at once
    closed: bool = False  # it ends with a SessionEnd and a Seal
    nothing_sent: bool = False
    silence_ms: int = 0
    silence_after: int = 0
    prompts: int = 0
    turns: int = 0
    asked: int = 0
    completed: int = 0
    failed: int = 0
    lost: int = 0
    tools_completed: Counter[str] = field(default_factory=Counter)
    without_outcome: CappedList[dict[str, Any]] = field(default_factory=CappedList)
    without_call: CappedList[dict[str, Any]] = field(default_factory=CappedList)
    unchecked: CappedList[dict[str, Any]] = field(default_factory=CappedList)  # calls under unknown event names
    input_changed: CappedList[dict[str, Any]] = field(default_factory=CappedList)
    outside: CappedList[dict[str, Any]] = field(default_factory=CappedList)
    marked: dict[str, CappedList[tuple[int, Any]]] = {}  # the recorder's labels, with line and value
    usage: Usage = field(default_factory=Usage)
    transcript: TranscriptTotals | None = None  # only while the lines are read

    @classmethod
    def of(cls, header: RecordHeader) -> Self:
        first, second = header.line, header.admission
        # Only line 0 speaks for the recorder: another recorder copies any label of a policy, which an agent may write.
        labels = _chosen((second and second.labels) or {}) | (first.labels or {})
        summary = cls(first.session, session_fp(first.session), first.public_key, first.recorder, labels)
        if second:
            summary.admission = {"scope": header.lists, "labels": second.labels, "policy_sha256": second.policy_sha256}
        return summary

    @property
    def own_labels(self) -> dict[str, Any]:
        """Those that a policy or an orchestrator chose, and the sandbox's name."""
        chosen = _chosen(self.labels)
        return {"sandbox": self.labels[names.SANDBOX], **chosen} if names.SANDBOX in self.labels else chosen

    @property
    def by_recorderd(self) -> bool:
        return (self.recorder or "").startswith("recorderd")

    @property
    def follows(self) -> tuple[str, int, str] | None:
        """The session, count and head of the record that this one succeeds. The count is 0 if it gives none."""
        session, count, head = map(self.labels.get, (names.FOLLOWS, names.FOLLOWS_COUNT, names.FOLLOWS_HEAD))
        count = max(count, 0) if isinstance(count, int) else 0
        return (session, count, str(head)) if isinstance(session, str) else None

    def add_lines(self, lines: list[Step]) -> None:
        if not lines:
            return
        if self.last is None:
            self.last, self.started_ms = lines[0], lines[0].at_ms
        last = self.last
        for line in lines:
            if line.at_ms - last.at_ms > self.silence_ms:
                self.silence_ms, self.silence_after = line.at_ms - last.at_ms, last.seq
            if line.labels:
                self._add_labels(line.seq, line.labels)
                if names.USAGE in line.labels:
                    self.transcript = self.transcript or TranscriptTotals(has_baseline=not self.follows)
                    self.usage.add_totals(self.transcript, line.event, line.labels[names.USAGE])
            if self.transcript and line.event in (names.USER_PROMPT, names.PRE_TOOL_USE) and not line.is_late:
                self.transcript.model_is_called()
            self.model = self.model or line.model
            before, last = last, line
        self.last = last
        self.closed = last.event == names.SEAL and before.event == names.SESSION_END

    def _add_labels(self, seq: int, labels: dict[str, Any]) -> None:
        for name in _MARKS.intersection(labels):
            if name != names.CLOSED_BY or labels[name] not in names.AFTER_THE_END.values():  # which are usual ends
                self.marked.setdefault(name, CappedList()).add((seq, labels[name]))
        if names.LOST in labels:
            lost = labels[names.LOST]
            self.lost += lost if isinstance(lost, int) and lost > 0 else 1
        self.model = self.model or labels.get(names.MODEL)

    def add_step(self, step: Step) -> None:
        event = step.event
        if event == names.PRE_TOOL_USE:
            self._add_call(step)
        elif step.overrules is not None:
            self._overrule(step)
        elif event in OUTCOMES:
            self.without_call.add({"seq": step.seq, "tool": step.tool})
            self._add_outcome(step)
        elif event == names.USER_PROMPT:
            self.prompts += 1
        elif event == names.STOP:
            self.turns += 1
        elif event == names.SEAL:
            self.last_seal = step.seq
        elif event == names.NOTHING_SENT:
            self.nothing_sent = True
        elif names.is_call_by_another_name(event, bool(step.tool)):
            self.unchecked.add({"seq": step.seq, "event": event[: limits.NAME_CHARS]})

    def _add_call(self, call: Step) -> None:
        self.asked += 1
        if call.at_ms > self.last_call_ms and not call.is_late:
            self.last_call_ms = call.at_ms
        which = {"seq": call.seq, "tool": call.tool}
        if call.outcome:
            self._add_outcome(call.outcome)
            if call.input_changed:
                self.input_changed.add(which)
        else:
            self.without_outcome.add(which)
        if call.outside:
            ending = {"ran": call.result == "completed", "failed": call.result == "failed"}
            self.outside.add({**which, "use_id": call.use_id, **ending, "outside": call.outside})

    def _add_outcome(self, outcome: Step) -> None:
        if outcome.event == names.POST_TOOL_USE_FAILURE:
            self.failed += 1
            return
        self.completed += 1
        if outcome.tool in self.tools_completed or len(self.tools_completed) < limits.LISTED:
            self.tools_completed[outcome.tool[: limits.NAME_CHARS]] += 1

    def _overrule(self, failure: Step) -> None:
        self.completed, self.failed = self.completed - 1, self.failed + 1
        self.tools_completed -= Counter([failure.tool[: limits.NAME_CHARS]])
        for call in self.outside.first[-limits.ENDED_CALLS :]:
            if call["seq"] == failure.overrules:
                call.update(ran=False, failed=True)

    def finish(self) -> None:
        if self.transcript:
            self.usage.uncounted += self.transcript.has_unknown
            self.usage.at_least = self.transcript.at_least
        self.transcript = None
        for calls in (self.without_outcome, self.without_call, self.input_changed, self.outside):
            calls.first.sort(key=itemgetter("seq"))

    def marks(self, label: str) -> CappedList[tuple[int, Any]]:
        return self.marked.get(label) or CappedList()

    def anomalies(self) -> dict[str, int]:
        return {
            "lost_events": self.lost,
            "partial_events": self.marks(names.PARTIAL).count,
            "late_events": self.marks(names.LATE).count,
            "late_while_up": self.marks(names.LATE_WHILE_UP).count,
            "unchecked_calls": self.unchecked.count,
            "torn_tails": self.marks(names.TORN_FILE).count,
            "clock_steps": self.marks(names.CLOCK_BACK_MS).count,
            "closed_by_recorder": self.marks(names.CLOSED_BY).count,
        }

    def as_json(self) -> dict[str, Any]:
        return {
            "session": self.session or None,
            "model": self.model,
            "started": None if self.started_ms is None else format_time(self.started_ms),
            "ended": self.last and format_time(self.last.at_ms),
            "prompts": self.prompts,
            "turns": self.turns,
            "tool_calls_asked": self.asked,
            "tool_calls_completed": self.completed,
            "tool_calls_failed": self.failed,
            "asked_without_outcome": self.without_outcome.first,
            "tools_completed": dict(self.tools_completed),
            "admission": self.admission,
            "outside_admission": self.outside.first,
            # The reference's shape ends here.
            "tool_calls_without_outcome": self.without_outcome.count,
            "tool_calls_outside": self.outside.count,
            "outcomes_without_call": self.without_call.first,
            "inputs_changed": self.input_changed.first,
            "public_key": self.public_key,
            "recorder": self.recorder,
            "mode": self.labels.get(names.MODE),
            "root": self.labels.get(names.ROOT),
            "labels": self.own_labels,
            "closed": self.closed,
            "closed_by": [{"seq": seq, "by": by} for seq, by in self.marks(names.CLOSED_BY).first],
            **self.anomalies(),
            "tokens": self.usage.as_json(),
            "successor": self.labels.get(names.SUCCESSOR),
            "bad_policy": names.BAD_POLICY in self.labels,
            "longest_silence": {"ms": self.silence_ms, "after_seq": self.silence_after},
        }


def label_text(value: object) -> str:
    return value if isinstance(value, str) else canonical(value).decode()


def _chosen(labels: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in labels.items() if not name.startswith(names.OWN_PREFIX)}


_MARKS = frozenset(
    (names.LATE, names.LATE_WHILE_UP, names.PARTIAL, names.LOST, names.TORN_FILE, names.CLOCK_BACK_MS, names.CLOSED_BY)
)
