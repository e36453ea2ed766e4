"""An upstream that is only assumed. A server of the test's own stands in for the provider."""

import pytest

from recorderd_gateway.assumed import AssumedUpstream
from recorderd_gateway.credentials import Assumed
from tests.support.relays import ask

OPENAI = Assumed("openai", "OPENAI_BASE_URL")
GEMINI = Assumed("gemini", "GOOGLE_GEMINI_BASE_URL")
CLAUDE = Assumed("anthropic", "ANTHROPIC_BASE_URL", "claude-code", frozenset(["placeholder"]))
OWN, ITSELF = "Authorization: Bearer sk-proj-x", "User-Agent: claude-cli/2"


@pytest.mark.parametrize(
    ("assumed", "query", "headers", "passes"),
    [
        (OPENAI, "", [OWN, "Idempotency-Key: 1", "Cookie: __cf_bm=1"], True),
        (OPENAI, "", ["Authorization: Bearer sk-xT3BlbkFJx"], True),
        (OPENAI, "", ["Authorization: Bearer sk-hidden"], False),
        (OPENAI, "", ["Authorization: Bearer sk-ant-api03-hidden"], False),
        (OPENAI, "", ["api-key: hidden"], False),
        (OPENAI, "", [OWN, "Helicone-Auth: Bearer hidden"], False),
        (OPENAI, "?access_token=hidden", [OWN], False),
        (OPENAI, "", [], False),
        (GEMINI, "?alt=sse&key=AIza" + "x" * 35, [], True),
        (GEMINI, "?key=hidden", [], False),
        (CLAUDE, "", [ITSELF, "Authorization: Bearer sk-ant-oat01-x", "X-Device-Token: 1"], True),
        (CLAUDE, "", [ITSELF, "x-api-key: placeholder"], True),
        (CLAUDE, "", [ITSELF, "x-api-key: hidden"], False),
        (CLAUDE, "", ["x-api-key: sk-ant-api03-x", "Authorization: Bearer hidden"], False),
    ],
)
async def test_it_gets_no_credential_but_its_own(gateway, upstream, kept, assumed, query, headers, passes):
    route = gateway.open({"model": AssumedUpstream(upstream.url, assumed, {})}, [kept])
    answered = await ask(route.url("model"), f"/v1/messages{query}", headers=headers)
    await gateway.close(route)

    assert (answered.status, len(upstream.requests), len(kept.ended)) == ((200, 1, 1) if passes else (421, 0, 0))
    assert passes or f"Set {assumed.variable}".encode() in answered.body
    assert b"hidden" not in answered.body and not kept.gaps


@pytest.mark.parametrize(
    ("assumed", "base", "target", "key"),
    [(OPENAI, "/v1", "/v1/messages", OWN), (CLAUDE, "", "/messages", "x-api-key: placeholder")],
)
async def test_a_library_may_expect_the_version_in_the_variable_or_not(
    gateway, upstream, kept, assumed, base, target, key
):
    route = gateway.open({"model": AssumedUpstream(upstream.url + base, assumed, {})}, [kept])
    await ask(route.url("model"), target, headers=[key])
    await gateway.close(route)
    assert (upstream.requests[0].first, len(kept.ended)) == ("POST /v1/messages HTTP/1.1", 1)
