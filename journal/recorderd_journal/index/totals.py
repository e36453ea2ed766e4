"""Tokens and cost, summed for each project, and listed for each run and each model call."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from recorderd_journal.fold import NAMING_A_MODEL
from recorderd_journal.index.coerce import integer, mapping, text
from recorderd_journal.index.costs import cost_fields
from recorderd_journal.index.database import IndexDatabase, conditions
from recorderd_journal.index.prices import estimate
from recorderd_journal.index.run_rows import Row
from recorderd_journal.providers.usage import USAGE
from recorderd_journal.spending import Spending

_FILTERS = {"project": "project = :project", "since": "started_at >= :since", "until": "started_at <= :until"}
_RUNS = "runs LEFT JOIN projects ON run = id"


def by_project(db: IndexDatabase, filters: Mapping[str, str | None]) -> list[Row]:
    """A sum is over the runs whose figure is known, and None if there are none."""
    return db.rows(
        f"""SELECT project, count(*) AS runs, {", ".join(f"sum({name}) AS {name}" for name in USAGE)},
        sum(cost_usd) AS cost_usd, count(*) - count(cost_usd) AS runs_without_cost,
        sum(cost_source IN ('estimated', 'mixed')) AS runs_with_estimated_cost
        FROM {_RUNS} WHERE {conditions(_FILTERS, filters)} GROUP BY 1 ORDER BY cost_usd DESC, 1""",
        **filters,
    )


def by_run(db: IndexDatabase, filters: Mapping[str, str | None]) -> list[Row]:
    return db.rows(
        f"""SELECT run_id, started_at, harness_name, project, {", ".join(USAGE)}, cost_usd, cost_source
        FROM {_RUNS} WHERE {conditions(_FILTERS, filters)} ORDER BY started_at DESC, run_id""",
        **filters,
    )


def by_call(events: Iterable[Mapping[str, Any]]) -> Iterator[Row]:
    """Each answered call of one run, priced as the run is. `seq` is that of its `model_call`."""
    calls: dict[int, Row] = {}
    started = provider = model = ""
    for event in events:
        kind, payload = event.get("type"), mapping(event.get("payload"))
        if kind == "run_started":
            started, provider, model = (
                text(event.get("timestamp")),
                text(payload.get("provider")),
                text(payload.get("model")),
            )
        elif kind in NAMING_A_MODEL:
            provider, _, model = text(payload.get("to")).partition(":")
        elif kind == "model_call":
            purpose = text(payload.get("request_class")) or text(payload.get("phase"))
            purpose = purpose if purpose not in ("", "act") else "side" if payload.get("inline") else "main"
            about = {
                "seq": event.get("seq"),
                "request_class": purpose,
                "agent_id": text(payload.get("agent_id")) or None,
            }
            calls[integer(payload.get("turn")) + 1] = about
        elif kind == "model_response":
            (spending := Spending()).add(payload, provider, model)
            row = cost_fields(spending, {})
            row |= estimate(row.pop("to_price"), started) if "to_price" in row else {}
            call = calls.pop(integer(payload.get("turn")), dict.fromkeys(("seq", "request_class", "agent_id")))
            yield {**call, "model": text(payload.get("effective_model") or payload.get("model")) or model, **row}
