"""`Session`: report an agent's events to the recorder, and to its journal if it has one."""

import os
import threading
import time
from collections.abc import Mapping
from functools import cached_property
from types import TracebackType
from typing import TYPE_CHECKING, Any, Self, TypedDict, Unpack, cast

from recorderd_format import names
from recorderd_hook import on_demand, spool  # noqa: F401 (now, or an outage after an upgrade would mix versions)
from recorderd_hook.describe import fingerprinted
from recorderd_hook.event import Event
from recorderd_hook.reporter import Reporter
from recorderd_hook.settings import HookSettings
from recorderd_journal import hook_events
from recorderd_journal.execution import status_after
from recorderd_journal.failsafe import never_raises
from recorderd_journal.folder import StrPath
from recorderd_journal.values import as_text, plain

if TYPE_CHECKING:
    from recorderd.api.worker import WorkerThread
    from recorderd_journal.writer import Journal

NOTHING: Any = object()  # an absent value has no fingerprint, while None has one


class SessionOptions(TypedDict, total=False):
    """Defaults: `HIVE_JOURNAL`, `HIVE_RECORDER_SOCKET`, `HIVE_HOOK_DIR`, `HIVE_PROJECT_DIR` or the current folder."""

    journal: "Journal | StrPath | None"
    model: str
    socket: StrPath
    hook_dir: StrPath
    project_dir: StrPath


def _path(value: StrPath | None) -> str | None:
    return None if value is None else os.fspath(value) and os.path.abspath(value)


def _current_folder() -> str:
    try:
        return os.getcwd()
    except OSError:  # the agent removed it
        return ""


class Session:
    """One record. Each method returns once its event is on disk or spooled, and none raises. Safe for threads.

    With a `Journal`, the session takes its run id, writes each event to it too, and finishes it on closing. With a
    folder in its place, or `HIVE_JOURNAL`, prompts and tool calls are journaled there as the hook does it.
    """

    def __init__(self, id: str | None = None, **options: Unpack[SessionOptions]) -> None:
        if unknown := options.keys() - SessionOptions.__optional_keys__:  # a misspelt `socket` would record elsewhere
            raise TypeError(f"Session() got an unexpected keyword argument {min(unknown)!r}")
        journal = options.get("journal")
        if journal is None or isinstance(journal, str | os.PathLike):
            self.journal: Journal | None = None
            trace_dir = _path(journal)
        else:
            self.journal, id, trace_dir = journal, journal.run_id, ""
        self.id = str(id or os.urandom(16).hex())
        self._model = options.get("model") or (self.journal and self.journal.model)
        settings = HookSettings(
            runtime=hook_events.PYTHON_API,
            socket=_path(options.get("socket")),
            hook_dir=_path(options.get("hook_dir")),
            project_dir=_path(options.get("project_dir")),
            journal=trace_dir,
        )
        settings.project_dir = settings.project_dir or _current_folder()
        self._reporter = Reporter(settings)
        self._lock = threading.RLock()
        self._opened = self._closed = self._in_turn = False

    @cached_property
    def worker(self) -> "WorkerThread":
        """Through it, async code calls this session's methods without blocking its loop."""
        from recorderd.api.worker import WorkerThread

        return WorkerThread()

    def open(self) -> None:
        """Start the record. A `with` block or the first event does this too."""
        with self._lock:
            if self._opened:
                return
            self._opened, journal = True, self.journal
            lineage = journal and journal.lineage
            source = "resume" if lineage else "startup"
            self.report({"hook_event_name": names.SESSION_START, "source": source, "model": self._model})
            if lineage:
                self.event(names.JOURNAL_FORK, hook_events.fork_statement(lineage))
            if journal and journal.input:
                self._deliver(self._complete({"hook_event_name": names.USER_PROMPT, "prompt": plain(journal.input)}))

    def prompt(self, prompt: object) -> None:
        self.report({"hook_event_name": names.USER_PROMPT, "prompt": prompt})

    def tool(self, name: str, input: object, *, id: str | None = None) -> "ToolCall":
        """For a `with` block around one call. `id` is the model's id for it, if it gave one."""
        return ToolCall(self, name, input, id)

    def stop(self, message: object = NOTHING) -> None:
        """The agent has finished a turn. The recorder seals the record so far."""
        self.report({"hook_event_name": names.STOP, "last_assistant_message": message})

    @never_raises
    def event(self, name: str, fields: Mapping[str, object]) -> None:
        """An event of your own. The record gets its name, and one fingerprint of all its fields."""
        self.report({**fields, "hook_event_name": name})

    @never_raises
    def report(self, payload: Mapping[str, object]) -> None:
        """An event in the shape of a Claude Code hook's payload."""
        event = self._complete({field: plain(value) for field, value in payload.items() if value is not NOTHING})
        self.open()
        vouched = event.get("hook_event_name") in hook_events.VOUCHED_AT
        # The record comes first. Once an event is sent, the journal uses the wait for its sync.
        self._deliver(event, more=bool(self.journal) and not vouched)
        if self.journal:
            try:
                if not self.journal.finished:
                    self.journal.add(hook_events.draft(event, fingerprinted(event), self._reporter.fingerprinter))
            finally:
                self._reporter.settle()
        if vouched:
            self._vouch()

    def close(self, output: object = NOTHING, *, status: str = "success", reason: str = "") -> None:
        """End the open turn with `output`, then the record, then the journal with `status` and `reason`."""
        with self._lock:
            if self._closed:
                return
            self._closed = True
            self.open()
            if self._in_turn or output is not NOTHING:
                self.stop(output)
            never_raises(self._deliver)(self._complete({"hook_event_name": names.SESSION_END, "reason": plain(status)}))
            if self.journal:
                self.journal.finish(status, output=None if output is NOTHING else output, reason=reason)
                self._vouch()
            self._reporter.close()

    def __enter__(self) -> Self:
        self.open()
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> None:
        self.close(status=status_after(error), reason=as_text(error or ""))

    def _complete(self, fields: dict[str, Any]) -> Event:
        event = cast(Event, fields)
        event["session_id"] = self.id
        if "cwd" not in event and (cwd := _current_folder()):
            event["cwd"] = cwd
        return event

    @never_raises
    def _vouch(self) -> None:
        if self.journal and (head := self.journal.head()):
            self._reporter.report(cast(Event, hook_events.voucher(self.id, names.JOURNAL_HEAD, head)))

    def _deliver(self, event: Event, *, more: bool = False) -> None:
        name = event.get("hook_event_name")
        if name in (names.USER_PROMPT, names.PRE_TOOL_USE, names.STOP):
            self._in_turn = name != names.STOP
        # A call whose input is unknown could have touched anything.
        self._reporter.report(event, partial=name == names.PRE_TOOL_USE and "tool_input" not in event, more=more)


