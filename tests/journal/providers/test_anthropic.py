"""The real `anthropic` package, against a scripted server on loopback."""

import json

import anthropic
import pytest

from recorderd import Journal, materialize
from tests.journal.support import calls, payloads, user

TOOLS = [{"name": "add", "description": "Adds.", "input_schema": {"type": "object"}}]
SYSTEM = [{"type": "text", "text": "Be brief.", "cache_control": {"type": "ephemeral"}}]
ASKING = {"model": "small", "max_tokens": 9, "system": SYSTEM, "tools": TOOLS}


def assert_journaled(journal, server):
    found = [materialize(journal.path, seq) for seq in calls(journal.path)]
    sent = [{part: body[part] for part in ("system", "messages", "tools")} for body in server.bodies]
    assert json.dumps([call.state.as_request() for call in found]) == json.dumps(sent)
    assert all(call.faithful for call in found)
    answers = payloads(journal.path, "model_response")
    assert [(a["text"], a["tool_calls"], a["stop_reason"]) for a in answers] == [
        ("", ["add"], "tool_use"),
        ("Zwei ✓", [], "end_turn"),
    ]
    (finished,) = payloads(journal.path, "run_finished")
    assert list(finished["execution"]["usage"].values()) == [20, 10, 0, 0]
    assert (finished["model_path"], payloads(journal.path, "context_compaction")) == ("anthropic:small", [])


def streamed(messages, /, **request):
    with messages.stream(**request) as stream:
        return stream.get_final_message()


def unread_at_first(messages, /, **request):
    with messages.with_streaming_response.create(**request) as response:
        return response.parse()


@pytest.mark.parametrize("beta", [False, True])
@pytest.mark.parametrize("ask", [lambda messages, /, **request: messages.create(**request), streamed, unread_at_first])
def test_one_line_journals_exactly_what_the_server_received(folder, server, ask, beta):
    messages = [user("1 + 1?")]
    with Journal("h", trace_dir=folder) as journal:
        client = journal.wrap(anthropic.Anthropic(**server.options))
        for _ in range(2):
            answer = ask(client.beta.messages if beta else client.messages, messages=messages, **ASKING)
            messages += [{"role": "assistant", "content": answer.content}, user("2")]
    assert_journaled(journal, server)


def test_iterators_and_files_in_a_request_are_journaled_as_they_were_sent(folder, server):
    (folder / "a.png").write_bytes(b"\x89PNG")
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": folder / "a.png"}}
    with Journal("h", trace_dir=folder) as journal:
        client = journal.wrap(anthropic.Anthropic(**server.options))
        for _ in range(2):
            client.messages.create(**{**ASKING, "tools": iter(TOOLS)}, messages=iter([user(iter([image]))]))
    assert server.bodies[0]["messages"][0]["content"][0]["source"]["data"] == "iVBORw=="
    assert_journaled(journal, server)


async def test_the_async_client_is_journaled_too(folder, server):
    with Journal("h", trace_dir=folder) as journal:
        client = journal.wrap(anthropic.AsyncAnthropic(**server.options))
        first = await client.messages.create(messages=[user("1 + 1?")], **ASKING)
        messages = [user("1 + 1?"), {"role": "assistant", "content": first.content}]
        async with client.messages.stream(messages=messages, **ASKING) as stream:
            assert [text async for text in stream.text_stream] == ["Zwei ✓"]
    assert_journaled(journal, server)


def test_a_retry_is_one_call_a_count_none_and_an_abandoned_stream_is_still_an_answer(folder, server):
    server.steps = [529, "one", "count", "two"]
    with Journal("h", trace_dir=folder) as journal:
        client = journal.wrap(anthropic.Anthropic(**server.options))
        client.messages.create(messages=[user("a")], **ASKING)
        client.messages.count_tokens(messages=[user("a")], model="small")
        with client.messages.create(messages=[user("a")], stream=True, **{**ASKING, "model": "large"}) as stream:
            next(iter(stream))
    assert (len(calls(journal.path)), len(payloads(journal.path, "model_response"))) == (2, 2)
    assert payloads(journal.path, "run_finished")[0]["model_path"] == "anthropic:small>anthropic:large"


def test_an_answer_keeps_its_own_call_s_phase_after_a_retry_and_with_an_aside_in_flight(folder, server):
    server.steps = [529, "main", "summary"]
    with Journal("h", trace_dir=folder) as journal:
        client = anthropic.Anthropic(**server.options)
        with journal.wrap(client).messages.create(messages=[user("a")], stream=True, **ASKING) as stream:
            journal.wrap(client, aside=True).messages.create(messages=[user("sum up")], **ASKING)
            list(stream)
    answers = [(answer["text"], answer["phase"]) for answer in payloads(journal.path, "model_response")]
    assert answers == [("summary", "compaction"), ("main", "act")]
