"""All that the index keeps of one run, as plain JSON: rows, by the name of their table."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from recorderd_format import limits, names
from recorderd_format.transcript_totals import TranscriptTotals
from recorderd_journal.folder import is_run_id
from recorderd_journal.hashes import observed_version
from recorderd_journal.hook_events import ENDED, GATEWAY_RUN, HOOKS, OPEN, PRICED_ELSEWHERE, TRANSCRIPT_USAGE
from recorderd_journal.index.coerce import integer, mapping, real, signature, text
from recorderd_journal.index.costs import cost_fields
from recorderd_journal.index.friction import FRICTION_EVENTS, Friction
from recorderd_journal.index.turns import LatestTurn
from recorderd_journal.reader import JournalReader
from recorderd_journal.spending import Spending

Row = dict[str, Any]
RunRows = dict[str, list[Row]]

_EXECUTION = ("requested_provider", "requested_model", "effective_provider", "effective_model", "execution_fingerprint")

_NAMING_A_MODEL = ("model_swap", "model_named")  # as in `fold`, which needs msgspec
_PROJECT = {"run_started": "project", "user_prompt": "cwd"}
_PRICING = ("usage", "cost_usd", "cost_source", "provider", "model", "effective_model")  # of a `model_response`
_FREE = {"cost_usd": 0, "cost_source": "estimated"}
_HASH_OF_NOTHING = "e3b0c44298fc"  # the version that 0.1.0 gave every run with no spec

# Of any other event only the type counts, but for the first few, which may hold a system prompt.
INDEXED_EVENTS = FRICTION_EVENTS | {"run_started", "run_finished", "playbook_switch", "user_prompt", *_NAMING_A_MODEL}
INDEXED_EVENTS |= {PRICED_ELSEWHERE}
OPENING_EVENTS = 8


def indexed_events(reader: JournalReader) -> Iterator[Mapping[str, Any]]:
    """Only those that count are parsed."""
    for event in reader:
        yield (
            reader.fields() if event.type in INDEXED_EVENTS or reader.lines <= OPENING_EVENTS else {"type": event.type}
        )


def rows_of_run(events: Iterable[Mapping[str, Any]]) -> RunRows | None:
    """None if the events are no run's. `unpriced` has a row if the cost is still to be estimated."""
    run: Row = {}
    rows: RunRows = {"runs": [run], "verifications": [], "guardrails": [], "playbooks": [], "prompts": []}
    rows["projects"] = []
    friction, turn, calls, previous_type = Friction(), LatestTurn(), _Calls(), ""
    last: Mapping[str, Any] = {}
    for place, event in enumerate(events):
        if not run:
            if not is_run_id(event.get("run_id")):
                return None
            run.update(_unfinished(event))
        kind = event.get("type")
        if type(kind) is str and kind in INDEXED_EVENTS:
            last, payload = event, mapping(event.get("payload"))
            if kind in FRICTION_EVENTS:
                friction.observe(event, payload, previous_type)
            turn.observe(kind, payload)
            calls.observe(kind, event, payload)
            _add_event(rows, kind, event, payload)
        elif kind == "context_append" and place < OPENING_EVENTS:
            calls.opening.append(mapping(event.get("payload")).get("message"))
        previous_type = text(kind)
    if not run:
        return None
    run.update(turn.outcome(run["status"]), **cost_fields(calls.spending(), calls.finished))
    run["harness_version_hash"] = run["harness_version_hash"] or calls.version()
    rows["unpriced"] = [{"to_price": json.dumps(run.pop("to_price"))}] if "to_price" in run else []
    rows["friction"] = friction.rows(last, run)
    return rows


def upgraded(rows: RunRows) -> RunRows:
    """The rows of a pruned run, as this version has them. 0.1.0 kept no tokens, and an unknown cost as 0."""
    run = rows["runs"][0]
    if "cost_source" not in run:
        run.update(cost_fields(Spending(), {"cost_usd": run["cost_usd"]}), harness_version_hash=_version(run))
    return {"prompts": [], "unpriced": [], "projects": [], **rows}