class ToolCall:
    """Set `result`, or `error` for a failure that raises nothing. An exception is recorded, and goes on its way."""

    def __init__(self, session: Session, name: str, input: object, id: str | None) -> None:
        self.name, self.id = name, id or f"call_{os.urandom(8).hex()}"
        self.result: object = NOTHING
        self.error: object = None
        self._session = session
        self._call = {"tool_name": name, "tool_use_id": self.id}
        if input is not NOTHING:
            self._call["tool_input"] = plain(input)  # as it was, whatever the tool does to it
        self._started = time.monotonic()

    def start(self) -> None:
        self._session.report({"hook_event_name": names.PRE_TOOL_USE, **self._call})
        self._started = time.monotonic()

    def end(self, error: BaseException | None = None) -> None:
        self.error = self.error if error is None else error
        if self.error is None:
            outcome = {"hook_event_name": names.POST_TOOL_USE, "tool_response": self.result}
        else:
            interrupted = error is not None and not isinstance(error, Exception)
            outcome = {"hook_event_name": names.POST_TOOL_USE_FAILURE, "error": self.error, "is_interrupt": interrupted}
        self._session.report({**outcome, **self._call, "duration_ms": round(1000 * (time.monotonic() - self._started))})

    def for_model(self) -> str:
        """The outcome as text for the next request. With a `Journal`, a large one is spilled and previewed."""
        outcome = self.error if self.error is not None else "" if self.result is NOTHING else self.result
        journal = self._session.journal
        return journal.for_model(self.name, outcome, id=self.id) if journal else as_text(outcome)

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> None:
        self.end(error)

    async def __aenter__(self) -> Self:
        await self._session.worker.run(self.start)
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> None:
        await self._session.worker.run(lambda: self.end(error))
