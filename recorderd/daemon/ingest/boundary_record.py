"""The boundary record of one run or sandbox, from its opening to its close."""

import asyncio
import os
from collections import Counter
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from dataclasses import replace
from pathlib import Path

import msgspec

from recorderd.daemon.ingest.boundary_state import BoundaryState, read_state, sensor_key
from recorderd.daemon.ingest.closing import Closer
from recorderd.daemon.ingest.coverage import Coverage
from recorderd.daemon.ingest.pipeline import Pipeline
from recorderd.daemon.store.committer import Committer
from recorderd.daemon.store.open_records import OpenRecords
from recorderd.daemon.store.record import Record
from recorderd.daemon.store.recovery import opener_of
from recorderd.daemon.store.session_records import SessionRecords
from recorderd.daemon.tenant import Manifest, Role, Tenant
from recorderd.datadir.layout import BOUNDARY_MANIFEST, DataFolder
from recorderd_format import limits, names
from recorderd_format.admission import Admission, Labels, boundary_policy, observed_under
from recorderd_format.boundary import Judge, Judgement
from recorderd_format.boundary_lines import lines_of, unseen_line, well_formed
from recorderd_format.canonical import canonical, parse
from recorderd_format.errors import BadData
from recorderd_format.lines import Line, now_ms
from recorderd_format.model_reports import line_of
from recorderd_format.observations import Batch, Kind, Observation, Sensor, Surroundings, Unseen, Welcome

_JUDGED_AT_ONCE = 128  # observations, and lines that are signed, before hooks get their turn
_SIGNED_AT_ONCE = 32
_KIND_OF: dict[str, Kind] = {"files": "read", "programs": "exec", "connections": "connect"}

Entry = tuple[Line, Labels]


