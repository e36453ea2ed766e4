"""Sensors' connections, and the boundary record that each feeds."""

import asyncio
import socket
from collections.abc import Coroutine
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
import structlog

from recorderd.daemon.ingest.boundary_record import BoundaryRecord
from recorderd.daemon.store.record import Record, WriteBatch
from recorderd.daemon.tenant import Tenant
from recorderd_format import limits, names
from recorderd_format.errors import BadData, RecorderdError
from recorderd_format.observations import FORGET, Batch, Surroundings, encode, read_batch

log = structlog.get_logger()

_TOO_LONG = f"a batch is at most {limits.BATCH_BYTES:,} bytes"


class Boundary:
    """Of one run or sandbox."""

    def __init__(self, record: BoundaryRecord) -> None:
        self.record = record
        self._sensors: dict[asyncio.StreamWriter, asyncio.Event] = {}  # set when all that it sent has been taken
        self._gateways: set[asyncio.StreamWriter] = set()  # those of them that report model calls
        self._naming: set[asyncio.Task[None]] = set()
        self._finishing = False

    async def serve(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, told: Surroundings | None = None
    ) -> None:
        """Take batches until the sensor hangs up, or `finish` is called."""
        if self._finishing:
            raise BadData("the boundary record is being closed")
        welcome = self.record.welcome(told)
        self._sensors[writer] = asyncio.Event()
        try:
            _send(writer, encode(welcome))
            with suppress(ConnectionError):
                while (line := await self._next_line(reader, writer)).endswith(b"\n"):
                    if not line.isspace():
                        answer = await self._answer(line, welcome.surroundings, writer)
                        _send(writer, msgspec.json.encode(answer) + b"\n")
        finally:
            self._gateways.discard(writer)
            self._sensors.pop(writer).set()

    async def take_spool(self, path: Path) -> None:
        """Batches that a sensor wrote to a file while no daemon answered."""
        around = self.record.welcome(None).surroundings
        with suppress(FileNotFoundError), path.open("rb") as spool:
            while line := spool.readline(limits.BATCH_BYTES + 1):
                if not line.isspace():
                    with suppress(BadData):
                        await self._take(line, around)

    async def finish(self) -> None:
        """Take what sensors have sent so far, and nothing more."""
        self._finishing = True
        for writer in self._sensors:
            with suppress(OSError, ValueError), socket.socket(fileno=socket.dup(_descriptor(writer))) as same:
                same.shutdown(socket.SHUT_RD)
        for taken in list(self._sensors.values()):
            await taken.wait()
        await asyncio.gather(*self._naming)

    def session_wrote(self, record: Record, batch: WriteBatch) -> None:
        if batch.call or batch.outcome:
            for writer in self._sensors.keys() - self._gateways:
                _send(writer, FORGET)
        if batch.started and not self._finishing:  # the close names all that are left
            task = asyncio.create_task(logged(self.record.name_session(record.session)))
            self._naming.add(task)
            task.add_done_callback(self._naming.discard)

    async def _next_line(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> bytes:
        try:
            return await reader.readline()
        except ValueError:
            await self.record.refuse()
            _send(writer, msgspec.json.encode({"ok": False, "error": _TOO_LONG}) + b"\n")
            return b""

    async def _answer(self, line: bytes, around: Surroundings, writer: asyncio.StreamWriter) -> dict[str, Any]:
        try:
            if (await self._take(line, around)).sensor.kinds == (names.MODELS,):
                self._gateways.add(writer)
        except BadData as error:
            return {"ok": False, "error": str(error)}
        except (OSError, RecorderdError) as error:
            return {"ok": False, "error": f"the recorder cannot write: {error}", "retry": True}
        return {"ok": True}

    async def _take(self, line: bytes, around: Surroundings) -> Batch:
        try:
            if len(line) > limits.BATCH_BYTES:
                raise BadData(_TOO_LONG)
            await self.record.add(batch := read_batch(line), around)
        except BadData:
            await self.record.refuse()
            raise
        return batch


class Boundaries(dict[Tenant, Boundary]):
    """Of the tenants that have one."""

    def durable(self, record: Record, batch: WriteBatch) -> None:
        if self and record.tenant and (boundary := self.get(record.tenant)):
            boundary.session_wrote(record, batch)

    async def write_counts(self) -> None:
        for boundary in list(self.values()):
            await logged(boundary.record.write_counts())

    async def pause(self) -> None:
        for boundary in list(self.values()):
            await boundary.finish()
            await logged(boundary.record.pause())


async def logged(writing: Coroutine[Any, Any, None]) -> None:
    """For a line that a later write makes up for."""
    try:
        await writing
    except (OSError, RecorderdError) as error:
        log.warning("cannot write a boundary record", cause=str(error))


def _descriptor(writer: asyncio.StreamWriter) -> int:
    return -1 if writer.is_closing() else int(writer.get_extra_info("socket").fileno())


def _send(writer: asyncio.StreamWriter, line: bytes) -> None:
    if writer.is_closing():
        return
    if writer.transport.get_write_buffer_size() > limits.WATCH_BYTES:  # it reads no answers
        writer.transport.abort()
    else:
        writer.write(line)
