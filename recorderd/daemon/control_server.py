"""The control socket, through which an orchestrator opens, closes and watches sandboxes."""

import asyncio
import os
from operator import itemgetter
from typing import Annotated, Any

import msgspec
import structlog
from msgspec import Meta

from recorderd.daemon.daemon import Daemon
from recorderd.daemon.gateway_link import Offer
from recorderd.daemon.health import health
from recorderd.daemon.sandboxes import Sandboxes, SandboxSpec
from recorderd.daemon.store.record import Record, WriteBatch
from recorderd_durable.unix_socket import peer_credentials
from recorderd_format import limits, names
from recorderd_format.errors import BadData, RecorderdError
from recorderd_format.lines import Line
from recorderd_format.observations import Surroundings

log = structlog.get_logger()

_REQUEST_BYTES = 2 * limits.POLICY_BYTES


class _Request(msgspec.Struct, forbid_unknown_fields=True, tag_field="op"):
    pass


class _Open(SandboxSpec, tag_field="op", tag="open"):
    pass


class _Close(_Request, tag="close"):
    name: str
    wait_seconds: Annotated[float, Meta(ge=0, le=600)] = limits.STRICT_LAG_SECONDS


class _List(_Request, tag="ls"):
    pass


class _Watch(_Request, tag="watch"):
    name: str | None = None


class _Observe(_Request, tag="observe"):
    name: str
    surroundings: Surroundings | None = None
    id: str | None = None  # so that no later sandbox of the same name is meant


class _Gateway(Offer, tag_field="op", tag="gateway"):
    pass


class _Health(_Request, tag="health"):
    pass


_decode = msgspec.json.Decoder(_Open | _Close | _List | _Watch | _Observe | _Gateway | _Health).decode


class ControlServer:
    def __init__(self, daemon: Daemon, sandboxes: Sandboxes, *, guarded_by_mode: bool) -> None:
        """With `guarded_by_mode`, whoever could connect is let in: a group has been granted the socket."""
        self._daemon = daemon
        self._sandboxes = sandboxes
        self._guarded_by_mode = guarded_by_mode
        self._watchers: dict[asyncio.StreamWriter, str | None] = {}  # and the sandbox's id, or None for all
        self._clients: set[asyncio.StreamWriter] = set()
        self._working = 0
        daemon.committer.on_durable.subscribe(self._durable)
        sandboxes.on_closed.subscribe(self._closed)

    def protocol(self) -> asyncio.Protocol:
        return asyncio.StreamReaderProtocol(asyncio.StreamReader(_REQUEST_BYTES), self._serve)

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._clients.add(writer)
        try:
            _, uid = peer_credentials(writer.get_extra_info("socket"))
            if not self._guarded_by_mode and uid not in (0, os.geteuid()):
                _send(writer, {"ok": False, "error": "only the daemon's user and root may use the control socket"})
                return
            while line := await _next_request(reader):
                if not line.strip():
                    continue
                if isinstance(answer := await self._answer(line, writer), _Observe):
                    if answer.id not in (None, self._sandboxes.id_of(answer.name)):
                        raise BadData(f"that sandbox {answer.name} has been closed")
                    await self._sandboxes.boundary_of(answer.name).serve(reader, writer, answer.surroundings)
                    return
                if isinstance(answer, _Gateway):
                    await self._sandboxes.gateway.serve(answer, reader, writer)
                    return
                _send(writer, answer)
                await writer.drain()
            if writer in self._watchers:  # one that has closed only its sending half still listens
                await writer.wait_closed()
        except BadData as error:
            _send(writer, {"ok": False, "error": str(error)})
        except OSError:
            pass
        except Exception as error:  # with no answer, the client would say that no daemon is there
            log.exception("a control request failed")
            _send(writer, {"ok": False, "error": f"the daemon failed with {type(error).__name__}; see its log"})
        finally:
            self._clients.discard(writer)
            self._watchers.pop(writer, None)
            writer.close()

    async def _answer(self, line: bytes, writer: asyncio.StreamWriter) -> dict[str, Any] | _Observe | _Gateway:
        """A sensor's or a gateway's request is handed back: the rest of the connection is theirs."""
        self._working += 1
        try:
            request = _decode(line)
            if isinstance(request, _Observe | _Gateway):
                return request
            return {"ok": True, **await self._carry_out(request, writer)}
        except (RecorderdError, OSError, msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            return {"ok": False, "error": str(error)}
        finally:
            self._working -= 1

    async def _carry_out(self, request: object, writer: asyncio.StreamWriter) -> dict[str, Any]:
        match request:
            case _Open():
                return await self._sandboxes.open(SandboxSpec(**msgspec.structs.asdict(request)))
            case _Close(name, wait_seconds):
                return await self._sandboxes.close(name, wait_seconds)
            case _List():
                return {"sandboxes": self._sandboxes.listing()}
            case _Watch(name):
                self._watchers[writer] = None if name is None else self._sandboxes.id_of(name)
                return {}
            case _:
                state = await health(self._daemon)
                return state | {"warnings": [*state["warnings"], *self._sandboxes.gateway.warnings()]}

    def _closed(self, name: str, sandbox_id: str) -> None:
        for watcher in [watcher for watcher, watched in self._watchers.items() if watched == sandbox_id]:
            _send(watcher, {"closed": name})
            del self._watchers[watcher]
            watcher.close()

    def _durable(self, record: Record, batch: WriteBatch) -> None:
        if self._watchers:
            for line in sorted((*batch.outside, *batch.losses), key=itemgetter("seq")):
                self._tell_watchers(record, line)

    def _tell_watchers(self, record: Record, line: Line) -> None:
        call = {
            "sandbox": record.tenant and record.tenant.sandbox,
            "session": record.session,
            "record": os.fspath(record.file.path),
            "seq": line["seq"],
            "t": line["t"],
            **(_loss(line) if line["event"] == names.LOST_EVENTS else _call(line)),
        }
        for watcher, watched in list(self._watchers.items()):
            if watcher.transport.get_write_buffer_size() > limits.WATCH_BYTES:
                _send(watcher, {"ok": False, "error": "the watcher fell behind, and has missed calls from here on"})
                del self._watchers[watcher]
                watcher.close()
            elif watched in (None, record.owner.sandbox_id):
                _send(watcher, call)

    async def finish(self) -> None:
        while self._working:
            await asyncio.sleep(0.005)
        await self._sandboxes.finish()

    def close(self) -> None:
        for writer in self._clients:
            writer.close()


def _call(line: Line) -> dict[str, Any]:
    return {"tool": line["tool"]["name"], "use_id": line["tool"].get("use_id"), "outside": line["scope"]["outside"]}


def _loss(line: Line) -> dict[str, Any]:
    """In the shape of a call that nobody could check, so a watcher that knows only calls acts on it too."""
    outside = {"tool": False, "paths": [names.PARTIAL_PATH], "hosts": []}
    return {"tool": names.LOST_EVENTS, "use_id": None, "outside": outside, "lost": line["labels"][names.LOST]}


async def _next_request(reader: asyncio.StreamReader) -> bytes:
    try:
        return await reader.readline()
    except ValueError:
        raise BadData(f"a request is at most {_REQUEST_BYTES:,} bytes") from None


def _send(writer: asyncio.StreamWriter, answer: dict[str, Any]) -> None:
    if not writer.is_closing():
        writer.write(msgspec.json.encode(answer) + b"\n")
