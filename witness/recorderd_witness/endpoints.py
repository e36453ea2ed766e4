"""The witness's HTTP interface."""

import hmac
import time
from collections.abc import Awaitable, Callable, Iterator, Sized
from contextlib import contextmanager, suppress
from typing import Any

import msgspec
import structlog
from aiohttp import web
from aiohttp.http import HttpProcessingError
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from recorderd_format import limits
from recorderd_format.errors import BadData, Unreachable
from recorderd_format.lines import now_ms
from recorderd_format.names import STATEMENT_VERSION
from recorderd_format.statements import Head, Statement
from recorderd_net.http_server import http_connections
from recorderd_net.rate_limit import RateLimit
from recorderd_witness import requests
from recorderd_witness.commit_queue import CommitQueue
from recorderd_witness.config import WitnessConfig
from recorderd_witness.credentials import WitnessCredentials
from recorderd_witness.metrics import WitnessMetrics
from recorderd_witness.protocol import PATH, REMEMBERED_HEADER
from recorderd_witness.store import StatementRow, WitnessStore

log = structlog.get_logger()

_JSON = {"Content-Type": "application/json", "Cache-Control": "no-store", "Server": "recorderd"}
_REMEMBERED = {**_JSON, REMEMBERED_HEADER: "true"}
_NOT_REMEMBERED = {**_JSON, REMEMBERED_HEADER: "false"}
_LATER = {"Retry-After": "1"}
_ENTRIES_A_REQUEST = 10  # under the rate limit, so many listed entries count as one request


class _HttpError(Exception):
    def __init__(self, status: int, why: str, headers: dict[str, str] | None = None) -> None:
        self.status, self.why, self.headers = status, why, headers or {}


def _reply(fields: object, status: int = 200, headers: dict[str, str] = _JSON) -> web.Response:
    return web.Response(body=msgspec.json.encode(fields), status=status, headers=headers)


