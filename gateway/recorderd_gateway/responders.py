"""Who answers a route's requests. `upstream.Upstream` asks a provider; another responder may answer by itself."""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager
from typing import NamedTuple, Protocol

from multidict import CIMultiDict


class HttpRequest(NamedTuple):
    method: str
    target: str  # the path and query after the route's address, encoded as they came. Empty, or begins with `/` or `?`
    headers: CIMultiDict[str]  # without those of one hop
    body: AsyncIterator[bytes] | None  # still compressed. The sinks hear of a call once this has been read to its end


class HttpResponse(NamedTuple):
    status: int
    reason: str | None
    headers: CIMultiDict[str]
    body: AsyncIterator[bytes]


class Responder(Protocol):
    base_path: str  # what stands before a request's target. The two together tell which API is called

    def respond(self, request: HttpRequest) -> AbstractAsyncContextManager[HttpResponse]:
        """Raises `Unreachable`, whose message the client gets with a 502. Any other failure drops the client."""


def error_body(status: int, message: str) -> dict[str, object]:
    """An answer of our own, in a form whose message the clients of all four APIs show."""
    error = {"type": "api_error", "code": status, "message": f"recorderd's gateway: {message}"}
    return {"type": "error", "error": error}
