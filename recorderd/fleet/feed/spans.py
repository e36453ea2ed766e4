"""A record's lines as spans, by OpenTelemetry's conventions for generative AI. Ids follow from the record alone."""

from collections.abc import Callable, Iterable, Mapping
from hashlib import sha256
from typing import Any, NamedTuple

from recorderd.audit.verify import observed
from recorderd.audit.verify.summary import Summary, label_text
from recorderd.audit.verify.timeline import CallMatcher, Step
from recorderd.datadir.record_names import boundary_id, is_boundary, record_session
from recorderd.fleet.feed.tail import FeedLine
from recorderd_format import names
from recorderd_format.signing import key_id

_ACTIVITY = (names.RECORDER_KEY, names.SESSION_START, names.USER_PROMPT, names.PRE_TOOL_USE)
_PROVIDERS = {
    "anthropic": ("anthropic", "claude"),
    "openai": ("openai", "gpt", "codex", "o1", "o3", "o4"),
    "gcp.gen_ai": ("google", "gemini"),
}


class TraceSpan(NamedTuple):
    name: str
    trace: int
    id: int
    parent: int | None
    start_ms: float
    end_ms: float
    attributes: dict[str, Any]
    recorder: str
    is_client: bool = False


class RecordSpans:
    """A session is a trace. Each stretch of it, up to a `SessionEnd`, is the parent of the calls in it."""

    def __init__(self, record: Summary, send: Callable[[TraceSpan], None]) -> None:
        self._record, self._send, self._muted = record, send, False
        self._observed = is_boundary(record.session, record.labels)
        self._recorder = key_id(record.public_key or "")
        self._common = {f"recorderd.label.{name}": label_text(value) for name, value in record.own_labels.items()}
        self._common[names.BOUNDARY] = boundary_id(record.session, record.labels) or ""
        self._matcher = CallMatcher(self._add_settled)
        self._session = record.session  # in a boundary record, the latest that it names
        self._stretch, self._started_ms = 0, 0
        self._model: object = None
        self._calls = self._outside = self._lost = 0
        self.recall: Callable[[Iterable[Step]], None] | None = self._recall

    def _recall(self, steps: Iterable[Step]) -> None:
        self._muted = True
        for step in steps:
            self._add(step)
        self._muted = False

    def add(self, line: FeedLine) -> None:
        if line.failure:
            at_ms = line.step.at_ms if line.step else self._started_ms
            found = {"error.type": line.failure.gate.value, "recorderd.failure": line.failure.why}
            self._emit("recorderd.failure", f"failure {line.id}", at_ms, at_ms, found)
        if line.step:
            self._add(line.step)

    def _add(self, step: Step) -> None:
        labels = step.labels or {}
        if names.LOST in labels:
            self._lost += (lost := max(1, _count(labels[names.LOST])))
            self._emit(names.LOST_EVENTS, f"lost {step.hash}", step.at_ms, step.at_ms, {names.LOST: lost})
        if self._observed:
            self._add_observed(step, labels)
            return
        if not self._started_ms and step.event in _ACTIVITY:
            self._stretch, self._started_ms = step.seq, step.at_ms
        self._model = step.model or labels.get(names.MODEL) or self._model
        self._calls, self._outside = self._calls + step.is_call, self._outside + bool(step.outside)
        self._matcher.add([step])
        if step.event == names.SESSION_END:
            self._matcher.flush()
            if self._started_ms:
                self._end_stretch(step, labels)

    def _end_stretch(self, end: Step, labels: Mapping[str, Any]) -> None:
        attributes = {
            "gen_ai.operation.name": "invoke_agent",
            "gen_ai.provider.name": _provider(self._model),
            "gen_ai.request.model": self._model and str(self._model),
            "recorderd.calls": self._calls,
            "recorderd.calls_outside": self._outside,
            "recorderd.outside": bool(self._outside),
            names.LOST: self._lost,
            names.CLOSED_BY: str(labels.get(names.CLOSED_BY, "")),
        }
        self._emit("invoke_agent", None, self._started_ms, end.at_ms, attributes)
        self._started_ms = self._calls = self._outside = self._lost = 0

    def _add_settled(self, step: Step) -> None:
        if step.is_tool:
            attributes = {
                "gen_ai.operation.name": "execute_tool",
                "gen_ai.tool.name": step.tool,
                "gen_ai.tool.call.id": step.use_id,
                "gen_ai.agent.id": step.agent and step.agent[0],
                "gen_ai.agent.name": step.agent and step.agent[1],
                "error.type": "tool_failed" if step.result == "failed" else None,
                "recorderd.result": step.result,
                **_scope(step),
            }
            times = [line.at_ms for line in step.lines()]
            self._emit(f"execute_tool {step.tool}".strip(), step.hash, min(times), max(times), attributes)

    def _add_observed(self, step: Step, labels: Mapping[str, Any]) -> None:
        if step.event == names.SESSION_OPENED:
            self._session = str(labels.get(names.SESSION))
        elif step.event == names.MODEL_CALL:
            self._add_model_call(step, labels)
        elif step.is_call and step.outside:
            for number, one in enumerate(observed.recorded_in(step)):
                seen = {f"recorderd.observed.{name}": value for name, value in observed.as_json(one).items()}
                at_ms = one.observation.at_ms
                self._emit(step.tool, f"{step.hash} {number}", at_ms, at_ms, seen | {"recorderd.outside": one.outside})

    def _add_model_call(self, step: Step, labels: Mapping[str, Any]) -> None:
        model, failed = str(labels.get(names.MODEL, "")), labels.get(names.FAILED)
        attributes: dict[str, Any] = {
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": _provider(labels.get(names.PROVIDER)),
            "gen_ai.request.model": model,
            "error.type": failed and str(failed),
        }
        if names.TOKENS["input_tokens"] in labels:
            tokens = {kind: _count(labels.get(label)) for kind, label in names.TOKENS.items()}
            read, written = tokens["cache_read_tokens"], tokens["cache_write_tokens"]
            attributes |= {
                "gen_ai.usage.input_tokens": tokens["input_tokens"] + read + written,  # ours leave the cache out
                "gen_ai.usage.output_tokens": tokens["output_tokens"],
                "gen_ai.usage.cache_read.input_tokens": read,
                "gen_ai.usage.cache_creation.input_tokens": written,
            }
        session = record_session(str(labels[names.SESSION])) if names.SESSION in labels else None
        self._emit(f"chat {model}", step.hash, step.at_ms - (step.took_ms or 0), step.at_ms, attributes, session)

    def _emit(
        self, name: str, own: str | None, start: float, end: float, more: dict[str, Any], session: str | None = None
    ) -> None:
        """`own` tells the span from others of its session, and is None for a stretch's."""
        if not self._muted:
            session, key = session or self._session, self._record.public_key
            stretch = _id(8, key, session, self._stretch)
            attributes = self._common | {"gen_ai.conversation.id": session} | more
            parent = None if not own or (self._observed and session == self._record.session) else stretch
            ids = _id(16, key, session), _id(8, own) if own else stretch, parent
            given = {name: value for name, value in attributes.items() if value not in (None, "", [])}
            self._send(
                TraceSpan(name, *ids, start, end, given, self._recorder, more.get("gen_ai.operation.name") == "chat")
            )


def _scope(step: Step) -> dict[str, Any]:
    touched = {f"recorderd.touched.{kind}": found for kind, found in (step.touched or {}).items()}
    outside = {f"recorderd.outside_what.{kind}": found for kind, found in (step.outside or {}).items() if found}
    return {"recorderd.seq": step.seq, "recorderd.outside": bool(step.outside), **touched, **outside}


def _provider(name: object) -> str:
    """The conventions demand one, and a session's record names only its model."""
    text = str(name or "").lower()
    return next((known for known, starts in _PROVIDERS.items() if text.startswith(starts)), "unknown")


def _count(value: object) -> int:
    return min(value, 2**53) if isinstance(value, int) and value > 0 else 0


def _id(size: int, *parts: object) -> int:
    return int.from_bytes(sha256(ascii(parts).encode()).digest()[:size])
