"""OpenAI's Responses API."""

import re

from recorderd_journal.providers.calls import UNNAMED_PAGE, Json, Request, ToolUse
from recorderd_journal.providers.codec import Codec

_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")
# Tools that the caller runs and that have no name, with the field that holds their input.
_BUILT_IN = {
    "local_shell_call": "action",
    "shell_call": "action",
    "computer_call": "action",
    "apply_patch_call": "operation",
}


class OpenAIResponses(Codec):
    api, provider = "openai-responses", "openai"
    path = re.compile(r"/responses$")
    messages_key, system_key = "input", "instructions"
    _text_streamed = False

    @classmethod
    def split(cls, body: Json) -> Request:
        """An `input` that is text becomes a message, and an empty `input` among the parameters says so."""
        request = super().split(body)
        if isinstance(text := body.get("input"), str) and text:
            request.messages, request.parameters["input"] = [{"role": "user", "content": text}], ""
        request.stored_history = bool(body.get("previous_response_id") or body.get("conversation"))
        return request

    @classmethod
    def join(cls, request: Request) -> Json:
        body = super().join(request)
        match request.parameters.get("input"), request.messages:
            case "", [{"role": "user", "content": str(text)}]:
                body["input"] = text
        return body

    def read_body(self, body: Json) -> None:
        self._model, self._usage = body.get("model") or self._model, body.get("usage") or {}
        self._stop_reason = (body.get("incomplete_details") or {}).get("reason") or body.get("status")
        self.complete = body.get("status") not in ("queued", "in_progress")
        if body.get("output"):  # some servers leave it out of a stream's last event
            self._texts, self._tools = [], {}
            for item in body["output"]:
                self._read_item(item)
        if body.get("error"):
            self._fail(body["error"])

    def read_event(self, event: Json) -> None:
        kind = event.get("type")
        if kind == "response.output_text.delta":
            self._texts.append(event["delta"])
            self._text_streamed = True
        elif kind == "response.output_item.done":
            if not (self._text_streamed and event["item"].get("type") == "message"):
                self._read_item(event["item"])
        elif kind == "response.created":
            self._model = event["response"].get("model")
        elif kind in _LAST_EVENTS:
            self.read_body(event["response"])
            self.ended = True
        elif kind == "error":
            self._fail(event.get("error") or {"code": event.get("code")})

    def _read_item(self, item: Json) -> None:
        kind, call_id = item.get("type", ""), item.get("call_id", "")
        if kind == "message":
            self._texts += [part.get("text") or part.get("refusal") or "" for part in item.get("content") or ()]
        elif kind in ("function_call", "custom_tool_call"):
            use = ToolUse(call_id, item["name"], item.get("input", {}))
            self._tools[len(self._tools)] = use, [item.get("arguments") or ""]
        elif kind == "web_search_call":  # `find_in_page` has a URL, and `open_page` may have one
            if (action := item.get("action") or {}).get("type") == "open_page" or action.get("url"):
                self._fetches[item.get("id") or object()] = {"url": action.get("url") or UNNAMED_PAGE}, []
        elif kind in _BUILT_IN:
            self._tools[len(self._tools)] = ToolUse(call_id, kind.removesuffix("_call"), item.get(_BUILT_IN[kind])), []
