"""Ask a witness for a statement, or for what it remembers. Nothing that it says is taken on trust."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import aiohttp
import msgspec
from yarl import URL

from recorderd_format import limits, successions
from recorderd_format.errors import BadData, Prefixed, RecorderdError, Unreachable
from recorderd_format.lines import format_time
from recorderd_format.signing import PublicKey
from recorderd_format.statements import Head, Statement
from recorderd_net.http_client import retry_later
from recorderd_net.urls import without_password
from recorderd_witness.protocol import PATH, REMEMBERED_HEADER, WitnessedSession

_UNSIGNED_SECONDS = 60  # how long a witness that refused `req_sig` is spared it
_NO_SUCH_ENDPOINT = (404, 405)
_JSON = {"Content-Type": "application/json"}

Item = TypeVar("Item")


class Conflict(RecorderdError):
    """The witness says that it knows another head at this count. `proven`: it showed our own signature over that."""

    def __init__(self, message: str, proven: bool) -> None:
        super().__init__(message)
        self.proven = proven


class NotServed(BadData):
    """The witness serves only some recorders' keys, and not this one."""


class NotOffered(BadData):
    """The witness has no such endpoint: it is of an earlier version, or of another make."""


class _JsonReply(NamedTuple):
    status: int
    headers: Mapping[str, str]
    fields: dict[str, Any]  # empty unless the body is a JSON object


