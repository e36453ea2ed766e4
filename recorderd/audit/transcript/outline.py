"""The order of a transcript: the record's steps, with what only the journal has between them. It holds no content."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from msgspec import Struct

from recorderd.audit.transcript.entries import Kind, TranscriptTurn
from recorderd.audit.transcript.housekeeping import is_housekeeping
from recorderd.audit.transcript.journal_lines import JournalLines
from recorderd.audit.transcript.journal_map import MESSAGE_DISPLAY, JournalMap, Mark
from recorderd.audit.verify.timeline import Step
from recorderd_format import names
from recorderd_format.turns import STOP_FAILURE
from recorderd_journal.providers.calls import COMPACTION

_STEP_KINDS: dict[str, Kind] = {
    names.USER_PROMPT: "prompt",
    names.STOP: "answer",
    names.SUBAGENT_STOP: "answer",
    MESSAGE_DISPLAY: "answer",
    STOP_FAILURE: "error",
    "PostCompact": "compaction",
}
_MARK_KINDS: dict[str, Kind | None] = {
    **dict.fromkeys(("user_prompt", "user_message", "run_started"), "prompt"),
    **dict.fromkeys(("model_response", "turn_finished", "run_finished"), "answer"),
    **dict.fromkeys(("tool_call", "issued"), "call"),
    **dict.fromkeys((COMPACTION, "context_compaction"), "compaction"),
    **dict.fromkeys(("model_error", "journal_gap"), "error"),
    **dict.fromkeys(("tool_result", "session_event"), None),
}
_NEAR_MS = 60_000
_SLACK_MS = 5000  # a gateway may journal a call before its record is opened
_PARALLEL = 100  # calls that are weighed as a subagent's start
_DEEPEST = 8  # a subagent below that starts again at the top
_SPAWNING = ("Agent", "Task", "spawn_agent")


class Row(Struct, gc=False):
    """An entry, before its content is read."""

    kind: Kind
    at_ms: int
    line: int  # where in the journal it stands
    step: Step | None = None
    parts: list[tuple[Step | None, Mark]] = []  # its events in the journal, each with its line of the record
    agent: str = ""
    agent_type: str = ""  # of the subagent that it starts
    turn: int = 0
    parent: int = -1  # the position of its subagent's call

    @property
    def said(self) -> int:
        return self.parts[0][1].said if self.parts else 0

    @property
    def call(self) -> str:
        return (self.step.use_id or "") if self.step else self.parts[0][1].call if self.parts else ""


class Outline:
    """A subagent's rows follow its call's, so that any window of `rows` can be nested."""

    def __init__(self, steps: Sequence[Step], journal: tuple[JournalLines, JournalMap] | None, every: bool) -> None:
        self._every = every
        self.lines = range(0)  # of the journal: those that are of this record
        self._spawned = journal[1].spawned if journal else {}
        if journal:
            rows = _without_repeats(self._merged(steps, *journal))
        else:
            rows = [_row_of(step, -1, []) for step in steps if every or not is_housekeeping(step)]
        self.rows: list[Row] = []
        self._nest(rows, {step.agent[0]: step.agent[1] for step in steps if step.agent})
        self.turns = self._count_turns()
        recorded = sorted((row.step.seq, position) for position, row in enumerate(self.rows) if row.step)
        self._seqs, self._positions = [seq for seq, _ in recorded], [position for _, position in recorded]

    def position_of(self, seq: int) -> int:
        """Of the row with that step, or else of the last before it."""
        return self._positions[max(bisect_right(self._seqs, seq) - 1, 0)] if self._seqs else 0

    def seqs_under(self, step: Step) -> tuple[int, int]:
        """The first and last step that its row stands for."""
        after = bisect_right(self._seqs, step.seq)
        return step.seq if after > 1 else 0, self._seqs[after] - 1 if after < len(self._seqs) else 2**62

    def _merged(self, steps: Sequence[Step], lines: JournalLines, journal: JournalMap) -> Iterator[Row]:
        joined = [[(line, mark) for line in step.lines() if (mark := journal.take(line))] for step in steps]
        taken = {mark.line for parts in joined for _, mark in parts}
        is_successor = bool(steps and names.SUCCESSOR in (steps[0].labels or ()))
        since_ms = steps[0].at_ms - _SLACK_MS if is_successor else 0
        # An event that missed the journal may have been paired with its like from another record.
        opened_ms = steps[0].at_ms if is_successor else 0
        near = (
            mark.line
            for parts in joined
            for line, mark in parts
            if mark.call or abs(mark.at_ms - line.at_ms) < _NEAR_MS
            if mark.call or mark.kind == "user_prompt" or mark.at_ms >= opened_ms
        )
        self.lines = _own_lines(journal, [*near, *lines.heads.values()], taken, since_ms, len(lines))
        loose = list(_loose_rows([mark for mark in journal.marks if mark.line in self.lines], taken, steps))[::-1]
        displayed: dict[int, Row] = {}
        reached = self.lines.start
        for step, parts in zip(steps, joined, strict=True):
            line = parts[0][1].line if parts else lines.heads.get(step.seq, -1) + 1
            reached = max(reached, line) if line <= self.lines.stop else reached
            while loose and loose[-1].line < reached:
                yield loose.pop()
            row = _row_of(step, reached, [*parts])
            if first := displayed.get(journal.displayed.get(line, -1)):
                first.parts += parts
            elif step.event == MESSAGE_DISPLAY and row.said:
                yield displayed.setdefault(line, row)
            elif self._every or not (is_housekeeping(step) or (step.event == names.STOP and line in journal.recaps)):
                yield row
        yield from reversed(loose)

    def _nest(self, rows: Iterable[Row], types: dict[str, str]) -> None:
        """Without the journal's word, a subagent goes under a call only if no other could have started it."""
        under = defaultdict[int, list[Row]](list)  # by the parent's `id`
        parents: dict[str, Row] = {}
        calls: dict[str, Row] = {}
        depths: dict[str, int] = {}
        running: list[Row] = []
        top: list[Row] = []
        for row in rows:
            if row.agent and row.agent not in parents:
                running = [call for call in running if not call.agent_type and _runs_at(call, row)][-_PARALLEL:]
                parent = calls.get(self._spawned.get(row.agent, "")) or (running[0] if len(running) == 1 else None)
                depths[row.agent] = depths.get(parent.agent, 0) + 1 if parent else 1
                if not parent or parent.agent_type or depths[row.agent] > _DEEPEST:
                    depths[row.agent] = 1
                    top.append(parent := Row("subagent", row.at_ms, row.line))
                parent.agent_type, parents[row.agent] = types.get(row.agent) or "subagent", parent
            (under[id(parents[row.agent])] if row.agent else top).append(row)
            if row.step and row.step.tool in _SPAWNING:
                running.append(calls.setdefault(row.call, row))
            elif row.kind == "prompt" and not row.agent:
                running = []
        ahead = top[::-1]
        while ahead:
            self.rows.append(row := ahead.pop())
            for child in reversed(under.pop(id(row), ())):
                child.parent = len(self.rows) - 1
                ahead.append(child)

    def _count_turns(self) -> list[TranscriptTurn]:
        turns: list[TranscriptTurn] = []
        for position, row in enumerate(self.rows):
            starts = row.kind == "prompt" and row.parent < 0
            if starts or not turns:
                turns.append(
                    TranscriptTurn((turns[-1].number if turns else 0) + starts, position, row.at_ms, row.at_ms)
                )
            turn, row.turn = turns[-1], len(turns) - 1
            if row.kind != "event":
                turn.until_ms = max(turn.until_ms, ((row.step and row.step.outcome) or row).at_ms)
            if row.kind == "call":
                turn.calls += 1
                turn.failed += bool(row.step and row.step.result == "failed")
        return turns


