"""Where a resumed run parted from its parent: first in what it was given, then in what it did."""

import json
from collections.abc import Iterator
from itertools import chain
from typing import Any

from recorderd_journal.fold import NAMING_A_MODEL
from recorderd_journal.folder import StrPath
from recorderd_journal.hook_events import FORK_CHECK
from recorderd_journal.reader import JournalReader

Step = dict[str, Any]

# What counts as behaviour. Call ids, times and costs differ between any two runs.
_BEHAVIOUR = {
    "model_response": ("text", "tool_calls"),
    "tool_call": ("name", "input"),
    "tool_result": ("name", "is_error", "content"),
    "guardrail_triggered": ("guardrail", "kind"),
    "verification_result": ("verifier", "passed"),
    "run_finished": ("status", "output"),
}
_DEEDS = {"tool_call": ("name", "input"), "turn_finished": ("output",)}
_REQUEST = ("system", "tools", "messages")
_SHOWN_CHARS = 200


def divergence(parent: StrPath, forked_at_seq: int, arm: StrPath) -> dict[str, Any] | None:
    """`changed` names what differed in the first request. `parent` and `fork` are the first steps that differ, if any.

    None if either journal lacks the call.
    """
    old, new = _steps(parent, forked_at_seq), _steps(arm, 0)
    old_request, new_request = next(old, None), next(new, None)
    if not old_request or not new_request:
        return None
    changed = [part for part in old_request if old_request[part] != new_request[part]]
    return {"changed": changed, **_parting(old, new)}


def session_divergence(parent: StrPath, arm: StrPath) -> dict[str, Any] | None:
    """The same for a forked session, or None if `arm` is none. `first_request` is the gateway's check."""
    started = next((event.payload for event in JournalReader(arm)), {})
    lineage = started.get("lineage")
    if not isinstance(lineage, dict) or type(after_seq := lineage.get("after_seq")) is not int:
        return None
    checks = [event.payload for event in JournalReader(arm) if event.type == FORK_CHECK]
    unchecked = {"model": started.get("model"), "unchecked": "no gateway recorded the fork's"}
    check: dict[str, Any] = checks[-1] if checks else unchecked
    changed = list(dict.fromkeys(difference["part"] for difference in check.get("differences", ())))
    return {"changed": changed, "first_request": check, **_parting(_deeds(parent, after_seq), _deeds(arm, 0))}


def _deeds(path: StrPath, after_seq: int) -> Iterator[Step]:
    """As hooks saw them. A tool's result is none, since a runtime puts times and process ids into it."""
    for event in JournalReader(path):
        if event.seq > after_seq and (fields := _DEEDS.get(event.type)):
            payload = event.payload
            yield {"seq": event.seq, "type": event.type, "did": {name: payload.get(name) for name in fields}}


def _parting(old: Iterator[Step], new: Iterator[Step]) -> dict[str, Any]:
    for old_step, new_step in zip(chain(old, [None]), chain(new, [None]), strict=False):
        if not old_step or not new_step or (old_step["type"], old_step["did"]) != (new_step["type"], new_step["did"]):
            break
    return {"parent": _summarized(old_step), "fork": _summarized(new_step)}


def _steps(path: StrPath, start: int) -> Iterator[Step]:
    """The request of the first model call from `start` on, then each thing that the run did."""
    model, begun = None, False
    for event in JournalReader(path):
        if begun:
            if fields := _BEHAVIOUR.get(event.type):
                payload = event.payload
                yield {"seq": event.seq, "type": event.type, "did": {name: payload.get(name) for name in fields}}
        elif event.type == "run_started":
            model = "{provider}:{model}".format_map({"provider": "", "model": "", **event.payload})
        elif event.type in NAMING_A_MODEL:
            model = event.payload.get("to")
        elif event.type == "model_call" and event.seq >= start and not (payload := event.payload).get("inline"):
            begun = True
            yield {"model": model, **{part: payload.get(f"{part}_hash") for part in _REQUEST}}


def _summarized(step: Step | None) -> Step | None:
    if step is None:
        return None
    did = {name: value for name, value in step["did"].items() if value not in ("", [])}
    return {"seq": step["seq"], "type": step["type"], "summary": json.dumps(did, ensure_ascii=False)[:_SHOWN_CHARS]}
