"""Friction: what went wrong along the way, whether or not the run got over it."""

from collections.abc import Mapping
from typing import Any

from recorderd_journal.hashes import content_key
from recorderd_journal.index.coerce import integer, mapping, signature, text
from recorderd_journal.index.turns import INTERRUPTED, api_error

# By event type: the category, then the component and the summary, each as the payload's field and what stands in for
# it. The fixed texts go into fingerprints, so they belong to the format.
_INCIDENTS = {
    "tool_retry": ("retry", "name", "tool", "", "tool call retried after a retryable error"),
    "tool_result": ("tool_error", "name", "tool", "", "tool returned an error"),
    "tool_truncated": (
        "tool_error", "name", "tool", "", "tool call was not executed because its arguments were truncated"
    ),
    "turn_truncated": (
        "output_truncated", "", "max_tokens", "", "turn hit the output ceiling with no answer and no tool call"
    ),
    "context_overflow_recovery": ("retry", "", "context_window", "error", "the context overflowed"),
    "context_compaction": ("context_compaction", "method", "context", "", "context was compacted"),
    "user_steer": ("user_steer", "", "operator", "", "operator steering was applied"),
    "model_swap_failed": ("provider_error", "requested_model", "model_router", "error", "the model did not change"),
}  # fmt: skip
# By final status: the category and the component.
_ENDINGS = {
    "truncated": ("output_truncated", "max_tokens"),
    "max_turns": ("loop_limit", "max_turns"),
    INTERRUPTED: ("unfinished_turn", "session"),
}
# The caller gave the call up, so the provider did not fail.
_GIVEN_UP = ("CancelledError", "KeyboardInterrupt", "GeneratorExit", "no answer was read")

FRICTION_EVENTS = frozenset(
    (
        *_INCIDENTS,
        *("model_call", "model_response", "model_error"),
        *("verification_result", "guardrail_triggered", "session_event", "turn_finished"),
    )
)


class Friction:
    """Derives a run's friction rows from its events, given in order."""

    def __init__(self) -> None:
        self._rows: list[dict[str, Any]] = []
        self._event: Mapping[str, Any] = {}
        self._phase = ""
        self._attempt = 0
        self._unanswered = False
        self._models: dict[int, str] = {}  # of the calls in flight, by their answers' turn
        self._verifications = 0
        self._api_errors: list[dict[str, Any]] = []  # since the last turn that finished

    def observe(self, event: Mapping[str, Any], payload: Mapping[str, Any], previous_type: object) -> None:
        self._event, kind = event, event["type"]
        if kind == "model_call":
            self._phase, self._attempt = text(payload.get("phase")) or "act", integer(payload.get("turn")) + 1
            self._unanswered, self._models[self._attempt] = True, text(payload.get("model"))
        elif kind == "model_response":
            self._unanswered = False
            if not payload.get("incomplete"):  # or else an error may follow
                self._models.pop(integer(payload.get("turn")), "")
        elif kind == "model_error":
            model = self._models.pop(integer(payload.get("turn")), "") or "model"
            if (cause := text(payload.get("error"))) not in _GIVEN_UP:
                self._unanswered = False
                self._add("provider_error", model, cause or "the call failed", text(payload.get("phase")))
        elif kind == "session_event":
            if error := api_error(kind, payload):
                self._add("provider_error", text(mapping(payload.get("fields")).get("model")) or "model", error)
                self._api_errors.append(self._rows[-1])
        elif kind == "turn_finished":
            while self._api_errors:
                self._api_errors.pop()["recovered"] = True
        elif kind == "verification_result":
            self._verifications += previous_type != kind
            if not payload.get("passed"):
                self._failed_check(text(payload.get("verifier")) or "verification", text(payload.get("feedback")))
        elif kind == "guardrail_triggered":
            if (how := payload.get("kind")) in ("halt", "block"):
                guardrail = text(payload.get("guardrail")) or "guardrail"
                self._add(f"guardrail_{how}", guardrail, text(payload.get("reason")) or f"guardrail {how}")
        elif kind != "tool_result" or payload.get("is_error"):
            category, component_field, component, summary_field, summary = _INCIDENTS[kind]
            phase = "compaction" if kind == "context_compaction" else text(payload.get("phase"))
            component = text(payload.get(component_field)) or component
            self._add(category, component, text(payload.get(summary_field)) or summary, phase)

    def rows(self, last_event: Mapping[str, Any], run: Mapping[str, Any]) -> list[dict[str, Any]]:
        self._event, status = last_event, run["status"]
        if status in _ENDINGS:
            self._add(*_ENDINGS[status], run["reason"] or f"the run ended as {status}")
        elif status == "error" and self._unanswered:
            model = run["effective_model"] or run["requested_model"] or "model"
            self._add("provider_error", model, run["reason"] or "the provider gave no answer")
        for place, row in enumerate(self._rows):
            row.setdefault("recovered", status == "success" and row["category"] != "guardrail_halt")
            row["friction_id"] = int(content_key([run["run_id"], place])[:12], 16)  # the same after a rebuild
        return self._rows

    def _failed_check(self, verifier: str, feedback: str) -> None:
        about_form = any(word in verifier.lower() for word in ("schema", "output", "json"))
        category = "output_validation" if about_form else "verifier_failure"
        self._add(category, verifier, feedback or f"{verifier} failed", "verification")
        self._rows[-1]["attempt"] = self._verifications

    def _add(self, category: str, component: str, summary: str, phase: str = "") -> None:
        what = {
            "category": category,
            "phase": phase or self._phase,
            "component": component,
            "summary": signature(summary),
        }
        self._rows.append(
            {
                **what,
                "phase": what["phase"] or None,
                "fingerprint": content_key(what),
                "seq": integer(self._event.get("seq")),
                "timestamp": text(self._event.get("timestamp")) or None,
                "attempt": self._attempt,
            }
        )
