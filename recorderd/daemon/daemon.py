"""What every daemon has, whichever sockets lead to it: a recorder, its connections, and their upkeep."""

import asyncio
import gc
import os
import socket
import sys
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

import structlog
import uvloop

from recorderd.daemon.config import Config
from recorderd.daemon.ingest.pipeline import Recorder
from recorderd.daemon.tenant import Source
from recorderd.daemon.transport.acceptor import Acceptor
from recorderd.daemon.transport.connections import Connection, Connections
from recorderd.datadir.keys import Keyring
from recorderd_format import limits
from recorderd_net.open_files import raise_limit

log = structlog.get_logger()

Result = TypeVar("Result")


def run_loop(work: Coroutine[Any, Any, Result]) -> Result:
    sys.setswitchinterval(0.0005)  # a thread that checks a closed sandbox's records must not hold up the loop
    return uvloop.run(work)


class Core:
    def __init__(self, config: Config, keyring: Keyring) -> None:
        # Shared out so that records, connections and sandboxes cannot take each other's, nor the clients' last few.
        descriptors = raise_limit()
        self.most_http = min(descriptors // 32, limits.HTTP_CONNECTIONS)
        spare = max(descriptors - 2 * self.most_http - 128, 40)
        records, connections = min(limits.OPEN_RECORDS, spare * 11 // 20), min(limits.CONNECTIONS, spare // 4)
        self._at_once = max(1, min(128, descriptors // 32))  # accepted before any gives way
        self.most_sandboxes = spare - records - connections
        self.recorder = Recorder(config, keyring, records)
        self.connections = Connections(self.recorder, connections)
        self._servers: list[Acceptor] = []
        self._chores: list[asyncio.Task[None]] = []
        self.every(1, self.recorder.records.release_idle)
        self.every(5, self.recorder.catch_up)
        gc.freeze()  # so that a collection does not walk the libraries again and again

    def listen(self, listener: socket.socket, source: Source) -> None:
        self._servers.append(Acceptor(listener, lambda: Connection(self.connections, source), self._at_once))

    def every(self, seconds: float, chore: Callable[[], Coroutine[Any, Any, None]]) -> None:
        async def repeat() -> None:
            while True:
                try:
                    await chore()
                except OSError as error:
                    log.warning("upkeep failed", chore=chore.__name__, cause=os.strerror(error.errno or 0))
                await asyncio.sleep(seconds)

        self._chores.append(asyncio.create_task(repeat()))

    async def stop_taking(self) -> None:
        """Accept nothing more, and answer what is under way."""
        for server in self._servers:
            server.close()
        await self.connections.finish()

    async def come_to_rest(self) -> None:
        """Put all on disk, and give up every record."""
        for chore in self._chores:
            chore.cancel()
        self.recorder.close_stragglers()
        self.recorder.committer.round()
        for record in list(self.recorder.records.open.values()):
            self.recorder.records.release(record)
