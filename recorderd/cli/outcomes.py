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
        yield f"  {', '.join(facts)}"
        for call in shown:
            reached = sentences.outside_words(call["outside"])
            yield f"  line {call['seq']}: {call['tool']}: {some(reached, len(reached))}"
        if outside > len(shown):
            yield f"  and {outside - len(shown):,} more, which `recorderd show` lists"
    for line in missing:
        yield f"missing: {line}"
