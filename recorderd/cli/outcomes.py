"""Tells a person about records that have just been closed."""

from collections.abc import Iterator
from typing import Any

from recorderd_format.text import counted, some

_SHOWN = 20


def outcome_lines(records: list[dict[str, Any]], missing: list[str]) -> Iterator[str]:
    from recorderd.audit.render import sentences

    for record in records:
        yield f"{'boundary ' * record.get('boundary', False)}record {record['file']}"
        if failure := record["first_failure"]:
            yield f"  FAILS at {failure['gate']}: {failure['why']}"
            continue
        summary = record["summary"]
        outside, shown = summary["tool_calls_outside"], summary["outside_admission"][:_SHOWN]
        least = sentences.at_least(summary["lost_events"])
        asked = summary["tool_calls_asked"]
        facts = [
            f"{counted(asked, 'line')} of observations" if record.get("boundary") else least + counted(asked, "call"),
            f"{least}{outside:,} outside the admission" if summary["admission"] else "no admission",
            *(f"{counted(n, 'event')} {how}" for how in ("lost", "partial") if (n := summary[f"{how}_events"])),
        ]
        if asked or "gateway" not in record:
            yield f"  {', '.join(facts)}"
        for call in shown:
            reached = sentences.outside_words(call["outside"])
            yield f"  line {call['seq']}: {call['tool']}: {some(reached, len(reached))}"
        if outside > len(shown):
            yield f"  and {outside - len(shown):,} more, which `recorderd show` lists"
        if gateway := record.get("gateway"):
            yield from (f"  {line}" for line in _gateway_lines(gateway))
    for line in missing:
        yield f"missing: {line}"


def lacks_hooks(records: list[dict[str, Any]]) -> bool:
    """A runtime's calls ran, and not one was reported."""
    sound = [record for record in records if not record["first_failure"]]
    reported = any(record["summary"]["tool_calls_asked"] for record in sound if not record.get("boundary"))
    return not reported and any(record["gateway"]["unreported"] for record in sound if record.get("gateway"))


def _gateway_lines(gateway: dict[str, Any]) -> Iterator[str]:
    from recorderd.audit.render import gateway_sentences

    yield f"{counted(gateway['model_calls'], 'model call')}. {gateway_sentences.conclusion(gateway)}"
    for which in ("unreported", "other_input"):
        yield from map(gateway_sentences.finding, gateway[which][:_SHOWN])
        if (more := gateway["tool_calls"][which] - _SHOWN) > 0:
            yield f"and {more:,} more, which `recorderd verify` lists"
