"""`Journal.wrap` on the real clients of the four APIs, against a scripted server on loopback."""

import asyncio
import base64
import gc
import itertools
import json
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
from google import genai

import recorderd
from recorderd import Journal, materialize
from recorderd_journal.providers.codec import Codec
from recorderd_journal.run_file import RunFile
from tests.journal.providers.clients import APIS, Chat, Gemini, Messages, Responses, outcome
from tests.journal.support import answer, calls, everything_in, payloads, types, user
from tests.support.machine import model

each_api = pytest.mark.parametrize("api", APIS, ids=lambda api: api.name)
each_way = pytest.mark.parametrize(("awaited", "stream"), list(itertools.product([False, True], repeat=2)))


def canonical(bodies):
    return [json.dumps(body, sort_keys=True) for body in bodies]


def rebuilt(journal):
    found = [materialize(journal.path, seq) for seq in calls(journal.path)]
    assert [call.reason for call in found] == [""] * len(found)
    return canonical(call.state.body() for call in found)


@each_api
@each_way
async def test_the_request_is_rebuilt_as_received_and_a_fork_sends_it_again(
    harness, server, api, awaited, stream, caplog
):
    with Journal("h") as journal:
        client = journal.wrap(api.client(server, awaited))
        await outcome(api.ask(client, [api.user("1 + 1?")], stream))
        await outcome(api.ask(client, [api.user("1 + 1?"), *api.turn()], stream))
    assert rebuilt(journal) == canonical(server.bodies)
    shown = answer("trace", journal.path, "--materialize", calls(journal.path)[1])[1]
    assert (shown["faithful"], shown["api"], shown["body"]) == (True, api.name, server.bodies[1])
    answers = [
        (a["turn"], a["text"], a["tool_calls"], "incomplete" in a) for a in payloads(journal.path, "model_response")
    ]
    assert answers == [(1, "", ["add"], False), (2, "Zwei ✓", [], False)]
    (finished,) = payloads(journal.path, "run_finished")
    assert list(finished["execution"]["usage"].values()) == [20, 10, 0, 0]
    assert finished["model_path"] == f"{api.provider}:small"
    assert ["parameters" in call for call in payloads(journal.path, "model_call")] == [True, False]

    server.steps.append("Again")
    fork = recorderd.resume(recorderd.fork(journal.path, name="again").directory)
    with fork.start_journal() as resumed:
        await outcome(api.resume(resumed.wrap(api.client(server, awaited)), fork))
    assert (server.heads[2][0], *canonical(server.bodies[2:])) == (server.heads[1][0], *canonical(server.bodies[1:2]))
    assert rebuilt(resumed) == canonical(server.bodies[2:])
    assert not {"context_compaction", "context_rewound", "model_swap"} & {*types(journal.path), *types(resumed.path)}
    assert server.options["api_key"].encode() not in everything_in(harness)
    assert not [record for record in caplog.records if record.name == "recorderd"]


@each_api
@each_way
async def test_a_wrapped_client_sends_returns_retries_and_raises_as_the_bare_one(
    folder, server, api, awaited, stream, monkeypatch
):
    async def use(client):
        server.steps, server.bodies, server.heads = [503, "Zwei ✓", 400], [], []
        monkeypatch.setattr(model, "ids", itertools.count())
        got = await outcome(api.ask(client, [api.user("a")], stream))
        with pytest.raises(Exception, match="scripted") as raised:
            await outcome(api.ask(client, [api.user("a")], stream))
        said = [event.model_dump(exclude={"sdk_http_response"}, warnings=False) for event in (got if stream else [got])]
        return said, raised.type, server.bodies, server.heads

    with Journal("h", trace_dir=folder) as journal:
        bare = api.client(server, awaited)
        wrapped = journal.wrap(bare)
        assert isinstance(wrapped, type(bare))
        first = await use(wrapped)
        assert await use(bare) == first
    assert [call["turn"] for call in payloads(journal.path, "model_call")] == [0, 1]
    assert [answer["text"] for answer in payloads(journal.path, "model_response")] == ["Zwei ✓"]
    assert [(error["turn"], error["status"]) for error in payloads(journal.path, "model_error")] == [(2, 400)]


@each_api
@pytest.mark.parametrize("awaited", [False, True])
async def test_a_stream_that_is_left_early_is_over(folder, server, api, awaited):
    server.steps = ["First answer", "Second"]
    with Journal("h", trace_dir=folder) as journal:
        client = journal.wrap(api.client(server, awaited))
        stream = api.ask(client, [api.user("a")], stream=True)
        if awaited:
            await anext(stream := await stream)
            await (stream.close() if hasattr(stream, "close") else stream.aclose())
        else:
            next(stream)
            stream.close()
        await outcome(api.ask(client, [api.user("a"), *api.turn()]))
    answers = sorted(payloads(journal.path, "model_response"), key=lambda answer: answer["turn"])
    assert "First answer".startswith(answers[0]["text"]) and answers[0]["text"]
    assert [answer["turn"] for answer in answers] == [1, 2]
    assert not any(call.get("inline") for call in payloads(journal.path, "model_call"))


