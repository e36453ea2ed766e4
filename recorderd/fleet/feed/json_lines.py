"""The feed as JSON: one object for each line."""

import fcntl
import json
import os
import select
import stat
import termios
from collections.abc import Callable, Iterable
from typing import Any

from recorderd.audit.verify import observed
from recorderd.audit.verify.summary import Summary
from recorderd.audit.verify.timeline import Step
from recorderd.datadir.record_names import boundary_id, is_boundary
from recorderd.fleet.feed.tail import FeedLine
from recorderd_durable.files import write_all
from recorderd_format import names
from recorderd_format.lines import format_time
from recorderd_format.signing import key_id


class JsonSink:
    def __init__(self, descriptor: int, *, confirm: bool) -> None:
        """With `confirm`, what was written counts as delivered only once it is on disk, or has left the pipe."""
        self._descriptor, self._confirm = descriptor, confirm
        self._waiting: list[str] = []

    def start(self, record: Summary) -> "_RecordEvents":
        return _RecordEvents(record, self._waiting.append)

    def deliver(self) -> None:
        write_all(self._descriptor, "".join(self._waiting).encode())
        self._waiting.clear()
        mode = os.fstat(self._descriptor).st_mode if self._confirm else 0
        if stat.S_ISREG(mode):
            os.fdatasync(self._descriptor)
        elif stat.S_ISFIFO(mode):
            self._wait_until_read()

    def _wait_until_read(self) -> None:
        (reader_gone := select.poll()).register(self._descriptor, select.POLLERR)
        gone, wait_ms = False, 1
        while any(fcntl.ioctl(self._descriptor, termios.FIONREAD, bytes(4))):
            if gone:
                raise BrokenPipeError
            gone, wait_ms = bool(reader_gone.poll(wait_ms)), min(2 * wait_ms, 250)


class _RecordEvents:
    recall: Callable[[Iterable[Step]], None] | None = None

    def __init__(self, record: Summary, write: Callable[[str], None]) -> None:
        self._write = write
        self._observed = is_boundary(record.session, record.labels)
        self._of_record = {
            "session": record.session,
            "recorder": key_id(record.public_key or ""),
            "labels": record.own_labels,
            "boundary": boundary_id(record.session, record.labels),
        }

    def add(self, line: FeedLine) -> None:
        step = line.step
        event = {"id": line.id, "t": step and format_time(step.at_ms), "event": step and step.event, "seq": line.seq}
        found = {"outside": bool(step and step.outside), "failure": line.failure and line.failure.as_json()}
        self._write(json.dumps(event | self._of_record | found | (self._details(step) if step else {})) + "\n")

    def _details(self, step: Step) -> dict[str, Any]:
        seen = observed.recorded_in(step) if self._observed and step.is_call else []
        details = {
            "tool": step.tool,
            "use_id": step.use_id,
            "agent": step.agent and {"id": step.agent[0], "type": step.agent[1]},
            "model": step.model,
            "duration_ms": step.duration_ms,
            "touched": step.touched,
            "outside_what": step.outside,
            "observations": [observed.as_json(one) | {"outside": one.outside} for one in seen],
            "lost": (step.labels or {}).get(names.LOST),
            "line_labels": step.labels,
        }
        return {name: value for name, value in details.items() if value or value == 0}
