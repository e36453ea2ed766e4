"""Google's Gemini API, also on Vertex AI. Of several candidates, the first is the answer."""

import re

from recorderd_journal.providers.calls import UNNAMED_PAGE, Json, Request, ToolUse
from recorderd_journal.providers.codec import Codec, is_objects


class GeminiContent(Codec):
    api, provider = "gemini", "google"
    path = re.compile(r"/(?:models|tunedModels|endpoints)/(?P<model>[^/]+):(?:generate|streamGenerate)Content$")
    messages_key, system_key = "contents", "systemInstruction"

    @classmethod
    def split(cls, body: Json) -> Request:
        """The instruction's parts are the system prompt. The rest of it stays among the parameters."""
        request = super().split(body)
        if isinstance(instruction := body.get(cls.system_key), dict) and is_objects(instruction.get("parts")):
            rest = request.parameters[cls.system_key] = dict(instruction)
            request.system = rest.pop("parts")
        return request

    @classmethod
    def join(cls, request: Request) -> Json:
        body = super().join(request)
        if request.system and isinstance(rest := request.parameters.get(cls.system_key), dict):
            body[cls.system_key] = {"parts": request.system, **rest}
        return body

    def read_event(self, event: Json) -> None:
        if event.get("error"):
            self._fail(event["error"])
        self._model = event.get("modelVersion") or self._model
        self._usage = event.get("usageMetadata") or self._usage
        reason = (event.get("promptFeedback") or {}).get("blockReason")
        for candidate in event.get("candidates") or ():
            for page in (candidate.get("urlContextMetadata") or {}).get("urlMetadata") or ():
                self._fetches[page.get("retrievedUrl")] = {"url": page.get("retrievedUrl") or UNNAMED_PAGE}, []
            if not candidate.get("index"):
                reason = candidate.get("finishReason")
                for part in (candidate.get("content") or {}).get("parts") or ():
                    self._read_part(part)
        if reason:
            self._stop_reason, self.complete = reason, True

    def _read_part(self, part: Json) -> None:
        if (call := part.get("functionCall")) and call.get("name"):
            self._tools[len(self._tools)] = ToolUse(call.get("id", ""), call["name"], call.get("args", {})), []
        elif "text" in part and not part.get("thought"):
            self._texts.append(part["text"])
