"""What a boundary record has said so far. It is read back from the record, so no second file can disagree with it."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from recorderd.daemon.ingest.coverage import WatchPeriod
from recorderd_durable.linefile import LineReader
from recorderd_format import limits, names
from recorderd_format.admission import Labels
from recorderd_format.canonical import parse
from recorderd_format.errors import BadData

# Inside a string these quotes would be escaped, so neither can be planted in a path.
_ID = re.compile(rb'[{,]"%s":"([0-9a-f]+)"' % re.escape(names.DELIVERY_ID).encode())
_OBSERVATIONS = b'{"event":"%s"' % names.PRE_TOOL_USE.encode()
_OF_A_SENSOR = (names.SENSOR, names.KINDS, names.WATCH, names.PROXY, names.PID_NAMESPACE)


@dataclass(slots=True)
class BoundaryState:
    used_bytes: int = 0
    sessions: set[str] = field(default_factory=set)
    sensors: dict[tuple[object, ...], Labels] = field(default_factory=dict)  # that have started and not stopped
    spans: dict[tuple[object, ...], WatchPeriod] = field(default_factory=dict)  # of those that have stopped too
    covered: set[str] = field(default_factory=set)
    batches: dict[str, None] = field(default_factory=dict)  # the latest ids
    stopped: bool = False  # the daemon that had it last said goodbye
    closed: bool = False

    def note(self, event: str, labels: Labels) -> None:
        if event == names.SESSION_OPENED:
            self.sessions.add(str(labels[names.SESSION]))
        elif event == names.SENSOR_STARTED:
            self.sensors[sensor_key(labels)] = {name: labels[name] for name in _OF_A_SENSOR if name in labels}
            self.covered.update(kinds := str(labels[names.KINDS]).split())
            if (earlier := self.spans.get(sensor_key(labels))) and earlier.until_ms is not None:
                self.spans[(len(self.spans),)] = self.spans.pop(sensor_key(labels))  # it starts a second time
            namespace = labels.get(names.PID_NAMESPACE)
            span = WatchPeriod(kinds, str(namespace) if namespace else None, int(labels.get(names.AT_MS, 0)))
            self.spans.setdefault(sensor_key(labels), span)
        elif event == names.SENSOR_STOPPED:
            self.sensors.pop(sensor_key(labels), None)
            if stopped := self.spans.get(sensor_key(labels)):
                stopped.until_ms = int(labels.get(names.AT_MS, 0)) or None
        elif event in (names.DAEMON_STOPPED, names.DAEMON_STARTED):
            self.stopped = event == names.DAEMON_STOPPED
        elif event == names.SESSION_END and labels.get(names.CLOSED_BY) != "successor":
            self.closed = True
        if names.DELIVERY_ID in labels:
            self.note_batch(str(labels[names.DELIVERY_ID]))

    def note_batch(self, batch_id: str) -> None:
        self.batches[batch_id] = None
        if len(self.batches) > limits.REMEMBERED_LINES:
            del self.batches[next(iter(self.batches))]


def sensor_key(labels: Labels) -> tuple[object, ...]:
    return tuple(map(labels.get, _OF_A_SENSOR))


def read_state(records: Path, file_names: Iterable[str]) -> BoundaryState:
    """What cannot be read counts as never said, which errs towards a gap."""
    state = BoundaryState()
    for name in file_names:
        with suppress(FileNotFoundError, PermissionError), LineReader(records / name) as file:
            for text in file.forwards():
                state.used_bytes += len(text)
                if not text.startswith(_OBSERVATIONS):
                    with suppress(BadData, KeyError, TypeError, AttributeError):
                        line = parse(text)
                        state.note(line["event"], line.get("labels", {}))
                elif found := _ID.search(text):
                    state.note_batch(found[1].decode())
    return state