class _Calls:
    """What a run's model calls tell of its cost, and of its version where it has no spec."""

    def __init__(self) -> None:
        self._answers, self._totals = Spending(), TranscriptTotals()
        self._by_transcript: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._relayed: dict[int, tuple[Mapping[str, Any], str, str]] = {}  # by turn: answers that may yet be taken back
        self.finished: Mapping[str, Any] = {}
        self.opening: list[object] = []
        self._provider = self._model = self._version = ""
        self._from_hooks = False

    def observe(self, kind: str, event: Mapping[str, Any], payload: Mapping[str, Any]) -> None:
        if TRANSCRIPT_USAGE in payload:
            if payload.get("event") == names.SESSION_START:
                self._totals.starts()
            for model, used in self._totals.add(payload[TRANSCRIPT_USAGE]).items():
                self._by_transcript[model].update(used)
        if kind == "user_prompt":
            self._totals.model_is_called()
        elif kind == "model_response" and text(event.get("run_id")).startswith(GATEWAY_RUN):
            priced = {name: payload.get(name) for name in _PRICING}
            if earlier := self._relayed.get(turn := integer(payload.get("turn"))):
                self._answers.add(*earlier)
            self._relayed[turn] = priced, self._provider, self._model
        elif kind == PRICED_ELSEWHERE and type(payload.get("turns")) is list:
            self._relayed |= dict.fromkeys(self._relayed.keys() & map(integer, payload["turns"]), (_FREE, "", ""))
        elif kind == "model_response":
            self._answers.add(payload, self._provider, self._model)
        elif kind == "model_call":
            if not self._version and not payload.get("inline"):
                self._version = _version(event) or observed_version(self._model, payload, self.opening)
        elif kind == "run_started":
            self._provider, self._model = text(payload.get("provider")), text(payload.get("model"))
            self._from_hooks = payload.get("policy") == HOOKS
        elif kind in _NAMING_A_MODEL:
            self._provider, _, self._model = text(payload.get("to")).partition(":")
        elif kind == "run_finished":
            self.finished, self._version = payload, self._version or _version(event)

    def spending(self) -> Spending:
        """By the runtime's transcript only where the journal has no answer of a model."""
        while self._relayed:
            self._answers.add(*self._relayed.popitem()[1])
        if self._answers.sources or self._answers.unpriced or self._totals.has_unknown:
            return self._answers
        spending = Spending()
        for model, used in self._by_transcript.items():
            spending.add({"usage": dict(used)}, "anthropic", model, max(used["calls"], 1))
        return spending

    def version(self) -> str:
        return self._version or ("" if self._from_hooks else observed_version(self._model, {}, ()))


def _version(envelope: Mapping[str, Any]) -> str:
    return "" if (version := text(envelope.get("harness_version_hash"))) == _HASH_OF_NOTHING else version


def _add_event(rows: RunRows, kind: str, event: Mapping[str, Any], payload: Mapping[str, Any]) -> None:
    run = rows["runs"][0]
    # Earlier journals name no project, and their first prompt's folder stands in.
    if not rows["projects"] and (project := text(payload.get(_PROJECT.get(kind, "")), limits.PATH_CHARS)):
        rows["projects"] = [{"project": project}]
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
    elif kind == "user_prompt":
        rows["prompts"].append({"prompt": text(payload.get("prompt"), limits.INDEX_TASK_CHARS)})
        run["task"] = run["task"] or rows["prompts"][-1]["prompt"]  # a journal from hooks starts before it is known
        if run["status"] == ENDED:  # and now resumed
            run.update(status=OPEN, reason="", finished_at=None)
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
        "harness_version_hash": _version(envelope),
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
        "duration_seconds": real(payload.get("duration_seconds")),
        "reason": text(payload.get("reason")),
        "output": text(payload.get("output"), limits.INDEX_OUTPUT_CHARS) or None,
        "steps": steps if type(steps) is list else [],
        **{name: text(execution.get(name)) for name in _EXECUTION},
    }
