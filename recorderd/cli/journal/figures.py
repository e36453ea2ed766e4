"""Costs and tokens, for a person."""

from recorderd_journal.index.run_rows import Row
from recorderd_journal.spending import dollars

LEGEND = "~ marks an estimate. A mean leaves out the runs whose cost is unknown."
_LABELS = {"estimated": " estimated", "mixed": " partly estimated"}


def run_cost(run: Row) -> str:
    if run["cost_usd"] is None:
        return "cost unknown"
    return dollars(run["cost_usd"]) + _LABELS.get(run["cost_source"], "")


def run_tokens(run: Row) -> str:
    if run["input_tokens"] is None:
        return "tokens unknown"
    cache = {"read from": run["cache_read_tokens"], "written to": run["cache_write_tokens"]}
    cached = ", ".join(f"{count:,} {how} the cache" for how, count in cache.items() if count)
    prompt = run["input_tokens"] + sum(cache.values())
    return f"{prompt:,} tokens in{f' ({cached})' if cached else ''}, {run['output_tokens']:,} out"


def mean_cost(row: Row) -> str:
    if row["avg_cost_usd"] is None:
        return "unknown"
    left_out = f" ({row['runs_without_cost']:,} unknown)" if row["runs_without_cost"] else ""
    return f"{'~' if row['runs_with_estimated_cost'] else ''}{dollars(row['avg_cost_usd'])}{left_out}"


def cost_change(change: float | None, *sides: Row) -> str:
    if change is None:
        return "unknown"
    estimated = any(side["runs_with_estimated_cost"] for side in sides)
    return f"{'~' if estimated else ''}{'-' if change < 0 else '+'}{dollars(round(abs(change), 10))}"


def mean_tokens(row: Row, sign: str = "") -> str:
    if row["avg_prompt_tokens"] is None:
        return "unknown"
    return f"{row['avg_prompt_tokens']:{sign},.0f}/{row['avg_output_tokens']:{sign},.0f}"