@each_api
@pytest.mark.parametrize("awaited", [False, True])
async def test_calls_in_flight_at_once_pair_with_their_answers_and_invent_nothing(harness, server, api, awaited):
    together, names = threading.Barrier(3), ["one", "two", "three"]

    def echo(body):
        together.wait(60)
        return next(name for name in names if f"Say {name}" in json.dumps(body))

    server.steps = [echo] * 3 + ["Done"]
    with Journal("h") as journal, ThreadPoolExecutor(3) as pool:
        client = journal.wrap(api.client(server, awaited))

        def ask(name):
            return api.ask(client, [api.user(f"Say {name}")], model=name)

        await asyncio.gather(*map(ask, names)) if awaited else list(pool.map(ask, names))
        await outcome(api.ask(client, [api.user("Sum up")], model=journal.model))
    asked = {call["turn"] + 1: call["model"] for call in payloads(journal.path, "model_call")[:3]}
    assert asked == {answer["turn"]: answer["text"] for answer in payloads(journal.path, "model_response")[:3]}
    assert sorted(asked) == [1, 2, 3]
    assert not {"context_compaction", "model_swap"} & set(types(journal.path))
    assert sorted(rebuilt(journal)) == sorted(canonical(server.bodies))
    fork = recorderd.resume(recorderd.fork(journal.path, at=calls(journal.path)[2]).directory)
    assert (fork.provider, fork.model, fork.task) == (api.provider, asked[3], "")
    assert fork.request() in server.bodies and f"Say {asked[3]}" in json.dumps(fork.messages)


@each_api
@pytest.mark.parametrize("awaited", [False, True])
@pytest.mark.parametrize("differs", ["model", "messages"])
async def test_a_batch_in_mid_run_is_no_compaction_or_swap(folder, server, api, awaited, differs):
    together, talk = threading.Barrier(3), [api.user("a"), *api.turn()]
    server.steps = ["First", *[lambda _: str(together.wait(60))] * 3, "Last"]
    with Journal("h", trace_dir=folder) as journal, ThreadPoolExecutor(3) as pool:
        client = journal.wrap(api.client(server, awaited))

        def ask(name):
            return api.ask(client, talk, model=name) if differs == "model" else api.ask(client, [api.user(name)])

        await outcome(api.ask(client, talk))
        await asyncio.gather(*map(ask, "xyz")) if awaited else list(pool.map(ask, "xyz"))
        await outcome(api.ask(client, [*talk, api.user("Sum up")]))
    assert not {"context_compaction", "context_rewound", "model_swap"} & set(types(journal.path))
    assert [call.get("inline") for call in payloads(journal.path, "model_call")] == [None, True, True, True, None]
    assert sorted(rebuilt(journal)) == sorted(canonical(server.bodies))


@each_api
@pytest.mark.parametrize("step", ["Answer", 400])
def test_a_compaction_and_a_swap_from_another_thread_still_show(harness, server, api, step):
    server.steps, shorter = ["First", step, "Last"], [api.user("a"), api.user("summary")]
    with Journal("h") as journal, ThreadPoolExecutor(1) as pool:
        client = journal.wrap(api.client(server))
        api.ask(client, [api.user("a"), *api.turn()])
        pool.submit(api.ask, client, shorter, model="large").exception()
        assert journal.model == "large"
        api.ask(client, [*shorter, *api.turn()], model="large")
    assert [types(journal.path).count(kind) for kind in ("context_compaction", "model_swap")] == [1, 1]
    assert "inline" not in payloads(journal.path, "model_call")[-1]
    assert rebuilt(journal) == canonical(server.bodies)
    assert recorderd.resume(recorderd.fork(journal.path).directory).request() == server.bodies[-1]


@each_api
def test_another_model_is_a_swap_that_damages_no_message(folder, server, api):
    with Journal("h", trace_dir=folder) as journal:
        client = journal.wrap(api.client(server))
        for name in ("small", "large"):
            api.ask(client, [api.user("a"), *api.turn()], model=name)
    assert [swap["to"] for swap in payloads(journal.path, "model_swap")] == [f"{api.provider}:large"]
    assert (rebuilt(journal), payloads(journal.path, "context_compaction")) == (canonical(server.bodies), [])


@each_api
@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("broken", [(Codec, "answer"), (Codec, "__init__"), (RunFile, "write")])
async def test_a_fault_of_the_journal_s_never_reaches_the_call(
    folder, server, api, stream, broken, monkeypatch, caplog
):
    server.steps = ["Zwei"]
    with Journal("h", trace_dir=folder) as journal, monkeypatch.context() as patch:
        patch.setattr(*broken, lambda *_, **__: 1 / 0)
        assert "ei" in repr(await outcome(api.ask(journal.wrap(api.client(server)), [api.user("a")], stream)))
    assert "ZeroDivisionError" in caplog.text


