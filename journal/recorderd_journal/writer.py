"""`Journal`: one run's content, written from the user's own agent loop."""

import json
import logging
import os
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from types import TracebackType
from typing import Any, Literal, TypeVar

from recorderd_durable.linefile import LineFile
from recorderd_format.errors import BadData
from recorderd_journal import folder
from recorderd_journal.appender import Appender, Draft
from recorderd_journal.confinement import describe_confinement
from recorderd_journal.conversation import exact_items
from recorderd_journal.execution import Execution, status_after
from recorderd_journal.failsafe import never_raises
from recorderd_journal.fold import FOLDED, MODEL_NAMED
from recorderd_journal.folder import StrPath
from recorderd_journal.harness import lessons, notes, spills
from recorderd_journal.harness.spec import Harness, declared_model, section
from recorderd_journal.harness.tools import TOOL_NAMES, serve_tool
from recorderd_journal.hashes import observed_version
from recorderd_journal.model_calls import MAIN, ModelCall, ModelCalls
from recorderd_journal.options import JournalOptions
from recorderd_journal.providers.apis import CODECS, remove_credentials
from recorderd_journal.providers.calls import Request
from recorderd_journal.providers.exchange import Exchange
from recorderd_journal.providers.usage import token_counts
from recorderd_journal.redaction.redactor import Redactor
from recorderd_journal.rules import Redaction, Retention
from recorderd_journal.values import as_text, encode, plain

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
        self.finished = False
        self._retention, self._on_event = options.retention, on_event
        self._lock = threading.RLock()
        self._redactor = Redactor(options.redaction)
        self.api = ""  # of the main conversation's latest request, if a codec read it
        self.has_wrapped = False  # a client journals the model calls, so an adapter need not
        self._calls = ModelCalls()
        self._exchanges: dict[Exchange, ModelCall] = {}
        self._context_head, self._sdk_provider = -1, ""
        spec_provider, spec_model = declared_model(harness.settings)
        model, provider = model or spec_model, provider or spec_provider
        self._execution = Execution(provider, model, requested_model)
        self._names = {
            "run_id": self.run_id,
            "harness_name": harness.name,
            "harness_id": harness.id,
            "harness_version_hash": harness.version_hash,
        }
        store = Path(folder.run_store(self.trace_dir, self.run_id))
        self.spills = spills.Spills(store, self._emit, self._redact_text, options.tool_results)
        self.notes = notes.Notes(store / "notes", self._emit, self._redact_text, self._lock)
        closed = "eval_run" if eval_run else "" if options.memory_enabled else "memory_disabled"
        self.lessons = lessons.Lessons(self.trace_dir, self._names, self._emit, self._redact, options.known, closed)

        confinement = confinement or section(harness.settings, "confinement")
        described = harness.describe(bodies=options.snapshot_files)
        metadata = {
            "policy": policy,
            "model": model,
            "provider": provider,
            "resumed": lineage is not None,
            "history_turns": len(messages),
            "locked": True,  # tells retention that without its lock this run is over
            "confinement": describe_confinement(self._redact(plain(confinement))),
            **({"lineage": self.lineage} if lineage else {}),
        }
        content = self._redact({"input": plain(input), "harness": {**described, "files": {}, "version_hash": ""}})
        if isinstance(content["harness"], dict):
            content["harness"] |= {"files": described["files"], "version_hash": described["version_hash"]}
        folder.make_trace_dir(self.trace_dir)
        self._file = LineFile(self.path, fresh=True)
        self._appender = Appender(self._file, self._names, self._redactor, encode, options.kept)
        try:
            self._write([("run_started", {}, content | metadata)], sync=True)
        except OSError as error:
            self._file.close()
            if isinstance(error, FileExistsError):
                raise BadData(f"{self.path} exists already; give this run another id") from None
            raise
        self.spills.inherit((self.lineage or {}).get("spill_manifest") or ())
        self.notes.inherit((self.lineage or {}).get("notes_manifest") or ())
        self._write(self._calls.main.advance(messages))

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
        with self._lock:
            exchange = Exchange(CODECS[request.api], self._end_exchange)
            self._exchanges[exchange] = self._write_call(request, aside)
            return exchange

    @never_raises
    def _end_exchange(self, exchange: Exchange) -> None:
        with self._lock:
            if (call := self._exchanges.pop(exchange, None)) is None:
                return
            self._calls.end(call)
            answer = exchange.codec.answer()
            if answer.complete or answer.text or answer.tool_calls or answer.usage or answer.model:
                self.model_response(
                    answer.text,
                    call=call,
                    stop_reason=answer.stop_reason,
                    tool_calls=[use.name for use in answer.tool_calls],
                    usage=answer.usage,
                    model=answer.model,
                    request_id=exchange.request_id,
                    incomplete=not answer.complete,
                )
                if not (exchange.error or answer.error):
                    return
            self.model_error(exchange.error or answer.error or "no answer was read", call=call)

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
        with self._lock:
            self._calls.give_up_own("compaction" if aside else "act")
            self._calls.keep_own(call := self._write_call(request, aside))
            return call

    def _write_call(self, request: Request, aside: bool) -> ModelCall:
        self._end_abandoned()
        calls, given = self._calls, exact_items(request.messages)
        provider = self._provider_of(request)
        swaps = bool(request.model) and request.model != self.model
        drafts: list[Draft] = []
        if not aside and calls.is_main(request, given, swaps and bool(self.model)):
            self.api = request.api or self.api
            if swaps:
                self.model_swap(request.model, provider=provider, source="request")
            self._sdk_provider = request.provider
            drafts, conversation = calls.advance_main(request, given), MAIN
            content = calls.main.set_parameters(request.parameters)
            head = self._appender.upcoming_seq() + len(drafts) - 1 if drafts else self._context_head
            metadata = {"context_head": head, **calls.main.hashes()}
            self._settle_version(metadata, request.messages)
        else:
            conversation, content, metadata = calls.advance_side(request, given, aside)
        call = calls.begin("compaction" if aside else "act", conversation)
        metadata = {"turn": call.turn, "phase": call.phase, "num_messages": len(request.messages), **metadata}
        if request.model:
            metadata |= {"model": request.model, "provider": provider}
            if request.model != self.model:
                call.other_model = {"model": request.model, "provider": provider}
        if request.api or request.omitted:
            about = {"api": request.api, "headers": request.headers, "omitted": request.omitted}
            metadata |= {name: value for name, value in about.items() if value}
        self._write([*drafts, ("model_call", content, metadata)], sync=True)
        return call

    def _settle_version(self, call: Mapping[str, object], messages: Sequence[object]) -> None:
        if not self._names["harness_version_hash"]:
            self._names["harness_version_hash"] = observed_version(self.model, call, map(plain, messages))
            self._appender.set_names(self._names)

    def _provider_of(self, request: Request) -> str:
        """The run's own name for its provider holds until a request comes from another SDK."""
        same = not request.provider or self._sdk_provider in ("", request.provider)
        return (self.provider if same else "") or request.provider

    def _end_abandoned(self) -> None:
        if self._exchanges:
            for exchange in [exchange for exchange in self._exchanges if exchange.abandoned]:
                self._end_exchange(exchange)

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
        with self._lock:
            call = self._calls.end(call)
            metadata = {
                "turn": call.turn + 1,
                "phase": call.phase,
                "stop_reason": plain(stop_reason),
                "tool_calls": list(map(plain, tool_calls)),
                "usage": token_counts(plain(usage)),
                "cost_source": "none" if cost_usd is None else "billed" if billed else "estimated",
                "effective_model": plain(model),
                "provider_request_id": plain(request_id),
            }
            if cost_usd is not None:
                metadata["cost_usd"] = plain(float(cost_usd))
            metadata |= call.other_model
            if incomplete:
                metadata["incomplete"] = True
            self._emit("model_response", {"text": plain(text)}, metadata)

    @never_raises
    def model_error(self, error: BaseException | str, *, call: ModelCall | None = None) -> None:
        """The call failed for good. An exception's message is left out, since a provider may quote the key in it."""
        status = getattr(error, "status_code", None) or getattr(error, "code", None)
        with self._lock:
            call = self._calls.end(call)
            metadata = {"turn": call.turn + 1, "phase": call.phase, "status": status if type(status) is int else None}
            self._emit("model_error", {"error": error if isinstance(error, str) else type(error).__name__}, metadata)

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
        with self._lock:
            if messages is not None:
                self._write(self._calls.main.advance(messages))
            if not self.model:  # the first to be named
                self._execution.models_used[0] |= {"model": model, "provider": provider or self.provider}
                self._emit(MODEL_NAMED, {}, {"to": f"{self.provider}:{self.model}"})
                return
            metadata = {"from": f"{self.provider}:{self.model}", "to": f"{provider or self.provider}:{model}"}
            counts = {"turn": self.turn, "source": source, "blocks_dropped": self._calls.main.strip(self.api)}
            self._emit("model_swap", {"reason": reason}, metadata | counts | ({"api": self.api} if self.api else {}))

    @never_raises
    def tool_call(self, name: str, input: object, *, id: str) -> None:
        self._emit("tool_call", {"input": plain(input)}, {"name": name, "id": id})

    @never_raises
    def tool_result(self, name: str, content: object, *, id: str, is_error: bool = False) -> None:
        metadata = {"id": id, "name": name, "is_error": is_error, "artifacts": []}
        self._emit("tool_result", {"content": plain(content)}, metadata)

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
        self._emit("verification_result", {"feedback": plain(feedback)}, {"verifier": verifier, "passed": bool(passed)})

    @never_raises
    def guardrail(self, guardrail: str, kind: Literal["halt", "block"], reason: str = "") -> None:
        self._emit("guardrail_triggered", {"reason": plain(reason)}, {"guardrail": guardrail, "kind": kind})

    @never_raises
    def event(self, type: str, payload: Mapping[str, object]) -> None:
        """Write an event of any type."""
        with self._lock:
            if type in FOLDED:
                self._calls.invalidate()
            self._emit(type, plain(payload), {})

    @never_raises
    def head(self) -> dict[str, Any]:
        """Sync, and name the journal as it now stands: what a `JournalHead` fingerprints."""
        with self._lock:
            if not self.finished:
                self._end_abandoned()
                self._write([], sync=True)
            return self._appender.vouched()

    @never_raises
    def finish(
        self, status: str = "success", *, output: object = None, reason: str = "", artifacts: Sequence[object] = ()
    ) -> None:
        """End the run, and apply retention. A second call does nothing."""
        with self._lock:
            if self.finished:
                return
            for exchange in list(self._exchanges):
                self._end_exchange(exchange)
            self._settle_version({}, ())
            identity = {
                "run_id": self.run_id,
                "status": status,
                "harness_id": self.harness.id,
                "harness_name": self.harness.name,
                "schema_version": str(self.harness.settings.get("schema_version", "")),
                "behavior_hash": self._names["harness_version_hash"],
                "trace_path": str(self.path),
            }
            try:
                totals = self._execution.totals(identity, [plain(self.input), self.lineage])
                content = {"reason": reason, "output": output, "artifacts": artifacts, **self._execution.free_text()}
                self._write([("run_finished", plain(content), {"status": status, **totals})], sync=True)
            finally:
                self.finished = True
                self._file.close()
        if self._retention:
            from recorderd_journal.retention import prune

            prune(self.trace_dir, self._retention, keep=[self.run_id])

    def __exit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> None:
        self.finish(status_after(error), reason=plain(error or ""))

    @never_raises
    def add(self, draft: Draft) -> None:
        """Write an event that is already split into content and metadata."""
        self._emit(*draft)

    def _emit(self, kind: str, content: dict[str, Any], metadata: dict[str, Any]) -> None:
        with self._lock:
            self._execution.observe(kind, content | metadata)
            self._write([(kind, content, metadata)])

    def _write(self, drafts: list[Draft], *, sync: bool = False) -> None:
        if self.finished:
            raise BadData(f"{self.run_id} has finished")
        first = self._appender.upcoming_seq()
        try:
            lines = self._appender.append(self._appender.redact(drafts), sync=sync)
        except BaseException:
            self._calls.invalidate()
            raise
        for seq, (kind, _, _) in enumerate(drafts, first):
            if kind.startswith("context_"):
                self._context_head = seq
        if self._on_event:
            for line in lines:
                never_raises(self._on_event)(json.loads(line))

    def _redact(self, payload: dict[str, Any]) -> dict[str, Any]:
        with self._lock:
            return self._redactor.sweep(self._redactor.apply(payload))

    def _redact_text(self, text: str) -> str:
        """As it would be in a `tool_result`."""
        redacted: str = self._redact({"content": text})["content"]
        return redacted
