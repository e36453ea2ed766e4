"""Failures and races, between a recording gateway and a replaying one."""

import asyncio
import json

import pytest

from recorderd_gateway.journaling import JournalSink
from recorderd_gateway.replaying import Replay, Replayer
from recorderd_gateway.server import Gateway
from recorderd_gateway.upstream import Upstream
from recorderd_journal.redaction.redactor import Redactor
from recorderd_journal.replay.matching import Matcher
from recorderd_journal.replay.normalizing import Normalizer
from recorderd_journal.replay.recording import read_recording
from recorderd_journal.rules import Redaction
from tests.support.relays import (
    CHUNKED,
    PIECES,
    QUESTION,
    ask,
    chunk,
    raw_upstream,
    read_chunk,
    read_head,
    response,
    send,
)

TOO_LONG = {"type": "error", "error": {"type": "invalid_request_error", "message": "prompt is too long"}}


def question(text):
    return json.dumps({**QUESTION, "messages": [{"role": "user", "content": text}]}).encode()


async def breaks_off(reader, writer):
    writer.write(CHUNKED + chunk(b"".join(PIECES[:2])))
    writer.close()


async def record(folder, answers):
    async with raw_upstream() as upstream, Gateway() as gateway:
        route = gateway.open({"up": upstream.url}, [JournalSink(folder)])
        for text, upstream.answer in answers.items():
            reader, writer = await send(route.url("up"), body=question(text), headers=["Connection: close"])
            await reader.read()
            writer.close()
            await route.settled()
    return read_recording(*folder.glob("*.jsonl"))


def replay_of(recording, until=None):
    normalizer = Normalizer(Redactor(Redaction()), recording.times)
    return Replay(Matcher(recording.calls, normalizer, until), goes_live=until is not None)


async def test_a_refusal_comes_again_with_its_message_and_a_broken_stream_breaks_again(folder):
    replay = replay_of(await record(folder, {"a": response(json.dumps(TOO_LONG).encode(), "400 No"), "b": breaks_off}))
    async with Gateway() as gateway:
        url = gateway.open({"up": Replayer(replay, None)}, []).url("up")
        refused = await ask(url, body=question("a"))
        assert (refused.status, json.loads(refused.body)) == (400, TOO_LONG)
        reader, writer = await send(url, body=question("b"))
        await read_head(reader)
        assert b'"text":"Hi"' in await read_chunk(reader)
        with pytest.raises(asyncio.IncompleteReadError):
            await read_chunk(reader)
        writer.close()
    assert not (replay.divergence or replay.matcher.missing())


async def test_a_call_that_is_to_go_live_waits_for_one_that_it_overtook(folder):
    recording = await record(folder, {"a": response(), "b": response()})
    replay = replay_of(recording, recording.calls[1].seq)
    async with raw_upstream() as provider, Gateway() as gateway:
        url = gateway.open({"up": Replayer(replay, upstream := Upstream(provider.url))}, []).url("up")
        overtaking = asyncio.create_task(ask(url, body=question("b")))
        assert (await ask(url, "/v1/messages/count_tokens")).status == 200
        assert (await ask(url, "/v1/files")).status == 404
        await asyncio.sleep(0.1)
        assert not provider.requests
        assert [(await each).status for each in (ask(url, body=question("a")), overtaking)] == [200, 200]
        assert [request.body for request in provider.requests] == [question("b")]
        await upstream.close()
