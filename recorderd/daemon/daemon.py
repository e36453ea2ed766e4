"""Builds and connects the parts that every daemon has, and runs their periodic tasks."""

import asyncio
import gc
import socket
import sys
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import Any, TypeVar

import structlog
import uvloop

from recorderd.daemon.attest.tracker import AttestationTracker
from recorderd.daemon.config import Config
from recorderd.daemon.held_path import HeldPath
from recorderd.daemon.ingest.boundary_record import BoundaryRecord
from recorderd.daemon.ingest.closing import Closer
from recorderd.daemon.ingest.pipeline import Pipeline
from recorderd.daemon.ingest.quota import Quotas
from recorderd.daemon.ingest.sequencer import Sequencer
from recorderd.daemon.store.committer import Committer
from recorderd.daemon.store.marks import Marks
from recorderd.daemon.store.open_records import OpenRecords
from recorderd.daemon.store.session_records import SessionRecords
from recorderd.daemon.tenant import Tenant
from recorderd.daemon.transport.acceptor import Acceptor
from recorderd.daemon.transport.connections import EventConnection, EventConnections
from recorderd.daemon.transport.sensors import Boundaries, Boundary
from recorderd.datadir.keys import Keyring
from recorderd_format import limits
from recorderd_format.observations import Surroundings
from recorderd_net.open_files import raise_limit

log = structlog.get_logger()

Result = TypeVar("Result")


def run_loop(work: Coroutine[Any, Any, Result]) -> Result:
    sys.setswitchinterval(0.0005)  # a thread that checks a closed sandbox's records must not hold up the loop
    return uvloop.run(work)


def _log_exception(_: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """Of a timer, or of a task that nobody awaits. The loop goes on."""
    log.error("a callback failed", where=context["message"], exc_info=context.get("exception"))


class Daemon:
    def __init__(self, config: Config, keyring: Keyring, holder: bytes = b"") -> None:
        """`holder` is the same for each daemon that takes this one's place, and should close what it left open."""
        asyncio.get_running_loop().set_exception_handler(_log_exception)
        # Shared out so that records, connections and sandboxes cannot take each other's, nor the clients' last few.
        descriptors = raise_limit()
        self.most_http = min(descriptors // 32, limits.HTTP_CONNECTIONS)
        spare = max(descriptors - 2 * self.most_http - 128, 40)
        records, connections = min(limits.OPEN_RECORDS, spare * 11 // 20), min(limits.CONNECTIONS, spare // 4)
        self._at_once = max(1, min(128, descriptors // 32))  # accepted before any gives way
        self.most_sandboxes = spare - records - connections

        self.config = config
        self.socket_file: HeldPath | None = None  # of the event socket, if this daemon bound it
        self.committer = Committer()
        marks = Marks(config.folder, holder)
        self.records = OpenRecords(config, keyring, self.committer, marks, records)
        self.sessions = SessionRecords(config, keyring, self.committer, marks, self.records)
        self.tracker = AttestationTracker(config, self.records, self.sessions, self.committer)
        self.closer = Closer(self.records, self.sessions, self.committer, marks)
        self.sequencer = Sequencer(config, self.records, self.sessions, self.committer, self.closer, self.tracker)
        self.quotas = Quotas()
        self.pipeline = Pipeline(config, self.quotas, self.sequencer)
        self.connections = EventConnections(self.pipeline, self.quotas, self.sequencer, connections)
        self.committer.on_durable.subscribe(self.records.mark)  # after the tracker has taken its head
        self.committer.on_durable.subscribe(self.pipeline.disk.charge)
        self.boundaries = Boundaries()
        self.committer.on_durable.subscribe(self.boundaries.durable)
        self.sessions.on_created.subscribe(self.quotas.charge_new_record)
        for attester in self.tracker.attesters:
            attester.on_stored.subscribe(self.quotas.charge_bytes)
        for witness in self.tracker.witnesses:  # an authority that is behind gets a batch instead
            witness.on_behind.subscribe(self.pipeline.shares.shorten_passes)

        self._servers: list[Acceptor] = []
        self._periodic: list[asyncio.Task[None]] = []
        self.every(1, self.records.release_idle)
        self.every(1, self.pipeline.disk.upkeep)
        self.every(5, self.tracker.catch_up)
        self.every(10, self.boundaries.write_counts)
        gc.freeze()  # so that a collection does not walk the libraries again and again

    @property
    def socket_lost(self) -> bool:
        return bool(self.socket_file and not self.socket_file.in_place())

    def listen(self, listener: socket.socket, tenant: Tenant) -> None:
        self._servers.append(Acceptor(listener, lambda: EventConnection(self.connections, tenant), self._at_once))

    def add_boundary(
        self, tenant: Tenant, home: Path, surroundings: Surroundings, max_bytes: int = limits.OBSERVED_BYTES
    ) -> Boundary:
        """For a tenant that names a boundary record. `home` is the folder that keeps the tenant's state."""
        parts = self.config.folder, self.records, self.sessions, self.committer, self.closer, self.pipeline
        self.boundaries[tenant] = Boundary(BoundaryRecord(parts, tenant, home, surroundings, max_bytes))
        return self.boundaries[tenant]

    def every(self, seconds: float, task: Callable[[], Coroutine[Any, Any, None]]) -> None:
        async def repeat() -> None:
            while True:
                try:
                    await task()
                except OSError as error:
                    log.warning("upkeep failed", task=task.__name__, cause=error.strerror or str(error))
                except Exception:
                    log.exception("upkeep failed", task=task.__name__)
                await asyncio.sleep(seconds)

        self._periodic.append(asyncio.create_task(repeat()))

    async def stop_accepting(self) -> None:
        """Accept nothing more, and answer what is under way."""
        for server in self._servers:
            server.close()
        await self.connections.finish()

    async def release_records(self) -> None:
        """Put all on disk, and give up every record."""
        for task in self._periodic:
            task.cancel()
        self.closer.close_stragglers()
        self.committer.round()
        self.records.release_all()
