"""What passed the gateway, and the tokens that were used, in sentences. They hold an agent's text unescaped."""

from collections.abc import Iterator, Mapping
from typing import Any

from recorderd.audit.verify.relayed import Calls, Relayed
from recorderd.audit.verify.timeline import Step
from recorderd.audit.verify.usage import Usage
from recorderd_format import names
from recorderd_format.text import counted, some

_DIRECT = {
    "seen": "The provider {} was also reached directly: the gateway saw nothing of that.",
    "unrecorded": "The provider {} could also be reached directly: the policy leaves connections to it unrecorded.",
    "unobserved": "The provider {} may also have been reached directly: not every connection was observed.",
    "not seen": "Connections were observed, and none went directly to the provider {}.",
}


def conclusion(gateway: Mapping[str, Any]) -> str:
    """Of `Relayed.as_json`. It says "all" only if no call that ran can be missing."""
    calls = gateway["tool_calls"]
    issued, reported = calls["issued"], calls["reported"]
    if gateway["complete"] and reported:
        which = "passed the gateway" + " and returned a result" * bool(calls["without_result"])
        said = f"All {reported:,} calls that {which} were" if reported > 1 else f"The one call that {which} was"
        rejected = f", apart from {calls['rejected']:,} that the runtime rejected" * bool(calls["rejected"])
        return f"{said} reported{rejected}."
    said = f"Hooks reported {reported:,} of {counted(issued, 'call')} that passed the gateway"
    said = said if issued else "No tool call passed the gateway"
    if gateway["gaps"]:
        return f"{said}, but it has {counted(gateway['gaps'], 'gap')}, so more may have passed."
    return f"{said}." if gateway["ended"] else f"{said} so far."


def passed(relayed: Relayed) -> Iterator[str]:
    yield conclusion(relayed.as_json())
    yield f"{counted(relayed.model_calls, 'model call')} passed it."
    for calls, what in (
        (relayed.rejected, "rejected, by the runtime's own word"),
        (relayed.unclear, "not reported, and cancelled or failed in words that leave open whether it ran"),
        (relayed.without_result, "not reported, with no result that went back to the model"),
        (relayed.without_hook, "of a tool for which the runtime has no hook"),
        (relayed.of_programs, "of a program that is not known to have hooks"),
    ):
        if calls.count:
            yield f"{counted(calls.count, 'call')} {what}: {_tools(calls)}."
    if relayed.not_compared:
        yield f"The input of {counted(relayed.not_compared, 'reported call')} could not be compared with the model's."
    for peer, how in relayed.direct.items():
        yield _DIRECT[how].format(peer)


def findings(relayed: Relayed) -> Iterator[str]:
    for calls in (relayed.unreported, relayed.other_input):
        yield from map(finding, calls.first)
        if more := calls.count - len(calls.first):
            yield f"and {more:,} more"


def finding(call: Mapping[str, Any]) -> str:
    """Of a call as `--json` has it."""
    which = f"{call['t'][11:-1]} UTC  {call['tool']} {call['use_id']} (line {call['seq']} of the boundary record)"
    if hook := call.get("reported"):
        return f"{which} was reported with another input, at line {hook['seq']} of {hook['session']}"
    return f"{which} ran, and no hook reported it"


def not_checked(relayed: Relayed) -> Iterator[str]:
    if unhooked := relayed.without_hook.count + relayed.of_programs.count + relayed.without_result.count:
        yield f"What was done in {counted(unhooked, 'call')} that the model issued, and for which no hook was due."
    if relayed.unclear.count:
        yield f"Whether {counted(relayed.unclear.count, 'unreported call')} ran before being cancelled or failing."
    if set(relayed.direct.values()) != {"not seen"}:
        yield "Whether model calls went around the gateway."


def title(step: Step) -> str | None:
    """Of a line of the gateway's."""
    labels = step.labels or {}
    if step.event == names.MODEL_CALL:
        failed = f", which failed ({labels[names.FAILED]})" if names.FAILED in labels else ""
        return f"Model call to {labels.get(names.MODEL)}{failed}"
    if step.event == names.TOOL_ISSUED:
        return f"The model issued {step.tool} {step.use_id}"
    if step.event == names.TOOL_RETURNED:
        what = "rejection" if labels.get(names.RESULT) == "rejected" else "result"
        return f"The {what} of {labels.get(names.USE_ID)} went back"
    return None


def _tools(calls: Calls) -> str:
    tools = [*dict.fromkeys(str(call["tool"]) for call in calls.first)]
    return some(tools, len(tools))


def tokens(usage: Usage) -> Iterator[str]:
    for model, counts in usage.models.items():
        cache = f"{counts['cache_read_tokens']:,} read from the cache, {counts['cache_write_tokens']:,} written to it"
        used = f"{counts['input_tokens']:,} tokens in, {counts['output_tokens']:,} out, {cache}"
        calls = "at least " * usage.at_least + counted(counts["calls"], "model call")
        yield f"{model}: {calls}, {used} (by the {usage.source})"
    if usage.uncounted:
        yield "Some tokens are unknown" if usage.models else "Tokens: unknown"
