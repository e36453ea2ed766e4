"""Tokens and cost, of a turn or a session."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

from recorderd.audit.verify.usage import Usage
from recorderd_format.lines import format_time
from recorderd_journal.index.costs import cost_fields
from recorderd_journal.spending import Spending, prompt_tokens


class Cost:
    """Priced when it is first asked for, so add nothing after that."""

    def __init__(self) -> None:
        self.model_calls = 0
        self._spending = Spending()
        self._groups: list[dict[str, Any]] = []
        self._at_ms = 0
        self.partial = False  # some calls' tokens are unknown, or may be too low

    def add(self, response: Mapping[str, Any], at_ms: int) -> None:
        """`response` is as a `model_response`, and names its provider and model."""
        self.model_calls += 1
        self._at_ms = self._at_ms or at_ms
        self._spending.add(response, "", "")

    def add_usage(self, usage: Usage, at_ms: int) -> None:
        """What a record says, where no journal has the model calls."""
        self._at_ms, self.partial = self._at_ms or at_ms, self.partial or bool(usage.uncounted or usage.at_least)
        for group in usage.groups():
            self.model_calls += group["calls"]
            self._groups.append(group | {"calls": max(group["calls"], 1)})
            for name in self._spending.usage:
                self._spending.usage[name] += group[name]

    @property
    def tokens_in(self) -> int:
        return prompt_tokens(self._spending.usage)

    @property
    def tokens_cached(self) -> int:
        return self._spending.usage["cache_read_tokens"]

    @property
    def tokens_out(self) -> int:
        return self._spending.usage["output_tokens"]

    @property
    def usd(self) -> float | None:
        """None unless every call has a price."""
        usd: float | None = self._priced["cost_usd"]
        return usd

    @property
    def estimated(self) -> bool:
        return bool(self._priced["cost_source"] != "billed")

    @cached_property
    def _priced(self) -> dict[str, Any]:
        from recorderd_journal.index.prices import estimate

        to_price = {"stated": 0.0, "source": "estimated", "groups": self._groups}
        fields = {"to_price": to_price} if self._groups else cost_fields(self._spending, {})
        return estimate(fields["to_price"], format_time(self._at_ms)) if "to_price" in fields else fields
