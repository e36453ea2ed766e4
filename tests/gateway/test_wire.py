"""What a journal keeps of an answer, so that it can be served again."""

import json

import pytest

from recorderd import read_events
from recorderd_gateway.journaling import JournalSink
from recorderd_gateway.server import Gateway
from recorderd_journal.providers import wire
from tests.support import model_apis
from tests.support.relays import QUESTION, ask, raw_upstream, response

APIS = {
    "/v1/messages": model_apis.messages,
    "/v1/chat/completions": model_apis.chat,
    "/v1/responses": model_apis.responses,
    "/v1beta/models/m:streamGenerateContent": model_apis.gemini,
}
TOKEN = "ghp_" + "a1B2c3D4e5F6g7H8i9J0k1L2m3N4o5P6q7R8"


def stream(events):
    return "".join(map(model_apis.event_text, events)).encode()


def blocks(*given):
    yield {"type": "message_start", "message": {"model": "m"}}
    for index, (start, *deltas) in enumerate(given):
        yield {"type": "content_block_start", "index": index, "content_block": start}
        yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
    yield {"type": "message_stop"}


def tool_use(*pieces):
    start = {"type": "tool_use", "id": "t1", "name": "pay", "input": {}}
    return start, *({"type": "input_json_delta", "partial_json": piece} for piece in pieces)


async def kept(folder, *exchanges, headers=()):
    """The journal's answers to (path, response) pairs."""
    async with raw_upstream() as upstream, Gateway() as gateway:
        route = gateway.open({"up": upstream.url}, [JournalSink(folder)])
        for path, upstream.answer in exchanges:
            await ask(route.url("up"), path, headers=headers)
            await route.settled()
    [journal] = folder.glob("*.jsonl")
    return [event["payload"] for event in read_events(journal) if event["type"] in ("model_response", "model_error")]


def parsed(body):
    datas = [line[6:] for line in body.decode().split("\n") if line.startswith("data: ")]
    return [data if data == wire.DONE else json.loads(data) for data in datas] or json.loads(body)


@pytest.mark.parametrize("path", APIS)
async def test_an_answer_is_served_as_it_came_whole_or_streamed(folder, path):
    made = [APIS[path](step, QUESTION) for step in ("héllo 世界", [("a", {"x": 1}), ("b", {"y": "é"})])]
    bodies = [body for whole, events in made for body in (json.dumps(whole).encode(), stream(events))]
    if "Content" in path:
        bodies.append(json.dumps(made[0][1]).encode())
    answers = await kept(folder, *((path, response(body)) for body in bodies))
    assert [parsed(wire.served(answer["wire"], QUESTION)[1]) for answer in answers] == list(map(parsed, bodies))


async def test_thinking_keeps_its_signature_and_its_text_where_paths_are_rewritten(folder):
    thought = [{"type": "thinking_delta", "thinking": piece} for piece in ("in /o", "ld")]
    signed = {"type": "signature_delta", "signature": "EqQBCkYIBxgCKkB0aGlzIGlzIGEgc2lnbmF0dXJl+9/Zx8Qw=="}
    thinking = ({"type": "thinking", "thinking": ""}, *thought, signed)
    [answer] = await kept(folder, ("/v1/messages", response(stream(blocks(thinking, tool_use('{"p": "/o', 'ld"}'))))))
    _, body = wire.served(answer["wire"], QUESTION, lambda text: text.replace("/old", "/newer"))
    assert parsed(body) == list(blocks(thinking, tool_use('{"p": "/n', 'ewer"}')))


async def test_a_long_stream_costs_little_more_than_its_text_and_an_echoed_prompt_nothing(folder):
    echo = {"instructions": "Be brief. " * 5000, "status": "completed"}
    deltas = [{"type": "response.output_text.delta", "delta": "word ", "sequence_number": n} for n in range(2000)]
    events = [*deltas, {"type": "response.completed", "response": echo, "sequence_number": 2000}]
    [answer] = await kept(folder, ("/v1/responses", response(stream(events))))
    assert len(json.dumps(answer["wire"])) < 2 * 5 * 2000
    assert parsed(wire.served(answer["wire"], echo)[1]) == events


@pytest.mark.parametrize(
    ("given", "secret"), [({"a": TOKEN}, TOKEN), ({"iban": "DE02120300000000"}, "DE02120300000000")]
)
async def test_an_answer_that_redaction_changes_is_replaced_by_a_mark_however_its_secret_was_cut(folder, given, secret):
    (folder / "rules.json").write_text(json.dumps({"redact": {"paths": ["input.iban"]}}))
    [answer] = await kept(folder, ("/v1/messages", response(stream(blocks(tool_use(*json.dumps(given)))))))
    assert answer["wire_redacted"] is True
    assert "wire" not in answer
    assert secret not in json.dumps(answer)


async def test_an_errors_message_is_kept_only_if_it_is_about_the_request_and_quotes_no_key(folder):
    errors = [("400", "prompt is too long"), ("400", "bad key ****wxyz"), ("401", "who?")]
    bodies = [(status, {"error": {"type": "bad", "message": text}}) for status, text in errors]
    exchanges = [("/v1/messages", response(json.dumps(body).encode(), f"{status} No")) for status, body in bodies]
    answers = await kept(folder, *exchanges, headers=["x-api-key: plain-wxyz"])
    assert [answer.get("wire") for answer in answers] == [{"body": bodies[0][1]}, None, None]
