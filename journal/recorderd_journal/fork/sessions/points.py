"""Where a runtime's session can be forked: its journal's model calls, each matched to a place in the transcript."""

import json
from bisect import bisect_right
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from recorderd_format import names
from recorderd_format.errors import BadData
from recorderd_journal import layout
from recorderd_journal.differences import is_same_text
from recorderd_journal.folder import REDACTED, StrPath, is_run_id
from recorderd_journal.fork.sessions.runtimes import TRANSCRIPTS
from recorderd_journal.fork.sessions.runtimes.base import Cut, Row, read_rows, seconds
from recorderd_journal.hook_events import HOOKS
from recorderd_journal.providers.calls import MAIN_CLASS
from recorderd_journal.providers.results import newest_messages, tool_results
from recorderd_journal.reader import JournalReader, iter_events

_NEAR_SECONDS = 10  # between a prompt's hook and its row, where the runtime has changed its text
_SUBJECTS = ("command", "file_path", "path", "pattern", "url", "description")
_SUBJECT_CHARS = 60


@dataclass
class SessionPoint:
    """A call of the main conversation. In a journal with no model calls, the prompt or result that led to one."""

    seq: int
    time: float
    prompt: str | None = None
    prompted: float = 0
    results: list[str] = field(default_factory=list)
    model: str = ""  # as `provider:model`
    cut: Cut | None = None


def is_session(journal: StrPath) -> bool:
    """Whether it is the journal of a runtime's session, and not of a harness's run."""
    started = next(iter_events(journal), {}).get("payload")
    return isinstance(started, dict) and started.get("policy") == HOOKS and str(started.get("provider")) in TRANSCRIPTS


