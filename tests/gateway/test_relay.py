"""What passes the gateway is what would have passed without it."""

import asyncio
import json
import socket
from contextlib import asynccontextmanager

import pytest
from multidict import CIMultiDict
from structlog.testing import capture_logs

from recorderd_format.errors import BadData
from recorderd_gateway.responders import HttpResponse
from recorderd_gateway.server import Gateway
from tests.support.relays import (
    CHUNKED,
    PIECES,
    QUESTION,
    STREAM,
    ask,
    chunk,
    raw_upstream,
    read_chunk,
    read_head,
    read_message,
    response,
    send,
)


async def test_a_call_passes_and_its_sink_hears_of_it(gateway, route, url, upstream, kept):
    who = ["X-Claude-Code-Session-Id: s1", "x-claude-code-agent-id: a1", "x-claude-code-request-class: subagent"]
    upstream.answer = response(headers=["request-id: req_1"])
    assert (await ask(url, "/v1/messages?beta=true", headers=who)).body == STREAM
    await gateway.close(route)

    [(call, answer)] = kept.ended
    assert kept.begun == [call] and kept.closed and not kept.gaps
    assert call.body == upstream.requests[0].body == json.dumps(QUESTION).encode()
    assert call.request.messages == QUESTION["messages"]
    assert (call.origin.session_id, call.origin.agent_id, call.origin.request_class) == ("s1", "a1", "subagent")
    assert (call.number, call.status, call.request_id, call.cancelled) == (1, 200, "req_1", False)
    assert (answer.text, answer.complete, answer.error, answer.usage["output_tokens"]) == ("Hi", True, None, 3)
    assert [(use.id, use.name, use.input) for use in answer.tool_calls] == [("t1", "Read", {"a": 1})]
    assert (await ask(url)).status == 404


async def test_headers_pass_both_ways_in_order_and_none_is_added(url, upstream):
    sent = [
        "x-api-key: k",
        "X-Twice: 1",
        "Cookie: a=1;b=2",
        "x-twice: 2",
        "X-Empty: ",
        "X-Utf8: caf\xc3\xa9",
        "X-Long: " + "x" * 30_000,
    ]
    given = ["Set-Cookie: s=1", "X-Other: o", "set-cookie: t=2", "Retry-After: 3", "X-Utf8: caf\xc3\xa9"]
    upstream.answer = response(b"no", "429 Slow Down", [line.encode("latin-1").decode() for line in given])
    hop = ["Connection: keep-alive, X-Hop", "X-Hop: 1", "Proxy-Authorization: Basic eDp5"]
    answered = await ask(url, body=b"{}", headers=[*sent, *hop])
    await ask(url, "/v1/models", b"", method="GET")

    def lines(message):
        return [f"{name}: {value}".lower() for name, value in message.headers]

    host = f"host: {upstream.url.removeprefix('http://')}"
    assert lines(upstream.requests[0]) == [host, *map(str.lower, sent), "content-length: 2"]
    assert lines(upstream.requests[1]) == [host]  # no cookie was kept
    assert (answered.first, answered.body) == ("HTTP/1.1 429 Slow Down", b"no")
    assert lines(answered) == [*map(str.lower, given), "content-length: 2"]


@pytest.mark.parametrize("base", ["", "/", "/team%2Fa/v1/"])
async def test_a_target_passes_as_it_is_spelt_and_never_names_a_host(gateway, upstream, base):
    async with raw_upstream() as other:
        host = other.url.removeprefix("http://")
        url = gateway.open({"m": upstream.url + base}, [], environment={}).url("m")
        targets = [
            "/a%2Fb/%7e/%zz?q=%2f+%20&q=&r",
            "/a//b/../c/./",
            f"//{host}/x",
            f"/@{host}/",
            f"/{other.url}",
            "/?a?b",
        ]
        for target in targets:
            assert (await ask(url, target, b"", [f"X-Forwarded-Host: {host}"], "GET")).status == 200
        assert [each.first for each in upstream.requests] == [f"GET {base.rstrip('/')}{t} HTTP/1.1" for t in targets]

        assert (await ask(url, "?x=1", b"", method="GET")).status == 200
        assert upstream.requests[-1].first == f"GET {base.rstrip('/') or '/'}?x=1 HTTP/1.1"
        for target in (f"@{host}/", f".{host}/", ":1/"):
            assert (await ask(url, target)).status == 404
        address = url.removeprefix(gateway.origin)
        assert (await ask(gateway.origin, f"{other.url}{address}/v1/messages")).status == 404
        assert (await ask(gateway.origin, host, b"", method="CONNECT")).status == 404
        assert not other.requests


