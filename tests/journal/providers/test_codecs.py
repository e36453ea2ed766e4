"""The codecs on raw bytes, as a relay sees them."""

import json
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from recorderd_journal.providers.answers import AnswerReader
from recorderd_journal.providers.apis import CODECS, codec_for, read_request
from tests.support import model_apis

SERVED = {
    "anthropic-messages": model_apis.messages,
    "openai-chat": model_apis.chat,
    "openai-responses": model_apis.responses,
    "gemini": model_apis.gemini,
}
CALLS = [("add", {"a": 1.0, "name": "Zoë"}), ("list", {})]
each_api = pytest.mark.parametrize("api", CODECS)


def read(api, data, largest=7):
    codec, chance = CODECS[api](), random.Random(0)
    reader = AnswerReader(codec)
    while data:
        size = chance.randint(1, largest)
        reader.feed(data[:size])
        data = data[size:]
    reader.end()
    return codec.answer()


def stream_of(events):
    return "".join(map(model_apis.event_text, events)).encode()


@each_api
@pytest.mark.parametrize("step", ["Zwei ✓\u2028", CALLS])
@pytest.mark.parametrize("line_end", [b"\n", b"\r\n", b"\r"])
def test_a_stream_cut_anywhere_gives_the_answer_of_the_whole_body(api, step, line_end):
    whole, events = SERVED[api](step, {"model": "small"})
    answer = read(api, (b": ping\n\n" + stream_of(events)).replace(b"\n", line_end))
    assert answer == read(api, json.dumps(whole).encode())
    assert (answer.text or [(call.name, call.input) for call in answer.tool_calls]) == step
    assert (list(answer.usage.values()), answer.complete, answer.error) == ([10, 5, 0, 0], True, None)


@each_api
def test_an_error_in_a_stream_leaves_the_answer_incomplete(api):
    events = SERVED[api]("Zwei", {"model": "small"})[1]
    answer = read(api, stream_of([events[0], {"type": "error", "error": {"type": "overloaded_error"}}]))
    assert (answer.complete, answer.error) == (False, "overloaded_error")


def test_gemini_s_stream_may_be_one_json_list():
    assert read("gemini", json.dumps(model_apis.gemini("Zwei", {})[1]).encode()).text == "Zwei"


NAMES = st.sampled_from(
    "messages input contents system instructions systemInstruction tools parts role content model other".split()
)
LEAVES = st.sampled_from([None, "", "text", "system", "user", 1, [], {}, [{"role": "system", "content": "s"}]])
VALUES = st.recursive(LEAVES, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(NAMES, inner), max_leaves=5)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.dictionaries(NAMES, VALUES))
def test_any_body_is_put_together_as_it_was(body):
    before = json.dumps(body, sort_keys=True)
    for codec in CODECS.values():
        assert json.dumps(codec.join(codec.split(body)), sort_keys=True) == before == json.dumps(body, sort_keys=True)


@pytest.mark.parametrize(
    ("url", "api", "model"),
    [
        ("/proxy/v1/messages?beta=true", "anthropic-messages", ""),
        ("/model/us.claude-v1%3A0/invoke", "anthropic-messages", "us.claude-v1:0"),
        ("/v1/projects/p/publishers/anthropic/models/claude@1:streamRawPredict", "anthropic-messages", "claude@1"),
        ("/openai/deployments/d/chat/completions?api-version=1", "openai-chat", ""),
        ("/v1/responses", "openai-responses", ""),
        ("/v1beta/models/flash:streamGenerateContent?alt=sse&key=k", "gemini", "flash"),
        ("/v1/messages/count_tokens", None, ""),
        ("/v1/projects/p/publishers/anthropic/models/count-tokens:rawPredict", None, ""),
        ("/v1/threads/t/messages", None, ""),
        ("/v1beta/models/flash:countTokens", None, ""),
    ],
)
def test_the_path_names_the_api_and_sometimes_the_model(url, api, model):
    codec = codec_for("POST", url)
    assert (codec and codec.api, read_request(codec, {}, url).model if codec else "") == (api, model)
    assert codec_for("GET", url) is None
