import asyncio
import json
import os
from contextlib import asynccontextmanager

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from recorderd_format import limits
from recorderd_format.errors import BadData, Unreachable
from recorderd_format.signing import SigningKey
from recorderd_format.statements import Head, Statement
from recorderd_net.http_client import http_session
from recorderd_witness import client as client_module
from recorderd_witness.client import Conflict, WitnessClient
from tests.support import SHARED
from tests.support.processes import free_port
from tests.support.witness import head_of

WITNESS = SigningKey(bytes(32))


@pytest.fixture(autouse=True)
def no_proxies(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


def statement(head):
    return Statement.sign(head, WITNESS, 1_700_000_000_000).fields


@asynccontextmanager
async def witness_that(answer):
    """A client of a witness whose answer to a request's fields is a response, or what to send as JSON."""

    async def handle(request):
        said = answer(await request.json() if request.method == "POST" else request.query)
        return said if isinstance(said, web.Response) else web.json_response(said)

    async with RawTestServer(handle) as server, http_session() as http:
        yield WitnessClient(http, str(server.make_url("/v1/witness")))


def ask(client, key):
    return client.witness(head_of(key), head_of(key).sign(key))


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (lambda head: web.Response(text="<html>"), "bad statement"),
        (lambda head: web.Response(text="[" * 10_000), "bad statement"),
        (lambda head: web.Response(body=bytes(1_000_000)), "more than"),
        (lambda head: {**statement(head), "witnessed_at": "2020-01-01T00:00:00.000Z"}, "signature"),
        (lambda head: {**statement(head), "note": "x"}, "field that no statement has"),
        (lambda head: statement(head._replace(lines=2)), "another head"),
        (lambda head: web.Response(status=307, headers={"Location": "/v1/witness"}), "HTTP 307"),
        (lambda head: web.json_response({"error": "not listed"}, status=403), "not listed"),
    ],
)
async def test_junk_is_bad_data(key, answer, cause):
    async with witness_that(lambda fields: answer(Head.read(fields))) as client:
        with pytest.raises(BadData, match=cause):
            await ask(client, key)


@pytest.mark.parametrize(
    ("status", "header", "seconds"),
    [
        (429, "7", 7),
        (503, "", None),
        (500, "nan", None),
        (429, "9" * 400, 600),
        (503, "Sun, 06 Nov 1994 08:49:37 GMT", 0),
    ],
)
async def test_try_later_is_unreachable_and_says_when(key, status, header, seconds):
    async with witness_that(lambda _: web.Response(status=status, headers={"Retry-After": header})) as client:
        with pytest.raises(Unreachable) as raised:
            await ask(client, key)
    assert raised.value.retry_after == seconds


async def test_a_dead_or_silent_witness_is_unreachable(key, monkeypatch):
    monkeypatch.setattr(limits, "VOUCHER_ANSWER_SECONDS", 0.1)
    held = []
    silent = await asyncio.start_server(lambda _, writer: held.append(writer), "127.0.0.1", 0)
    async with http_session() as http:
        for port in (free_port(), silent.sockets[0].getsockname()[1]):
            with pytest.raises(Unreachable, match="did not answer"):
                await ask(WitnessClient(http, f"http://127.0.0.1:{port}/v1/witness"), key)
    for server in (silent, *held):
        server.close()


async def test_a_conflict_is_proven_only_by_our_own_signature_over_another_head_at_that_count(key):
    other = head_of(key, content="other")
    for shown, signer, proven in [
        (other, key, True),
        (other, WITNESS, False),
        (head_of(key), key, False),
        (head_of(key, lines=2), key, False),
        (head_of(key, "another session", content="other"), key, False),
    ]:
        said = {"first": statement(shown), "req_sig": shown.sign(signer)}
        async with witness_that(lambda _, said=said: web.json_response(said, status=409)) as client:
            with pytest.raises(Conflict) as raised:
                await ask(client, key)
        assert raised.value.proven is proven


