"""Tokens and cost, of a turn or a session."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

from recorderd_format.lines import format_time
from recorderd_journal.index.costs import cost_fields
from recorderd_journal.spending import Spending, prompt_tokens


class Cost:
    """Priced when it is first asked for, so add nothing after that."""

    def __init__(self) -> None:
        self.model_calls = 0
        self._spending = Spending()
        self._at_ms = 0

    def add(self, response: Mapping[str, Any], at_ms: int, calls: int = 1) -> None:
        """`response` is as a `model_response`, and names its provider and model. Its usage is that of `calls`."""
        self.model_calls += calls
        self._at_ms = self._at_ms or at_ms
        self._spending.add(response, "", "")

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

        fields = cost_fields(self._spending, {})
        return estimate(fields["to_price"], format_time(self._at_ms)) if "to_price" in fields else fields
