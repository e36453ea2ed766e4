"""Each framework is the real package on the real `openai` client, against a scripted server on loopback."""

import openai
import pytest

import recorderd
from recorderd import Journal, Session, materialize
from tests.journal.support import calls, payloads, types
from tests.support.model_apis import model_server

SCRIPT = [[("add", {"a": 1})], "Two", "Two again"]


@pytest.fixture
def server(folder, monkeypatch):
    monkeypatch.chdir(folder)
    monkeypatch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "1")
    for name in ("LANGSMITH_TRACING", "LANGCHAIN_TRACING_V2"):
        monkeypatch.setenv(name, "false")
    with model_server(SCRIPT) as server:
        yield server


def add(a: int) -> int:
    """Add one."""
    return a + 1


async def agents_sdk(server, session, given, wrap):
    from agents import Agent, ModelSettings, OpenAIResponsesModel, RunConfig, Runner, function_tool

    from recorderd.adapters.openai_agents import RecordingHooks

    model = OpenAIResponsesModel("small", wrap(openai.AsyncOpenAI(**server.options)))
    settings = ModelSettings(temperature=0.5)
    agent = Agent("adder", instructions="Be brief.", model=model, model_settings=settings, tools=[function_tool(add)])
    await Runner.run(agent, given, hooks=RecordingHooks(session), run_config=RunConfig(tracing_disabled=True))


async def langchain(server, session, given, wrap):
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI

    from recorderd.adapters.langchain import RecordingHandler

    client = wrap(openai.AsyncOpenAI(**server.options))
    clients = {"root_async_client": client, "async_client": client.chat.completions}
    model = ChatOpenAI(model="small", temperature=0.5, **clients, **server.options)
    agent = create_agent(model, [add], system_prompt="Be brief.")
    await agent.ainvoke({"messages": given}, {"callbacks": [RecordingHandler(session)]})


@pytest.mark.parametrize("framework", [agents_sdk, langchain])
@pytest.mark.parametrize("wrapped", [False, True])
async def test_a_framework_s_run_can_be_forked_and_is_faithful_on_a_wrapped_client(daemon, server, framework, wrapped):
    async def run(journal, given):
        with Session(journal=journal) as session:
            await framework(server, session, given, journal.wrap if wrapped else lambda client: client)

    await run(journal := Journal("h"), [{"role": "user", "content": "1 + 1?"}])
    answers = payloads(journal.path, "model_response")
    assert [(a["text"], a["tool_calls"], list(a["usage"].values())) for a in answers] == [
        ("", ["add"], [10, 5, 0, 0]),
        ("Two", [], [10, 5, 0, 0]),
    ]
    assert not {"context_compaction", "model_swap", "model_error"} & set(types(journal.path))
    found = [materialize(journal.path, seq) for seq in calls(journal.path)]
    assert [(call.faithful, "framework" in call.reason) for call in found] == [(wrapped, not wrapped)] * 2
    assert not wrapped or [call.state.body() for call in found] == server.bodies

    fork = recorderd.resume(recorderd.fork(journal.path).directory)
    assert (fork.provider, fork.model, fork.system) == ("openai", "small", "Be brief.")
    assert (fork.parameters["temperature"], len(fork.tools)) == (0.5, 1)
    await run(resumed := fork.start_journal(), fork.messages)
    assert server.bodies[2] == server.bodies[1]
    assert [answer["text"] for answer in payloads(resumed.path, "model_response")] == ["Two again"]
    assert not {"context_compaction", "context_rewound"} & set(types(resumed.path))


@pytest.mark.parametrize("framework", [agents_sdk, langchain])
async def test_a_call_that_fails_is_journaled_as_failed(daemon, server, framework):
    server.steps = [400]
    with pytest.raises(openai.BadRequestError), Session(journal=(journal := Journal("h"))) as session:
        await framework(server, session, [{"role": "user", "content": "1 + 1?"}], lambda client: client)
    assert [kind for kind in types(journal.path) if kind in ("model_call", "model_response", "model_error")] == [
        "model_call",
        "model_error",
    ]
