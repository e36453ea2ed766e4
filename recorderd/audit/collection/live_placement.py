"""The observations of a session that is being followed, each with the call that was open."""

from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from queue import Queue
from threading import Thread

from recorderd.audit.collection.placement import EnclosingCall, OpenCall, Placed, happened
from recorderd.audit.verify import observed
from recorderd.audit.verify.demands import Demands
from recorderd.audit.verify.follow import follow
from recorderd.audit.verify.related_files import beside
from recorderd.audit.verify.storage import FOLDERS
from recorderd.audit.verify.timeline import Step
from recorderd_format import names
from recorderd_format.errors import RecorderdError

_WAITING_LINES = 4096
_RECENT_CALLS = 1024


class LivePlacement:
    def __init__(self, record: str, session: str, boundary: str) -> None:
        self._session, self._boundary = session, boundary
        self._calls: deque[tuple[int, OpenCall]] = deque(maxlen=_RECENT_CALLS)  # with its start; the latest first
        self._lines: Queue[Step] = Queue(_WAITING_LINES)
        self._due = 0
        Thread(target=self._follow, args=[beside(record, boundary, FOLDERS)], daemon=True).start()

    def add(self, step: Step) -> None:
        """Of the session. A call that gets no outcome ends with the next prompt or stop."""
        at_ms, ends_all = happened(step), step.event in (names.USER_PROMPT, names.STOP, names.SESSION_END)
        for index, (start, call) in enumerate([*self._calls]):
            if call.end_ms is None and (ends_all or call.seq == step.answers):
                self._calls[index] = start, call._replace(end_ms=at_ms)
        if step.is_call:
            paths, hosts = (frozenset((step.touched or {}).get(kind, ())) for kind in ("paths", "hosts"))
            self._calls.appendleft((at_ms, OpenCall(step.seq, step.tool, step.use_id, None, paths, hosts)))

    def new(self) -> Iterator[Placed]:
        """Those that had come when this was last called, so that the session's lines before them have been read."""
        for _ in range(self._due):
            line = self._lines.get()
            for recorded in observed.recorded_in(line) if line.is_call else ():
                seen = recorded.observation
                calls = [call for start, call in self._calls if start <= seen.at_ms <= (call.end_ms or seen.at_ms)]
                naming = next((call for call in calls if call.names(seen)), None)
                during = naming or next(iter(calls), None)
                brief = EnclosingCall(self._session, during.seq, during.tool, during.use_id) if during else None
                yield Placed(self._boundary, line.seq, recorded, self._session, brief, bool(naming))
        self._due = self._lines.qsize()

    def _follow(self, path: str) -> None:
        with suppress(OSError, RecorderdError):  # the verdict says so
            follow(path, Demands(), self._lines.put)
