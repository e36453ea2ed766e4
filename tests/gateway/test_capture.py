"""Reading a copy of each call: its faults and limits are gaps, and never reach the client."""

import asyncio
import gzip
import json
import threading
import tracemalloc
import zlib

import brotli
import pytest
from structlog.testing import capture_logs

from recorderd_format import limits
from recorderd_gateway import capture
from recorderd_gateway.encodings import decoder, zstd
from recorderd_gateway.server import Gateway
from recorderd_gateway.sinks import Origin
from tests.support.relays import CHUNKED, PIECES, QUESTION, STREAM, KeptCalls, ask, chunk, read_head, response, send

BODY = json.dumps(QUESTION).encode()
COMPRESS = {
    "gzip": lambda data: gzip.compress(data[:9]) + gzip.compress(data[9:]),
    "deflate": zlib.compress,
    "br": lambda data: brotli.compress(data, quality=1),
    "zstd": lambda data: zstd.compress(data[:9]) + zstd.compress(data[9:]),
    "GZIP, br": lambda data: brotli.compress(gzip.compress(data), quality=1),
    "identity": bytes,
}


def question(size):
    return json.dumps({**QUESTION, "system": "x" * size}).encode()


@pytest.mark.parametrize("encoding", COMPRESS)
async def test_a_compressed_body_passes_compressed_and_is_read(url, upstream, kept, settled, encoding):
    body, stream, header = COMPRESS[encoding](BODY), COMPRESS[encoding](STREAM), f"Content-Encoding: {encoding}"
    upstream.answer = response(stream, headers=[header])
    assert (await ask(url, body=body, headers=[header])).body == stream
    await settled()
    assert upstream.requests[0].body == body
    assert kept.begun[0].body == BODY and kept.ended[0][1].complete and not kept.gaps


@pytest.mark.parametrize("encoding", list(COMPRESS)[:-1])
@pytest.mark.parametrize("size", [1, 7, 10**6])
def test_a_body_is_decompressed_in_small_pieces_however_it_is_cut(encoding, size):
    plain = STREAM + bytes(8 * limits.MIB)
    packed, decode = COMPRESS[encoding](plain), decoder(encoding)
    pieces = [piece for start in range(0, len(packed), size) for piece in decode(packed[start : start + size])]
    assert b"".join(pieces) == plain and max(map(len, pieces)) <= 2 * limits.MIB


@pytest.mark.parametrize(
    ("target", "body", "answer", "api"),
    [
        ("/v1/chat/completions", QUESTION, {"choices": [{"index": 0, "message": {"content": "Hi"}}]}, "openai-chat"),
        (
            "/v1/responses",
            {"input": "Hello"},
            {
                "status": "completed",
                "output": [{"type": "message", "content": [{"type": "output_text", "text": "Hi"}]}],
            },
            "openai-responses",
        ),
        (
            "/v1beta/models/g%2D3:generateContent?key=k",
            {"contents": [{"parts": []}]},
            {"candidates": [{"content": {"parts": [{"text": "Hi"}]}, "finishReason": "STOP"}]},
            "gemini",
        ),
        ("//v1/x/../%6dessages/", QUESTION, {"content": [{"type": "text", "text": "Hi"}]}, "anthropic-messages"),
    ],
)
async def test_each_api_is_read_however_its_path_is_spelt(url, upstream, kept, settled, target, body, answer, api):
    upstream.answer = response(json.dumps(answer).encode())
    await ask(url, target, json.dumps(body).encode())
    await ask(url, "/v1/messages/count_tokens")
    await settled()
    [(call, read)] = kept.ended
    assert (call.request.api, read.text, read.complete, kept.gaps) == (api, "Hi", True, [])


async def test_codex_s_threads_are_told_apart_and_odd_ids_are_left_out(url, kept, settled):
    await ask(url, headers=["session-id: s", "thread-id: s", 'x-codex-turn-metadata: {"request_kind": "turn"}'])
    await ask(url, headers=["session-id: s", "thread-id: t", "x-codex-turn-metadata: ["])
    await ask(url, headers=["session-id: " + "s" * 201, 'x-codex-turn-metadata: {"request_kind": 1}'])
    await settled()
    assert [call.origin for call in kept.begun] == [
        Origin("s", "", "turn", "codex"),
        Origin("s", "t", "", "codex"),
        Origin(runtime="codex"),
    ]


@pytest.mark.parametrize(
    ("body", "header", "answer", "gaps"),
    [
        (b"{no", "X: 1", response(), [capture.BAD_REQUEST]),
        (b"[1]", "X: 1", response(), [capture.BAD_REQUEST]),
        (b"[" * 100_000, "X: 1", response(), [capture.BAD_REQUEST]),
        (BODY, "Content-Encoding: lzma", response(), [capture.BAD_REQUEST]),
        (b"{no", "X: 1", response(b"{}", "400 Bad Request"), []),
        (BODY, "X: 1", response(b"<html>", "503 Unavailable"), []),
        (BODY, "X: 1", response(b"data: {no\n\n"), [capture.BAD_ANSWER]),
        (BODY, "X: 1", response(b"\0\0\0binary"), [capture.BAD_ANSWER]),
        (BODY, "X: 1", response(headers=["Content-Encoding: gzip"]), [capture.BAD_ANSWER]),
    ],
    ids=range(9),
)
async def test_what_cannot_be_read_passes_and_is_a_gap_unless_it_was_refused(
    url, upstream, kept, settled, body, header, answer, gaps
):
    upstream.answer = answer
    assert (await ask(url, body=body, headers=[header])).body == answer.partition(b"\r\n\r\n")[2]
    await settled()
    assert upstream.requests[0].body == body
    assert kept.gaps == gaps and len(kept.begun) == len(kept.ended)


