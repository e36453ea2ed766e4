"""One pass over a journal, which notes where each thing is and keeps no content."""

from bisect import bisect_left
from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from operator import attrgetter
from typing import Any, NamedTuple

from msgspec import Struct

from recorderd.audit.transcript.journal_lines import JournalLines
from recorderd.audit.transcript.messages import messages_in, users_text
from recorderd.audit.transcript.shapes import listed, mapping, text
from recorderd.audit.verify.timeline import Step
from recorderd_format import names
from recorderd_format.turns import STOP_FAILURE
from recorderd_journal import hook_events
from recorderd_journal.appender import GAP
from recorderd_journal.fold import NAMING_A_MODEL
from recorderd_journal.index.coerce import integer
from recorderd_journal.providers.calls import AUXILIARY, COMPACTION
from recorderd_journal.providers.results import newest_messages, tool_inputs, tool_results
from recorderd_journal.snapshots.events import OUTCOMES, SNAPSHOT

MESSAGE_DISPLAY = "MessageDisplay"  # Claude Code's event for each piece of text that it shows
NOTED = ("model_error", "model_swap", "context_compaction", "verification_result", "guardrail_triggered", GAP)
_WITH_MESSAGES = ("context_append", "context_compaction", "model_call")
_READ = {*hook_events.KINDS, *NOTED, *_WITH_MESSAGES, *NAMING_A_MODEL, "model_response", SNAPSHOT}
_AT_MS = attrgetter("at_ms")
_LATEST_MS = 2**47  # within the years that can be printed
_SPENT = ("usage", "cost_usd", "cost_source", "provider", "model", "effective_model")


class Mark(Struct, gc=False):
    """Something in the journal that may become an entry."""

    kind: str  # the event's type; or `user_message` or `issued`, for what only a model call has
    line: int
    at_ms: int
    agent: str = ""
    call: str = ""  # a call's id
    name: str = ""  # and its tool
    by_hook: bool = False  # a record should have a line for it
    said: int = 0  # stands for its text, so that two tellings of it can be told
    input: tuple[int, int] | None = None  # of an issued call: the line, and which of its inputs
    result: tuple[int, int] | None = None  # and the same for what the model was told


class Spent(NamedTuple):
    line: int
    at_ms: int
    response: dict[str, Any]


def digest(said: object) -> int:
    """0 for no text. Runtimes join the parts of an answer in their own ways, so spaces do not count."""
    return hash(squeezed) if isinstance(said, str) and (squeezed := "".join(said.split())) else 0