async def test_req_sig_is_dropped_for_a_witness_that_refuses_it_and_offered_again_later(key, monkeypatch):
    monkeypatch.setattr(client_module, "_UNSIGNED_SECONDS", 1)
    signed = []

    def to_the_letter(fields):
        signed.append("req_sig" in fields)
        return web.Response(status=400) if signed[-1] else statement(Head.read(fields))

    async with witness_that(to_the_letter) as client:
        for pause in (0, 1, 0):
            assert (await ask(client, key)).head == head_of(key)
            await asyncio.sleep(pause)
    assert signed == [True, True, False, False, True, True, False]


@pytest.mark.parametrize(("refusals", "expected"), [(1, [True] * 3), (2, [True, True, False, True])])
async def test_a_passing_400_does_not_switch_req_sig_off(key, refusals, expected):
    signed = []

    def answer(fields):
        signed.append("req_sig" in fields)
        status, headers = 400 if len(signed) <= refusals else 200, {"x-witness-remembered": str(signed[-1]).lower()}
        return web.json_response(statement(Head.read(fields)), status=status, headers=headers)

    async with witness_that(answer) as client:
        await ask(client, key)
        await ask(client, key)
    assert signed == expected


async def test_a_lying_listing_ends_in_an_error(key, monkeypatch):
    monkeypatch.setattr(limits, "WITNESS_LISTING_ENTRIES", 20)
    good = statement(head_of(key))
    for answer, cause in [
        (lambda _: {"statements": None}, "no list"),
        (lambda _: {"statements": [{**good, "count": 2}]}, "signature"),
        (lambda _: {"statements": [statement(head_of(key, "another"))]}, "another session"),
        (lambda _: {"statements": [good], "next": "1"}, "lead nowhere"),
        (lambda _: {"statements": [], "next": os.urandom(8).hex()}, "lead nowhere"),
        (lambda _: {"statements": [good], "next": os.urandom(8).hex()}, "more than 20"),
    ]:
        async with witness_that(answer) as client:
            with pytest.raises(BadData, match=cause):
                [one async for one in client.statements(*head_of(key)[:2])]
    async with witness_that(lambda _: {"sessions": [{"session_fp": "\x1b[2J"}], "witness_key": "x"}) as client:
        for call in (anext(client.sessions(key.public_key)), client.key()):
            with pytest.raises(BadData):
                await call


@pytest.mark.interop
async def test_the_references_statements_are_accepted_from_a_listing_without_pages():
    stored = (SHARED / "data/records/strict-pq/session.witness.jsonl").read_text().splitlines()
    listed = [json.loads(line) for line in stored]
    async with witness_that(lambda _: {"statements": listed}) as client:
        assert [one.fields async for one in client.statements(*Head.read(listed[0])[:2])] == listed


async def test_requests_go_through_the_proxy_unless_exempt_or_for_loopback(key, monkeypatch):
    seen = []

    async def proxy(request):
        seen.append((request.raw_path, request.headers.get("Proxy-Authorization")))
        return web.json_response(statement(head_of(key)))

    async with RawTestServer(proxy) as server:
        monkeypatch.setenv("HTTP_PROXY", f"http://user:pw@127.0.0.1:{server.port}")
        monkeypatch.setenv("no_proxy", "exempt.invalid")
        async with http_session() as http:
            # Every name leads to loopback.
            async def resolve(host, port, traces=None):
                return [{"hostname": host, "host": "127.0.0.1", "port": port, "family": 2, "proto": 0, "flags": 0}]

            monkeypatch.setattr(http.connector, "_resolve_host", resolve)
            for host in ("witness.invalid", f"exempt.invalid:{server.port}", f"127.0.0.1:{server.port}"):
                await ask(WitnessClient(http, f"http://{host}"), key)
    direct = ("/v1/witness", None)
    assert seen == [("http://witness.invalid/v1/witness", "Basic dXNlcjpwdw=="), direct, direct]
