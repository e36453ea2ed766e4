"""Anthropic's Messages API, also as Bedrock and Vertex AI serve it."""

import re

from recorderd_journal.providers.calls import Json, ToolUse
from recorderd_journal.providers.codec import Codec


class AnthropicMessages(Codec):
    api, provider = "anthropic-messages", "anthropic"
    path = re.compile(
        r"/v1/messages$|(?:/model|/anthropic/models)/(?!count-tokens:)(?P<model>.+)"
        r"(?:/invoke|/invoke-with-response-stream|:rawPredict|:streamRawPredict)$"
    )

    def read_body(self, body: Json) -> None:
        self._read_message(body)
        self.complete = True

    def read_event(self, event: Json) -> None:
        kind = event.get("type")
        if kind == "content_block_delta":
            delta = event["delta"]
            if delta.get("type") == "text_delta":
                self._texts.append(delta["text"])
            elif delta.get("type") == "input_json_delta":
                if call := self._tools.get(event["index"]) or self._fetches.get(event["index"]):
                    call[1].append(delta["partial_json"])
        elif kind == "message_start":
            self._read_message(event["message"])
        elif kind == "content_block_start":
            self._read_block(event["index"], event["content_block"])
        elif kind == "message_delta":
            self._stop_reason = event["delta"].get("stop_reason")
            self._usage |= {name: count for name, count in (event.get("usage") or {}).items() if count is not None}
        elif kind == "message_stop":
            self.complete = self.ended = True
        elif kind == "error":
            self._fail(event.get("error"))

    def _read_message(self, message: Json) -> None:
        self._model, self._stop_reason = message.get("model"), message.get("stop_reason")
        self._usage = dict(message.get("usage") or {})
        for index, block in enumerate(message.get("content") or ()):
            self._read_block(index, block)

    def _read_block(self, index: int, block: Json) -> None:
        if block.get("type") == "text":
            self._texts.append(block["text"])
        elif block.get("type") == "tool_use":
            self._tools[index] = ToolUse(block["id"], block["name"], block.get("input")), []
        elif block.get("type") == "server_tool_use" and block.get("name") == "web_fetch":
            self._fetches[index] = block.get("input"), []
        elif block.get("type") == "web_fetch_tool_result":  # its URL is where a redirect led
            self._fetches[index] = block.get("content"), []
