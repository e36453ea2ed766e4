"""A journal's settings, from its arguments, its harness and its trace folder, in that order."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from recorderd_format.errors import BadData, Prefixed
from recorderd_journal.folder import DEFAULT_TRACE_DIR, RULES, StrPath
from recorderd_journal.harness.spec import SPEC_FILE, Harness
from recorderd_journal.harness.spills import ToolResults
from recorderd_journal.rules import Redaction, Retention, read_rules, rules_from

_SUMMARY = frozenset(
    "run_started run_finished tool_call tool_update tool_retry tool_result tool_spilled delegation_started "
    "delegation_finished guardrail_triggered verification_result journal_gap".split()
)
_LEVELS = {"journal": None, "full": None, "summary": _SUMMARY, "tool_calls_only": _SUMMARY}


class _Logging(msgspec.Struct, forbid_unknown_fields=True):  # a misspelt `redact` would silently redact nothing
    level: str = "journal"
    trace_dir: str | None = None
    snapshot_files: bool = False
    redact: Any = None
    retention: Any = None


class _Context(msgspec.Struct):
    tool_results: ToolResults | None = None


class _MemorySettings(msgspec.Struct):
    enabled: bool = True
    entries: list[Any] | None = None


class _Spec(msgspec.Struct):
    """What the journal takes from a harness's settings."""

    logging: _Logging | None = None
    context: _Context | None = None
    memory: _MemorySettings | None = None


class JournalOptions:
    def __init__(
        self,
        harness: Harness,
        trace_dir: StrPath | None,
        level: str | None,
        snapshot_files: bool | None,
        redact: Redaction | None,
        retention: Retention | None,
    ) -> None:
        for name, given, kind in (("redact", redact, Redaction), ("retention", retention, Retention)):
            if not isinstance(given, kind | None):
                raise BadData(f"{name} takes a recorderd.{kind.__name__}")
        with Prefixed(f"{SPEC_FILE}: ", msgspec.ValidationError):
            spec = msgspec.convert(harness.settings, _Spec, strict=False)
        logging, memory = spec.logging or _Logging(), spec.memory or _MemorySettings()
        in_harness = Path(harness.folder or "", os.path.expanduser(logging.trace_dir or DEFAULT_TRACE_DIR))
        self.trace_dir = Path(trace_dir or os.environ.get("HIVE_JOURNAL") or in_harness).absolute()

        level = (level or logging.level).strip().lower()
        if level not in _LEVELS:
            raise BadData(f"the level is journal or summary, not {level!r}")
        self.kept = _LEVELS[level]
        self.snapshot_files = logging.snapshot_files if snapshot_files is None else snapshot_files

        harness_rules, folder_rules = rules_from(msgspec.structs.asdict(logging)), read_rules(self.trace_dir)
        self.redaction = Redaction.combined(redact, harness_rules[0], folder_rules[0])
        self.retention = retention or harness_rules[1] or folder_rules[1]

        self.tool_results = (spec.context and spec.context.tool_results) or ToolResults()
        self.memory_enabled = memory.enabled
        self.known = [str(entry.get("content")) for entry in memory.entries or () if isinstance(entry, Mapping)]


def configured_retention(trace_dir: Path) -> Retention:
    """What a run in this folder would apply."""
    around = Path(str(trace_dir).removesuffix(DEFAULT_TRACE_DIR))
    harness = Harness.load(around) if (around / SPEC_FILE).is_file() else Harness("")
    if retention := JournalOptions(harness, trace_dir, None, None, None, None).retention:
        return retention
    raise BadData(f"no limits are set for {trace_dir}; give --days, --max-runs or --max-bytes, or put them in {RULES}")
