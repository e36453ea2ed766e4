"""Finds the codec of a request, and reads the request without its credentials."""

from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote, urlsplit

from recorderd_journal.folder import REDACTED
from recorderd_journal.providers.anthropic_messages import AnthropicMessages
from recorderd_journal.providers.calls import Json, Request
from recorderd_journal.providers.codec import Codec
from recorderd_journal.providers.gemini import GeminiContent
from recorderd_journal.providers.openai_chat import OpenAIChat
from recorderd_journal.providers.openai_responses import OpenAIResponses

CODECS: dict[str, type[Codec]] = {
    codec.api: codec for codec in (AnthropicMessages, OpenAIChat, OpenAIResponses, GeminiContent)
}

_KEPT_HEADERS = ("anthropic-beta", "openai-beta")
# Where a body holds credentials: for the MCP servers and data sources that the provider calls, or for a proxy.
# Names are in lower case, without `_` and `-`.
_CREDENTIALS = frozenset(
    "apikey apikeystring authconfig authentication authorization authorizationtoken extraheaders headers".split()
)
_SCHEMAS = frozenset("properties $defs definitions".split())  # whose keys name a tool's arguments


def codec_for(method: str, url: str) -> type[Codec] | None:
    """None for a request that is no model call, such as one that counts tokens."""
    path = urlsplit(url).path
    return next((codec for codec in CODECS.values() if method.upper() == "POST" and codec.path.search(path)), None)


def read_request(codec: type[Codec], body: Json, url: str = "", headers: Mapping[str, str] | None = None) -> Request:
    """`headers` are looked up in lower case. Nothing of the URL is kept but the model that it names."""
    request = codec.split(body)
    if (found := codec.path.search(urlsplit(url).path)) and (model := found.groupdict().get("model")):
        request.model = unquote(model)
    request.headers = {name: headers[name] for name in _KEPT_HEADERS if headers and name in headers}
    remove_credentials(request)
    return request


def remove_credentials(request: Request) -> None:
    given = [request.parameters, request.tools]
    if (kept := _without_credentials(given)) != given:
        (request.parameters, request.tools), request.omitted = kept, "credentials"


def _without_credentials(value: Any) -> Any:
    if type(value) is list:
        return [_without_credentials(item) for item in value]
    if type(value) is not dict:
        return value
    return {
        name: item
        if name in _SCHEMAS
        else REDACTED
        if item and name.lower().replace("_", "").replace("-", "") in _CREDENTIALS
        else _without_credentials(item)
        for name, item in value.items()
    }
