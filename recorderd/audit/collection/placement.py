"""Puts each observation of a run or sandbox under the call that was open, or between calls.

Batches reach a boundary record out of order, so they are sorted in a temporary database, which keeps memory flat.
"""

import os
import pickle
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from heapq import merge
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import astuple

from recorderd.audit.verify import observed
from recorderd.audit.verify.demands import Demands
from recorderd.audit.verify.reading import first_line
from recorderd.audit.verify.related_files import beside, generations, identity
from recorderd.audit.verify.storage import FOLDERS, Storage
from recorderd.audit.verify.timeline import Step
from recorderd.audit.verify.verifier import verify_record
from recorderd.datadir.record_names import boundary_id, is_boundary
from recorderd_format import limits, names
from recorderd_format.boundary_lines import Recorded
from recorderd_format.observations import Observation

_LINES_ALONE = Demands(statements=Path(os.devnull), timestamps=Path(os.devnull), proofs=Path(os.devnull))
_SCHEMA = """
    PRAGMA journal_mode = OFF;
    CREATE TABLE step (at, record, seq, call);
    CREATE TABLE seen (at, record, seq, outside, what);
    CREATE TABLE placed (session, after, in_call, record, seq, outside, named, what, call);
"""


class EnclosingCall(NamedTuple):
    session: str
    seq: int
    tool: str
    use_id: str | None


class Placed(NamedTuple):
    record: str  # the boundary record, and its line
    seq: int
    recorded: Recorded
    session: str  # whose timeline it stands in
    call: EnclosingCall | None
    named: bool  # by that call's input, itself or as part of a folder

    def as_json(self) -> dict[str, Any]:
        where = {"record": self.record, "seq": self.seq, "session": self.session or None}
        found = {"outside": self.recorded.outside, "call_seq": self.call and self.call.seq, "named": self.named}
        return where | observed.as_json(self.recorded) | found


class OpenCall(NamedTuple):
    seq: int
    tool: str
    use_id: str | None
    end_ms: int | None  # None without an outcome: it is then open until the session's next step
    paths: frozenset[str]
    hosts: frozenset[str]

    def names(self, seen: Observation) -> bool:
        if seen.unseen or not (path := seen.path):
            return not seen.unseen and not self.hosts.isdisjoint((seen.host, seen.address))
        if "." in self.paths and not path.startswith("/"):
            return True
        while path and path not in self.paths:
            path = path.rpartition("/")[0]
        return bool(path)


