"""A run's cost and tokens, from its events. A cost that needs a price stays unknown here: `prices` estimates it."""

from collections.abc import Mapping
from typing import Any

from recorderd_journal.index.coerce import integer, mapping, text
from recorderd_journal.providers.usage import USAGE
from recorderd_journal.spending import Spending, cost_source, counts, stated_cost

UNKNOWN = {"cost_usd": None, "cost_source": "unknown"}


def cost_fields(answers: Spending, finished: Mapping[str, Any]) -> dict[str, Any]:
    """`finished` is the payload of `run_finished`, if any. `to_price` is what `prices.estimate` needs."""
    execution = mapping(finished.get("execution"))
    source = execution.get("cost_source")
    total = stated_cost(finished.get("cost_usd"), source)  # hiveloom's includes the runs that it delegated to
    usage, unpriced, stated = answers.usage, answers.unpriced, answers.cost_usd
    if answers.sources or unpriced:
        source = cost_source(answers.sources)
    else:  # the level `summary` keeps the totals alone
        usage = counts(execution.get("usage"))
        stated = stated_cost(execution.get("stated_cost_usd"), source) or 0.0
        unpriced = _unpriced(finished, execution, usage) if total is None else []
    fields = {**UNKNOWN, **(usage if any(usage.values()) else dict.fromkeys(USAGE))}
    if unpriced:
        if all(group["model"] and any(group[name] for name in USAGE) for group in unpriced):
            source = "mixed" if source in ("billed", "mixed") else "estimated"
            fields["to_price"] = {"stated": stated, "source": source, "groups": unpriced}
    elif total is not None or answers.sources:
        fields["cost_usd"] = stated if total is None else total
        fields["cost_source"] = source if source in ("billed", "mixed") else "estimated"
    return fields


def _unpriced(finished: Mapping[str, Any], execution: Mapping[str, Any], usage: dict[str, int]) -> list[dict[str, Any]]:
    groups = execution.get("unpriced")
    if type(groups) is not list:  # an earlier journal, whose totals will do if one model served it
        provider, _, model = text(finished.get("model_path")).partition(":")
        model = "" if ">" in model else text(execution.get("effective_model")) or model
        groups = [{"provider": provider, "model": model, "calls": finished.get("turns"), **usage}]
    return [
        {
            "provider": text(group.get("provider")),
            "model": text(group.get("model")),
            "calls": max(1, integer(group.get("calls"))),
            **counts(group),
        }
        for group in map(mapping, groups)
    ]