async def test_only_an_open_route_s_address_is_served(gateway, route, upstream):
    assert len(route.token) == 32 and route.token != gateway.open({}, []).token
    for path in ("/v1/messages", "/", f"/{route.token}", f"/{route.token}/other/v1", f"/{route.token[:-1]}/model/v1"):
        assert (await ask(gateway.origin, path)).status == 404
    assert not upstream.requests
    with pytest.raises(BadData, match="only on loopback"):
        await Gateway(("192.0.2.1", 0)).__aenter__()


async def test_it_serves_on_a_unix_socket(upstream, tmp_path):
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(path := str(tmp_path / "s"))
    async with Gateway(listener) as gateway:
        assert (await ask(gateway.open({"m": upstream.url}, []).url("m"), unix=path)).body == STREAM


async def test_a_redirect_passes_unfollowed_and_is_a_gap(url, upstream, kept, settled):
    upstream.answer = response(b"", "307 Temporary Redirect", [f"Location: {upstream.url}/else"])
    assert (await ask(url)).header("location") == f"{upstream.url}/else"
    await settled()
    assert len(upstream.requests) == 1 and kept.gaps == ["a call was redirected past the gateway"]


async def test_a_websocket_is_answered_with_426(url, upstream):
    upgrade = ["Connection: Upgrade", "Upgrade: websocket", "Sec-WebSocket-Version: 13"]
    assert (await ask(url, "/v1/responses", b"", upgrade, "GET")).status == 426
    assert not upstream.requests


async def test_answers_without_a_body_keep_the_connection_in_step(url, upstream):
    upstream.answer = b"HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\n"
    reader, writer = await send(url, "", b"", method="HEAD")
    assert (await read_head(reader)).headers == [("Content-Length", "5")]
    for upstream.answer in (b"HTTP/1.1 204 No Content\r\n\r\n", response(b"last")):
        writer.write(f"DELETE /{url.split('/', 3)[3]}/x HTTP/1.1\r\nHost: x\r\n\r\n".encode())
        message = await read_message(reader)
    assert message.body == b"last"
    writer.close()


async def test_a_chunked_request_passes_after_a_100_continue(url, upstream, kept, settled):
    reader, writer = await send(url, body=b"", headers=["Transfer-Encoding: chunked", "Expect: 100-continue"])
    assert (await read_head(reader)).status == 100
    body = json.dumps(QUESTION).encode()
    writer.write(chunk(body[:9]) + chunk(body[9:]) + chunk(b""))
    assert (await read_message(reader)).body == STREAM
    await settled()
    assert upstream.requests[0].body == kept.begun[0].body == body
    writer.close()


async def test_the_head_and_each_chunk_arrive_before_the_next_is_sent(url, upstream, kept, route):
    go = asyncio.Semaphore(0)

    async def slowly(_, writer):
        writer.write(CHUNKED)
        for piece in (*PIECES, b""):
            await go.acquire()
            writer.write(chunk(piece))

    upstream.answer = slowly
    reader, writer = await send(url)
    assert (await read_head(reader)).status == 200
    await route.settled()
    assert len(kept.begun) == 1 and not kept.ended
    for piece in (*PIECES, b""):
        go.release()
        assert await read_chunk(reader) == piece
    writer.close()


@pytest.mark.parametrize("pieces", [None, 2, len(PIECES)], ids=["before the head", "midway", "after the last event"])
async def test_a_client_that_hangs_up_cancels_the_call_upstream(url, upstream, kept, settled, pieces):
    asked, hung_up = asyncio.Event(), asyncio.Event()

    async def waiting(reader, writer):
        if pieces:
            writer.write(CHUNKED + chunk(b"".join(PIECES[:pieces])))
        asked.set()
        await reader.read()
        hung_up.set()

    upstream.answer = waiting
    reader, writer = await send(url)
    await asked.wait()
    if pieces:
        await read_head(reader)
        await read_chunk(reader)
    writer.close()
    await hung_up.wait()
    await settled()

    [(call, answer)] = kept.ended
    whole = pieces == len(PIECES)
    assert (call.cancelled, answer.complete, answer.error) == (not whole, whole, None)
    assert answer.text == ("Hi" if pieces else "") and not kept.gaps
    upstream.answer = response()
    assert (await ask(url)).body == STREAM