def test_dropping_a_wrapped_gemini_client_closes_nothing_of_the_original_s(folder, server, monkeypatch):
    closed = []
    for kind in (genai.Client, genai.client.AsyncClient, genai.client.BaseApiClient):  # each has, in some version
        monkeypatch.setattr(kind, "__del__", lambda self: closed.append(type(self)), raising=False)
    gc.collect()
    closed.clear()
    with Journal("h", trace_dir=folder) as journal:
        original = Gemini().client(server)
        journal.wrap(original)
        gc.collect()
    assert closed == []


def test_raw_responses_other_options_and_a_second_wrap_journal_each_call_once(folder, server):
    server.steps = ["one", "two", "three", "four"]
    request = {"model": "small", "messages": [user("a")]}
    with Journal("h", trace_dir=folder) as journal:
        client = journal.wrap(Chat().client(server))
        assert client.chat.completions.with_raw_response.create(**request).parse().choices[0].message.content == "one"
        with client.chat.completions.with_streaming_response.create(**request, stream=True) as response:
            assert list(response.iter_lines())[-2] == "data: [DONE]"
        client.with_options(timeout=60).chat.completions.create(**request)
        journal.wrap(client).chat.completions.create(**request)
    assert [answer["text"] for answer in payloads(journal.path, "model_response")] == ["one", "two", "three", "four"]
    assert rebuilt(journal) == canonical(server.bodies)


def test_a_history_that_the_provider_stores_is_no_compaction(folder, server):
    with Journal("h", trace_dir=folder) as journal:
        client = journal.wrap(Responses().client(server))
        first = client.responses.create(model="small", input="a")
        client.responses.create(model="small", input="b", previous_response_id=first.id)
    assert (rebuilt(journal), payloads(journal.path, "context_compaction")) == (canonical(server.bodies), [])


def test_credentials_in_a_body_are_never_kept_and_beta_headers_reach_the_fork(harness, server):
    mcp = {"type": "url", "name": "books", "url": "http://127.0.0.1/", "authorization_token": "opensesame"}
    with Journal("h", redact=recorderd.Redaction(credentials=False)) as journal:
        journal.wrap(Messages().client(server)).beta.messages.create(
            model="small", max_tokens=9, messages=[user("a")], mcp_servers=[mcp], betas=["mcp-client"]
        )
        tool = {"type": "mcp", "server_label": "books", "headers": {"X-Key": "opensesame"}}
        journal.wrap(Responses().client(server)).responses.create(model="small", input="a", tools=[tool])
    found = materialize(journal.path, first := calls(journal.path)[0])
    assert (found.faithful, found.context_faithful, "credentials" in found.reason) == (False, True, True)
    made = recorderd.fork(journal.path, at=first, model="large")
    journal.path.rename(harness / "moved")  # the fork's own copy is enough
    fork = recorderd.resume(made.directory)
    assert fork.parameters == {"max_tokens": 9, "mcp_servers": [{**mcp, "authorization_token": "[REDACTED]"}]}
    assert (fork.headers, fork.request()["model"]) == ({"anthropic-beta": "mcp-client"}, "large")
    assert any("[REDACTED]" in warning for warning in made.warnings)
    assert b"opensesame" not in everything_in(harness)


@pytest.mark.parametrize("given", [None, object(), openai.OpenAI, openai.types.Model.model_construct()])
def test_anything_else_is_refused_by_name(folder, given):
    with Journal("h", trace_dir=folder) as journal, pytest.raises(recorderd.BadData, match="`wrap` takes a client of"):
        journal.wrap(given)


def test_default_redaction_leaves_ordinary_parameters_and_the_provider_s_opaque_values_alone(folder, server):
    opaque = base64.b64encode(random.Random(0).randbytes(300)).decode()
    fields = {name: {"type": "string", "description": "What to fill in"} for name in ("password", "api_key", "token")}
    schema = {"type": "object", "properties": fields, "required": list(fields)}
    server.steps = ["one"] * 3
    with Journal("h", trace_dir=folder) as journal:
        journal.wrap(Responses().client(server)).responses.create(
            model="small",
            input=[user("a"), {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": opaque}],
            text={"format": {"type": "json_schema", "name": "login", "schema": schema}},
            prompt_cache_key="0199c3f2-7b1e-7d42-9a55-3c1f0e8b6d27",
            include=["reasoning.encrypted_content"],
            max_output_tokens=128_000,
        )
        thinking = {"role": "assistant", "content": [{"type": "thinking", "thinking": "t", "signature": opaque}]}
        journal.wrap(Messages().client(server)).messages.create(model="small", max_tokens=9, messages=[thinking])
        part = {"text": "t", "thought_signature": base64.b64decode(opaque)}
        gemini = journal.wrap(Gemini().client(server))
        gemini.models.generate_content(model="small", contents=[{"role": "model", "parts": [part]}])
    assert rebuilt(journal) == canonical(server.bodies)


def test_a_subclass_of_a_client_is_wrapped_too(folder, server):
    options = {"azure_endpoint": server.options["base_url"], "api_key": "dummy", "api_version": "1"}
    with Journal("h", trace_dir=folder) as journal:
        Chat().ask(journal.wrap(openai.AzureOpenAI(**options)), [user("a")])
    assert (rebuilt(journal), "/deployments/small/" in server.heads[0][0]) == (canonical(server.bodies), True)