def _row_of(step: Step, line: int, parts: list[tuple[Step | None, Mark]]) -> Row:
    row = Row("call" if step.is_tool else _STEP_KINDS.get(step.event, "event"), step.at_ms, line, step, parts)
    row.agent = step.agent[0] if step.agent else ""
    if row.kind == "answer" and not (parts and step.fp):
        row.kind = "event"
    return row


def _runs_at(call: Row, row: Row) -> bool:
    return bool(call.step and (not call.step.outcome or call.step.outcome.at_ms >= row.at_ms))


def _own_lines(journal: JournalMap, anchors: list[int], taken: set[int], since_ms: int, count: int) -> range:
    """One journal serves all of a session's records. Another's part begins with an event that this one lacks."""
    first, last = min(anchors, default=count), max(anchors, default=-1)
    others = [mark for mark in journal.marks if mark.line not in taken]
    before = (mark.line + 1 for mark in others if mark.line < first and (mark.by_hook or mark.at_ms < since_ms))
    start = max(before, default=0) if since_ms else 0
    later = (mark.line - (mark.line - 1 in journal.snapshots) for mark in others if mark.by_hook and mark.line > last)
    return range(start, min(later, default=count) if anchors else count)


def _loose_rows(marks: Sequence[Mark], taken: set[int], steps: Sequence[Step]) -> Iterator[Row]:
    """For what the record has no line of. A model call's prompts and calls count only if no hook told of them."""
    reported = {step.use_id for step in steps if step.is_tool} | {one.call for one in marks if one.kind == "tool_call"}
    same_ids = not reported or any(mark.kind == "issued" and mark.call in reported for mark in marks)
    has_prompts = any(mark.kind == "user_prompt" for mark in marks)
    has_summaries = any(step.event == "PostCompact" for step in steps)
    results = {mark.call: mark for mark in marks if mark.kind == "tool_result" and mark.line not in taken}
    for mark in marks:
        kind = _MARK_KINDS.get(mark.kind, "event")
        if (
            not kind
            or mark.line in taken
            or (kind == "answer" and not mark.said)
            or (kind == "compaction" and has_summaries)
            or (mark.kind == "user_message" and has_prompts)
            or (mark.kind == "issued" and reported and (mark.call in reported or not (mark.call and same_ids)))
        ):
            continue
        result = results.get(mark.call) if mark.kind == "tool_call" else None
        yield Row(kind, mark.at_ms, mark.line, None, [(None, one) for one in (mark, result) if one], mark.agent)


def _without_repeats(rows: Iterable[Row]) -> list[Row]:
    """The gateway and the hooks may each tell the same text. The telling with a fingerprint stays."""
    kept: list[Row | None] = []
    latest: dict[str, tuple[int, Row, set[str]]] = {}  # by agent: where its last text is, and who has told it
    for row in rows:
        if row.kind in ("prompt", "answer") and row.said:
            teller, (place, earlier, tellers) = row.parts[0][1].kind, latest.get(row.agent, (0, None, set()))
            if earlier and (earlier.kind, earlier.said) == (row.kind, row.said) and teller not in tellers:
                if not row.step:
                    tellers.add(teller)
                    continue
                kept[place] = None
            else:
                tellers = set()
            latest[row.agent] = len(kept), row, tellers | {teller}
        elif row.kind == "error" and row.said and (last := latest.get(row.agent)):
            if (last[1].kind, last[1].said) == ("answer", row.said):  # Claude Code shows the error as it does an answer
                last[1].kind = "error"
        kept.append(row)
    return [row for row in kept if row]
