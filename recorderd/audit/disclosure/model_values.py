"""The values behind the gateway's fingerprints, from the journals of a boundary record's sessions."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from recorderd.audit.disclosure.journal_binding import fingerprints_of
from recorderd_format import names
from recorderd_format.canonical import canonical
from recorderd_journal.fold import ContextState
from recorderd_journal.folder import REDACTED
from recorderd_journal.hook_events import run_id_for
from recorderd_journal.layout import find_run, trace_dir_of
from recorderd_journal.providers.results import newest_messages, tool_inputs, tool_results
from recorderd_journal.reader import JournalReader, run_id_of

_SLACK_SECONDS = 3600  # a report may have waited in a spool, and is dated when it was recorded
_VOUCHED = ("model_response", "model_error", "journal_gap", "run_finished")  # a gateway's head is at one of these
_EVENTS = (names.MODEL_CALL, names.TOOL_ISSUED, names.TOOL_RETURNED, names.JOURNAL_HEAD)


class ModelValues:
    """`journal` is a trace folder, or one journal's file. Each journal is read once, when a line first needs it."""

    def __init__(self, journal: Path) -> None:
        self._journal = journal
        self._read: set[tuple[Path, bytes]] = set()
        self._by_fingerprint: dict[str, Any] = {}
        self._redacted: dict[tuple[str, str], Any] = {}  # the values that a rule changed, by field and call's id

    def find(self, line: Mapping[str, Any], field: str, key: bytes) -> tuple[str, Any]:
        """As `JournalValues.find`."""
        if line["event"] not in _EVENTS or not (expected := line["fp"].get(field)):
            return "missing", None
        for path in self._journals(line) if expected not in self._by_fingerprint else ():
            if (path, key) not in self._read and expected not in self._by_fingerprint:
                self._read.add((path, key))
                for value in self._values(path):
                    self._by_fingerprint |= dict.fromkeys(fingerprints_of(key, value), value)
        if expected in self._by_fingerprint:
            return "checked", self._by_fingerprint[expected]
        call = field, line["tool"]["use_id"] or line["labels"].get(names.USE_ID)
        return ("redacted", self._redacted[call]) if call in self._redacted else ("missing", None)

    def _journals(self, line: Mapping[str, Any]) -> list[Path]:
        """A caller that names no session may be in any journal that was written then or later."""
        if self._journal.is_file():
            return [self._journal]
        folder = trace_dir_of(self._journal)
        session = line["labels"].get(names.SESSION)
        if run_id := run_id_for(session) if session else line["labels"].get(names.JOURNAL_RUN):
            return [found] if (found := find_run(run_id, folder)) else []
        times = {path: path.stat().st_mtime - line["at_ms"] / 1000 for path in Path(folder).glob("*.jsonl")}
        return sorted((path for path in times if times[path] > -_SLACK_SECONDS), key=lambda path: abs(times[path]))

    def _values(self, path: Path) -> Iterator[Any]:
        state, reader, run_id = ContextState(), JournalReader(path), run_id_of(path)
        yield ""  # the answer of a call that failed
        for entry in reader:
            payload = entry.payload
            if entry.type in _VOUCHED:
                yield {"run_id": run_id, "lines": reader.lines, "head": reader.head}
            state.apply(entry.type, payload)
            if entry.type == "model_call":
                messages = state.at(entry.type, payload).messages
                yield (newest := newest_messages(messages))
                # A wrapped client keeps an answer's tool calls only as the next request repeats them.
                yield from (given for _, given in tool_inputs(messages[-len(newest) - 1 :]))
                for result in tool_results(newest):
                    yield self._noted("response", result.id, result.content)
            elif entry.type == "model_response":
                yield payload.get("text")
                for call in calls if isinstance(calls := payload.get("issued"), list) else ():
                    if isinstance(call, dict):
                        yield self._noted("input", call.get("id"), call.get("input"))

    def _noted(self, field: str, use_id: object, value: Any) -> Any:
        if use_id and REDACTED.encode() in canonical(value):
            self._redacted[field, str(use_id)] = value
        return value
