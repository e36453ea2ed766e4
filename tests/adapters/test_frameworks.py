"""Each framework is the real package, with a scripted model and its tracing off."""

import sys
from pathlib import Path

import pytest

from recorderd import AsyncSession, Session
from tests.api.support import assert_bound, holds, told
from tests.support import run
from tests.support.daemon import lines_of, verdict
from tests.support.machine import Machine

ONE_GOOD_ONE_BAD = [
    *("SessionStart", "UserPromptSubmit", "PreToolUse read", "PostToolUse read"),
    *("PreToolUse read", "PostToolUseFailure read", "Stop", "SessionEnd"),
]
CALLS = {"c1": {"file_path": "src/a.py"}, "c2": {"file_path": "/etc/shadow"}}


@pytest.fixture(autouse=True)
def no_tracing(monkeypatch):
    monkeypatch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "1")
    for name in ("LANGSMITH_TRACING", "LANGCHAIN_TRACING_V2"):
        monkeypatch.setenv(name, "false")


def read(file_path: str) -> str:
    """Read a file."""
    if file_path.startswith("/"):
        raise PermissionError(file_path)
    return "text"


def assert_one_good_one_bad(daemon, session="s"):
    assert [event for event in told(daemon.record(session)) if event != "JournalHead"] == ONE_GOOD_ONE_BAD
    asked = [line for line in daemon.lines(session) if line["event"] == "PreToolUse"]
    assert [(line["tool"]["use_id"], line["scope"]["outside"]["paths"]) for line in asked] == [
        ("c1", []),
        ("c2", ["/etc/shadow"]),
    ]
    assert holds(daemon, session, "UserPromptSubmit", "prompt", "Read both")
    assert holds(daemon, session, "PostToolUse", "response", "text")
    assert holds(daemon, session, "Stop", "last_message", "Done")


async def test_the_openai_agents_sdk(daemon):
    from agents import Agent, RunConfig, Runner, function_tool
    from agents.testing import ScriptedModel, assistant_message, function_call

    from recorderd.adapters.openai_agents import RecordingHooks

    steps = [[function_call("read", given, call_id=call_id)] for call_id, given in CALLS.items()]
    agent = Agent("reader", model=ScriptedModel([*steps, [assistant_message("Done")]]), tools=[function_tool(read)])
    async with AsyncSession("s") as session:
        await Runner.run(agent, "Read both", hooks=RecordingHooks(session), run_config=RunConfig(tracing_disabled=True))
    assert_one_good_one_bad(daemon)


async def test_an_openai_tool_whose_input_is_withheld_counts_as_outside_and_a_handoff_is_no_prompt(daemon):
    from agents import Agent, LocalShellTool, RunConfig, Runner
    from agents.testing import ScriptedModel, assistant_message, function_call
    from openai.types.responses.response_output_item import LocalShellCall

    from recorderd.adapters.openai_agents import RecordingHooks

    action = {"type": "exec", "command": ["ls"], "env": {}}
    shell = LocalShellCall(id="i", call_id="c", action=action, status="completed", type="local_shell_call")
    second = Agent(
        "second", model=ScriptedModel([[shell], [assistant_message("Done")]]), tools=[LocalShellTool(lambda _: "out")]
    )
    first = Agent(
        "first", model=ScriptedModel([[function_call("transfer_to_second", {}, call_id="h")]]), handoffs=[second]
    )
    with Session("s") as session:
        await Runner.run(first, "Go", hooks=RecordingHooks(session), run_config=RunConfig(tracing_disabled=True))
    assert told(daemon.record())[1:-2] == [
        "UserPromptSubmit",
        "Handoff",
        "PreToolUse local_shell",
        "PostToolUse local_shell",
    ]
    assert [bool(line["scope"]["outside"]["paths"]) for line in daemon.lines() if line["event"] == "PreToolUse"] == [
        True
    ]


@pytest.mark.parametrize("awaited", [False, True])
async def test_langchain_on_langgraph(daemon, awaited):
    from langchain.agents import create_agent
    from langchain.agents.middleware import ToolRetryMiddleware
    from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
    from langchain_core.messages import AIMessage

    from recorderd.adapters.langchain import RecordingHandler

    class Scripted(GenericFakeChatModel):
        def bind_tools(self, *_, **__):
            return self

    steps = [AIMessage("", tool_calls=[{"name": "read", "args": given, "id": id}]) for id, given in CALLS.items()]
    carry_on = ToolRetryMiddleware(max_retries=0)
    agent = create_agent(Scripted(messages=iter([*steps, AIMessage("Done")])), [read], middleware=[carry_on])
    with Session("s") as session:
        asked = {"messages": [("user", "Read both")]}, {"callbacks": [RecordingHandler(session)]}
        await agent.ainvoke(*asked) if awaited else agent.invoke(*asked)
    assert_one_good_one_bad(daemon)


HARNESS = """
name: reader
description: Reads.
system_prompt: Read.
extensions: [scripted.py]
model: {provider: scripted, id: small}
tools: [{code: "read.py:read", description: Read a file.}]
loop: {require_verification: false, on_tool_error: surface_to_model}
confinement: {mode: "off"}
"""
PROVIDER = f"""
from hiveloom.models.provider import ModelProvider, ModelResponse, ToolCall

class Scripted(ModelProvider):
    calls = [ToolCall(id=id, name="read", input=given) for id, given in {CALLS}.items()]

    def complete(self, *, messages, **_):
        for call in self.calls[len(messages) // 2 :]:
            block = {{"type": "tool_use", **call.model_dump()}}
            return ModelResponse(text="", tool_calls=[call], stop_reason="tool_use", content_blocks=[block])
        return ModelResponse(text="Done", stop_reason="end_turn", content_blocks=[{{"type": "text", "text": "Done"}}])

def hiveloom_extension(hive):
    hive.register_provider("scripted", lambda _: Scripted(), models=[{{"id": "small"}}])
"""


