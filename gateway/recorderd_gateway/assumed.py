"""An upstream that is only assumed gets a request only if every credential in it is that provider's own."""

from collections.abc import AsyncIterator, Mapping
from contextlib import AbstractAsyncContextManager, nullcontext
from urllib.parse import parse_qsl

import msgspec
import structlog
from multidict import CIMultiDict

from recorderd_gateway.credentials import Assumed
from recorderd_gateway.headers import origin_of
from recorderd_gateway.responders import HttpRequest, HttpResponse, error_body
from recorderd_gateway.upstream import Upstream

log = structlog.get_logger()

_LOGINS = ("authorization", "x-api-key", "x-goog-api-key", "key")
_SECRET_WORDS = ("auth", "key", "token", "secret", "password", "signature")
_HARMLESS = ("idempotency-key", "pagetoken", "page_token")


class AssumedUpstream(Upstream):
    def __init__(self, url: str, assumed: Assumed, environment: Mapping[str, str]) -> None:
        super().__init__(url, environment)
        self._assumed = assumed

    def respond(self, request: HttpRequest) -> AbstractAsyncContextManager[HttpResponse]:  # type: ignore[override]
        if self._is_meant_for_it(request):
            return super().respond(request)
        variable = self._assumed.variable
        log.warning("a request is refused, since its upstream is not certain", variable=variable)
        message = (
            f"nothing was sent, since this request's key is not known to be for {self.url.host}. "
            f"Set {variable} to the URL that it is meant for, or give `recorderd run` --no-gateway"
        )
        headers = CIMultiDict({"Content-Type": "application/json"})
        return nullcontext(HttpResponse(421, None, headers, _once(msgspec.json.encode(error_body(421, message)))))

    def _is_meant_for_it(self, request: HttpRequest) -> bool:
        """Without any key, a body may be meant for a local model. The runtime's other headers are its own affair."""
        is_runtimes = self._assumed.runtime and origin_of(request.headers).runtime == self._assumed.runtime
        fields = [*request.headers.items(), *parse_qsl(request.target.partition("?")[2])]
        credentials = [
            value.removeprefix("Bearer ").strip()
            for name, value in fields
            if value and (name.lower() in _LOGINS or (not is_runtimes and _may_be_secret(name.lower())))
        ]
        return all(map(self._assumed.takes, credentials)) if credentials else request.body is None

    def with_one_version(self, target: str) -> str:
        """Libraries differ in whether their default ends in the API's version."""
        if self.base_path.endswith("/v1") and target.startswith("/v1/"):
            return target.removeprefix("/v1")
        return f"/v1{target}" if self._assumed.provider == "anthropic" and target.startswith("/messages") else target


def _may_be_secret(name: str) -> bool:
    return name not in _HARMLESS and any(word in name for word in _SECRET_WORDS)


async def _once(body: bytes) -> AsyncIterator[bytes]:
    yield body
