"""What a run asked for, what served it and what it used: the totals that `run_finished` holds."""

import hashlib
import json
import time
from collections.abc import Mapping
from typing import Any

from recorderd_journal.appender import timestamp
from recorderd_journal.spending import Spending, cost_source


def status_after(error: BaseException | None) -> str:
    """How a run ended, when `error` left its `with` block."""
    if error is None or (isinstance(error, SystemExit) and not error.code):
        return "success"
    return "error" if isinstance(error, Exception | SystemExit) else "stopped"


class Execution:
    def __init__(self, provider: str, model: str, requested_model: str | None) -> None:
        self.started_at, self._started = timestamp(), time.monotonic()
        self._requested_model = requested_model
        self.models_used = [{"turn": 0, "model": model, "provider": provider, "reason": "spec"}]
        self.turns = 0
        self._effective_model: str | None = None
        self._spending = Spending()
        self._attempts: list[list[dict[str, Any]]] = []  # the verdicts on each output
        self._verified_turn = -1

    @property
    def model(self) -> str:
        return str(self.models_used[-1]["model"])

    @property
    def provider(self) -> str:
        return str(self.models_used[-1]["provider"])

    def observe(self, kind: str, payload: Mapping[str, Any]) -> None:
        if kind == "model_response":
            self.turns += 1
            self._effective_model = payload.get("effective_model") or self._effective_model
            self._spending.add(payload, self.provider, self.model)
        elif kind == "verification_result":
            if self._verified_turn != self.turns:
                self._verified_turn = self.turns
                self._attempts.append([])
            self._attempts[-1].append(dict(payload))
        elif kind == "model_swap":
            provider, _, model = payload["to"].partition(":")
            reason = payload.get("reason") or payload.get("source", "")
            self.models_used.append({"turn": self.turns, "model": model, "provider": provider, "reason": reason})

    def free_text(self) -> dict[str, Any]:
        """The part of `run_finished` that holds free text, and so is redacted."""
        return {"verdicts": self._attempts[-1] if self._attempts else [], "models_used": self.models_used}

    def _verification(self) -> dict[str, Any]:
        passed = [all(verdict.get("passed") for verdict in attempt) for attempt in self._attempts]
        return {
            "attempts": len(passed),
            "first_pass_valid": passed[0] if passed else None,
            "recovery_attempted": len(passed) > 1 and not passed[0],
            "recovered": bool(passed) and passed[-1] and not passed[0],
            "final_status": "not_run" if not passed else "passed" if passed[-1] else "failed",
        }

    def _cost(self) -> dict[str, float]:
        """Left out unless every answer came with its cost. hiveloom cannot read a null."""
        spending = self._spending
        return {"cost_usd": spending.cost_usd} if spending.sources and not spending.unpriced else {}

    def totals(self, identity: dict[str, str], inputs: object) -> dict[str, Any]:
        """`identity` opens the envelope. Runs with the same `inputs` and models get the same fingerprint."""
        seconds, first = time.monotonic() - self._started, self.models_used[0]
        models = [{name: used[name] for name in ("turn", "model", "provider")} for used in self.models_used]
        ran = json.dumps([identity["behavior_hash"], inputs, models, self._effective_model], sort_keys=True)
        execution: dict[str, Any] = {
            **identity,
            "execution_fingerprint": hashlib.sha256(ran.encode()).hexdigest(),
            "requested_provider": first["provider"],
            "requested_model": self._requested_model or first["model"],
            "resolved_provider": first["provider"],
            "resolved_model": first["model"],
            "effective_provider": self.provider if self._effective_model else None,
            "effective_model": self._effective_model,
            "models_used": models,
            "started_at": self.started_at,
            "finished_at": timestamp(),
            "duration_ms": round(seconds * 1000),
            "usage": self._spending.usage,
            **self._cost(),
            "cost_source": cost_source(self._spending.sources),
            "verification": self._verification(),
        }
        if unpriced := self._spending.unpriced:  # at the level `summary`, an estimate has nothing else to go by
            execution["unpriced"] = unpriced
            if self._spending.sources:
                execution["stated_cost_usd"] = self._spending.cost_usd
        return {
            "turns": self.turns,
            **self._cost(),
            "duration_seconds": seconds,
            "model_path": ">".join(f"{used['provider']}:{used['model']}" for used in self.models_used if used["model"]),
            "execution": execution,
        }
