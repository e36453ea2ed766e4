"""A journal's settings, from its arguments, its harness and its trace folder, in that order."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from recorderd_format.errors import BadData
from recorderd_journal.folder import DEFAULT_TRACE_DIR, RULES
from recorderd_journal.rules import Redaction, Retention, read_rules, rules_from
from recorderd_journal.snapshot import SPEC_FILE, Harness

_SUMMARY = frozenset(
    "run_started run_finished tool_call tool_update tool_retry tool_result tool_spilled delegation_started "
    "delegation_finished guardrail_triggered verification_result journal_gap".split()
)
_LEVELS = {"journal": None, "full": None, "summary": _SUMMARY, "tool_calls_only": _SUMMARY}


def section(settings: Mapping[str, Any], name: str) -> Mapping[str, Any]:
    found = settings.get(name) or {}
    if not isinstance(found, Mapping):
        raise BadData(f"`{name}` in harness.yaml must be a mapping")
    return found


class Options:
    def __init__(
        self,
        harness: Harness,
        trace_dir: str | os.PathLike[str] | None,
        level: str | None,
        snapshot_files: bool | None,
        redact: Redaction | None,
        retention: Retention | None,
    ) -> None:
        logging = section(harness.settings, "logging")
        in_harness = Path(harness.folder or "", os.path.expanduser(logging.get("trace_dir") or DEFAULT_TRACE_DIR))
        self.trace_dir = Path(trace_dir or os.environ.get("HIVE_JOURNAL") or in_harness).absolute()

        level = level or str(logging.get("level", "journal"))
        if level not in _LEVELS:
            raise BadData(f"the level is journal or summary, not {level!r}")
        self.kept = _LEVELS[level]
        self.snapshot_files = bool(logging.get("snapshot_files")) if snapshot_files is None else snapshot_files

        harness_rules, folder_rules = rules_from(logging), read_rules(self.trace_dir)
        self.redaction = Redaction.combined(redact, harness_rules[0], folder_rules[0])
        self.retention = retention or harness_rules[1] or folder_rules[1]

        self.tool_results = section(section(harness.settings, "context"), "tool_results")
        memory = section(harness.settings, "memory")
        self.memory_enabled = memory.get("enabled", True)
        self.known = [str(entry.get("content")) for entry in memory.get("entries") or () if isinstance(entry, Mapping)]


def standing_retention(trace_dir: Path) -> Retention:
    """What a run in this folder would apply."""
    around = Path(str(trace_dir).removesuffix(DEFAULT_TRACE_DIR))
    harness = Harness.load(around) if (around / SPEC_FILE).is_file() else Harness("")
    if retention := Options(harness, trace_dir, None, None, None, None).retention:
        return retention
    raise BadData(f"no limits are set for {trace_dir}; give --days, --max-runs or --max-bytes, or put them in {RULES}")
