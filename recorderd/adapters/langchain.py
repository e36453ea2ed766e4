"""LangChain and LangGraph: `agent.invoke(state, {"callbacks": [RecordingHandler(session)]})`."""

from typing import Any
from uuid import UUID
from weakref import WeakKeyDictionary

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import BaseMessage, ToolMessage, convert_to_messages, convert_to_openai_messages
from langchain_core.outputs import LLMResult

from recorderd.adapters.model_calls import journal_answer, journal_request, wants_model_calls
from recorderd.api.async_session import AsyncSession, synchronous
from recorderd.api.session import Session, ToolCall
from recorderd_journal.providers.exchange import Exchange
from recorderd_journal.providers.openai_chat import OpenAIChat
from recorderd_journal.values import plain

# The name and input of each call that waits to be resumed, by its id. The run that resumes it has a new handler.
_PAUSED: WeakKeyDictionary[Session, dict[str, tuple[str, object]]] = WeakKeyDictionary()


def _latest(state: Any) -> object:
    """The last message's content, where a chain's state is a conversation."""
    try:
        return convert_to_messages(state["messages"][-1:])[0].content if isinstance(state["messages"], list) else state
    except (LookupError, TypeError, ValueError, NotImplementedError):
        return state


def _is_langgraphs(error: BaseException, name: str) -> bool:
    """By name, since LangChain runs without LangGraph too."""
    return any((kind.__module__, kind.__name__) == ("langgraph.errors", name) for kind in type(error).__mro__)


def _completion(result: LLMResult) -> dict[str, Any]:
    """Any model's answer, as Chat Completions would give it."""
    generation: Any = result.generations[0][0]
    message, about = generation.message, {**(generation.generation_info or {}), **generation.message.response_metadata}
    choice = {
        "message": convert_to_openai_messages(message),
        "finish_reason": about.get("finish_reason") or about.get("stop_reason"),
    }
    completion = {"choices": [choice], "model": about.get("model_name") or about.get("model")}
    if usage := getattr(message, "usage_metadata", None):
        cache = usage.get("input_token_details") or {}
        details = {"cached_tokens": cache.get("cache_read"), "cache_write_tokens": cache.get("cache_creation")}
        completion["usage"] = {**usage, "prompt_tokens_details": details}
    return completion


class RecordingHandler(BaseCallbackHandler):
    """For `invoke` and `ainvoke` alike: LangChain calls it in a thread when the run is async."""

    def __init__(self, session: Session | AsyncSession) -> None:
        self._session = synchronous(session)
        self._calls: dict[UUID, ToolCall] = {}
        self._inputs: dict[UUID, object] = {}
        self._exchanges: dict[UUID, Exchange] = {}
        self._paused = _PAUSED.setdefault(self._session, {})

    def on_chain_start(self, serialized: Any, inputs: Any, *, parent_run_id: UUID | None = None, **_: Any) -> None:
        if parent_run_id is None:
            self._session.prompt(_latest(inputs))

    def on_chain_end(self, outputs: Any, *, parent_run_id: UUID | None = None, **_: Any) -> None:
        if parent_run_id is None:
            self._session.stop(_latest(outputs))

    def on_chat_model_start(
        self, serialized: Any, messages: list[list[BaseMessage]], *, run_id: UUID, **more: Any
    ) -> None:
        if not wants_model_calls(self._session):
            return
        about, given = more.get("metadata") or {}, more.get("invocation_params") or {}
        body = {
            name: value for name, value in given.items() if value is not None and name not in ("_type", "model_name")
        }
        body |= {"model": about.get("ls_model_name"), "messages": convert_to_openai_messages(messages[0])}
        if exchange := journal_request(self._session, OpenAIChat, body, about.get("ls_provider", "")):
            self._exchanges[run_id] = exchange

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **_: Any) -> None:
        if exchange := self._exchanges.pop(run_id, None):
            journal_answer(exchange, lambda: _completion(response))

    def on_llm_error(self, error: BaseException, *, run_id: UUID, **_: Any) -> None:
        if exchange := self._exchanges.pop(run_id, None):
            exchange.fail(error)

    def on_tool_start(self, serialized: dict[str, Any], input_str: str, *, run_id: UUID, **more: Any) -> None:
        given = input_str if more.get("inputs") is None else more["inputs"]
        call = self._session.tool(serialized.get("name", ""), given, id=more.get("tool_call_id") or str(run_id))
        self._calls[run_id], self._inputs[run_id] = call, plain(given)
        if self._paused.pop(call.id, None) == (call.name, self._inputs[run_id]):
            self._session.event("ToolResumed", {"tool_use_id": call.id})
        else:
            call.start()

    def on_tool_end(self, output: Any, *, run_id: UUID, **_: Any) -> None:
        self._inputs.pop(run_id, None)
        if call := self._calls.pop(run_id, None):
            call.result = output.content if isinstance(output, ToolMessage) else output
            if isinstance(output, ToolMessage) and output.status == "error":
                call.error = output.content
            call.end()

    def on_tool_error(self, error: BaseException, *, run_id: UUID, **_: Any) -> None:
        given = self._inputs.pop(run_id, None)
        if not (call := self._calls.pop(run_id, None)):
            return
        # LangGraph steers by exceptions: a command for the parent graph is the tool's result, and the others pause it.
        if _is_langgraphs(error, "ParentCommand"):
            call.result = error.args[0]
            call.end()
        elif _is_langgraphs(error, "GraphBubbleUp"):
            self._paused[call.id] = call.name, given
            self._session.event("ToolPaused", {"tool_use_id": call.id})
        else:
            call.end(error)
