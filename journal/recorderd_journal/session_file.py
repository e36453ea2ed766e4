"""A session's journal, as a writer of model calls sees it. Hooks add to it too, so it is locked only to append."""

import os
import threading
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from recorderd_durable.linefile import LineReader
from recorderd_format import limits
from recorderd_format.errors import BadData
from recorderd_journal import folder
from recorderd_journal.appender import GAP, Appender, Draft, redact
from recorderd_journal.execution import Execution
from recorderd_journal.fold import FOLDED
from recorderd_journal.reader import loads
from recorderd_journal.redaction.redactor import Redactor
from recorderd_journal.redaction.seen_secrets import SeenSecrets
from recorderd_journal.rules import Redaction, read_rules
from recorderd_journal.shared_file import keep_secrets, locked, stored_secrets
from recorderd_journal.values import encode

_ENVELOPE_BYTES = 2048
_UNWRITTEN = ""


def _type_of(line: bytes) -> str:
    """Without parsing the payload. Our writers all spell the envelope alike."""
    return line[:_ENVELOPE_BYTES].partition(b',"type":"')[2].partition(b'"')[0].decode(errors="replace")


class SessionFile:
    """A `CallWriter`'s events wait here until `flush`. `started` opens the file, if no hook has."""

    def __init__(self, trace_dir: folder.StrPath, run_id: str, name: str, started: Draft) -> None:
        self.names = {"run_id": run_id, "harness_name": name, "harness_id": "", "harness_version_hash": ""}
        self.lock = threading.RLock()
        self.context_head = -1
        self.execution = Execution("", "", None)
        self._trace_dir, self._started = trace_dir, started
        self._path, self._store = folder.run_path(trace_dir, run_id), folder.run_store(trace_dir, run_id)
        self._waiting: list[Draft] = []
        self._known = (0, b"")  # where the last line that this writer has seen starts, and its envelope

    def set_version(self, version: str) -> None:
        """A session has none, since its hooks could not know it."""

    def upcoming_seq(self) -> int:
        return 0  # `flush` alone knows it, and sets each call's `context_head`

    def emit(self, kind: str, content: dict[str, Any], metadata: dict[str, Any]) -> None:
        self.execution.observe(kind, content | metadata)
        self._waiting.append((kind, content, metadata))

    def write(self, drafts: list[Draft], *, sync: bool = False) -> None:
        self._waiting += drafts

    def foresee(self, contents: list[dict[str, Any]]) -> None:
        """What hooks are about to write. The secrets that rules find there go from the waiting events too."""
        self._waiting += [(_UNWRITTEN, content, {}) for content in contents]

    def is_as_left(self) -> bool:
        """False if it was pruned, or another writer has changed its conversation since this one last wrote."""
        try:
            with LineReader(self._path) as file:
                return self._is_as_left(file)
        except FileNotFoundError:
            return not self._known[1]

    def _is_as_left(self, file: LineReader) -> bool:
        start, envelope = self._known
        lines = file.forwards(start)
        if envelope and not next(lines, b"").startswith(envelope):
            return False
        return not any(_type_of(line) in FOLDED for line in lines)

    def read_back(self) -> Iterator[tuple[str, dict[str, Any]]]:
        """The events that make up its conversations, last first. Only a call's payload is read."""
        self._known, self._waiting = (0, b""), []
        with suppress(FileNotFoundError), LineReader(self._path) as file:
            end = file.size - len(file.torn_tail())
            for line in file.backwards():
                if not self._known[1]:
                    self._known = (end - len(line) - 1, line[:_ENVELOPE_BYTES])
                if (kind := _type_of(line)) in FOLDED:
                    try:
                        yield kind, dict(loads(line)["payload"]) if kind == "model_call" else {}
                    except (ValueError, LookupError, TypeError, RecursionError):
                        yield GAP, {}

    def flush(self, *, sync: bool = False) -> None:
        """Redacts before it takes the lock, since a hook waits only briefly for its turn."""
        drafts, self._waiting = self._waiting, []
        heads = [metadata.pop("context_head", None) is not None for _, _, metadata in drafts]
        folder.make_trace_dir(self._trace_dir)
        rules = read_rules(self._trace_dir)[0] or Redaction()
        redactor = Redactor(rules, SeenSecrets(secrets := stored_secrets(self._store)))
        events = redact(redactor, drafts, encode)
        with locked(self._path, limits.GATEWAY_JOURNAL_LOCK_SECONDS) as file:
            if (now := stored_secrets(self._store)) != secrets:  # a hook has met another meanwhile
                redactor = Redactor(rules, SeenSecrets(now))
                events = redact(redactor, drafts, encode)
            events = [event for event in events if event[0] != _UNWRITTEN]
            is_as_left = self._is_as_left(file)
            if not is_as_left and any(kind in FOLDED for kind, _ in events):
                raise BadData("another writer changed the conversation meanwhile")
            appender = Appender(file, self.names, redactor, encode)
            torn = appender.resume()
            opening = [] if appender.lines else [self._started]
            first = appender.redact([*opening, *([(GAP, {}, {"torn_bytes": torn})] if torn else [])])
            for place, ((kind, payload), has_head) in enumerate(zip(events, heads, strict=False)):
                if kind.startswith("context_"):
                    self.context_head = appender.seq + len(first) + place
                elif has_head:
                    events[place] = kind, b'{"context_head":%d,%b' % (self.context_head, payload[1:])
            keep_secrets(redactor.seen, self._store)
            last = appender.append([*first, *events], sync=sync)[-1]
            if is_as_left:
                self._known = (file.size - len(last) - 1, last[:_ENVELOPE_BYTES])

    def head(self) -> dict[str, Any] | None:
        """Syncs, and gives the fields of a `JournalHead`. None if a hook's `SessionEnd` is last, which has its own."""
        if not os.path.exists(self._path):
            return None
        with locked(self._path, limits.GATEWAY_JOURNAL_LOCK_SECONDS) as file:
            appender = Appender(file, self.names, Redactor(Redaction()), encode)
            appender.resume()
            file.sync()
            last = next(file.backwards(), b"")
        by_hook = _type_of(last) == "run_finished" and last[:_ENVELOPE_BYTES] != self._known[1]
        return None if by_hook else appender.vouched()