class JournalMap:
    def __init__(self, lines: JournalLines, heads: Sequence[Step]) -> None:
        self.marks: list[Mark] = []  # in the journal's order
        self.spent: list[Spent] = []
        self.root = ""  # of the project
        self.issued: dict[str, Mark] = {}  # by the call's id
        self.spawned: dict[str, str] = {}  # the call that started each subagent
        self.changed: dict[str, tuple[int, int]] = {}  # the snapshots around each call that changed files
        self.snapshots: set[int] = set()  # each comes just before the event that it was taken at
        self.displayed: dict[int, int] = {}  # for each later piece of a displayed message, the line of its first
        self.batches: dict[str, Mark] = {}  # the `PostToolBatch` that lists each call that had no outcome
        self.batch_lines: dict[int, Step | None] = {}  # and the record's line for it, once it is taken
        self.recaps: set[int] = set()  # Gemini CLI ends a turn with all that the model said in it
        self._turn_texts: list[str] = []
        self._by_hook = defaultdict[tuple[str, str], list[Mark]](list)
        self._model = {"provider": "", "model": ""}
        self._agents: dict[int, str] = {}  # by the model call that is under way
        self._asked: list[Mark] = []  # the user's messages since the model last spoke
        self._without_id = {"input": deque[Mark](), "result": deque[Mark]()}
        self._before: dict[str, tuple[int, object]] = {}
        self._showing: dict[str, tuple[Mark, list[str]]] = {}
        for number, event, reader in lines.scan(heads):
            if event.type in _READ:
                fields = reader.fields()
                self._note(Mark(event.type, number, _time_of(fields)), mapping(fields.get("payload")))
        self.marks.sort(key=lambda mark: mark.line)
        for same in self._by_hook.values():
            same.sort(key=_AT_MS)

    def take(self, line: Step) -> Mark | None:
        """The event that a line of the record stands for. Of several alike, the nearest in time."""
        if line.labels and names.CLOSED_BY in line.labels:  # no hook sent it
            return None
        if line.use_id and line.is_tool:
            known_as: tuple[str, ...] = (line.use_id,)
        else:
            known_as = (hook_events.tag(min(line.fp.items())[1]), "") if line.fp else ("",)
        for name in known_as:
            if same := self._by_hook.get((line.event, name)):
                mark = same.pop(_nearest(same, line.at_ms) if len(same) > 1 else 0)
                if mark.line in self.batch_lines:
                    self.batch_lines[mark.line] = line
                return mark
        return None

    def _note(self, mark: Mark, payload: Mapping[str, Any]) -> None:
        mark.agent = text(payload.get("agent_id"))
        if mark.kind in NAMING_A_MODEL:
            self._model = dict(zip(self._model, text(payload.get("to")).partition(":")[::2], strict=True))
        elif mark.kind == "run_started":
            self.root = text(payload.get("project"))
            self._model = {name: text(payload.get(name)) for name in self._model}
        if mark.kind in hook_events.KINDS:
            self._note_hook(mark, payload)
        elif mark.kind == "model_response":
            self._note_response(mark, payload)
        elif mark.kind == SNAPSHOT:
            self._note_snapshot(mark.line, payload)
        elif mark.kind in _WITH_MESSAGES:
            self._note_messages(mark, payload)
        if mark.kind in NOTED:
            self.marks.append(mark)

    def _note_hook(self, mark: Mark, payload: Mapping[str, Any]) -> None:
        event, values = hook_events.recorded_as(mark.kind, payload)
        if mark.kind == "run_started" and not values:
            return
        mark.call, mark.name, mark.by_hook = text(payload.get("id")), text(payload.get("name")), "event" in payload
        mark.said = digest(values.get("prompt") or values.get("last_message"))
        known_as = mark.call or text(min(mapping(payload.get("fp")).items(), default=("", ""))[1])
        self._by_hook[event, known_as].append(mark)
        self.marks.append(mark)
        if mark.kind in ("user_prompt", "turn_finished"):
            if len(self._turn_texts) > 1 and mark.said == digest("".join(self._turn_texts)):
                self.recaps.add(mark.line)
            self._turn_texts = []
        elif mark.kind == "tool_result" and (agent := text(mapping(payload.get("content")).get("agentId"))):
            self.spawned.setdefault(agent, mark.call)
        elif event == "PostToolBatch":
            for call in listed(mapping(payload.get("fields")).get("tool_calls")):
                call = text(mapping(call).get("tool_use_id"))
                if not any((outcome, call) in self._by_hook for outcome in OUTCOMES):
                    self.batches[call], self.batch_lines[mark.line] = mark, None
        elif event == STOP_FAILURE:
            mark.said = digest(mapping(payload.get("fields")).get("last_assistant_message"))
        elif event == MESSAGE_DISPLAY:
            fields = mapping(payload.get("fields"))
            first, pieces = self._showing.setdefault(message := text(fields.get("message_id")), (mark, []))
            pieces.append(text(fields.get("delta")))
            first.said = first.said or digest(pieces[-1])
            if first is not mark:
                self.displayed[mark.line] = first.line
            if fields.get("final"):
                first.said = digest("".join(self._showing.pop(message)[1]))

    def _note_response(self, mark: Mark, payload: Mapping[str, Any]) -> None:
        spent = self._model | {name: payload[name] for name in _SPENT if payload.get(name) is not None}
        self.spent.append(Spent(mark.line, mark.at_ms, spent))
        mark.agent, mark.said = self._agents.pop(integer(payload.get("turn")) - 1, ""), digest(payload.get("text"))
        if (phase := payload.get("phase")) == AUXILIARY:
            return
        if mark.said:
            mark.kind = COMPACTION if phase == COMPACTION else mark.kind
            self.marks.append(mark)
            self._turn_texts += [payload["text"]] * (not mark.agent and phase != COMPACTION)
        tools, ids, inputs = (listed(payload.get(name)) for name in ("tool_calls", "tool_call_ids", "issued"))
        for waiting in self._without_id.values() if not mark.agent else ():
            waiting.clear()
        for place, tool in enumerate(tools):
            call = Mark("issued", mark.line, mark.at_ms, mark.agent, text(ids[place]) if place < len(ids) else "")
            call.name, call.input = text(tool), (mark.line, place) if place < len(inputs) else None
            self.marks.append(call)
            if call.call:
                self.issued[call.call] = call
            for waiting in () if call.call else self._without_id.values():
                waiting.append(call)

    def _note_messages(self, mark: Mark, payload: Mapping[str, Any]) -> None:
        messages = messages_in(payload)
        found = {
            "input": [call for call, _ in tool_inputs(messages)],
            "result": [result.id for result in tool_results(messages)],
        }
        for part, ids in found.items():
            waiting = self._without_id[part]
            # A whole conversation repeats the earlier calls, so those without an id are its last.
            for place, call in enumerate(ids):
                issued = self.issued.get(call) or (waiting.popleft() if len(ids) - place <= len(waiting) else None)
                if issued and not getattr(issued, part):
                    setattr(issued, part, (mark.line, place))
        if len(newest_messages(messages)) < len(messages):
            self._asked.clear()
        if not mark.agent and (said := digest(users_text(payload))):
            self._asked.append(Mark("user_message", mark.line, mark.at_ms, said=said))
        if mark.kind == "model_call":
            self._agents[integer(payload.get("turn"))] = mark.agent
            self.marks += self._asked if payload.get("phase") not in (AUXILIARY, COMPACTION) else ()
            self._asked = []

    def _note_snapshot(self, line: int, payload: Mapping[str, Any]) -> None:
        call, tree = text(payload.get("call")), payload.get("tree")
        self.snapshots.add(line)
        if payload.get("event") == names.PRE_TOOL_USE and tree:
            self._before[call] = line, tree
        elif payload.get("event") in OUTCOMES and (before := self._before.pop(call, None)) and tree:
            if before[1] != tree:
                self.changed[call] = before[0], line


def _nearest(marks: list[Mark], at_ms: int) -> int:
    after = bisect_left(marks, at_ms, key=_AT_MS)
    near = range(max(after - 1, 0), min(after + 1, len(marks)))
    return min(near, key=lambda place: abs(marks[place].at_ms - at_ms))


def _time_of(event: Mapping[str, Any]) -> int:
    with suppress(ValueError, OverflowError, OSError):
        return min(max(0, int(datetime.fromisoformat(text(event.get("timestamp"))).timestamp() * 1000)), _LATEST_MS)
    return 0
