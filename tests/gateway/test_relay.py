"""What passes the gateway is what would have passed without it."""

import json

from tests.support.relays import (
    QUESTION,
    STREAM,
    ask,
    response,
)


async def test_a_call_passes_and_its_sink_hears_of_it(gateway, route, url, upstream, kept):
    who = ["X-Claude-Code-Session-Id: s1", "x-claude-code-agent-id: a1", "x-claude-code-request-class: subagent"]
    upstream.answer = response(headers=["request-id: req_1"])
    assert (await ask(url, "/v1/messages?beta=true", headers=who)).body == STREAM
    await gateway.close(route)

    [(call, answer)] = kept.ended
    assert kept.begun == [call] and kept.closed and not kept.gaps
    assert call.body == upstream.requests[0].body == json.dumps(QUESTION).encode()
    assert call.request.messages == QUESTION["messages"]
    assert (call.origin.session_id, call.origin.agent_id, call.origin.request_class) == ("s1", "a1", "subagent")
    assert (call.number, call.status, call.request_id, call.cancelled) == (1, 200, "req_1", False)
    assert (answer.text, answer.complete, answer.error, answer.usage["output_tokens"]) == ("Hi", True, None, 3)
    assert [(use.id, use.name, use.input) for use in answer.tool_calls] == [("t1", "Read", {"a": 1})]
    assert (await ask(url)).status == 404
