"""Whether each event of a run's or sandbox's sessions came at a time, and from a process, that a sensor watched.

A sensor's word may arrive after the event, even as late as the close. So what cannot be told yet is kept until then.
"""

from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec

from recorderd.daemon.ingest.messages import Message
from recorderd_durable import files
from recorderd_format import limits, names
from recorderd_format.lines import now_ms
from recorderd_format.observations import pid_namespace

_FILE = "unmatched-events"
_OF_NO_AGENT = (names.JOURNAL_HEAD, names.SESSION_END)  # a gateway or an orchestrator may send these from outside


@dataclass(slots=True)
class WatchPeriod:
    """The time for which one sensor watched."""

    kinds: Collection[str]
    pid_namespace: str | None  # in which it numbers the processes that it saw connect; None if it names none
    since_ms: int
    until_ms: int | None = None

    def holds(self, first_ms: int, last_ms: int) -> bool:
        return self.since_ms <= first_ms and (self.until_ms is None or last_ms <= self.until_ms)


@dataclass(slots=True)
class Peer:
    """The other end of one connection."""

    process: int  # 0 outside the daemon's pid namespace
    is_counted: bool = False


class _Unmatched(msgspec.Struct):
    connections: dict[int, list[int]] = {}  # by process: when each brought its first event
    seen: dict[int, int] = {}  # by process: connections that a sensor saw, and that have brought no event yet
    times: list[tuple[int, int]] = []  # of spooled events: the first and last of each stretch
    overflow_ms: int | None = None


class Coverage:
    def __init__(self, home: Path, kinds: Collection[str]) -> None:
        self._path, self._kinds = home / _FILE, kinds
        self._namespace = pid_namespace()
        self._unmatched = _Unmatched()
        self.spans: Collection[WatchPeriod] = ()
        self.watched: set[int] = set()  # the resident hook's workers that report only for observed processes

    def heard(self, message: Message, peer: Peer | None) -> None:
        if not message.desc or message.desc.event in _OF_NO_AGENT:
            return
        if message.late and message.tried_ms:
            self._spooled(message.tried_ms)  # anyone may deliver a spool, so its peer says nothing
        elif peer and not peer.is_counted:
            peer.is_counted = True
            self._connection(peer.process, now_ms())

    def seen_connecting(self, processes: Iterable[int], namespace: str | None) -> None:
        connections, seen = self._unmatched.connections, self._unmatched.seen
        for process in processes if namespace == self._namespace else ():
            if times := connections.pop(process, None):
                connections.update({process: times[1:]} if times[1:] else {})
            else:
                seen[process] = seen.pop(process, 0) + 1
                if len(seen) > limits.UNMATCHED_EVENTS:
                    del seen[next(iter(seen))]

    def first_unwatched(self, kind: str) -> int | None:
        """The time of the first event for which no sensor covered this kind. Ask once all sensors have been heard."""
        unmatched = self._unmatched
        unknown = (times for process, times in unmatched.connections.items() if process not in self.watched)
        connected = (at_ms for times in unknown for at_ms in times)
        found = [at_ms for at_ms in connected if not self._covers(kind, at_ms, at_ms, by_process=True)]
        found += [first for first, last in unmatched.times if not self._covers(kind, first, last)]
        return min([*found, unmatched.overflow_ms] if unmatched.overflow_ms else found, default=None)

    def save(self) -> None:
        """For the next daemon. A crash leaves a gap in any case."""
        files.replace(self._path, msgspec.json.encode(self._unmatched))

    def load(self) -> None:
        with suppress(FileNotFoundError, msgspec.DecodeError):
            self._unmatched = msgspec.json.decode(self._path.read_bytes(), type=_Unmatched)

    def _connection(self, process: int, at_ms: int) -> None:
        unmatched = self._unmatched
        if count := unmatched.seen.pop(process, 0):
            unmatched.seen.update({process: count - 1} if count > 1 else {})
        elif all(self._covers(kind, at_ms, at_ms, by_process=True) for kind in self._kinds):
            return
        elif max(len(unmatched.connections), len(unmatched.connections.get(process, ()))) < limits.UNMATCHED_EVENTS:
            unmatched.connections.setdefault(process, []).append(at_ms)
        else:
            unmatched.overflow_ms = unmatched.overflow_ms or at_ms

    def _spooled(self, at_ms: int) -> None:
        """Its process is not known."""
        times = self._unmatched.times  # a sensor that seems to be watching may have its last batch in a spool
        first, last = times.pop() if len(times) >= limits.UNMATCHED_EVENTS else (at_ms, at_ms)
        times.append((min(first, at_ms), max(last, at_ms)))

    def _covers(self, kind: str, first_ms: int, last_ms: int, by_process: bool = False) -> bool:
        """A sensor that names the processes which it saw connect covers no other."""
        return any(
            kind in span.kinds
            and span.holds(first_ms, last_ms)
            and not (by_process and span.pid_namespace == self._namespace)
            for span in self.spans
        )
