"""The sink that reports model calls, and the tool calls that they issue, to the boundary record. No content leaves."""

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from hashlib import sha256
from typing import NamedTuple
from urllib.parse import urlsplit

from recorderd_durable.outbox import Outbox
from recorderd_format import limits, names
from recorderd_format.fingerprint import Fingerprinter
from recorderd_format.model_reports import JournalVouched, ModelCalled, ModelReport, Tokens, ToolIssued, ToolReturned
from recorderd_format.observations import Observation
from recorderd_gateway import runtimes
from recorderd_gateway.sensor import GAP, GatewaySensor
from recorderd_gateway.sinks import Call
from recorderd_journal.providers.calls import Answer, ToolUse
from recorderd_journal.providers.results import ToolResult, newest_messages, tool_results


class _Awaited(NamedTuple):
    use: ToolUse  # with the id that the record has, and without its input unless that is Codex CLI's
    input: str  # its fingerprint
    runtime: str | None
    place: int  # of the answer that issued it, among the conversation's messages
    size: int  # of the input that is kept


class ReportingSink:
    """`fingerprinter` has the key of the hooks of the same run or sandbox, and `upstreams` the route's base URLs."""

    def __init__(self, outbox: Outbox, fingerprinter: Fingerprinter, upstreams: Mapping[str, object]) -> None:
        self._fingerprint = fingerprinter
        self._upstreams = {name: _peer(url) for name, url in upstreams.items() if isinstance(url, str)}
        self._awaited: dict[str, _Awaited] = {}  # tool calls whose results have not passed, the oldest first
        self._kept_bytes = self._answers = 0
        self._in_flight: dict[Call, int] = {}  # with the number of answers that had issued calls when it began
        self._sensor = GatewaySensor(outbox)

    def begin(self, call: Call) -> None:
        self._in_flight[call] = self._answers
        if returned := list(self._returned(call)):
            self._sensor.send(returned)

    def end(self, call: Call, answer: Answer) -> None:
        # A client can send a result before the gateway has seen the end of the answer that asked for it.
        reports: list[ModelReport] = [*self._returned(call)] if self._in_flight.pop(call) != self._answers else []
        runtime = runtimes.runtime_of(call.request, call.origin.runtime)
        caller = {"runtime": runtime, "session": _name(call.origin.session_id), "agent": _name(call.origin.agent_id)}
        reports.append(
            ModelCalled(
                model=_name(answer.model) or _name(call.request.model) or "unknown",
                provider=call.request.provider,
                request=self._fingerprint(newest_messages(call.request.messages))[0],
                answer=self._fingerprint(answer.text)[0],
                tokens=Tokens(**answer.usage) if answer.usage else None,
                failed=None if answer.complete else "cancelled" if call.cancelled else _name(answer.error) or "cut",
                upstream=self._upstreams.get(call.upstream),
                duration_ms=max(0, round(1000 * ((call.ended or 0) - call.started))),
                **caller,
            )
        )
        for use in answer.tool_calls:
            awaited = self._await(use, runtime, len(call.request.messages))
            name = _name(use.name) or "unknown"
            reports.append(ToolIssued(id=_name(awaited.use.id) or "", name=name, input=awaited.input, **caller))
        self._answers += bool(answer.tool_calls)
        fetched = [Observation("connect", host=host, by="provider") for host in {*map(_host, answer.fetched)}]
        self._sensor.send(reports, fetched)

    def gap(self, why: str) -> None:
        self._sensor.send(observations=[GAP])

    def vouch(self, session: str, head: Mapping[str, object]) -> None:
        self._sensor.send([JournalVouched(run=str(head["run_id"]), head=self._fingerprint(head)[0])])

    def close(self) -> None:
        self._sensor.close()

    def _await(self, use: ToolUse, runtime: str | None, place: int) -> _Awaited:
        fingerprint, size = self._fingerprint(use.input)
        use_id = use.id if use.id and isinstance(use.id, str) else names.OWN_USE_ID + os.urandom(8).hex()
        given, size = (use.input, size) if runtime == runtimes.CODEX else (None, 0)
        self._forget(use_id)
        awaited = self._awaited[use_id] = _Awaited(ToolUse(use_id, use.name, given), fingerprint, runtime, place, size)
        self._kept_bytes += size
        while len(self._awaited) > limits.GATEWAY_AWAITED_CALLS or self._kept_bytes > limits.GATEWAY_AWAITED_BYTES:
            self._forget(next(iter(self._awaited)))
        return awaited

    def _forget(self, use_id: str) -> None:
        if awaited := self._awaited.pop(use_id, None):
            self._kept_bytes -= awaited.size

    def _returned(self, call: Call) -> Iterator[ToolReturned]:
        """The newest first, since some servers give the calls of every answer the same ids."""
        if not self._awaited:
            return
        messages = call.request.messages
        results = list(tool_results(messages))
        latest = max((result.place for result in results), default=0)
        for result in reversed(results):
            if awaited := self._awaited.get(result.id) or (result.place == latest and self._without_id(result)):
                self._forget(awaited.use.id)
                name, forms, is_open = runtimes.as_hooks_get(awaited.runtime, awaited.use, result, call.request)
                inputs = {self._fingerprint(form)[0] for form in forms} - {awaited.input}
                yield ToolReturned(
                    id=_name(awaited.use.id) or "",
                    result=runtimes.result_of(awaited.runtime, awaited.use, result),
                    hook_name=None if name == awaited.use.name else _name(name),
                    hook_inputs=tuple(sorted(inputs)),
                    any_input=is_open,
                    response=self._fingerprint(result.content)[0],
                )

    def _without_id(self, result: ToolResult) -> _Awaited | None:
        """Gemini may give a call no id, and Gemini CLI makes its own. So by the input, or else by where it stands."""
        alike = [each for each in reversed(self._awaited.values()) if each.use.name == result.name]
        alike = [each for each in alike if each.runtime == runtimes.GEMINI or each.use.id.startswith(names.OWN_USE_ID)]
        if not alike:
            return None
        given = self._fingerprint(result.input)[0]
        best = max(alike, key=lambda each: (each.input == given, each.place == result.place))
        return best if best.input == given or best.place == result.place else None


def _name(given: object) -> str | None:
    """What is no identifier could be content, so only its hash is recorded."""
    if not given or not isinstance(given, str):
        return None
    if names.is_identifier(given) and given.isascii() and " " not in given:
        return given
    return f"sha256-{sha256(given.encode(errors='surrogatepass')).hexdigest()}"


def _host(url: str) -> str:
    """Spelt as a policy's `hosts` are. Empty if there is none, which the record has as not seen."""
    with suppress(ValueError):
        # A backslash ends the host for a browser, and not for `urlsplit`.
        host = urlsplit((url if "://" in url else f"//{url}").replace("\\", "/")).hostname or ""
        return f"[{host}]" if ":" in host else host.rstrip(".").encode("idna").decode()[: limits.NAME_CHARS]
    return ""


def _peer(url: str) -> str | None:
    parts = urlsplit(url)
    return _name(f"{_host(url)}:{parts.port or (80 if parts.scheme == 'http' else 443)}")
