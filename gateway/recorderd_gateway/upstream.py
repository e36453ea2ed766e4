"""Sends a request on to the provider, as its client would have."""

import os
import ssl
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from functools import lru_cache

import aiohttp
import certifi
import structlog
from yarl import URL

from recorderd_format import limits
from recorderd_format.errors import Unreachable
from recorderd_gateway.addresses import base_url, proxy_for
from recorderd_gateway.headers import end_to_end
from recorderd_gateway.responders import HttpRequest, HttpResponse

log = structlog.get_logger()

# Those of OpenSSL, Node, Codex CLI and Python's clients.
_TRUST = (
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "NODE_EXTRA_CA_CERTS",
    "CODEX_CA_CERTIFICATE",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
)


class Upstream:
    """A `Responder`. `environment` is the client's, for its proxy and CA variables. Bad values raise `BadData`."""

    def __init__(self, url: str, environment: Mapping[str, str] = os.environ) -> None:
        self.url = base_url(url)
        self.base_path = self.url.raw_path.rstrip("/")
        self.proxy = proxy_for(self.url, environment)
        self._trust = tuple((name, path) for name in _TRUST if (path := environment.get(name)))
        self._session: aiohttp.ClientSession | None = None

    @asynccontextmanager
    async def respond(self, request: HttpRequest) -> AsyncIterator[HttpResponse]:
        self._session = self._session or self._connect()
        path, _, query = request.target.partition("?")
        # Built from parts and never parsed, so nothing in a target can name a host.
        url = URL.build(
            scheme=self.url.scheme,
            authority=self.url.raw_authority,
            path=self.base_path + path,
            query_string=query,
            encoded=True,
        )
        try:
            response = await self._session.request(
                request.method,
                url,
                headers=request.headers,
                data=request.body,
                allow_redirects=False,
                proxy=self.proxy,
            )
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError, aiohttp.ClientHttpProxyError) as error:
            raise Unreachable(f"{self.url.host_port_subcomponent} cannot be reached: {_cause(error)}") from None
        async with response:  # which closes the connection unless the answer is whole, and so cancels the call
            yield HttpResponse(
                response.status, response.reason, end_to_end(response.headers), _chunks(response.content)
            )

    async def close(self) -> None:
        if self._session:
            await self._session.close()

    def _connect(self) -> aiohttp.ClientSession:
        secure = "https" in (self.url.scheme, self.proxy and self.proxy.scheme)
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, ssl=_tls(self._trust) if secure else True),
            # How long an answer may take is for the client to say, by hanging up.
            timeout=aiohttp.ClientTimeout(sock_connect=limits.GATEWAY_CONNECT_SECONDS),
            cookie_jar=aiohttp.DummyCookieJar(),
            skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type", "User-Agent"),
            auto_decompress=False,
            max_line_size=limits.GATEWAY_HEADER_BYTES,
            max_field_size=limits.GATEWAY_HEADER_BYTES,
            middlewares=[_without_retry],
        )


async def _without_retry(request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
    """aiohttp sends a GET again after these errors of its own, and retrying is for the client."""
    try:
        return await send(request)
    except aiohttp.ClientConnectorError:
        raise
    except (aiohttp.ClientOSError, aiohttp.ServerDisconnectedError):
        raise ConnectionResetError from None


async def _chunks(content: aiohttp.StreamReader) -> AsyncIterator[bytes]:
    try:
        while chunk := await content.readany():
            yield chunk
    except aiohttp.ClientError:
        if last := content._read_nowait(-1):  # aiohttp reports a broken connection before what came ahead of it
            yield last
        raise


@lru_cache(maxsize=16)
def _tls(trust: tuple[tuple[str, str], ...]) -> ssl.SSLContext:
    """Clients bring Mozilla's authorities with them, so these must do on a machine that has none."""
    named = dict(trust)
    context = ssl.create_default_context()
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # Node accepts the company authorities that this refuses
    for name, path in {"SSL_CERT_FILE": certifi.where(), **named}.items():
        try:
            context.load_verify_locations(*((None, path) if name == "SSL_CERT_DIR" else (path,)))
        except OSError as error:  # Node too only warns
            log.warning("cannot read certificates", variable=name, path=path, cause=error.strerror)
    return context


def _cause(error: Exception) -> str:
    """aiohttp's own messages quote the URL, whose query may hold a key."""
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return f"the proxy answered HTTP {error.status}"
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return f"its certificate is not trusted ({getattr(error.certificate_error, 'verify_message', '')})"
    if isinstance(error, aiohttp.ClientConnectorError):
        who = "the proxy: " if isinstance(error, aiohttp.ClientProxyConnectionError) else ""
        return f"{who}{error.strerror or type(error.os_error).__name__}"
    return f"no connection within {limits.GATEWAY_CONNECT_SECONDS} s"
