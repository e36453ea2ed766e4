"""The one request that Claude Code sends, and the answer that it gets.

A worker keeps its deadlines with an alarm, so it has no event loop for aiohttp. And it must read nothing past a
request, since the connection may go to another worker next.
"""

import json
import socket
from collections.abc import Callable
from hmac import compare_digest
from typing import Any, NamedTuple

from recorderd_format import limits
from recorderd_format.errors import BadData

# With no body, it can neither decide on a call nor add to what the model reads.
ANSWER = b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n"
_ANSWER_WITH_BODY = b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%b"
REFUSAL = b"HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"
_END_OF_HEAD = b"\r\n\r\n"
_BLOCK = 1 << 20


class Endpoint(NamedTuple):
    address: str  # HOST:PORT
    token: str
    warning: Callable[[dict[str, Any]], str]  # for the user, about a payload; mostly empty

    @property
    def url(self) -> str:
        return f"http://{self.address}/{self.token}"

    @property
    def request_line(self) -> bytes:
        return f"POST /{self.token} HTTP/1.1\r\n".encode()

    def is_named_by(self, start: bytes) -> bool:
        line = self.request_line
        return compare_digest(start[: len(line)], line)

    def answer(self, payload: dict[str, Any] | None) -> bytes:
        if not (payload and (warning := self.warning(payload))):
            return ANSWER
        body = json.dumps({"systemMessage": f"recorderd: {warning}"}).encode()  # shown to the user alone
        return _ANSWER_WITH_BODY % (len(body), body)


def read_body(connection: socket.socket, endpoint: Endpoint) -> bytearray:
    """As much as was sent of it. Raises `PermissionError` for what is no hook, and `BadData` if one cannot be read."""
    head = _read_head(connection)
    fields = dict(line.partition(b":")[::2] for line in head.lower().split(b"\r\n")[1:])
    # A browser names the origin of each POST, and a page that has rebound its own name sends that as the host.
    is_a_pages = b"origin" in fields or fields.get(b"host", b"").strip() != endpoint.address.encode()
    if not endpoint.is_named_by(head) or is_a_pages:
        raise PermissionError
    length = fields.get(b"content-length", b"").strip()
    if not (head.endswith(_END_OF_HEAD) and length.isdigit() and len(length) < 19) or b"transfer-encoding" in fields:
        raise BadData("the request does not say how long it is")
    body, left = bytearray(), int(length)
    while left and (block := _receive(connection, min(left, _BLOCK))):
        body += block[: limits.PAYLOAD_BYTES - len(body)]
        left -= len(block)
    return body


def _read_head(connection: socket.socket) -> bytes:
    head = b""
    while not head.endswith(_END_OF_HEAD):
        if not (ahead := _receive(connection, limits.RESIDENT_HEAD_BYTES - len(head), socket.MSG_PEEK)):
            break
        before, end, _ = (head + ahead).partition(_END_OF_HEAD)
        head += connection.recv(len(before) + len(end) - len(head))
    return head


def _receive(connection: socket.socket, size: int, flags: int = 0) -> bytes:
    try:
        return connection.recv(size, flags) if size else b""
    except OSError:
        return b""