class Endpoints:
    def __init__(
        self, config: WitnessConfig, credentials: WitnessCredentials, store: WitnessStore, connections: Sized
    ) -> None:
        self._credentials = credentials
        self._store = store
        self._served = set(config.recorder_keys)  # empty to serve all
        self._rate = RateLimit(config.rate_limit)
        self._metrics = WitnessMetrics()
        self._metrics.connections.set_function(lambda: len(connections))
        self._commits = CommitQueue(store, self._metrics)
        self._page_readers = http_connections(limits.WITNESS_OPEN_PAGES)
        self._healthy_until = 0.0
        self._routes: dict[str, dict[str, Callable[[web.BaseRequest], Awaitable[web.Response]]]] = {
            PATH: {"POST": self._witness},
            f"{PATH}/key": {"GET": self._key},
            f"{PATH}/statements": {"GET": self._statements},
            f"{PATH}/sessions": {"GET": self._sessions},
            f"{PATH}/session-count": {"GET": self._session_count},
            f"{PATH}/successions": {"GET": self._successions, "POST": self._learn_successions},
            "/health": {"GET": self._health},
            "/metrics": {"GET": self._show_metrics},
        }

    async def __call__(self, request: web.BaseRequest) -> web.Response:
        try:
            return await self._route(request)
        except _HttpError as error:
            refusal = error
        except BadData as error:
            refusal = _HttpError(400, str(error))
        except Unreachable:
            refusal = _HttpError(503, "the witness cannot reach its memory; try again", _LATER)
        except Exception:
            log.exception("a request failed")
            refusal = _HttpError(500, "the witness failed; see its log")
        self._metrics.refusals.labels(refusal.status).inc()
        return _reply({"error": refusal.why}, refusal.status, {**_JSON, **refusal.headers})

    async def aclose(self) -> None:
        await self._commits.finish()

    def _route(self, request: web.BaseRequest) -> Awaitable[web.Response]:
        if not self._rate.admit(request.remote, time.monotonic()):
            raise _HttpError(429, "too many requests from this address", _LATER)
        if request.path not in self._routes:
            raise _HttpError(404, f"no such path; a witness's URL ends in {PATH}")
        methods = self._routes[request.path]
        if request.method not in methods:
            raise _HttpError(405, f"this path takes {' or '.join(methods)}", {"Allow": ", ".join(methods)})
        return methods[request.method](request)

    async def _serves(self, recorder_key: str) -> bool:
        """A listed key or a successor of one. Another replica may have learnt of it, so a refusal is never cached."""
        if not self._served or recorder_key in self._served:
            return True
        if follows := not self._served.isdisjoint(await self._store.predecessors(recorder_key)):
            self._served.add(recorder_key)
        return follows

    def _require_token(self, request: web.BaseRequest) -> None:
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        offered = token.strip().encode(errors="replace")
        if scheme.lower() != "bearer" or not hmac.compare_digest(offered, self._credentials.token.encode()):
            raise _HttpError(401, "listing sessions needs this witness's token", {"WWW-Authenticate": "Bearer"})

    async def _witness(self, request: web.BaseRequest) -> web.Response:
        head, req_sig = requests.parse_head(await _body(request, limits.WITNESS_REQUEST_BYTES))
        if not await self._serves(head.recorder_key):
            raise _HttpError(403, "this witness does not serve that recorder key; ask its operator to list it")
        if req_sig is not None and not head.requested_by_recorder(req_sig):
            raise BadData("req_sig is not the recorder key's signature over the other four fields")
        statement = Statement.sign(head, self._credentials.key, now_ms())
        if req_sig is None:
            self._metrics.unsigned.inc()
            return _reply(statement.fields, 200, _NOT_REMEMBERED)

        # The signature goes no further unless the database finds that this head is the first at its count.
        row = StatementRow(*head, statement.at_ms, req_sig, statement.fields["sig"])
        first = await self._commits.remember(row)
        if first.head != head.head:
            return self._conflict(head, first)
        if first == row:
            self._metrics.remembered.inc()
            return _reply(statement.fields, 200, _REMEMBERED)
        self._metrics.repeated.inc()
        return _reply(first.statement(statement.witness_key), 200, _REMEMBERED)

    def _conflict(self, head: Head, first: StatementRow) -> web.Response:
        self._metrics.conflicting.inc()
        log.warning("refused a second head", **head.fields(), first=first.head)
        said = {
            "error": "this witness has signed another head for this key, session and count",
            "first": first.statement(self._credentials.key.public_key),
            "req_sig": first.req_sig,  # so that the recorder need not take our word for it
        }
        return _reply(said, 409)

    async def _key(self, _: web.BaseRequest) -> web.Response:
        return _reply(self._credentials.public_fields())

    async def _statements(self, request: web.BaseRequest) -> web.Response:
        key, session_fp, after, most = requests.parse_statements_query(request.query)
        with self._holding_page(request):
            found = await self._store.statements(key, session_fp, after, most + 1)
            page = {
                "recorder_key": key,
                "session_fp": session_fp,
                "statements": [row.statement(self._credentials.key.public_key) for row in found[:most]],
                "next": str(found[most - 1].lines) if len(found) > most else None,
            }
            return await self._send_page(request, page, found)

    async def _learn_successions(self, request: web.BaseRequest) -> web.Response:
        """Those of keys that are not served are left out: the first key that is listed may be a late one."""
        entries = requests.parse_successions(await _body(request, limits.WITNESS_SUCCESSIONS_BYTES))
        self._rate.admit(request.remote, time.monotonic(), len(entries))
        kept, new_keys = [], set[str]()
        for entry in entries:
            if entry["from"] in new_keys or await self._serves(entry["from"]):
                kept.append(entry)
                new_keys.add(entry["to"])
        if kept:
            await self._store.remember_successions(kept)
        return _reply({"remembered": len(kept)})

    async def _successions(self, request: web.BaseRequest) -> web.Response:
        self._require_token(request)
        key, after, most = requests.parse_successions_query(request.query)
        with self._holding_page(request):
            found = await self._store.successions(key, after, most + 1)
            page = {
                "recorder_key": key,
                "successions": found[:most],
                "next": found[most - 1]["to"] if len(found) > most else None,
            }
            return await self._send_page(request, page, found)

    async def _session_count(self, request: web.BaseRequest) -> web.Response:
        self._require_token(request)
        return _reply({"sessions": await self._store.session_count(*requests.parse_span(request.query))})

    async def _sessions(self, request: web.BaseRequest) -> web.Response:
        self._require_token(request)
        key, since_ms, until_ms, after, most = requests.parse_sessions_query(request.query)
        with self._holding_page(request):
            found = await self._store.sessions(key, since_ms, until_ms, (key, after), most + 1)
            page = {
                "recorder_key": key,
                "sessions": [session.fields() for _, session in found[:most]],
                "next": found[most - 1][1].session_fp if len(found) > most else None,
            }
            return await self._send_page(request, page, found)

    @contextmanager
    def _holding_page(self, request: web.BaseRequest) -> Iterator[None]:
        """A page stays in memory until it is read, so past a limit the slowest reader is cut off."""
        self._page_readers.add(request.protocol)
        try:
            yield
        finally:
            self._page_readers.remove(request.protocol)

    async def _send_page(self, request: web.BaseRequest, page: dict[str, Any], found: list[Any]) -> web.Response:
        """Returns once the reader has taken the page. Until then only its bytes are kept."""
        self._rate.admit(request.remote, time.monotonic(), len(found) // _ENTRIES_A_REQUEST)
        reply = _reply({"format": STATEMENT_VERSION, "witness_key": self._credentials.key.public_key, **page})
        page.clear()
        found.clear()
        with suppress(ConnectionError):
            await reply.prepare(request)
            await reply.write_eof()
        return reply

    async def _health(self, _: web.BaseRequest) -> web.Response:
        if time.monotonic() >= self._healthy_until:  # anyone may ask, so not a sync for each
            await self._store.probe()
            self._healthy_until = time.monotonic() + 1
        return _reply({"ok": True, **self._credentials.public_fields()})

    async def _show_metrics(self, _: web.BaseRequest) -> web.Response:
        return web.Response(body=generate_latest(self._metrics.registry), headers={"Content-Type": CONTENT_TYPE_LATEST})


async def _body(request: web.BaseRequest, most: int) -> bytes:
    body = b""
    try:
        while not request.content.at_eof():
            body += await request.content.readany()
            if len(body) > most:
                raise _HttpError(413, f"a request is at most {most:,} bytes")
    except (ConnectionError, web.RequestPayloadError, HttpProcessingError):
        raise BadData("the body was cut short") from None
    return body