@pytest.mark.parametrize(
    "sent", [b"", CHUNKED + chunk(b"".join(PIECES[:2])), response()[:-200]], ids=["nothing", "chunked", "with a length"]
)
async def test_an_upstream_that_dies_breaks_the_answer_off_after_all_that_it_sent(url, upstream, kept, settled, sent):
    async def dying(_, writer):
        writer.write(sent)
        writer.close()

    upstream.answer = dying
    reader, writer = await send(url)
    assert await reader.read() == sent
    writer.close()
    await settled()

    [(call, answer)] = kept.ended
    assert (answer.error, answer.text, call.cancelled) == ("connection_lost", "Hi" if sent else "", False)
    assert len(upstream.requests) == 1 and not kept.gaps
    upstream.answer = response()
    assert (await ask(url)).body == STREAM


async def test_a_request_that_the_upstream_drops_is_not_sent_again(url, upstream):
    async def dropping(_, writer):
        writer.close()

    await ask(url)  # aiohttp would retry on a connection that it has used before
    upstream.answer = dropping
    reader, writer = await send(url, "/v1/models", b"", method="GET")
    assert await reader.read() == b""
    writer.close()
    assert len(upstream.requests) == 2


async def test_an_answer_that_ends_with_its_connection_is_whole(url, upstream):
    async def closing(_, writer):
        writer.write(b"HTTP/1.0 200 OK\r\n\r\n" + STREAM)
        writer.close()

    upstream.answer = closing
    assert (await ask(url)).body == STREAM


async def test_closing_a_route_ends_its_calls_in_flight(gateway, route, url, upstream, kept):
    upstream.answer = CHUNKED + chunk(b"".join(PIECES[:2]))
    reader, writer = await send(url)
    await read_head(reader)
    await read_chunk(reader)
    await gateway.close(route)
    assert await reader.read() == b""
    assert kept.closed and kept.ended[0][1].text == "Hi"
    writer.close()


async def test_an_unreachable_upstream_is_named_and_no_credential_is_logged_or_told(
    gateway, route, url, upstream, kept, caplog
):
    with socket.socket() as closed, capture_logs() as logs:
        closed.bind(("127.0.0.1", 0))
        nowhere = gateway.open({"m": f"http://127.0.0.1:{closed.getsockname()[1]}/SECRET"}, [kept])
        refused = await ask(nowhere.url("m"), "/v1/messages?key=SECRET", headers=["Authorization: Bearer SECRET"])
        await gateway.close(nowhere)
        assert (await ask(url, headers=["Authorization Bearer SECRET"])).status == 400
        upstream.answer = b"SECRET is no HTTP\r\n\r\n"
        with pytest.raises(asyncio.IncompleteReadError):
            await ask(url, "/v1/messages?key=SECRET")
        upstream.answer = response(b'{"error": {"type": "authentication_error", "message": "SECRET"}}', "401 No")
        await ask(url, "/v1/messages?key=SECRET", headers=["x-api-key: SECRET"])
        await gateway.close(route)

    assert refused.status == 502 and "cannot be reached" in json.loads(refused.body)["error"]["message"]
    assert [answer.error for _, answer in kept.ended] == ["unreachable", "connection_lost", "authentication_error"]
    told = f"{logs} {caplog.text} {kept.ended} {refused}"
    assert len(logs) == 2 and "SECRET" not in told and route.token not in told


async def test_another_responder_can_answer_in_the_upstream_s_place(gateway, kept):
    class Canned:
        base_path = "/v1"

        @asynccontextmanager
        async def respond(self, request):
            assert json.loads(b"".join([piece async for piece in request.body])) == QUESTION

            async def pieces():
                for piece in PIECES:
                    yield piece

            yield HttpResponse(200, None, CIMultiDict(), pieces())

    route = gateway.open({"m": Canned()}, [kept])
    assert (await ask(route.url("m"), "/messages")).body == STREAM
    await gateway.close(route)
    assert kept.ended[0][1].complete