class ForkableJournal:
    """What forking needs of a session's journal, from one pass."""

    def __init__(self, path: Path) -> None:
        self.path, self.trace_dir = path, path.parent
        self._folders: dict[int, str] = {}  # in which the runtime was started, by seq
        self._is_compacting = False
        self.times: dict[int, float] = {}
        self.line_hashes: dict[int, str] = {}
        self._calls: list[SessionPoint] = []
        self._prompts: list[SessionPoint] = []
        self._results: list[SessionPoint] = []
        self._deeds: list[tuple[int, str]] = []
        self._next = SessionPoint(0, 0)
        self._appended: list[Row] = []
        first = next(iter_events(path))
        self.run_id, self.started = str(first.get("run_id")), first["payload"]
        self.runtime = str(self.started["provider"])
        self.transcripts = TRANSCRIPTS[self.runtime]
        for event in (reader := JournalReader(path)):
            fields = reader.fields()
            self.times[event.seq], self.line_hashes[event.seq] = seconds(fields.get("timestamp")), reader.head
            if isinstance(payload := fields.get("payload"), dict) and not payload.get("agent_id"):
                self._take(event.seq, event.type, payload)
        if not (reader.chain.ok and reader.chain.chained and is_run_id(self.run_id)):
            raise BadData(f"the chain of {path} is {reader.chain.summary()}, so it cannot vouch for a fork")

    def _take(self, seq: int, kind: str, payload: dict[str, Any]) -> None:
        time = self.times[seq]
        self._note_folder(seq, payload.get("event"), str(payload.get("cwd") or ""))
        if kind == "user_prompt":
            self._next = SessionPoint(seq, time, str(payload.get("prompt")), time, self._next.results)
            self._prompts.append(self._next)
        elif kind == "tool_result":
            self._results.append(SessionPoint(seq, time))
        elif kind == "tool_call":
            self._deeds.append((seq, f"{payload.get('name')} {_subject(payload.get('input'))}".strip()))
        elif kind == "turn_finished":
            self._deeds.append((seq, f"answered {_clipped(str(payload.get('output') or ''))}"))
        elif kind == "context_append":
            self._appended.append(payload.get("message") or {})
        elif kind == "model_call" and _is_main(payload):
            added = newest_messages(payload.get("messages") or self._appended)
            results = [result.id for result in tool_results(added) if result.id] or self._next.results
            model = f"{payload.get('provider', '')}:{payload['model']}" if payload.get("model") else ""
            self._calls.append(SessionPoint(seq, time, self._next.prompt, self._next.prompted, results, model))
            self._next, self._appended = self._calls[-1], []  # as a retry would find it
        elif kind == "model_response" and self._calls and payload.get("turn") and _is_main(payload):
            if self._next is self._calls[-1]:
                self._next = SessionPoint(0, 0, results=list(map(str, payload.get("tool_call_ids") or ())))

    def _note_folder(self, seq: int, event: object, cwd: str) -> None:
        """A compaction ends with a start too, in whatever folder the agent has gone to."""
        if cwd and (not self._folders or (event == names.SESSION_START and not self._is_compacting)):
            self._folders[seq] = cwd
        if event in ("PreCompact", names.SESSION_START, names.SESSION_END, names.USER_PROMPT):
            self._is_compacting = event == "PreCompact"

    def cwd_at(self, seq: int) -> str:
        """Where the runtime was started, or last resumed before `seq`. Empty if that is not known."""
        earlier = [folder for at, folder in self._folders.items() if at <= seq]
        return earlier[-1] if earlier else next(iter(self._folders.values()), "")

    @property
    def parent_fork(self) -> Path | None:
        """The fork in which this session ran."""
        lineage = self.started.get("lineage")
        return Path(str(lineage["fork"])) if isinstance(lineage, dict) and lineage.get("fork") else None

    @cached_property
    def rows(self) -> list[Row]:
        own = [layout.fork_transcript(self.parent_fork, self.run_id)] if self.parent_fork else []
        if found := [path for path in (*self.transcripts.files_of(self.run_id), *own) if path.is_file()]:
            return read_rows(max(found, key=lambda path: path.stat().st_size))
        title, where = self.transcripts.title, self.parent_fork or self.transcripts.folder()
        raise BadData(
            f"{title}'s transcript of session {self.run_id} is not in {where}, and it resumes from nothing else. It "
            f"deletes old ones; if its folder is elsewhere, set {self.transcripts.home_variable}"
        )

    @cached_property
    def _cuts(self) -> list[Cut]:
        return self.transcripts.cuts(self.rows)

    @cached_property
    def points(self) -> list[SessionPoint]:
        """A session can have been resumed with a gateway and without, so each turn is judged by itself."""
        relayed = {call.prompted for call in self._calls}
        bare = [prompt for prompt in self._prompts if prompt.prompted not in relayed]
        found = {point.seq: point for point in (*self._calls, *bare)}
        turns, ends = [prompt.seq for prompt in self._prompts], [result.time for result in self._results]
        for cut in self._cuts if bare else ():
            if cut.prompt is None and cut.results and (place := bisect_right(ends, cut.answered)):
                result = self._results[place - 1]
                turn = bisect_right(turns, result.seq)
                if turn and self._prompts[turn - 1].prompted not in relayed and result.seq not in found:
                    found[result.seq], result.cut = result, cut
        return sorted(found.values(), key=lambda point: point.seq)

    def point_at(self, seq: int | None) -> SessionPoint:
        if not self.points:
            raise BadData(f"session {self.run_id} has no prompt and no model call, so there is nothing to fork")
        if earlier := [point for point in self.points if seq is None or point.seq <= seq]:
            return earlier[-1]
        raise BadData(f"seq {seq} comes before the first model call, which is seq {self.points[0].seq}")

    def cut_for(self, point: SessionPoint) -> Cut:
        if point.cut:
            return point.cut
        found: list[Cut] = []
        if point.prompt is not None:
            near = [cut for cut in self._cuts if cut.prompt is not None]
            near.sort(key=lambda cut: abs(cut.time - point.prompted))
            found += [cut for cut in near if is_same_text(point.prompt.strip(), str(cut.prompt).strip())]
        # Gemini CLI keeps an id with the tool's name before it.
        found += [cut for cut in self._cuts if any(one.endswith(tuple(point.results)) for one in cut.results)]
        if point.prompt is not None:
            found += [cut for cut in near if abs(cut.time - point.prompted) < _NEAR_SECONDS]
        elif not point.results:
            notes = [cut for cut in self._cuts if cut.prompt is None and not cut.results]
            found += [cut for cut in notes if cut.time <= point.time][-1:]
        if not found:
            raise BadData(
                f"{self.transcripts.title}'s transcript has no place for the call at seq {point.seq}: it was a "
                "subagent's, or the transcript has been rewritten since. Choose another from --list"
            )
        return found[0]

    def prompt_for(self, point: SessionPoint, cut: Cut) -> str | None:
        """As it was typed, where the journal has that: the transcript has a slash command as it was expanded."""
        if cut.prompt is None or cut.is_summarized:
            return None
        return point.prompt if point.prompt and REDACTED not in point.prompt else cut.prompt

    def last_before(self, point: SessionPoint, cut: Cut) -> int:
        """The last event before the answer. A gateway writes in its own time, so hooks may have overtaken the call."""
        return max((seq for seq, time in self.times.items() if seq <= point.seq and time <= cut.answered), default=0)

    def listing(self) -> list[dict[str, Any]]:
        """Each point, with the prompt that led to it and what the agent did next."""
        rows: list[Row] = [{"seq": one.seq, "prompt": one.prompt, "model": one.model, "did": []} for one in self.points]
        starts = [point.seq for point in self.points]
        for seq, deed in self._deeds:
            if place := bisect_right(starts, seq):
                rows[place - 1]["did"].append(deed)
        return rows


def _is_main(call: dict[str, Any]) -> bool:
    return call.get("phase") == "act" and call.get("request_class", MAIN_CLASS) == MAIN_CLASS


def _subject(given: object) -> str:
    fields = given if isinstance(given, dict) else {}
    text = str(next((fields[name] for name in _SUBJECTS if name in fields), ""))
    return _clipped(text.removeprefix("*** Begin Patch\n*** "), keep_end=text.startswith("/") and " " not in text)


def _clipped(text: str, *, keep_end: bool = False) -> str:
    text = " ".join(text.split())
    if len(text) > _SUBJECT_CHARS:
        text = f"…{text[-_SUBJECT_CHARS:]}" if keep_end else f"{text[:_SUBJECT_CHARS]}…"
    return json.dumps(text, ensure_ascii=False) if text else ""
