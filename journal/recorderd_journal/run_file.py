"""The open journal of a run that the Python API writes: its lock, its redaction and its lines."""

import json
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from recorderd_durable.linefile import LineFile
from recorderd_format.errors import BadData
from recorderd_journal.appender import Appender, Draft
from recorderd_journal.execution import Execution
from recorderd_journal.failsafe import never_raises
from recorderd_journal.redaction.redactor import Redactor
from recorderd_journal.rules import Redaction
from recorderd_journal.values import encode


class RunFile:
    """`on_loss` is called when lines could not be written, and `on_event` with each that was."""

    def __init__(
        self,
        names: dict[str, str],
        redaction: Redaction,
        execution: Execution,
        on_loss: Callable[[], None],
        on_event: Callable[[dict[str, Any]], object] | None,
    ) -> None:
        self.names, self._execution, self._on_loss, self._on_event = names, execution, on_loss, on_event
        self.lock = threading.RLock()
        self.closed = False
        self.context_head = -1  # the seq of the latest `context_*` event
        self._redactor = Redactor(redaction)

    def create(self, path: Path, kept: frozenset[str] | None, started: dict[str, Any]) -> None:
        """`started` is the payload of `run_started`, already redacted."""
        self._file = LineFile(path, fresh=True)
        self._appender = Appender(self._file, self.names, self._redactor, encode, kept)
        try:
            self.write([("run_started", {}, started)], sync=True)
        except OSError as error:
            self.close()
            if isinstance(error, FileExistsError):
                raise BadData(f"{path} exists already; give this run another id") from None
            raise

    def close(self) -> None:
        self.closed = True
        self._file.close()

    def set_version(self, version: str) -> None:
        self.names["harness_version_hash"] = version
        self._appender.set_names(self.names)

    def upcoming_seq(self) -> int:
        return self._appender.upcoming_seq()

    def vouched(self) -> dict[str, Any]:
        return self._appender.vouched()

    def emit(self, kind: str, content: dict[str, Any], metadata: dict[str, Any]) -> None:
        with self.lock:
            self._execution.observe(kind, content | metadata)
            self.write([(kind, content, metadata)])

    def write(self, drafts: list[Draft], *, sync: bool = False) -> None:
        if self.closed:
            raise BadData(f"{self.names['run_id']} has finished")
        first = self._appender.upcoming_seq()
        try:
            lines = self._appender.append(self._appender.redact(drafts), sync=sync)
        except BaseException:
            self._on_loss()
            raise
        for seq, (kind, _, _) in enumerate(drafts, first):
            if kind.startswith("context_"):
                self.context_head = seq
        if self._on_event:
            for line in lines:
                never_raises(self._on_event)(json.loads(line))

    def redact(self, payload: dict[str, Any]) -> dict[str, Any]:
        with self.lock:
            return self._redactor.sweep(self._redactor.apply(payload))

    def redact_text(self, text: str) -> str:
        """As it would be in a `tool_result`."""
        redacted: str = self.redact({"content": text})["content"]
        return redacted
