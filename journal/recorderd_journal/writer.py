"""`Journal`: one run's content, written from the user's own agent loop."""

import logging
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from types import TracebackType
from typing import Any, Literal, TypeVar

from recorderd_journal import folder
from recorderd_journal.appender import Draft
from recorderd_journal.call_writer import CallWriter, describe_answer
from recorderd_journal.confinement import describe_confinement
from recorderd_journal.execution import Execution, status_after
from recorderd_journal.failsafe import never_raises
from recorderd_journal.fold import FOLDED
from recorderd_journal.folder import StrPath
from recorderd_journal.harness import lessons, notes, spills
from recorderd_journal.harness.spec import Harness, declared_model, section
from recorderd_journal.harness.tools import TOOL_NAMES, serve_tool
from recorderd_journal.hashes import hashed
from recorderd_journal.model_calls import ModelCall, ModelCalls
from recorderd_journal.options import JournalOptions
from recorderd_journal.providers.apis import remove_credentials
from recorderd_journal.providers.calls import Request
from recorderd_journal.providers.exchange import Exchange
from recorderd_journal.providers.priced import note_priced
from recorderd_journal.rules import Redaction, Retention
from recorderd_journal.run_file import RunFile
from recorderd_journal.values import as_text, plain

Client = TypeVar("Client")


