"""Counts a session's tokens in Claude Code's transcript and its subagents', for the label `recorderd.usage`.

Each start or resume begins a count of its own, from the transcript's size at that moment. So nothing that an earlier
start, or the session that this one was forked from, has used is counted again.
"""

from __future__ import annotations

import os
import time

from recorderd_durable.files import replace
from recorderd_durable.linefile import LineReader
from recorderd_format import limits, names
from recorderd_format.errors import BadData
from recorderd_format.native import Scanner, quote
from recorderd_hook.runtimes import session_state
from recorderd_hook.runtimes.own_rows import OwnRows

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator
    from typing import Any

    from recorderd_hook.event import Event

_COUNTS = ("input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
_TOTALS = ("inputTokens", "outputTokens", "cacheReadInputTokens", "cacheCreationInputTokens")
_BLOCK_BYTES = 1 << 20
_TAIL_BYTES = 1 << 17
_UNREADABLE = (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError, MemoryError, BadData)
_MARKS = (b'"parentUuid"', b'"assistant"', b'"user"', b'"cost-state"')  # in a string the quotes would be escaped
_MADE_UP = "<synthetic>"  # the model of a row that Claude Code wrote by itself


class RuntimeTranscript:
    """Reads only what was appended since the last time. The state between hooks is a file of rows:

    - `start SIZE TIME`, first, and `name - NUMBER`, which is the same for all hooks of this start and no other;
    - `file OFFSET NAME`, for how far each file has been read;
    - `call MODEL COUNTS ID`, for each model call, of which the transcript has one row for each content block;
    - `other MODEL COUNTS ID`, the same for a call that does not follow from this start's prompts;
    - `prompt - ID` and `latest ID NAME`, for `OwnRows`;
    - `base MODEL COUNTS` and `total MODEL COUNTS`, for Claude Code's own totals at the start and since. It writes them
      as it exits. They make up for titles and summaries, which have no row, and for rows that were written before
      their answer was over. Without a `base` row it is not known where they began.
    """

    def __init__(self, event: Event, hook_dir: str) -> None:
        self._path = str(event.get("transcript_path"))
        self._starts = event["hook_event_name"] == names.SESSION_START
        self._answered = event["hook_event_name"] == names.STOP
        self._folder = session_state.folder_of(event, hook_dir)
        self._start, self._since, self._name = "0", "", "0"
        self._offsets: dict[str, int] = {}
        self._calls: dict[str, tuple[str, list[int]]] = {}
        self._others: set[str] = set()  # those of them that may be another process's
        self._rows = OwnRows(event)
        self._own: dict[str, dict[str, list[int]]] = {"base": {}, "total": {}}
        self._fresh = event.get("source") == "startup"
        self._changed = self._starts
        self._parse = Scanner().parse

    def usage(self) -> str:
        """Empty at a start, and where it is not known. Never raises."""
        try:
            if self._starts:
                self._begin()
                return ""
            self._load()
            self._read_new(time.monotonic() + limits.TRANSCRIPT_SECONDS)
            if self._answered and len(self._calls) == len(self._others):
                raise BadData("a turn has ended, and no row is a model call")
            return self._totals()
        except _UNREADABLE:
            return ""

    def note_prompt(self) -> None:
        """Now, since an interrupted turn has no end that would name it. Never raises."""
        try:
            self._load()
        except _UNREADABLE:
            return
        self._changed = True
        self.save()

    def ends_in_api_error(self) -> bool:
        """Whether the last thing said since this start is Claude Code's note of one. Never raises."""
        failed = is_traced = False
        try:
            self._load()
            with LineReader(self._path) as file:
                start = max(int(self._start), file.size - _TAIL_BYTES)
                tail = file.read(start, _TAIL_BYTES)
            for line in tail.split(b"\n") if b'"isApiErrorMessage"' in tail else ():
                row = self._row(line)
                is_traced = is_traced or row.get("type") == "user"  # the rows before it follow one that is cut off
                is_own = self._rows.takes(row, self._path, of_subagent=False) or not is_traced
                if is_own and row.get("type") in ("user", "assistant"):
                    failed = row.get("isApiErrorMessage") is True
        except _UNREADABLE:
            return False
        return failed

    def save(self) -> None:
        """Without it the next hook reads the same rows again."""
        if not self._changed:
            return
        rows = [f"start {self._start} {self._since}", f"name - {self._name}"]
        rows += [f"file {offset} {quote(name)}" for name, offset in self._offsets.items()]
        rows += [f"latest {key} {quote(name)}" for name, key in self._rows.latest.items()]
        for key, (model, counts) in self._calls.items():
            rows.append(f"{'other' if key in self._others else 'call'} {model} {_joined(counts)} {key}")
        rows += [f"prompt - {prompt}" for prompt in self._rows.prompts]
        rows += [f"{kind} {name} {_joined(n)}" for kind, models in self._own.items() for name, n in models.items()]
        try:
            session_state.prepare(self._folder)
            replace(f"{self._folder}/usage", "\n".join(rows).encode(errors="replace"))
        except OSError:
            pass

    def _begin(self) -> None:
        now = time.time_ns() // 1_000_000
        self._since = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(now // 1000)) + f".{now % 1000:03}Z"
        self._offsets = {name: os.path.getsize(name) for name in self._files() if os.path.exists(name)}
        self._start = str(self._offsets.get(self._path, 0))
        if self._start != "0":
            pid = os.environ.get("CLAUDE_PID", "")  # two can resume at the same size
            self._name = self._start + (pid[-4:] if pid.isascii() and pid.isdigit() else "").zfill(4)
            self._own["base"] = self._last_totals()
        elif self._fresh:
            self._own["base"] = {_MADE_UP: [0] * len(_TOTALS)}

    def _last_totals(self) -> dict[str, list[int]]:
        """Empty unless they follow the last model call."""
        with LineReader(self._path) as file:
            for line in reversed(file.read(max(0, file.size - _BLOCK_BYTES), _BLOCK_BYTES).split(b"\n")):
                if (row := self._row(line)).get("type") in ("assistant", "cost-state"):
                    return _own_totals(row)
        return {}

    def _load(self) -> None:
        try:
            with LineReader(f"{self._folder}/usage") as file:
                text = file.read(0, min(file.size, 256 * limits.TRANSCRIPT_CALLS)).decode()
        except FileNotFoundError:
            return
        for row in text.split("\n"):
            kind, first, rest = row.split(" ", 2)
            if kind == "start":
                self._start, self._since = str(int(first)), rest
            elif kind == "file":
                self._offsets[self._parse(rest)] = int(first)
            elif kind == "name":
                self._name = str(int(rest))
            elif kind == "latest":
                self._rows.latest[self._parse(rest)] = first
            elif kind == "prompt":
                self._rows.prompts.add(rest)
            elif kind in self._own:
                self._own[kind][first] = [int(count) for count in rest.split(",")]
            else:
                counts, key = rest.split(" ", 1)
                self._calls[key] = first, [int(count) for count in counts.split(",")]
                if kind == "other":
                    self._others.add(key)

    def _files(self) -> Iterator[str]:
        for folder, _, found in os.walk(f"{self._path.removesuffix('.jsonl')}/subagents"):
            yield from (f"{folder}/{name}" for name in found if name.endswith(".jsonl"))
        yield self._path  # last, since its totals follow every call

    def _read_new(self, deadline: float) -> None:
        for name in self._files():
            with LineReader(name) as file:
                offset, size = self._offsets.get(name, 0), _BLOCK_BYTES
                offset = offset if offset <= file.size else 0  # it was written anew
                while time.monotonic() < deadline:
                    block = file.read(offset, size)
                    if end := block.rfind(b"\n") + 1:
                        self._read_rows(block[:end], name)
                        offset = self._offsets[name] = offset + end
                        self._changed = True
                    if len(block) < size:
                        break
                    size = _BLOCK_BYTES if end else 2 * size
                    if size > limits.TRANSCRIPT_ROW_BYTES:
                        raise BadData("a row is too long")
                else:
                    raise TimeoutError  # the next hook goes on from here

    def _read_rows(self, block: bytes, name: str) -> None:
        for line in block.split(b"\n"):
            row = self._row(line)
            is_own = self._rows.takes(row, name, of_subagent=name != self._path)
            if row.get("type") == "assistant" and row["timestamp"] >= self._since:
                self._add(row["message"], is_own=is_own)
            elif row.get("type") == "cost-state":
                self._own["total"] = _own_totals(row)

    def _row(self, line: bytes) -> Any:
        """Empty unless it may be part of the conversation, or Claude Code's totals."""
        if any(mark in line for mark in _MARKS):
            try:
                return self._parse(line.decode(errors="replace"))
            except BadData:  # part of a row that a crash tore, or that was being written at the start
                pass
        return {}

    def _add(self, message: Any, *, is_own: bool) -> None:
        if (model := message["model"]) == _MADE_UP:
            return
        usage, key = message["usage"], message["id"]
        counts = [usage["input_tokens"], usage["output_tokens"], *(usage.get(name) or 0 for name in _COUNTS[2:])]
        if not (_is_sound(model, counts) and names.is_identifier(key)):
            raise BadData("not a model call")
        if key in self._calls:  # its first rows may have been written before the answer was over
            counts = [*map(max, counts, self._calls[key][1])]
        elif len(self._calls) >= limits.TRANSCRIPT_CALLS:
            raise BadData("too many model calls")
        elif not is_own:
            self._others.add(key)
        self._calls[key] = model, counts
        self._own["total"] = {}  # they were from before this call

    def _totals(self) -> str:
        totals, base, own = _summed(self._calls.values()), self._own["base"], self._own["total"]
        since = {
            model: [now - then for now, then in zip(counts, base.get(model, [0] * 4), strict=True)]
            for model, counts in own.items()
        }
        is_final = bool(base and own) and totals.keys() <= own.keys()  # or it has other names for the models
        if self._others:  # they are this process's after all, if its totals have room for them
            is_final = is_final and len(self._others) < len(self._calls)
            is_final = is_final and all(sum(since[model]) >= sum(counts[1:]) for model, counts in totals.items())
        if self._others and not is_final:
            totals = _summed(call for key, call in self._calls.items() if key not in self._others)
        for model, counts in since.items() if is_final else ():
            if any(count > 0 for count in counts):
                totals[model] = [*map(max, totals.get(model, [0] * 5), (1, *counts))]
        if len(totals) > limits.USAGE_MODELS or not all(_is_sound(*entry) for entry in totals.items()):
            raise BadData("not totals")
        start = self._name if is_final else self._name + names.AT_LEAST
        return " ".join([start, *(f"{model},{_joined(counts)}" for model, counts in totals.items())])


def _summed(calls: Iterable[tuple[str, list[int]]]) -> dict[str, list[int]]:
    """For each model, the number of its calls and then their counts."""
    totals: dict[str, list[int]] = {}
    for model, counts in calls:
        totals[model] = [total + count for total, count in zip(totals.get(model, [0] * 5), (1, *counts), strict=True)]
    return totals


def _own_totals(row: Any) -> dict[str, list[int]]:
    """Empty if they have another form."""
    totals: dict[str, list[int]] = {}
    try:
        for name, used in row["modelUsage"].items():
            model = name.partition("[")[0]  # "[1m]" is a setting, which an answer's model lacks
            totals[model] = [n + used[count] for n, count in zip(totals.get(model, [0] * 4), _TOTALS, strict=True)]
    except (LookupError, TypeError, AttributeError):
        return {}
    return totals if all(_is_sound(*entry) for entry in totals.items()) else {}


def _is_sound(model: Any, counts: list[Any]) -> bool:
    is_name = names.is_identifier(model) and model.isascii() and " " not in model
    return is_name and all(type(count) is int and 0 <= count < 2**40 for count in counts)


def _joined(counts: list[int]) -> str:
    return ",".join(map(str, counts))