@pytest.mark.parametrize("piped", [False, True])
def test_hiveloom_s_events_make_a_record_that_vouches_for_its_own_journal(daemon, folder, monkeypatch, piped):
    import inspect

    from hiveloom.runner import run_harness

    from recorderd.adapters.hiveloom import RecordingStream

    monkeypatch.setenv("HIVELOOM_HOME", str(folder / "hiveloom"))
    monkeypatch.setenv("HIVELOOM_TRUST", "always")
    for name, text in {"harness.yaml": HARNESS, "scripted.py": PROVIDER, "read.py": inspect.getsource(read)}.items():
        Path(name).write_text(text)
    stream = RecordingStream()
    if piped:
        hiveloom = Path(sys.executable).with_name("hiveloom")
        done = run(hiveloom, "run", ".", "--input-text", "Read both", "--run-id", "s", "--stream", text=False)
        for line in done.stdout.splitlines(keepends=True):
            stream(line)
    else:
        run_harness(".", "Read both", literal_input=True, run_id="s", on_event=stream)
    assert_one_good_one_bad(daemon)
    assert_bound(daemon, "s", Path(".hiveloom/traces/s.jsonl"))


CLAUDE_AGENT = """
import asyncio
from claude_agent_sdk import ClaudeAgentOptions, ClaudeSDKClient
from recorderd import AsyncSession
from recorderd.adapters.claude_agent_sdk import recording_hooks

async def main():
    async with AsyncSession("s") as session:
        options = ClaudeAgentOptions(hooks=recording_hooks(session), allowed_tools=["Bash"])
        async with ClaudeSDKClient(options) as client:
            await client.query("[script:main] Go")
            async for _ in client.receive_response():
                pass

asyncio.run(main())
"""


def test_the_claude_agent_sdk_with_its_real_command_line(folder):
    script = [[("Bash", {"command": "echo hi"})], [("Bash", {"command": "exit 3"})], "Done"]
    with Machine(folder) as machine:
        machine.run(sys.executable, "-c", CLAUDE_AGENT, scripts={"main": script})
    record = machine.data / "records/s.jsonl"
    assert told(record) == [event.replace("read", "Bash") for event in ONE_GOOD_ONE_BAD]
    assert all(line["tool"]["use_id"].startswith("toolu_") for line in lines_of(record) if "tool" in line)


@pytest.mark.parametrize("wording", [None, lambda *_: "Try again later."])
async def test_an_openai_tool_that_times_out_has_failed_and_one_within_its_time_has_not(daemon, wording):
    import asyncio

    from agents import Agent, RunConfig, Runner, function_tool
    from agents.testing import ScriptedModel, assistant_message, function_call

    from recorderd.adapters.openai_agents import RecordingHooks

    async def wait(seconds: int) -> str:
        await asyncio.sleep(seconds)
        return "done"

    tools = [
        function_tool(wait, name_override=name, timeout=timeout, timeout_error_function=wording)
        for name, timeout in (("hasty", 0.05), ("patient", 60))
    ]
    steps = [[function_call(name, {"seconds": n}, call_id=name)] for name, n in (("hasty", 60), ("patient", 0))]
    agent = Agent("waiter", model=ScriptedModel([*steps, [assistant_message("Done")]]), tools=tools)
    async with AsyncSession("s") as session:
        await Runner.run(agent, "Wait", hooks=RecordingHooks(session), run_config=RunConfig(tracing_disabled=True))
    outcomes = [event for event in told(daemon.record()) if event.startswith("Post")]
    assert outcomes == ["PostToolUseFailure hasty", "PostToolUse patient"]


def test_a_langgraph_call_that_is_interrupted_and_resumed_is_one_completed_call(daemon):
    from langchain_core.messages import AIMessage
    from langgraph.checkpoint.memory import InMemorySaver
    from langgraph.graph import START, MessagesState, StateGraph
    from langgraph.prebuilt import ToolNode
    from langgraph.types import Command, interrupt

    from recorderd.adapters.langchain import RecordingHandler

    def ask(question: str) -> str:
        """Ask the user."""
        return interrupt(question)

    def counts():
        summary = verdict(daemon.record()).summary
        return summary.asked, summary.completed, summary.failed

    graph = StateGraph(MessagesState).add_node("tools", ToolNode([ask])).add_edge(START, "tools")
    graph = graph.compile(checkpointer=InMemorySaver())
    asking = {"messages": [AIMessage("", tool_calls=[{"name": "ask", "args": {"question": "May I?"}, "id": "c"}])]}
    with Session("s") as session:
        for given, expected in ((asking, (1, 0, 0)), (Command(resume="Yes"), (1, 1, 0)), (asking, (2, 1, 0))):
            graph.invoke(given, {"callbacks": [RecordingHandler(session)], "configurable": {"thread_id": "t"}})
            assert counts() == expected
    assert {"ToolPaused", "ToolResumed"} <= set(daemon.events())