class Journal(AbstractContextManager["Journal"]):
    """Starts a run. A bad setting raises `BadData` here; after that, a failure to write is logged and never raised.

    What is not given comes from the harness's `logging`, then from the trace folder's `rules.json`; the redaction rules
    of all three apply. Safe to share between threads.
    """

    def __init__(
        self,
        harness: Harness | StrPath,
        *,
        input: str = "",
        model: str = "",
        provider: str = "",
        requested_model: str | None = None,
        trace_dir: StrPath | None = None,
        run_id: str | None = None,
        level: str | None = None,
        snapshot_files: bool | None = None,
        redact: Redaction | None = None,
        retention: Retention | None = None,
        confinement: Mapping[str, object] | None = None,
        policy: str = "react",
        eval_run: bool = False,
        lineage: Mapping[str, Any] | None = None,
        messages: Sequence[object] = (),
        on_event: Callable[[dict[str, Any]], object] | None = None,
    ) -> None:
        if not isinstance(harness, Harness):
            harness = Harness(harness) if isinstance(harness, str) else Harness.load(harness)
        self.harness = harness
        for name in harness.unread_files():
            logging.getLogger("recorderd").warning("recorderd: `files` names %r, which is not in the harness", name)
        options = JournalOptions(harness, trace_dir, level, snapshot_files, redact, retention)
        self.input: str = input
        self.lineage: dict[str, Any] | None = plain(lineage)
        self.run_id = run_id or f"run_{os.urandom(8).hex()}"
        self.trace_dir = options.trace_dir
        self.path = Path(folder.run_path(self.trace_dir, self.run_id))
        self._retention = options.retention
        self.has_wrapped = False  # a client journals the model calls, so an adapter need not
        self._calls = ModelCalls()
        spec_provider, spec_model = declared_model(harness.settings)
        model, provider = model or spec_model, provider or spec_provider
        version = harness.version_hash
        overrides = spec_model not in ("", model, requested_model) or spec_provider not in ("", provider)
        if version and overrides:  # or `stats` and `compare` would pool it with the runs of the spec's own model
            version = hashed([version, provider, model]).hash
        self._execution = Execution(provider, model, requested_model)
        names = {
            "run_id": self.run_id,
            "harness_name": harness.name,
            "harness_id": harness.id,
            "harness_version_hash": version,
        }
        self._file = file = RunFile(names, options.redaction, self._execution, self._calls.invalidate, on_event)
        self._call_writer = CallWriter(file, self._calls, self._execution)
        store = Path(folder.run_store(self.trace_dir, self.run_id))
        self.spills = spills.Spills(store, file.emit, file.redact_text, options.tool_results)
        self.notes = notes.Notes(store / "notes", file.emit, file.redact_text, file.lock)
        closed = "eval_run" if eval_run else "" if options.memory_enabled else "memory_disabled"
        self.lessons = lessons.Lessons(self.trace_dir, names, file.emit, file.redact, options.known, closed)

        confinement = confinement or section(harness.settings, "confinement")
        described = harness.describe(bodies=options.snapshot_files)
        metadata = {
            "policy": policy,
            "model": model,
            "provider": provider,
            "resumed": lineage is not None,
            "history_turns": len(messages),
            "locked": True,  # tells retention that without its lock this run is over
            "confinement": describe_confinement(file.redact(plain(confinement))),
            **({"lineage": self.lineage} if lineage else {}),
        }
        content = file.redact({"input": plain(input), "harness": {**described, "files": {}, "version_hash": ""}})
        if isinstance(content["harness"], dict):
            content["harness"] |= {"files": described["files"], "version_hash": described["version_hash"]}
        folder.make_trace_dir(self.trace_dir)
        file.create(self.path, options.kept, content | metadata)
        self.spills.inherit((self.lineage or {}).get("spill_manifest") or ())
        self.notes.inherit((self.lineage or {}).get("notes_manifest") or ())
        file.write(self._calls.main.advance(messages))

    @property
    def finished(self) -> bool:
        return self._file.closed

    @property
    def api(self) -> str:
        """Of the main conversation's latest request, if a codec read it."""
        return self._call_writer.api

    @api.setter
    def api(self, api: str) -> None:
        self._call_writer.api = api

    @property
    def model(self) -> str:
        return self._execution.model

    @property
    def provider(self) -> str:
        return self._execution.provider

    @property
    def turn(self) -> int:
        """How many answers the model has given."""
        return self._execution.turns

    def wrap(self, client: Client, *, aside: bool = False) -> Client:
        """A copy of an `anthropic`, `openai` or `google-genai` client whose model calls are journaled."""
        from recorderd_journal.providers.clients import wrap

        wrapped = wrap(client, lambda request: self.exchange(request, aside=aside))
        self.has_wrapped = self.has_wrapped or not aside
        return wrapped

    @never_raises
    def exchange(self, request: Request, *, aside: bool = False) -> Exchange:
        """Journal a request that a codec has read. The exchange takes its response."""
        exchange = self._call_writer.exchange(request, aside=aside)
        exchange.trace_dir = str(self.trace_dir)
        return exchange

    @never_raises
    def model_call(
        self,
        *,
        messages: Sequence[object],
        system: str | Sequence[object] | None = "",
        tools: Sequence[object] | None = (),
        model: str = "",
        parameters: Mapping[str, object] | None = None,
        aside: bool = False,
    ) -> ModelCall:
        """Journal a whole request before sending it. An `aside`, such as for a summary, leaves the fold alone.

        `parameters` is all the rest of the request, such as `max_tokens`.
        """
        request = Request(messages, system or "", tools or (), parameters, model)
        if parameters:
            request.parameters = plain(parameters)
            remove_credentials(request)
        return self._call_writer.call(request, aside)

    @never_raises
    def model_response(
        self,
        text: str = "",
        *,
        call: ModelCall | None = None,
        stop_reason: str | None = None,
        tool_calls: Iterable[str] = (),
        usage: object = None,
        cost_usd: float | None = None,
        billed: bool = False,
        model: str | None = None,
        request_id: str | None = None,
        incomplete: bool = False,
    ) -> None:
        """Answers `call`, by default the latest of this thread or task. `model` is the one that answered.

        `usage` is a mapping of token counts, or the provider's own object. A cost that is not `billed` is estimated.
        """
        about = describe_answer(stop_reason, tool_calls, usage, model, request_id, incomplete)
        if cost_usd is not None:
            about |= {"cost_usd": plain(float(cost_usd)), "cost_source": "billed" if billed else "estimated"}
        self._call_writer.response(call, text, about)
        if cost_usd is not None or any(about["usage"].values()):
            note_priced(self.trace_dir, about["usage"], as_text(text))

    @never_raises
    def model_error(self, error: BaseException | str, *, call: ModelCall | None = None) -> None:
        """The call failed for good. An exception's message is left out, since a provider may quote the key in it."""
        self._call_writer.error(error, call=call)

    @never_raises
    def model_swap(
        self,
        model: str,
        *,
        provider: str = "",
        reason: str = "",
        source: str = "operator",
        messages: Sequence[object] | None = None,
    ) -> None:
        """The run goes on with another model, which is sent none of the last one's thinking.

        Give the conversation as it stands in `messages`, and the journal keeps the latest answer's thinking too.
        """
        self._call_writer.swap(model, provider=provider, reason=reason, source=source, messages=messages)

    @never_raises
    def tool_call(self, name: str, input: object, *, id: str) -> None:
        self._file.emit("tool_call", {"input": plain(input)}, {"name": name, "id": id})

    @never_raises
    def tool_result(self, name: str, content: object, *, id: str, is_error: bool = False) -> None:
        metadata = {"id": id, "name": name, "is_error": is_error, "artifacts": []}
        self._file.emit("tool_result", {"content": plain(content)}, metadata)

    def for_model(self, name: str, content: object, *, id: str) -> str:
        """A tool's result as text for the next request. One that is too large is spilled, and this is its preview."""
        text = as_text(content)
        if name in TOOL_NAMES:
            return text
        return never_raises(self.spills.fit)(text, name, {"id": id}) or text

    def run_tool(self, name: str, input: Mapping[str, Any]) -> str:
        """Serve a call of one of `JOURNAL_TOOLS`. A wrong one raises `BadData`, whose message is fit for the model."""
        return serve_tool(name, input, self.spills, self.notes, self.lessons)

    @never_raises
    def verification(self, verifier: str, passed: bool, feedback: str = "") -> None:
        """The verdicts between two answers of the model count as one attempt."""
        self._file.emit(
            "verification_result", {"feedback": plain(feedback)}, {"verifier": verifier, "passed": bool(passed)}
        )

    @never_raises
    def guardrail(self, guardrail: str, kind: Literal["halt", "block"], reason: str = "") -> None:
        self._file.emit("guardrail_triggered", {"reason": plain(reason)}, {"guardrail": guardrail, "kind": kind})

    @never_raises
    def event(self, type: str, payload: Mapping[str, object]) -> None:
        """Write an event of any type."""
        with self._file.lock:
            if type in FOLDED:
                self._calls.invalidate()
            self._file.emit(type, plain(payload), {})

    @never_raises
    def head(self) -> dict[str, Any]:
        """Sync, and name the journal as it now stands: what a `JournalHead` fingerprints."""
        with self._file.lock:
            if not self.finished:
                self._call_writer.end_abandoned()
                self._file.write([], sync=True)
            return self._file.vouched()

    @never_raises
    def finish(
        self, status: str = "success", *, output: object = None, reason: str = "", artifacts: Sequence[object] = ()
    ) -> None:
        """End the run, and apply retention. A second call does nothing."""
        with self._file.lock:
            if self.finished:
                return
            self._call_writer.end_all()
            self._call_writer.settle_version({}, ())
            identity = {
                "run_id": self.run_id,
                "status": status,
                "harness_id": self.harness.id,
                "harness_name": self.harness.name,
                "schema_version": str(self.harness.settings.get("schema_version", "")),
                "behavior_hash": self._file.names["harness_version_hash"],
                "trace_path": str(self.path),
            }
            try:
                totals = self._execution.totals(identity, [plain(self.input), self.lineage])
                content = {"reason": reason, "output": output, "artifacts": artifacts, **self._execution.free_text()}
                self._file.write([("run_finished", plain(content), {"status": status, **totals})], sync=True)
            finally:
                self._file.close()
        if self._retention:
            from recorderd_journal.retention import prune

            prune(self.trace_dir, self._retention, keep=[self.run_id])

    def __exit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> None:
        self.finish(status_after(error), reason=plain(error or ""))

    @never_raises
    def add(self, draft: Draft) -> None:
        """Write an event that is already split into content and metadata."""
        self._file.emit(*draft)
