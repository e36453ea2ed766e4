"""How a user of each API's real client asks, and carries a conversation on."""

import inspect

import anthropic
import openai
from google import genai

SCHEMA = {"type": "object", "properties": {"a": {"type": "number"}, "headers": {"type": "string"}}}


def user(text):
    return {"role": "user", "content": text}


class Messages:
    name, provider, user = "anthropic-messages", "anthropic", staticmethod(user)

    def client(self, server, awaited=False):
        return (anthropic.AsyncAnthropic if awaited else anthropic.Anthropic)(**server.options)

    def ask(self, client, messages, stream=False, model="small"):
        return client.messages.create(
            model=model,
            messages=messages,
            stream=stream,
            system="Be brief.",
            tools=[{"name": "add", "input_schema": SCHEMA}],
            max_tokens=2048,
            thinking={"type": "enabled", "budget_tokens": 1024},
            tool_choice={"type": "auto"},
            extra_body={"unknown": [1.0, None]},
        )

    def resume(self, client, fork):
        body = fork.request()
        return client.messages.create(extra_body={"unknown": body.pop("unknown")}, **body)

    def turn(self):
        return [
            {"role": "assistant", "content": [{"type": "tool_use", "id": "c", "name": "add", "input": {"a": 1.0}}]},
            user([{"type": "tool_result", "tool_use_id": "c", "content": "2"}]),
        ]


class Chat:
    name, provider, user = "openai-chat", "openai", staticmethod(user)

    def client(self, server, awaited=False):
        return (openai.AsyncOpenAI if awaited else openai.OpenAI)(**server.options)

    def ask(self, client, messages, stream=False, model="small"):
        return client.chat.completions.create(
            model=model,
            messages=[{"role": "developer", "content": "Be brief."}, *messages],
            stream=stream,
            tools=[{"type": "function", "function": {"name": "add", "parameters": SCHEMA}}],
            max_completion_tokens=2048,
            reasoning_effort="low",
            tool_choice="auto",
            extra_body={"unknown": [1.0, None]},
        )

    def resume(self, client, fork):
        body = fork.request()
        return client.chat.completions.create(extra_body={"unknown": body.pop("unknown")}, **body)

    def turn(self):
        call = {"id": "c", "type": "function", "function": {"name": "add", "arguments": '{"a": 1.0}'}}
        return [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "tool_call_id": "c", "content": "2"}]


class Responses(Chat):
    name = "openai-responses"

    def ask(self, client, messages, stream=False, model="small"):
        return client.responses.create(
            model=model,
            input=messages,
            stream=stream,
            instructions="Be brief.",
            tools=[{"type": "function", "name": "add", "parameters": SCHEMA}],
            max_output_tokens=2048,
            reasoning={"effort": "low"},
            extra_body={"unknown": [1.0, None]},
        )

    def resume(self, client, fork):
        body = fork.request()
        return client.responses.create(extra_body={"unknown": body.pop("unknown")}, **body)

    def turn(self):
        return [
            {"role": "assistant", "content": [{"type": "output_text", "text": "Adding."}]},
            {"type": "function_call", "call_id": "c", "name": "add", "arguments": '{"a": 1.0}'},
            {"type": "function_call_output", "call_id": "c", "output": "2"},
        ]


class Gemini:
    name, provider = "gemini", "google"

    def user(self, text):
        return {"role": "user", "parts": [{"text": text}]}

    def client(self, server, awaited=False):
        retries = {"attempts": 3, "initial_delay": 0.001, "max_delay": 0.001, "jitter": 0.001}
        options = {"base_url": server.options["base_url"], "retry_options": retries}
        self.awaited = awaited
        return genai.Client(vertexai=False, api_key=server.options["api_key"], http_options=options)

    def _method(self, client, stream):
        models = client.aio.models if self.awaited else client.models
        return models.generate_content_stream if stream else models.generate_content

    def ask(self, client, messages, stream=False, model="small"):
        self.stream = stream
        config = {
            "system_instruction": "Be brief.",
            "tools": [{"function_declarations": [{"name": "add", "parameters_json_schema": SCHEMA}]}],
            "max_output_tokens": 2048,
            "thinking_config": {"thinking_budget": 1024},
            "http_options": {"extra_body": {"unknown": [1.0, None]}},
        }
        return self._method(client, stream)(model=model, contents=messages, config=config)

    def resume(self, client, fork):
        config = {"http_options": {"extra_body": fork.request()}}
        return self._method(client, self.stream)(model=fork.model, contents=fork.messages, config=config)

    def turn(self):
        return [
            {
                "role": "model",
                "parts": [{"function_call": {"name": "add", "args": {"a": 1.0}}, "thought_signature": b"\xff"}],
            },
            {"role": "user", "parts": [{"function_response": {"name": "add", "response": {"sum": 2}}}]},
        ]


APIS = [Messages(), Chat(), Responses(), Gemini()]


async def outcome(answer):
    """What the caller gets, read to its end."""
    answer = await answer if inspect.isawaitable(answer) else answer
    if hasattr(answer, "__aiter__"):
        return [event async for event in answer]
    return list(answer) if hasattr(answer, "__next__") else answer
