"""Tells a person about records that have just been closed."""

from collections.abc import Iterator
from typing import Any

from recorderd_format import names
from recorderd_format.text import counted

_SHOWN = 20
_RESERVED = {names.PARTIAL_PATH: "(recorded only in part)", names.MALFORMED_NAME: "(a malformed name)"}


def outcome_lines(records: list[dict[str, Any]], missing: list[str]) -> Iterator[str]:
    for record in records:
        yield f"record {record['file']}"
        if failure := record["first_failure"]:
            yield f"  FAILS at {failure['gate']}: {failure['why']}"
            continue
        summary = record["summary"]
        outside = summary["outside_admission"]
        judged = f"{len(outside):,} outside the admission" if summary["admission"] else "no admission"
        yield f"  {counted(summary['tool_calls_asked'], 'call')}, {judged}"
        for call in outside[:_SHOWN]:
            yield f"  line {call['seq']}: {call['tool']}: {_what(call['outside'])}"
        if len(outside) > _SHOWN:
            yield f"  and {len(outside) - _SHOWN:,} more, which `recorderd verify` lists"
    for line in missing:
        yield f"missing: {line}"


def _what(outside: dict[str, Any]) -> str:
    reached = [_RESERVED.get(name, name) for kind in ("paths", "hosts", "datasets") for name in outside.get(kind, ())]
    return ", ".join(["the tool itself"] * outside["tool"] + reached)