class BoundaryRecord:
    """Each method raises `OSError` when the disk fails, and can be called again."""

    def __init__(
        self,
        parts: tuple[DataFolder, OpenRecords, SessionRecords, Committer, Closer, Pipeline],
        tenant: Tenant,
        home: Path,
        surroundings: Surroundings,
        max_bytes: int,
    ) -> None:
        admission = observed_under(tenant.admission)
        assert admission.boundary and tenant.boundary
        self._folder, self._records, self._sessions, self._committer, self._closer, self._pipeline = parts
        self._tenant, self._admission, self._kinds = tenant, admission, admission.boundary["kinds"]
        self.session = tenant.boundary
        self._surroundings = msgspec.structs.replace(surroundings, keys=os.path.realpath(self._folder.keys))
        self._max_bytes = max_bytes
        self._file_name = ""  # of the record or its latest successor
        self._of = "sandbox" if tenant.sandbox else "run"
        self._manifest = Manifest(home / BOUNDARY_MANIFEST)
        # A tenant apart, so that neither's bytes count against the other's quota.
        own = replace(tenant, admission=_own_admission(tenant.admission), manifest=self._manifest, root_file=None)
        own.labels = {**tenant.labels, names.BOUNDARY_OF: self._of}
        self._sender = own.sender(Role.OBSERVER, os.geteuid() if tenant.only_uid is None else tenant.only_uid)
        if tenant.sandbox and tenant.only_uid is None:
            self._sender = self._sender._replace(owner=self._sender.owner._replace(mode=names.MODE_UNKNOWN))
        self._coverage = self._pipeline.coverage[tenant] = Coverage(home, self._kinds)
        self._share = self._pipeline.shares.of(self.session)
        self._judges: dict[bytes, Judge] = {}
        self._lock = asyncio.Lock()
        self._state: BoundaryState | None = None  # None while only the file can say
        self._counted: Counter[tuple[Kind, bool]] = Counter()  # past the quota, by whether outside; in no line yet
        self._counted_outside = False
        self._crashed = False  # and no line says so yet

    async def open(self) -> None:
        async with self._turn():
            await self._write([])

    async def resume(self) -> None:
        """Take over from another daemon."""
        self._coverage.load()
        async with self._turn() as state:
            last = [*self._manifest][-1:]
            state.closed |= not state.used_bytes and any(map(self._records.was_closed, last))
            if not state.closed:
                self._crashed = not state.stopped
                await self._write([({"event": names.DAEMON_STARTED}, {}), *await self._unnamed_sessions(state)])

    async def pause(self) -> None:
        """The daemon stops, and sensors keep what they have for the next."""
        async with self._turn() as state:
            if not state.closed:
                await asyncio.to_thread(self._coverage.save)
                await self._write([({"event": names.DAEMON_STOPPED}, {})], counts=True)

    async def close(self) -> list[str]:
        """Once its sessions are closed. Returns its files' names."""
        async with self._turn() as state:
            entries = await self._unnamed_sessions(state)
            if not state.closed:
                for sensor in state.sensors.values():
                    if names.WATCH in sensor:
                        kind: Kind = "connect" if sensor[names.KINDS] == names.MODELS else "read"
                        entries.append(_unseen("gap", kind, {**sensor}))
                if uncovered := [kind for kind in self._kinds if kind not in state.covered]:
                    entries.append(_unseen("uncovered", _KIND_OF[uncovered[0]], {names.KINDS: " ".join(uncovered)}))
                entries += self._unwatched(state)
            if entries or self._counted or self._crashed or not state.closed:
                await self._write(entries, counts=True)
            written = await self._closer.close_all(self._sender.tenant, "stragglers" if state.closed else self._of)
            state.closed = True
            return written

    async def name_session(self, session: str) -> None:
        async with self._turn() as state:
            if session not in state.sessions:
                await self._write([self._session_line(session)])

    async def write_counts(self) -> None:
        if self._counted or self._crashed:
            async with self._turn() as state:
                if not state.closed:
                    await self._write([], counts=True)

    def welcome(self, told: Surroundings | None) -> Welcome:
        """`told` is what a sensor knows of the agent's view."""
        known = self._surroundings
        if told:
            if told.root and not told.root.startswith("/"):
                raise BadData("a root is an absolute path, as the agent sees it")
            self._tenant.root_for(told.root)
            paths = (*known.hook_paths, *told.hook_paths)
            homes = known.homes | told.homes
            known = msgspec.structs.replace(
                told, keys=known.keys, hook_paths=paths, cwd=told.cwd or known.cwd, homes=homes
            )
        return Welcome(self.session, self._admission.policy, msgspec.structs.replace(known, root=self._tenant.root))

    async def refuse(self) -> None:
        """A sensor sent what is no batch."""
        async with self._turn() as state:
            if self._has_room(state, outside=True):
                await self._write([_unseen("malformed")])
            else:
                self._counted["read", True] += 1

    async def add(self, batch: Batch, surroundings: Surroundings) -> None:
        """Returns once it is on disk. Raises `BadData` if there are too many sensors."""
        async with self._turn() as state:
            if batch.id in state.batches:
                return
            sensor = _sensor_labels(batch.sensor)
            when: Labels = {names.AT_MS: batch.at_ms or now_ms()}
            entries: list[Entry] = []
            if sensor_key(sensor) not in state.sensors:
                if len(state.sensors) >= limits.SENSORS:
                    raise BadData(f"a boundary record has at most {limits.SENSORS:,} sensors at once")
                entries.append(({"event": names.SENSOR_STARTED}, sensor | when | self._root_label()))
            counted: Counter[tuple[Kind, bool]] = Counter()
            for start in range(0, len(batch.observations), _JUDGED_AT_ONCE):
                async with self._share.turn():
                    some = batch.observations[start : start + _JUDGED_AT_ONCE]
                    for fields, labels in self._lines(state, some, surroundings, counted):
                        entries.append((fields, labels | {names.SENSOR: batch.sensor.name}))
            if self._has_room(state, outside=True):
                entries += map(line_of, batch.model_reports)
            elif batch.model_reports:
                counted["connect", True] += len(batch.model_reports)
            if not self._counted_outside:  # the first is on disk before it is answered, and a watcher hears of it
                entries += [_count_line(*key, counted.pop(key)) for key in list(counted) if key[1]]
            if batch.last:
                entries.append(({"event": names.SENSOR_STOPPED}, sensor | when))
            if entries:
                entries[-1][1][names.DELIVERY_ID] = batch.id
                await self._write(entries)
            self._counted += counted
            self._coverage.seen_connecting(batch.connected, batch.sensor.pid_namespace)
            state.note_batch(batch.id)

    def _unwatched(self, state: BoundaryState) -> list[Entry]:
        times = {kind: self._coverage.first_unwatched(kind) for kind in self._kinds if kind in state.covered}
        if not (found := {kind: at_ms for kind, at_ms in times.items() if at_ms is not None}):
            return []
        labels: Labels = {names.KINDS: " ".join(found), names.AT_MS: min(found.values())}
        return [_unseen("unwatched", _KIND_OF[next(iter(found))], labels)]

    def _lines(
        self, state: BoundaryState, some: list[Observation], around: Surroundings, counted: Counter[tuple[Kind, bool]]
    ) -> Iterable[Entry]:
        judge, now, root = self._judge(around), now_ms(), self._tenant.root
        inside = root and root.rstrip("/") + "/"
        judged: dict[Judgement, list[Observation]] = {judgement: [] for judgement in Judgement}
        for seen in map(well_formed, some):
            if inside and seen.path and (seen.path == root or seen.path.startswith(inside)):
                seen = msgspec.structs.replace(seen, path=seen.path[len(inside) :] or ".")
            if not seen.at_ms:
                seen = msgspec.structs.replace(seen, at_ms=now)
            if seen.unseen != "proxy" or not _is_reported(state, seen):
                judged[judge.judge(seen)].append(seen)
        for outside, found in ((True, judged[Judgement.OUTSIDE]), (False, judged[Judgement.INSIDE])):
            if self._has_room(state, outside=outside):
                yield from lines_of(judge, found, outside)
            else:
                counted.update((seen.kind, outside) for seen in found)

    def _judge(self, around: Surroundings) -> Judge:
        around = msgspec.structs.replace(around, root=self._tenant.root)  # the first session may have fixed it since
        if (key := msgspec.json.encode(around)) not in self._judges:
            self._judges = {**dict([*self._judges.items()][-7:]), key: self._admission.judge(around)}
        return self._judges[key]

    def _has_room(self, state: BoundaryState, *, outside: bool) -> bool:
        if self._sender.owner.client in self._pipeline.disk.refused:
            return False
        return state.used_bytes < (self._max_bytes if outside else self._max_bytes * 3 // 4)

    def _root_label(self) -> Labels:
        return {names.ROOT: self._tenant.root} if self._tenant.root else {}

    def _session_line(self, session: str) -> Entry:
        return {"event": names.SESSION_OPENED}, {names.SESSION: session, **self._root_label()}

    async def _unnamed_sessions(self, state: BoundaryState) -> list[Entry]:
        def sessions() -> list[str]:
            paths = (self._folder.records / name for name in self._records.of(self._tenant))
            openers = (opener_of(str(path), os.geteuid()) for path in paths if path.exists())
            return [opener[1] for opener in openers if opener]

        return [self._session_line(each) for each in await asyncio.to_thread(sessions) if each not in state.sessions]

    @asynccontextmanager
    async def _turn(self) -> AsyncIterator[BoundaryState]:
        async with self._lock:
            if not self._state:
                self._state = await asyncio.to_thread(read_state, self._folder.records, self._manifest)
                self._coverage.spans = self._state.spans.values()
            yield self._state

    async def _write(self, entries: list[Entry], *, counts: bool = False) -> None:
        state, self._state = self._state, None  # after a failed write, any part of it may be on disk
        assert state
        if counts:
            entries = [*(_count_line(*key, count) for key, count in self._counted.items()), *entries]
        if self._crashed:
            entries = [_unseen("gap"), *entries]
        for start in range(0, len(entries) or 1, _SIGNED_AT_ONCE):
            self._sender.tenant.root = self._tenant.root
            self._records.check_in_place(self._file_name)
            record = self._sessions.for_session(self._sender, self.session)
            self._file_name = record.name
            some = entries[start : start + _SIGNED_AT_ONCE]
            if record.batch.started:
                some = [*_first_lines(record, state), *some]
            for fields, labels in some:
                record.add(fields, labels)
                state.note(fields["event"], labels)
            state.used_bytes += record.batch.size
            await self._committer.durable(record)
        self._counted_outside |= any(names.COUNTED in labels and _is_outside(fields) for fields, labels in entries)
        self._state, self._crashed = state, False
        if counts:
            self._counted.clear()


def _own_admission(of_sessions: Admission | None) -> Admission:
    admission = observed_under(of_sessions)
    own = Admission.of(boundary_policy(admission.policy))
    signed = {names.BOUNDARY_SECTION: canonical(admission.boundary).decode()}
    if of_sessions:
        signed[names.SESSIONS_POLICY] = of_sessions.sha256
    return replace(own, labels={**own.labels, **signed})


def _first_lines(record: Record, state: BoundaryState) -> list[Entry]:
    """A successor says by itself who is watching, and does not pass for quiet if earlier lines may be gone."""
    entries: list[Entry] = [({"event": names.SENSOR_STARTED}, {**each}) for each in state.sensors.values()]
    labels = parse(record.batch.lines[0][0])["labels"]
    archived = state.closed and names.FOLLOWS_HEAD in labels  # whole, as that head lets a checker see
    gone = labels.get(names.SUCCESSOR) == "damaged" or (labels.get(names.SUCCESSOR) == "moved" and not archived)
    return [*entries, _unseen("gap")] if gone else entries


def _sensor_labels(sensor: Sensor) -> Labels:
    labels = {names.SENSOR: sensor.name, names.KINDS: " ".join(sorted(set(sensor.kinds)))}
    optional = {names.WATCH: sensor.watch, names.PROXY: sensor.proxy, names.PID_NAMESPACE: sensor.pid_namespace}
    return {name: value for name, value in {**labels, **optional}.items() if value}


def _is_reported(state: BoundaryState, seen: Observation) -> bool:
    """Whether the proxy that this connection went to is a sensor itself."""
    return any(sensor.get(names.PROXY) == f"{seen.address}:{seen.port}" for sensor in state.sensors.values())


def _is_outside(fields: Line) -> bool:
    return bool(fields["scope"]["outside"]["paths"])


def _unseen(why: Unseen, kind: Kind = "read", labels: Labels | None = None, *, outside: bool = True) -> Entry:
    fields, own = unseen_line(Observation(kind, at_ms=now_ms(), unseen=why), outside)
    return fields, own | (labels or {})


def _count_line(kind: Kind, outside: bool, count: int) -> Entry:
    return _unseen("quota", kind, {names.COUNTED: count}, outside=outside)
