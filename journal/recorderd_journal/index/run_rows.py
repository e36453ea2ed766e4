"""All that the index keeps of one run, as plain JSON: rows, by the name of their table."""

from collections.abc import Iterable, Mapping
from typing import Any

from recorderd_format import limits
from recorderd_journal.folder import is_run_id
from recorderd_journal.hook_events import HOOKS, OPEN
from recorderd_journal.index.coerce import integer, mapping, real, signature, text
from recorderd_journal.index.friction import FRICTION_EVENTS, Friction

Row = dict[str, Any]
RunRows = dict[str, list[Row]]

_EXECUTION = ("requested_provider", "requested_model", "effective_provider", "effective_model", "execution_fingerprint")

# Of any other event only the type counts.
INDEXED_EVENTS = FRICTION_EVENTS | {"run_started", "run_finished", "model_swap", "playbook_switch", "user_prompt"}


def rows_of_run(events: Iterable[Mapping[str, Any]]) -> RunRows | None:
    """None if the events are no run's."""
    run: Row = {}
    rows: RunRows = {"runs": [run], "verifications": [], "guardrails": [], "playbooks": []}
    friction, previous_type = Friction(), ""
    last: Mapping[str, Any] = {}
    for event in events:
        if not run:
            if not is_run_id(event.get("run_id")):
                return None
            run.update(_unfinished(event))
        kind = event.get("type")
        if type(kind) is str and kind in INDEXED_EVENTS:
            last, payload = event, mapping(event.get("payload"))
            if kind in FRICTION_EVENTS:
                friction.observe(event, payload, previous_type)
            _add_event(rows, kind, event, payload)
        previous_type = text(kind)
    if not run:
        return None
    rows["friction"] = friction.rows(last, run)
    return rows


def _add_event(rows: RunRows, kind: str, event: Mapping[str, Any], payload: Mapping[str, Any]) -> None:
    run = rows["runs"][0]
    if kind == "run_started":
        run.update(_started(payload), started_at=text(event.get("timestamp")) or None)
        if payload.get("policy") == HOOKS:
            run["status"] = OPEN
    elif kind == "run_finished":
        run.update(_finished(payload), finished_at=text(event.get("timestamp")) or None)
        run["model_path"] = text(payload.get("model_path")) or run["model_path"]
    elif kind == "model_swap":
        run["off_spec_swap"] |= payload.get("source") != "playbook"
        run["model_path"] = f"{run['model_path'] or text(payload.get('from'))}>{text(payload.get('to'))}"
    elif kind == "verification_result":
        check = _fields(event, payload, "verifier", "feedback")
        passed = bool(payload.get("passed"))
        rows["verifications"].append(
            {**check, "passed": passed, "signature": "" if passed else signature(check["feedback"])}
        )
    elif kind == "guardrail_triggered":
        rows["guardrails"].append(_fields(event, payload, "guardrail", "kind", "reason", "hook"))
    elif kind == "user_prompt" and not run["task"]:  # a journal from hooks starts before its task is known
        run["task"] = text(payload.get("prompt"), limits.INDEX_TASK_CHARS)
    elif kind == "playbook_switch" and payload.get("to"):
        rows["playbooks"].append({"playbook": text(payload.get("to")), "entered": bool(payload.get("ok"))})


def _fields(event: Mapping[str, Any], payload: Mapping[str, Any], *names: str) -> Row:
    return {"seq": integer(event.get("seq")), **{name: text(payload.get(name)) for name in names}}


def _unfinished(envelope: Mapping[str, Any]) -> Row:
    name, harness_id = text(envelope.get("harness_name")), text(envelope.get("harness_id"))
    return {
        "run_id": envelope["run_id"],
        "harness_name": name,
        "harness_id": harness_id,
        "harness_key": harness_id or name,
        "harness_version_hash": text(envelope.get("harness_version_hash")),
        "model_path": "",
        "off_spec_swap": 0,
        **dict.fromkeys(("started_at", "finished_at", "trace_path", "trace_pruned_at")),
        **_started({}),
        **_finished({}),
    }


def _started(payload: Mapping[str, Any]) -> Row:
    lineage, task = mapping(payload.get("lineage")), payload.get("input")
    parent = text(lineage.get("parent_run_id")) or None
    return {
        "task": text(task, limits.INDEX_TASK_CHARS) if type(task) is str else None,
        "parent_run_id": parent,
        "lineage_kind": text(lineage.get("kind")) or (parent and "fork"),
        "forked_at_seq": None if lineage.get("forked_at_seq") is None else integer(lineage["forked_at_seq"]),
    }


def _finished(payload: Mapping[str, Any]) -> Row:
    execution, steps = mapping(payload.get("execution")), payload.get("steps")
    return {
        "status": text(payload.get("status")) or "incomplete",
        "turns": integer(payload.get("turns")),
        "cost_usd": real(payload.get("cost_usd")),
        "duration_seconds": real(payload.get("duration_seconds")),
        "reason": text(payload.get("reason")),
        "output": text(payload.get("output"), limits.INDEX_OUTPUT_CHARS) or None,
        "steps": steps if type(steps) is list else [],
        **{name: text(execution.get(name)) for name in _EXECUTION},
    }