@pytest.mark.parametrize("method", ["begin", "end", "close"])
async def test_a_sink_that_raises_is_a_gap_for_the_others_and_is_not_quoted(gateway, upstream, kept, method):
    def fail(*_):
        raise ValueError("SECRET")

    broken = KeptCalls()
    setattr(broken, method, fail)
    broken.gap = fail
    route = gateway.open({"m": upstream.url}, [broken, kept])
    with capture_logs() as logs:
        assert (await ask(route.url("m"))).body == STREAM
        await gateway.close(route)
    assert len(kept.ended) == 1 and kept.gaps == ["a call could not be written"] and route.gaps == 1
    assert logs and "SECRET" not in str(logs)


async def test_a_sink_that_hangs_delays_nobody_and_its_backlog_is_bounded(gateway, upstream, kept, monkeypatch):
    monkeypatch.setattr(limits, "GATEWAY_ROUTE_BACKLOG_BYTES", 350_000)
    release, other = threading.Event(), KeptCalls()
    kept.begin = lambda _: release.wait()
    stuck, free = (gateway.open({"m": upstream.url}, [sink]) for sink in (kept, other))
    for route in (stuck, free) * 10:
        assert (await ask(route.url("m"), body=question(100_000))).body == STREAM
        await free.settled()
    assert len(other.ended) == 10 and not other.gaps

    release.set()
    await stuck.settled()
    assert len(kept.ended) == 3 and kept.gaps == [capture.BACKLOG_FULL] * 7
    await ask(stuck.url("m"), body=question(340_000))  # all of the budget has come back
    await gateway.close(stuck)
    assert len(kept.ended) == 4


async def test_closing_does_not_wait_for_ever_for_a_sink(gateway, route, url, kept, monkeypatch):
    monkeypatch.setattr(limits, "GATEWAY_CLOSE_SECONDS", 0.05)
    release = threading.Event()
    kept.end = lambda *_: release.wait()
    await ask(url)
    assert not await gateway.close(route)
    assert route.gaps == 1
    release.set()


@pytest.mark.parametrize(
    ("body", "encoding", "stream", "gap"),
    [
        (lambda: question(3_000_000), "identity", lambda: STREAM, capture.REQUEST_TOO_LARGE),
        (lambda: zstd.compress(question(40_000_000)), "zstd", lambda: zstd.compress(STREAM), capture.REQUEST_TOO_LARGE),
        (lambda: json.dumps({"messages": [{}] * 600}).encode(), "identity", lambda: STREAM, capture.REQUEST_TOO_LARGE),
        (lambda: zstd.compress(BODY), "zstd", lambda: zstd.compress(bytes(40_000_000)), capture.ANSWER_TOO_LARGE),
    ],
    ids=["request", "packed request", "values", "packed answer"],
)
async def test_a_call_past_a_limit_passes_and_is_a_gap(
    url, upstream, kept, settled, monkeypatch, body, encoding, stream, gap
):
    monkeypatch.setattr(limits, "GATEWAY_REQUEST_BYTES", 2_000_000)
    monkeypatch.setattr(limits, "GATEWAY_ANSWER_BYTES", 2_000_000)
    monkeypatch.setattr(limits, "GATEWAY_JSON_VALUES", 1000)
    body, stream, header = body(), stream(), f"Content-Encoding: {encoding}"
    upstream.answer = response(stream, headers=[header])
    tracemalloc.start()
    try:
        assert (await ask(url, body=body, headers=[header])).body == stream
        await settled()
        assert tracemalloc.get_traced_memory()[1] < 20_000_000
    finally:
        tracemalloc.stop()
    assert upstream.requests[0].body == body and kept.gaps == [gap]


async def test_a_large_request_and_200_streams_at_once_are_all_kept(url, upstream, kept, settled):
    await ask(url, body=question(5_000_000))
    all_open = asyncio.Barrier(200)

    async def together(_, writer):
        writer.write(CHUNKED + chunk(PIECES[0]))
        await all_open.wait()
        writer.write(b"".join(map(chunk, [*PIECES[1:], b""])))

    upstream.answer = together
    assert {each.body for each in await asyncio.gather(*(ask(url) for _ in range(200)))} == {STREAM}
    await settled()
    assert [call.number for call in kept.begun] == [*range(1, 202)] and len(kept.begun[0].request.system) == 5_000_000
    assert sum(answer.complete for _, answer in kept.ended) == 201 and not kept.gaps


async def test_a_long_answer_is_read_whole(url, upstream, kept, settled):
    upstream.answer = CHUNKED + b"".join(map(chunk, [PIECES[0], *[PIECES[1]] * 3000, *PIECES[2:], b""]))
    await ask(url)
    await settled()
    assert kept.ended[0][1].text == "Hi" * 3000


async def test_when_connections_run_out_the_route_that_has_most_loses_one(upstream, monkeypatch):
    monkeypatch.setattr(limits, "GATEWAY_CONNECTIONS", 6)
    upstream.answer = CHUNKED
    async with Gateway() as gateway:
        modest, greedy = (gateway.open({"m": upstream.url}, []).url("m") for _ in range(2))
        held = []
        for url in (modest, *[greedy] * 8):
            held.append(await send(url))
            await read_head(held[-1][0])
        await asyncio.wait([asyncio.create_task(reader.read()) for reader, _ in held[1:4]])
        assert [reader.at_eof() for reader, _ in held] == [False, *[True] * 3, *[False] * 5]
        for _, writer in held:
            writer.close()
