"""Holds the first request of a forked session against the one that its parent sent at that place."""

from pathlib import Path
from typing import Any

import msgspec

from recorderd_format import limits
from recorderd_format.errors import BadData
from recorderd_journal.differences import differences
from recorderd_journal.fold import Materialized, materialize
from recorderd_journal.folder import REDACTED, StrPath, run_path
from recorderd_journal.fork.sessions.rewriting import path_rewriter
from recorderd_journal.reader import JournalReader


def check_first_request(trace_dir: StrPath, run_id: str) -> dict[str, Any] | None:
    """The payload of a `fork_check`, for the call just written. None if the session is no fork, or has had its check.

    Both requests are read from their journals, so the result holds nothing that redaction removed.
    """
    path, lineage, seq, model = run_path(trace_dir, run_id), None, 0, ""
    for event in JournalReader(path):
        lineage = lineage or event.payload.get("lineage")
        if not isinstance(lineage, dict) or (event.type == "model_response" and event.payload.get("phase") == "act"):
            return None
        if event.type == "model_call":
            seq, model = event.seq, "{provider}:{model}".format_map({"provider": "", "model": "", **event.payload})
    if not lineage:
        return None
    checked = {"call": seq, "model": model}
    try:
        parent = run_path(trace_dir, str(lineage.get("parent_run_id")))
        old, old_model = _parents_call(parent, lineage.get("forked_at_seq"), lineage.get("parent_line_hash"))
    except BadData as why:
        return checked | {"unchecked": str(why)}
    new = materialize(path, seq)
    moved = lineage.get("rewritten")
    found = differences(old.state, new.state, path_rewriter(*map(Path, moved)) if moved else str)
    listed = [msgspec.to_builtins(one) for one in found if (one.part, one.where) != ("parameters", "model")]
    if model != old_model:  # which not every API has in the body
        listed.insert(0, {"part": "model", "where": "model", "old": old_model, "new": model})
    set_aside = ["the project's path"] if moved else []
    set_aside += ["redacted values"] if REDACTED in repr((old.state.as_request(), new.state.as_request())) else []
    shown = listed[: limits.FORK_DIFFERENCES]
    return checked | {"differences": shown, "more": len(listed) - len(shown), "set_aside": set_aside}


def _parents_call(parent: str, seq: object, line_hash: object) -> tuple[Materialized, str]:
    if not Path(parent).is_file():
        raise BadData("the parent's journal is gone")
    for event in (reader := JournalReader(parent)):
        if event.seq == seq and reader.head == line_hash:
            if event.type != "model_call":
                raise BadData("no gateway recorded the parent's")
            call = event.payload
            return materialize(parent, event.seq), f"{call.get('provider', '')}:{call.get('model', '')}"
    raise BadData("the parent's journal has changed")
