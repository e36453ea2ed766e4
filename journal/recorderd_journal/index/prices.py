"""Estimates costs from the list prices that come with genai-prices. It is slow to import, and fetches nothing."""

from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from recorderd_journal.index.costs import UNKNOWN
from recorderd_journal.providers.usage import USAGE
from recorderd_journal.spending import prompt_tokens

_SELF_HOSTED = ("local", "ollama", "vllm", "llamacpp", "llama.cpp", "lmstudio")  # the maker's price does not apply


def estimate(to_price: Mapping[str, Any], started_at: str | None) -> dict[str, Any]:
    """A run's `cost_usd` and `cost_source`, at the prices of its day. Unknown unless every call has a price."""
    when = None
    with suppress(ValueError, OverflowError):
        when = datetime.fromisoformat(started_at or "").astimezone(UTC)
    total = to_price["stated"]
    for group in to_price["groups"]:
        if not (price := _price(group, when)):
            return dict(UNKNOWN)
        total += price
    return {"cost_usd": total, "cost_source": to_price["source"]}


def _price(group: Mapping[str, Any], when: datetime | None) -> float | None:
    from decimal import Decimal

    from genai_prices import Usage, calc_price

    if group["provider"].lower() in _SELF_HOSTED:
        return None
    # The mean call, since a price can depend on a prompt's size. genai-prices counts the cache within the input.
    mean: dict[str, Any] = {name: Decimal(group[name] * 1000 // group["calls"]) / 1000 for name in USAGE}
    usage = Usage(**{**mean, "input_tokens": prompt_tokens(mean)})
    # A provider may be only the name of an SDK, which was pointed at another maker's model.
    for provider in (group["provider"] or None, None):
        with suppress(LookupError, ValueError):
            found = calc_price(usage, group["model"], provider_id=provider, genai_request_timestamp=when)
            return float(found.total_price * group["calls"])
    return None
