"""Writes the model calls that pass a gateway into their session's journal, going on from what is already there."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from msgspec.structs import replace

from recorderd_journal.appender import GAP
from recorderd_journal.call_writer import CallWriter
from recorderd_journal.execution import Execution
from recorderd_journal.folder import StrPath
from recorderd_journal.hook_events import ENDED, HOOKS
from recorderd_journal.model_calls import ModelCall, ModelCalls
from recorderd_journal.providers import cache_marks
from recorderd_journal.providers.calls import Answer, Request
from recorderd_journal.session_file import SessionFile
from recorderd_journal.values import plain


class SessionCalls:
    """Not safe for threads. `started` is added to the `run_started` of a journal that no hook has begun."""

    def __init__(self, trace_dir: StrPath, run_id: str, runtime: str, started: dict[str, Any]) -> None:
        own = {"input": "", "policy": HOOKS, "model": "", "provider": runtime, "resumed": False}
        self._file = SessionFile(trace_dir, run_id, runtime, ("run_started", started, own))
        self._writer: CallWriter | None = None
        self._calls = ModelCalls()
        self.has_begun = False  # for its owner to note the main conversation's first call
        self._earlier: dict[str, Any] = {}  # the main conversation's last call, if another writer made it

    def begin(self, request: Request) -> ModelCall:
        messages, marks = cache_marks.set_aside(request.messages)
        request = replace(request, messages=messages, cache_marks=marks)
        if not self._file.is_as_left():
            self._writer = None
        with self._writing(sync=True) as writer:
            if self._earlier and not self._calls.main.in_sync:
                self._calls.main.go_on_from(self._earlier, request)
            return writer.begin(request)

    def end(self, call: ModelCall, answer: Answer, request_id: str | None, status: int | None) -> None:
        with self._writing() as writer:
            writer.end(call, answer, request_id, status=status, keep_inputs=True)
            self._file.foresee([{"input": plain(use.input)} for use in answer.tool_calls])

    def gap(self, why: str) -> None:
        with self._writing():
            self._file.emit(GAP, {}, {"model_calls": 1, "reason": why})

    def note(self, kind: str, content: dict[str, Any]) -> None:
        with self._writing():
            self._file.emit(kind, content, {})

    def finish(self) -> None:
        """For a session that has no hook to say so."""
        with self._writing():
            self._file.emit("run_finished", {}, {"status": ENDED, "reason": ""})

    def head(self) -> dict[str, Any] | None:
        return self._file.head()

    @contextmanager
    def _writing(self, *, sync: bool = False) -> Iterator[CallWriter]:
        self._writer = self._writer or self._resume()
        try:
            yield self._writer
            self._file.flush(sync=sync)
        except BaseException:
            self._writer = None  # the file says how far it came
            raise

    def _resume(self) -> CallWriter:
        """Turns go on from the last call. So does the conversation, unless something changed it after that call."""
        turns, main, changed = self._calls.turns, {}, False
        for kind, call in self._file.read_back():
            if type(turn := call.get("turn")) is int:
                turns = max(turns, turn + 1)
            if kind != "model_call":
                changed = True
            elif not call.get("inline"):
                main = call
                break
        self._calls, self._earlier = ModelCalls(turns), {} if changed else main
        if main or changed:
            self._calls.invalidate()
        self._file.context_head = head if type(head := main.get("context_head")) is int else -1
        self._file.execution = Execution(str(main.get("provider", "")), str(main.get("model", "")), None)
        self._file.execution.turns = turns
        return CallWriter(self._file, self._calls, self._file.execution)