class WitnessClient:
    """Each call is one try. Junk raises `BadData`; no answer, or "later", raises `Unreachable`."""

    def __init__(self, http: aiohttp.ClientSession, url: str, token: str | None = None) -> None:
        self.url = without_password(url)
        self._who = f"the witness {self.url}"
        try:
            parsed = URL(url.strip())
            if parsed.scheme not in ("http", "https") or not parsed.host:
                raise ValueError
        except ValueError:
            raise BadData(f"{self.url} is not a witness's URL, such as https://witness.example{PATH}") from None
        if token and not (token.isascii() and token.isprintable()):
            raise BadData("a witness's token is one line of ASCII")
        self._url = parsed.with_path(parsed.path.rstrip("/") or PATH, keep_query=True)
        self._http = http
        self._bearer = {"Authorization": f"Bearer {token}"} if token else {}
        self._unsigned_until = 0.0

    async def witness(self, head: Head, req_sig: str) -> Statement:
        reply = await self._post(head, req_sig)
        if reply.status == 409:
            proven = _proves_conflict(reply.fields, head)
            showing = "and proves it" if proven else "but shows no proof"
            raise Conflict(f"{self._who} says that it knows another head at count {head.lines}, {showing}", proven)
        statement = self._statement(self._accepted(reply))
        if statement.head != head:
            raise BadData(f"{self._who} sent a statement about another head")
        return statement

    async def key(self) -> str:
        """The key that the witness claims. It is no pin."""
        key = self._accepted(await self._request("GET", self._endpoint("key"))).get("witness_key")
        with Prefixed(f"{self._who} sent a key that is "):
            PublicKey(key)
        return str(key)

    def statements(self, recorder_key: str, session_fp: str) -> AsyncIterator[Statement]:
        def read(fields: object) -> Statement:
            statement = self._statement(fields)
            if (statement.head.recorder_key, statement.head.session_fp) != (recorder_key, session_fp):
                raise BadData(f"{self._who} listed a statement about another session")
            return statement

        return self._listing("statements", {"recorder_key": recorder_key, "session_fp": session_fp}, {}, read)

    def sessions(
        self, recorder_key: str, since_ms: int | None = None, until_ms: int | None = None
    ) -> AsyncIterator[WitnessedSession]:
        """The sessions under a key whose time at the witness overlaps the span. Needs the witness's token."""

        def read(fields: object) -> WitnessedSession:
            with Prefixed(f"{self._who} listed a bad session: "):
                return WitnessedSession.read(fields)

        query = {"recorder_key": recorder_key, **_span(since_ms, until_ms)}
        return self._listing("sessions", query, self._bearer, read)

    async def session_count(self, since_ms: int | None = None, until_ms: int | None = None) -> int:
        """Under all keys. Needs the witness's token."""
        url = self._endpoint("session-count").update_query(_span(since_ms, until_ms))
        count = self._accepted(await self._request("GET", url, self._bearer)).get("sessions")
        if type(count) is not int:
            raise BadData(f"{self._who} sent no count of sessions")
        return count

    async def successors(self, recorder_key: str) -> list[str]:
        """The keys that this one has signed over to. Needs the witness's token."""

        def read(fields: object) -> str:
            with Prefixed(f"{self._who} listed a bad succession: "):
                entry = successions.checked(fields)
            if entry["from"] != recorder_key:
                raise BadData(f"{self._who} listed a succession of another key")
            return entry["to"]

        return [key async for key in self._listing("successions", {"recorder_key": recorder_key}, self._bearer, read)]

    async def send_successions(self, entries: Sequence[object]) -> None:
        """Oldest first, as `key.json` lists them."""
        for batch in _batches(entries):
            reply = await self._request("POST", self._endpoint("successions"), _JSON, {"successions": batch})
            if reply.status in _NO_SUCH_ENDPOINT:
                raise NotOffered(f"{self._who} keeps no successions (HTTP {reply.status})")
            self._accepted(reply)

    async def _post(self, head: Head, req_sig: str) -> _JsonReply:
        if time.monotonic() < self._unsigned_until:
            return await self._request("POST", self._url, _JSON, head.fields())
        for _ in range(2):  # an unsigned request is not remembered, so one passing 400 must not lead to one
            reply = await self._request("POST", self._url, _JSON, {**head.fields(), "req_sig": req_sig})
            if reply.status != 400:
                return reply
        reply = await self._request("POST", self._url, _JSON, head.fields())
        if reply.status == 200 and REMEMBERED_HEADER not in reply.headers:  # with the header, it knows the field
            self._unsigned_until = time.monotonic() + _UNSIGNED_SECONDS
        return reply

    async def _listing(
        self, name: str, query: dict[str, str], headers: dict[str, str], read: Callable[[object], Item]
    ) -> AsyncIterator[Item]:
        """It holds one page at a time, so a fault may show after some entries were given."""
        count, cursors = 0, set[str]()
        deadline = asyncio.get_running_loop().time() + limits.WITNESS_LISTING_SECONDS
        while True:
            url = self._endpoint(name).update_query(query)
            try:
                async with asyncio.timeout_at(deadline):
                    page = self._accepted(await self._request("GET", url, headers, most=limits.WITNESS_PAGE_BYTES))
            except TimeoutError:
                raise Unreachable(f"{self._who} took too long to list its {name}") from None
            listed, cursor = page.get(name), page.get("next")
            if not isinstance(listed, list):
                raise BadData(f"{self._who} sent no list of {name}")
            if (count := count + len(listed)) > limits.WITNESS_LISTING_ENTRIES:
                raise BadData(f"{self._who} lists more than {limits.WITNESS_LISTING_ENTRIES:,} {name}")
            for fields in listed:
                yield read(fields)
            if cursor is None:
                return
            if not listed or not isinstance(cursor, str) or len(cursor) > 256 or cursor in cursors:
                raise BadData(f"{self._who} sent pages of {name} that lead nowhere")
            cursors.add(cursor)
            query = {**query, "after": cursor}

    def _endpoint(self, name: str) -> URL:
        return (self._url / name).with_query(self._url.query)

    async def _request(
        self,
        method: str,
        url: URL,
        headers: Mapping[str, str] | None = None,
        fields: object = None,
        most: int = limits.WITNESS_REPLY_BYTES,
    ) -> _JsonReply:
        if headers and "Authorization" in headers:
            url = url.with_user(None)
        data = msgspec.json.encode(fields) if fields else None
        body = bytearray()
        try:
            async with self._http.request(method, url, data=data, headers=headers, allow_redirects=False) as reply:
                if reply.status == 501:
                    raise Unreachable(f"{self._who} keeps no memory (HTTP 501)")
                retry_later(self._who, reply.status, reply.headers.get("Retry-After"))
                while chunk := await reply.content.readany():
                    body += chunk
                    if len(body) > most:
                        raise BadData(f"{self._who} sent more than {most:,} bytes")
        except (aiohttp.ClientError, TimeoutError) as error:
            raise Unreachable(f"{self._who} did not answer: {without_password(str(error)) or 'timed out'}") from None
        try:
            parsed = msgspec.json.decode(body)
        except (ValueError, RecursionError):
            parsed = None
        return _JsonReply(reply.status, reply.headers, parsed if isinstance(parsed, dict) else {})

    def _accepted(self, reply: _JsonReply) -> dict[str, Any]:
        if not 200 <= reply.status < 300:
            said = reply.fields.get("error")
            why = said[:200] if isinstance(said, str) else f"its URL should end in {PATH}"
            kind = NotServed if reply.status == 403 else NotOffered if reply.status in _NO_SUCH_ENDPOINT else BadData
            raise kind(f"{self._who} answered HTTP {reply.status}: {why}")
        return reply.fields

    def _statement(self, fields: object) -> Statement:
        with Prefixed(f"{self._who} sent a bad statement: "):
            return Statement.checked(fields)


def _span(since_ms: int | None, until_ms: int | None) -> dict[str, str]:
    return {name: format_time(ms) for name, ms in (("from", since_ms), ("to", until_ms)) if ms is not None}


def _batches(entries: Sequence[object]) -> Iterator[Sequence[object]]:
    largest = max((len(msgspec.json.encode(entry)) for entry in entries), default=0)
    size = max(1, (limits.WITNESS_SUCCESSIONS_BYTES - limits.KIB) // (largest + 1))
    return (entries[start : start + size] for start in range(0, len(entries), size))


def _proves_conflict(fields: dict[str, Any], head: Head) -> bool:
    first = fields.get("first")
    other = first.get("head") if isinstance(first, dict) else None
    return (
        isinstance(other, str)
        and other != head.head
        and head._replace(head=other).requested_by_recorder(fields.get("req_sig"))
    )
