"""The OpenAI Agents SDK: `Runner.run(agent, prompt, hooks=RecordingHooks(session))`."""

import json
import time
import weakref
from collections import defaultdict
from contextlib import suppress
from typing import Any

from agents import (
    Agent,
    AgentHookContext,
    FunctionTool,
    ModelResponse,
    RunContextWrapper,
    RunHooks,
    Tool,
    default_tool_error_function,
)

from recorderd.adapters.model_calls import journal_answer, journal_request, wants_model_calls
from recorderd.api.async_session import AsyncSession, synchronous
from recorderd.api.session import NOTHING, Session, ToolCall
from recorderd_journal.providers.exchange import Exchange
from recorderd_journal.providers.openai_responses import OpenAIResponses
from recorderd_journal.values import plain


def _timed_out(tool: Tool, result: object, seconds: float) -> bool:
    """The SDK hands a timeout to hooks as a result: in its own words, or in those of the tool's function for it."""
    limit = getattr(tool, "timeout_seconds", None)
    if limit is None:
        return False
    if getattr(tool, "timeout_error_function", None):
        return bool(seconds >= limit)
    return isinstance(result, str) and result == f"Tool '{tool.name}' timed out after {limit:g} seconds."


def _definition(tool: Tool) -> dict[str, Any]:
    if not isinstance(tool, FunctionTool):
        return {"type": tool.name}
    about = {"name": tool.name, "description": tool.description, "strict": tool.strict_json_schema}
    return {"type": "function", **about, "parameters": tool.params_json_schema}


def _request(agent: Agent[Any], instructions: str | None, items: list[Any]) -> dict[str, Any]:
    """As far as hooks can tell: they see the agent's own settings and tools, and not what the run adds."""
    settings = plain(agent.model_settings)
    body = {name: value for name, value in settings.items() if name not in ("extra_headers", "extra_query")}
    body |= {"model": getattr(agent.model, "model", agent.model), "instructions": instructions, "input": items}
    if not isinstance(body["model"], str):
        del body["model"]
    body["tools"] = [_definition(tool) for tool in agent.tools]
    return {name: value for name, value in body.items() if value is not None}


def _response(response: ModelResponse) -> dict[str, Any]:
    usage = plain(response.usage) if response.usage.total_tokens else None
    return {"status": "completed", "output": response.output, "usage": usage}


class RecordingHooks(RunHooks[Any]):
    def __init__(self, session: Session | AsyncSession) -> None:
        self._session = synchronous(session)
        self._calls: defaultdict[tuple[str, str | None], list[tuple[ToolCall, float]]] = defaultdict(list)
        self._exchanges: dict[int, Exchange] = {}  # by the id of the run's context
        self._handing_off = False

    async def on_agent_start(self, context: AgentHookContext[Any], agent: Agent[Any]) -> None:
        handed_off, self._handing_off = self._handing_off, False
        if not handed_off and context.turn_input:
            last = context.turn_input[-1]
            await self._session.worker.run(lambda: self._session.prompt(last.get("content", last)))

    async def on_handoff(self, context: RunContextWrapper[Any], from_agent: Agent[Any], to_agent: Agent[Any]) -> None:
        self._handing_off = True
        await self._session.worker.run(
            lambda: self._session.event("Handoff", {"from": from_agent.name, "to": to_agent.name})
        )

    async def on_agent_end(self, context: AgentHookContext[Any], agent: Agent[Any], output: Any) -> None:
        await self._session.worker.run(lambda: self._session.stop(output))

    async def on_llm_start(
        self, context: RunContextWrapper[Any], agent: Agent[Any], system_prompt: str | None, input_items: list[Any]
    ) -> None:
        def journal() -> None:
            if failed := self._exchanges.pop(id(context), None):
                failed.abandon()
            if exchange := journal_request(self._session, OpenAIResponses, _request(agent, system_prompt, input_items)):
                self._exchanges[id(context)] = exchange
                weakref.finalize(context, exchange.abandon)  # there is no hook for a call that fails

        if wants_model_calls(self._session):
            await self._session.worker.run(journal)

    async def on_llm_end(self, context: RunContextWrapper[Any], agent: Agent[Any], response: ModelResponse) -> None:
        if exchange := self._exchanges.pop(id(context), None):
            exchange.request_id = getattr(response, "request_id", None)
            await self._session.worker.run(lambda: journal_answer(exchange, lambda: _response(response)))

    async def on_tool_start(self, context: RunContextWrapper[Any], agent: Agent[Any], tool: Tool) -> None:
        # The SDK tells hooks neither the id nor the input of its shell, patch and computer tools.
        call_id, arguments = getattr(context, "tool_call_id", None), getattr(context, "tool_arguments", NOTHING)
        with suppress(ValueError, TypeError, RecursionError):
            arguments = json.loads(arguments or "{}")
        call = self._session.tool(tool.name, arguments, id=call_id)
        await self._session.worker.run(call.start)
        self._calls[tool.name, call_id].append((call, time.monotonic()))

    async def on_tool_end(self, context: RunContextWrapper[Any], agent: Agent[Any], tool: Tool, result: object) -> None:
        key = tool.name, getattr(context, "tool_call_id", None)
        if waiting := self._calls.pop(key, None):
            (call, started), *others = waiting
            if others:
                self._calls[key] = others
            # There is no hook for errors: a tool that raised ends with the SDK's stock answer.
            raised = isinstance(result, str) and result == default_tool_error_function(context, Exception())
            if raised or _timed_out(tool, result, time.monotonic() - started):
                call.error = result
            call.result = result
            await self._session.worker.run(call.end)
