"""The way to the provider: TLS, the CA and proxy variables, and URLs that cannot be relayed."""

import asyncio
import json
import ssl
import subprocess

import pytest

from recorderd_format.errors import BadData
from recorderd_gateway.responders import HttpRequest
from recorderd_gateway.upstream import Upstream
from tests.support.relays import CHUNKED, STREAM, ask, chunk, raw_upstream, response

HOST = "provider.test"  # which only the tests' proxy knows


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tls")
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key -out ca.pem -subj /CN=t"
    names = f"subjectAltName=IP:127.0.0.1,DNS:{HOST}"
    subprocess.run([*request.split(), "-addext", names], cwd=folder, check=True, capture_output=True)
    subprocess.run(["openssl", "rehash", folder], check=True, capture_output=True)
    return folder / "ca.pem"


@pytest.fixture
async def secure(certificate):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, certificate.with_name("key"))
    async with raw_upstream(context) as upstream:
        yield upstream


def address(gateway, url, **environment):
    return gateway.open({"m": url}, [], environment={name: str(value) for name, value in environment.items()}).url("m")


@pytest.mark.parametrize(
    "variable", ["SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS", "CODEX_CA_CERTIFICATE", "REQUESTS_CA_BUNDLE"]
)
async def test_an_authority_that_the_client_trusts_is_trusted(gateway, secure, certificate, variable):
    named = {variable: certificate.parent if variable == "SSL_CERT_DIR" else certificate}
    assert (await ask(address(gateway, secure.url, CURL_CA_BUNDLE=certificate / "missing", **named))).body == STREAM


async def test_nothing_is_sent_to_a_server_that_is_not_trusted(gateway, secure):
    refused = await ask(address(gateway, secure.url))
    assert refused.status == 502 and "certificate is not trusted" in json.loads(refused.body)["error"]["message"]
    assert not secure.requests


@pytest.mark.parametrize("variable", ["HTTPS_PROXY", "https_proxy", "ALL_PROXY"])
async def test_tls_is_tunnelled_through_the_proxy_which_sees_no_key(gateway, upstream, secure, certificate, variable):
    async def copy(reader, writer):
        while data := await reader.read(65536):
            writer.write(data)
        writer.close()

    async def tunnel(reader, writer):
        onward = await asyncio.open_connection(*secure.url.removeprefix("https://").split(":"))
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await asyncio.gather(copy(reader, onward[1]), copy(onward[0], writer))

    upstream.answer = tunnel
    proxy = {variable: upstream.url.replace("http://", "me:p%40ss@")}
    url = address(gateway, f"https://{HOST}", SSL_CERT_FILE=certificate, **proxy)
    assert (await ask(url, headers=["x-api-key: SECRET"])).body == STREAM

    [connect], [request] = upstream.requests, secure.requests
    assert connect.first == f"CONNECT {HOST}:443 HTTP/1.1" and "SECRET" not in str(connect)
    assert connect.header("proxy-authorization") == "Basic bWU6cEBzcw=="
    assert [name.lower() for name, _ in request.headers] == ["host", "x-api-key", "content-length"]


async def test_a_proxy_s_refusal_is_named_without_its_password(gateway, upstream):
    upstream.answer = response(b"", "407 Who")
    refused = await ask(address(gateway, f"https://{HOST}", HTTPS_PROXY=upstream.url.replace("//", "//me:SECRET@")))
    assert refused.status == 502 and b"the proxy answered HTTP 407" in refused.body and b"SECRET" not in refused.body


async def test_plain_http_goes_through_its_own_proxy(gateway, upstream):
    await ask(address(gateway, f"http://{HOST}/base", HTTP_PROXY=upstream.url))
    assert upstream.requests[0].first == f"POST http://{HOST}/base/v1/messages HTTP/1.1"


@pytest.mark.parametrize(
    ("url", "no_proxy", "direct"),
    [
        ("https://api.provider.test", "other.test, .PROVIDER.test", True),
        ("https://api.provider.test", "other.test provider.test", True),
        ("https://api.provider.test", "*.provider.test", True),
        ("https://api.provider.test", "*", True),
        ("https://api.provider.test:8443", "api.provider.test:8443", True),
        ("https://10.1.2.3", "10.0.0.0/8", True),
        ("https://localhost", "", True),
        ("https://api.provider.test", "api.provider.test:8443,vider.test,10.0.0.0/8", False),
    ],
)
def test_no_proxy_exempts_a_host(url, no_proxy, direct):
    assert (Upstream(url, {"HTTPS_PROXY": "proxy.test:3128", "NO_PROXY": no_proxy}).proxy is None) == direct


@pytest.mark.parametrize(
    "url",
    ["", "provider.test", "ftp://provider.test", "http://[", "https://me:SECRET@a.test", "https://a.test?key=SECRET"],
)
def test_an_upstream_that_cannot_be_relayed_is_refused_unquoted(url):
    with pytest.raises(BadData, match="upstream") as refusal:
        Upstream(url, {})
    assert "SECRET" not in str(refusal.value)


def test_a_socks_proxy_is_refused_rather_than_passed_by():
    with pytest.raises(BadData, match="not an HTTP proxy"):
        Upstream(f"https://{HOST}", {"ALL_PROXY": "socks5://proxy.test:1080"})


async def test_a_slow_client_still_gets_all_that_a_dead_upstream_sent(upstream):
    async def dying(_, writer):
        writer.write(CHUNKED + chunk(STREAM))
        writer.close()

    upstream.answer, provider, received = dying, Upstream(upstream.url), []
    async with provider.respond(HttpRequest("GET", "/", {}, None)) as answer:
        await asyncio.sleep(0.1)
        with pytest.raises(Exception, match="not completed"):
            async for piece in answer.body:
                received.append(piece)
    await provider.close()
    assert received == [STREAM]
