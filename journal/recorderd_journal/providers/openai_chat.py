"""OpenAI's Chat Completions API. Of several choices, the first is the answer."""

import re

from recorderd_journal.providers.calls import Json, Request, ToolUse
from recorderd_journal.providers.codec import Codec, is_objects, is_prompt


class OpenAIChat(Codec):
    api, provider = "openai-chat", "openai"
    path = re.compile(r"/chat/completions$")

    @classmethod
    def split(cls, body: Json) -> Request:
        """An opening system message's content is the system prompt. The rest of it stays among the parameters."""
        request = super().split(body)
        if request.system:  # not this API's, so a parameter like any other
            request.parameters["system"], request.system = request.system, ""
        first = dict(request.messages[0]) if request.messages else {}
        if first.get("role") in ("system", "developer") and is_prompt(first.get("content")):
            request.system, request.messages = first.pop("content"), request.messages[1:]
            request.parameters["messages"] = [first]
        return request

    @classmethod
    def join(cls, request: Request) -> Json:
        opening = request.parameters.get("messages")
        system = {**(opening[0] if is_objects(opening) else {"role": "system"}), "content": request.system}
        messages = [system, *request.messages] if request.system else request.messages
        return super().join(Request(messages, "", request.tools, request.parameters))

    def read_event(self, event: Json) -> None:
        if event.get("error"):
            self._fail(event["error"])
        self._model = event.get("model") or self._model
        self._usage = event.get("usage") or self._usage
        for choice in event.get("choices") or ():
            if not choice.get("index"):
                self._read_message(choice.get("delta") or choice.get("message") or {})
                if reason := choice.get("finish_reason"):
                    self._stop_reason, self.complete = reason, True

    def _read_message(self, message: Json) -> None:
        text = message.get("content") or message.get("refusal") or ""
        self._texts += [text] if isinstance(text, str) else [part["text"] for part in text if "text" in part]
        older = [{"function": message["function_call"]}] if message.get("function_call") else []
        for place, call in enumerate(message.get("tool_calls") or older):
            index = place if call.get("index") is None else call["index"]
            if call.get("id") and index in self._tools and self._tools[index][0].id not in ("", call["id"]):
                self._tools[object()] = self._tools.pop(index)  # some servers give every call the same index
            use, pieces = self._tools.setdefault(index, (ToolUse("", "", {}), []))
            given = call.get("function") or call.get("custom") or {}
            use.id, use.name = call.get("id") or use.id, given.get("name") or use.name
            pieces.append(given.get("arguments") or given.get("input") or "")