class Placement:
    """Of the boundary record that `record` names or is. It decides nothing: the verdict is reached apart from it."""

    def __init__(self, record: str, boundary: str, storage: Storage = FOLDERS) -> None:
        self.boundary = boundary
        self._db = sqlite3.connect("")
        self._db.executescript(_SCHEMA)
        own, labels = identity(first_line(record, storage))
        sessions = {} if is_boundary(own, labels) else {own: record}
        self._records: list[str] = []

        def add_line(number: int, step: Step) -> None:
            if step.is_call:
                rows = ((one.observation.at_ms, one.outside, _packed(one)) for one in observed.recorded_in(step))
                self._db.executemany(f"INSERT INTO seen VALUES (?, {number}, {step.seq}, ?, ?)", rows)
            elif step.event == names.SESSION_OPENED:
                session = str((step.labels or {}).get(names.SESSION))
                sessions.setdefault(session, beside(record, session, storage))

        for files, add in (
            (dict(generations(record, own, boundary, storage)), add_line),
            (sessions, self._add_step),
        ):
            for session, file in files.items():
                self._records.append(session)
                with suppress(FileNotFoundError, PermissionError):  # the verdict says so
                    if storage.size(file):
                        verify_record(file, _LINES_ALONE, storage, on_step=partial(add, len(self._records) - 1))
        self._numbers = {session: number for number, session in enumerate(self._records)}
        self._db.executemany("INSERT INTO placed VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", self._sweep())
        self._db.executescript("CREATE INDEX by_step ON placed (session, after, in_call DESC); DROP TABLE seen")

    @classmethod
    def of(cls, record: str, storage: Storage = FOLDERS) -> "Placement | None":
        boundary = boundary_of(record, storage)
        return cls(record, boundary, storage) if boundary else None

    def close(self) -> None:
        self._db.close()

    def after(self, session: str, step: Step) -> Iterator[Placed]:
        """Those under this step if it is a call, and then those between it and the next."""
        where = "session = ? AND after = ? ORDER BY in_call DESC, rowid"
        return self._select(where, self._numbers.get(session), step.seq)

    def in_line(self, record: str, step: Step) -> Iterator[Placed]:
        """Those that this line of the boundary record holds."""
        self._db.execute("CREATE INDEX IF NOT EXISTS by_line ON placed (record, seq)")
        return self._select("record = ? AND seq = ? ORDER BY rowid", self._numbers.get(record), step.seq)

    def outside_elsewhere(self, session: str) -> Iterator[Placed]:
        """Those outside that stand in another session's timeline, and count for this one too."""
        return self._select("outside AND session IS NOT ? ORDER BY rowid", self._numbers.get(session))

    def __iter__(self) -> Iterator[Placed]:
        return self._select("1 ORDER BY rowid")

    def _select(self, where: str, *values: object) -> Iterator[Placed]:
        for number, after, _, record, seq, outside, named, what, call in self._db.execute(
            f"SELECT * FROM placed WHERE {where}", values
        ):
            session, (fields, times) = "" if number is None else self._records[number], pickle.loads(what)
            during = call and EnclosingCall(session, after, *pickle.loads(call))
            recorded = Recorded(Observation(*fields), bool(outside), times)
            yield Placed(self._records[record], seq, recorded, session, during, bool(named))

    def _add_step(self, number: int, step: Step) -> None:
        call = None
        if step.is_call:
            paths, hosts = (frozenset((step.touched or {}).get(kind, ())) for kind in ("paths", "hosts"))
            end_ms = step.outcome and happened(step.outcome)
            call = pickle.dumps((step.seq, step.tool, step.use_id, end_ms, paths, hosts))
        self._db.execute("INSERT INTO step VALUES (?, ?, ?, ?)", (happened(step), number, step.seq, call))

    def _sweep(self) -> Iterable[tuple[object, ...]]:
        """Of several open calls, the latest that names the thing gets it, or else the latest."""
        steps = self._db.execute("SELECT at, 0, record, seq, call FROM step ORDER BY at, rowid")
        seen = self._db.execute("SELECT at, 1, record, seq, outside, what FROM seen ORDER BY at, rowid")
        last = self._db.execute("SELECT record, seq FROM step ORDER BY at, rowid LIMIT 1").fetchone() or (None, 0)
        calls: list[tuple[int, OpenCall, bytes]] = []  # the latest first
        for at, is_seen, record, seq, *rest in merge(steps, seen, key=itemgetter(0, 1)):
            calls = [one for one in calls if (at <= one[1].end_ms if one[1].end_ms else is_seen or one[0] != record)]
            if not is_seen:
                last = record, seq
                if rest[0]:
                    call = OpenCall(*pickle.loads(rest[0]))
                    calls = [(record, call, pickle.dumps((call.tool, call.use_id))), *calls[: limits.OPEN_CALLS]]
            elif calls:
                observation = Observation(*pickle.loads(rest[1])[0])
                naming = next((one for one in calls if one[1].names(observation)), None)
                session, call, brief = naming or calls[0]
                yield session, call.seq, True, record, seq, rest[0], bool(naming), rest[1], brief
            else:
                yield *last, False, record, seq, rest[0], False, rest[1], None


def boundary_of(record: str, storage: Storage = FOLDERS) -> str | None:
    """By its line 0, which is not checked. A pipe is left unread."""
    return boundary_id(*identity(first_line(record, storage))) if storage.size(record) else None


def _packed(found: Recorded) -> bytes:
    """Pickled, since SQLite takes no lone surrogate. Only this process reads it back."""
    return pickle.dumps((astuple(found.observation), found.times))


def happened(step: Step) -> int:
    """A late event is dated at its delivery, and its hook says when it first tried."""
    tried = (step.labels or {}).get(names.TRIED_MS)
    return tried if isinstance(tried, int) and 0 < tried < step.at_ms else step.at_ms
