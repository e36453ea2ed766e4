"""Lessons that a run proposes for its harness. They wait in a queue for a person, and change nothing by themselves."""

import json
import threading
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from recorderd_durable import files
from recorderd_format import limits
from recorderd_format.errors import BadData
from recorderd_journal.appender import timestamp
from recorderd_journal.folder import StrPath
from recorderd_journal.harness.sidecar_files import Emit
from recorderd_journal.hashes import content_key

QUEUE = "proposals"  # a file for each, so that two runs with one lesson queue it once, and pruning leaves it


def _normalized(content: str) -> str:
    return " ".join(content.casefold().split())


class Lessons:
    """`known` is what the harness has learnt already. `closed` is the outcome of every proposal, if none may queue."""

    def __init__(
        self,
        trace_dir: Path,
        names: dict[str, str],
        emit: Emit,
        redact: Callable[[dict[str, Any]], dict[str, Any]],
        known: Iterable[str] = (),
        closed: str = "",
    ) -> None:
        self._queue, self._names, self._emit, self._redact = trace_dir / QUEUE, names, emit, redact
        self._known, self._closed = set(map(_normalized, known)), closed
        self._queued = 0
        self._lock = threading.Lock()

    def propose(self, title: str, content: str, kind: str = "lesson", evidence: str = "") -> str:
        """Returns the outcome."""
        lesson = self._redact({"kind": kind, "title": title, "content": content, "evidence": evidence})
        key = content_key([self._names["harness_id"] or self._names["harness_name"], _normalized(lesson["content"])])
        lesson = {"id": f"lesson-{key[:12]}", **lesson}
        proposal_id = f"prop_{key[:16]}"
        with self._lock:
            outcome = self._closed or self._enqueue(lesson, proposal_id)
        waits = outcome in ("queued", "already_pending")
        self._emit("memory_proposed", {}, {**lesson, "outcome": outcome, "proposal_id": proposal_id if waits else ""})
        return outcome

    def _enqueue(self, lesson: dict[str, str], proposal_id: str) -> str:
        path = self._queue / f"{proposal_id}.json"
        too_long = sum(map(len, lesson.values())) > limits.JOURNAL_LESSON_CHARS
        if too_long or not (lesson["title"].strip() and lesson["content"].strip()):
            return "refused"
        if _normalized(lesson["content"]) in self._known:
            return "already_known"
        try:
            if self._queued >= limits.JOURNAL_LESSONS and not path.exists():
                return "cap_reached"
            files.make_dir(self._queue)
            proposal = {"proposal_id": proposal_id, **lesson, **self._names, "created_at": timestamp()}
            if not files.create(path, json.dumps(proposal).encode()):
                return "already_pending"
        except OSError:
            return "queue_unavailable"
        self._queued += 1
        return "queued"


def pending(trace_dir: StrPath) -> list[dict[str, Any]]:
    """The queue, oldest first. Deleting a proposal's file takes it off."""
    proposals = []
    for path in Path(trace_dir, QUEUE).glob("prop_*.json"):
        try:
            proposals.append(dict(json.loads(path.read_bytes())))
        except (ValueError, TypeError):
            raise BadData(f"{path} is no proposal; delete it") from None
    return sorted(proposals, key=lambda proposal: str(proposal.get("created_at")))
