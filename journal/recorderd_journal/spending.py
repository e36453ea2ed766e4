"""What a run's model calls used and cost, as far as its events say. Nothing here looks up a price."""

import math
from collections.abc import Mapping
from typing import Any

from recorderd_journal.providers.usage import USAGE, token_counts

# Calls are summed within bands of prompt size, whose edges are where long prompts start to cost more: 100,000, 128,000…
_BAND = 4000
_MOST_TOKENS = 10**12  # any more is no count, and its sums would overflow SQLite's


def counts(usage: object) -> dict[str, int]:
    return {name: count if 0 < count < _MOST_TOKENS else 0 for name, count in token_counts(usage).items()}


def prompt_tokens(usage: Mapping[str, int]) -> int:
    return usage["input_tokens"] + usage["cache_read_tokens"] + usage["cache_write_tokens"]


def stated_cost(cost: object, source: object) -> float | None:
    """None where it is unknown. Earlier journals and hiveloom write that as 0, with no source or the source `none`."""
    if not isinstance(cost, int | float) or not 0 <= cost < 1e100:
        return None
    return float(cost) if cost or source in ("billed", "estimated", "mixed") else None


def cost_source(sources: set[str]) -> str:
    return "mixed" if len(sources) > 1 else next(iter(sources), "none")


def dollars(amount: float) -> str:
    """With as many places as it takes, so that a small cost does not read as none."""
    if not amount:
        return "$0"
    return f"${amount:.4f}" if amount >= 0.001 else f"${amount:.{1 - math.floor(math.log10(amount))}f}"


class Spending:
    """`cost_usd` sums the answers that came with a cost. `unpriced` has the usage of the others."""

    def __init__(self) -> None:
        self.usage = dict.fromkeys(USAGE, 0)
        self.cost_usd = 0.0
        self.sources: set[str] = set()
        self._unpriced: dict[tuple[str, str, int], dict[str, Any]] = {}

    def add(self, response: Mapping[str, Any], provider: str, model: str, calls: int = 1) -> None:
        """`provider` and `model` are the run's, and hold unless the `model_response` names others.

        Its usage may be the sum of several `calls`.
        """
        usage, source = counts(response.get("usage")), response.get("cost_source")
        for name, count in usage.items():
            self.usage[name] += count
        if (cost := stated_cost(response.get("cost_usd"), source)) is not None:
            self.cost_usd += cost
            self.sources.add("billed" if source == "billed" else "estimated")
            return
        provider = str(response.get("provider") or provider)
        model = str(response.get("effective_model") or response.get("model") or model)
        band = (prompt_tokens(usage) // calls - 1) // _BAND  # calls with no usage get one of their own
        empty = {"provider": provider, "model": model, "calls": 0, **dict.fromkeys(USAGE, 0)}
        group = self._unpriced.setdefault((provider, model, band), empty)
        for name, count in (("calls", calls), *usage.items()):
            group[name] += count

    @property
    def unpriced(self) -> list[dict[str, Any]]:
        return list(self._unpriced.values())
