"""hiveloom: `run_harness(folder, task, on_event=RecordingStream())`, or the lines of `hiveloom run --stream`."""

import json
import threading
from dataclasses import dataclass, field
from hashlib import sha256
from typing import Any, Protocol, Unpack

from recorderd.api.session import NOTHING, Session, SessionOptions, ToolCall
from recorderd_format import names
from recorderd_journal.failsafe import never_raises


class TraceEvent(Protocol):
    def model_dump_json(self) -> str: ...


@dataclass
class _RecordedRun:
    session: Session
    lines: int = 0
    calls: dict[str, ToolCall] = field(default_factory=dict)


class RecordingStream:
    """Each run gets a record under its run id, which vouches for the journal that hiveloom wrote."""

    def __init__(self, **options: Unpack[SessionOptions]) -> None:
        self._options: SessionOptions = {**options, "journal": ""}
        self._runs: dict[str, _RecordedRun] = {}
        self._counting = threading.Lock()  # parallel tools report from their own threads

    @never_raises
    def __call__(self, event: TraceEvent | str | bytes) -> None:
        text = event if isinstance(event, str | bytes) else event.model_dump_json()
        line = (text.encode() if isinstance(text, str) else text).rstrip(b"\r\n")
        fields = json.loads(line)
        run_id, kind, payload = fields.get("run_id"), fields.get("type"), fields.get("payload")
        if kind == "run_started":
            self._start(run_id, payload)
        if not (run := self._runs.get(run_id)):
            return
        with self._counting:
            run.lines += 1
        if kind == "tool_call":
            run.calls[payload["id"]] = run.session.tool(payload["name"], payload["input"], id=payload["id"])
            run.calls[payload["id"]].start()
        elif kind == "tool_result":
            call = run.calls.pop(payload["id"], None) or run.session.tool(payload["name"], NOTHING, id=payload["id"])
            call.result, call.error = payload["content"], payload["content"] if payload.get("is_error") else None
            call.end()
        elif kind == "run_finished":
            del self._runs[run_id]
            head = {"run_id": run_id, "lines": run.lines, "head": sha256(line).hexdigest()}
            run.session.event(names.JOURNAL_HEAD, head)
            run.session.stop(payload.get("output", NOTHING))
            run.session.event(names.JOURNAL_HEAD, head)
            run.session.close(status=payload["status"])

    def _start(self, run_id: str, payload: dict[str, Any]) -> None:
        options: SessionOptions = {"model": payload.get("model", ""), **self._options}
        self._runs[run_id] = _RecordedRun(session := Session(run_id, **options))
        session.open()
        if payload.get("input"):
            session.prompt(payload["input"])
