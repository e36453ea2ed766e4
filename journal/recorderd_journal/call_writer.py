"""Writes a run's model calls, their answers and its model swaps."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from recorderd_journal.appender import WIRE, Draft
from recorderd_journal.conversation import exact_items
from recorderd_journal.execution import Execution
from recorderd_journal.failsafe import never_raises
from recorderd_journal.fold import MODEL_NAMED
from recorderd_journal.hashes import observed_version
from recorderd_journal.model_calls import MAIN, ModelCall, ModelCalls
from recorderd_journal.providers.apis import CODECS
from recorderd_journal.providers.callers import Caller, current_caller
from recorderd_journal.providers.calls import AUXILIARY, COMPACTION, Answer, Json, Request
from recorderd_journal.providers.exchange import Exchange
from recorderd_journal.providers.usage import token_counts
from recorderd_journal.run_file import RunFile
from recorderd_journal.session_file import SessionFile
from recorderd_journal.values import plain


def describe_answer(
    stop_reason: str | None,
    tool_calls: Iterable[str],
    usage: object,
    model: str | None,
    request_id: str | None,
    incomplete: bool,
) -> Json:
    """The metadata of a `model_response` whose cost nobody gave."""
    return {
        "stop_reason": plain(stop_reason),
        "tool_calls": list(map(plain, tool_calls)),
        "usage": token_counts(plain(usage)),
        "cost_source": "none",
        "effective_model": plain(model),
        "provider_request_id": plain(request_id),
        **({"incomplete": True} if incomplete else {}),
    }


class _Undecided(NamedTuple):
    """A call that may be the first of a batch. It is written as a side call, since overlap shows only afterwards."""

    turn: int
    request: Request
    given: bytes
    caller: Caller


class CallWriter:
    """Works under the file's lock."""

    def __init__(self, file: RunFile | SessionFile, calls: ModelCalls, execution: Execution) -> None:
        self._file, self._calls, self._execution = file, calls, execution
        self.api = ""  # of the main conversation's latest request, if a codec read it
        self._sdk_provider = ""
        self._exchanges: dict[Exchange, ModelCall] = {}
        self._undecided: _Undecided | None = None

    def exchange(self, request: Request, *, aside: bool = False) -> Exchange:
        with self._file.lock:
            exchange = Exchange(CODECS[request.api], self._end_exchange)
            self._exchanges[exchange] = self._write_call(request, aside)
            return exchange

    @never_raises
    def _end_exchange(self, exchange: Exchange) -> None:
        with self._file.lock:
            if call := self._exchanges.pop(exchange, None):
                self._calls.end(call)
                self.end(call, exchange.codec.answer(), exchange.request_id, exchange.error)

    def begin(self, request: Request) -> ModelCall:
        with self._file.lock:
            return self._write_call(request, request.request_class in (COMPACTION, AUXILIARY))

    def end(
        self,
        call: ModelCall,
        answer: Answer,
        request_id: str | None,
        error: BaseException | None = None,
        status: int | None = None,
        keep_inputs: bool = False,
    ) -> None:
        """`keep_inputs` is for tool calls that a record has the fingerprints of."""
        wire = {WIRE: plain(answer.wire)} if answer.wire else {}
        if answer.complete or answer.text or answer.tool_calls or answer.usage or answer.model:
            tools, ids = [use.name for use in answer.tool_calls], [use.id for use in answer.tool_calls]
            about = describe_answer(
                answer.stop_reason, tools, answer.usage, answer.model, request_id, not answer.complete
            )
            issued = [{"id": use.id, "input": use.input} for use in answer.tool_calls if keep_inputs]
            more, wire = ({"issued": plain(issued)} if issued else {}) | wire, {}
            self.response(call, answer.text, about | ({"tool_call_ids": plain(ids)} if any(ids) else {}), more)
            if not (error or answer.error):
                return
        self.error(error or answer.error or "no answer was read", call=call, status=status, wire=wire)

    def call(self, request: Request, aside: bool) -> ModelCall:
        with self._file.lock:
            self._calls.give_up_own("compaction" if aside else "act")
            self._calls.keep_own(call := self._write_call(request, aside))
            return call

    def _write_call(self, request: Request, aside: bool) -> ModelCall:
        self.end_abandoned()
        if self._undecided and not aside:
            if self._calls.is_in_flight(self._undecided.turn):
                self._undecided = None  # it opened a batch
            else:
                self._join_main(self._undecided.turn)
        calls, given = self._calls, exact_items(request.messages)
        provider, swaps = self._provider_of(request), self._swaps(request) and bool(self._execution.model)
        is_main = not aside and calls.is_main(request, given, swaps)
        undecided = is_main and calls.may_open_batch(request, given, swaps)
        drafts: list[Draft] = []
        if is_main and not undecided:
            drafts, conversation = self._advance_main(request, given, current_caller()), MAIN
            content = calls.main.set_parameters(request.parameters)
            head = self._file.upcoming_seq() + len(drafts) - 1 if drafts else self._file.context_head
            metadata = {"context_head": head, **calls.main.set_cache_marks(request.cache_marks), **calls.main.hashes()}
            self.settle_version(metadata, request.messages)
        else:
            conversation, content, metadata = calls.advance_side(request, given, aside)
        phase = AUXILIARY if request.request_class == AUXILIARY else COMPACTION if aside else "act"
        call = calls.begin(phase, conversation)
        metadata = {"turn": call.turn, "phase": call.phase, "num_messages": len(request.messages), **metadata}
        if request.model:
            metadata |= {"model": request.model, "provider": provider}
            if request.model != self._execution.model:
                call.other_model = {"model": request.model, "provider": provider}
        if request.api or request.omitted:
            about = {"api": request.api, "headers": request.headers, "omitted": request.omitted}
            about |= {"request_class": request.request_class, "agent_id": request.agent_id}
            metadata |= {name: value for name, value in about.items() if value}
        self._file.write([*drafts, ("model_call", content, metadata)], sync=True)
        if undecided:
            sent = {part: plain(getattr(request, part)) for part in ("messages", "system", "tools")}
            self._undecided = _Undecided(call.turn, replace(request, **sent), given, current_caller())
        return call

    def _swaps(self, request: Request) -> bool:
        return bool(request.model) and request.model != self._execution.model

    def _advance_main(self, request: Request, given: bytes, caller: Caller) -> list[Draft]:
        self.api = request.api or self.api
        if self._swaps(request):
            self.swap(request.model, provider=self._provider_of(request), source="request")
        self._sdk_provider = request.provider
        return self._calls.advance_main(request, given, caller)

    def _join_main(self, turn: int) -> None:
        """The call of that turn is over. If it was undecided it ran alone, so its compaction or swap was real."""
        if (call := self._undecided) and call.turn == turn:
            self._undecided = None
            self._file.write(self._advance_main(call.request, call.given, call.caller))

    def settle_version(self, call: Mapping[str, object], messages: Sequence[object]) -> None:
        if not self._file.names["harness_version_hash"]:
            self._file.set_version(observed_version(self._execution.model, call, map(plain, messages)))

    def _provider_of(self, request: Request) -> str:
        """The run's own name for its provider holds until a request comes from another SDK."""
        same = not request.provider or self._sdk_provider in ("", request.provider)
        return (self._execution.provider if same else "") or request.provider

    def end_abandoned(self) -> None:
        if self._exchanges:
            for exchange in [exchange for exchange in self._exchanges if exchange.abandoned]:
                self._end_exchange(exchange)

    def end_all(self) -> None:
        for exchange in list(self._exchanges):
            self._end_exchange(exchange)

    def response(self, call: ModelCall | None, text: str, about: Json, more: Json | None = None) -> None:
        """`about` is from `describe_answer`."""
        with self._file.lock:
            call = self._calls.end(call)
            self._join_main(call.turn)
            metadata = {"turn": call.turn + 1, "phase": call.phase, **about, **call.other_model}
            self._file.emit("model_response", {"text": plain(text), **(more or {})}, metadata)

    def error(
        self,
        error: BaseException | str,
        *,
        call: ModelCall | None = None,
        status: int | None = None,
        wire: Json | None = None,
    ) -> None:
        status = status or getattr(error, "status_code", None) or getattr(error, "code", None)
        with self._file.lock:
            call = self._calls.end(call)
            self._join_main(call.turn)
            metadata = {"turn": call.turn + 1, "phase": call.phase, "status": status if type(status) is int else None}
            kind = error if isinstance(error, str) else type(error).__name__
            self._file.emit("model_error", {"error": kind, **(wire or {})}, metadata)

    def swap(
        self,
        model: str,
        *,
        provider: str = "",
        reason: str = "",
        source: str = "operator",
        messages: Sequence[object] | None = None,
    ) -> None:
        with self._file.lock:
            self._undecided = None  # this swap is the later word
            if messages is not None:
                self._file.write(self._calls.main.advance(messages))
            run = self._execution
            before, after = f"{run.provider}:{run.model}", f"{provider or run.provider}:{model}"
            if not run.model:  # the first to be named
                run.models_used[0] |= {"model": model, "provider": provider or run.provider}
                self._file.emit(MODEL_NAMED, {}, {"to": after})
                return
            metadata = {"from": before, "to": after, "turn": run.turns, "source": source}
            metadata |= {"blocks_dropped": self._calls.main.strip(self.api), **({"api": self.api} if self.api else {})}
            self._file.emit("model_swap", {"reason": reason}, metadata)
