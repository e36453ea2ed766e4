import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from asn1crypto import tsp
from hypothesis import given
from hypothesis import strategies as st

from recorderd_format.errors import BadData, Unreachable
from recorderd_format.lines import now_ms
from recorderd_net.http_client import http_session
from recorderd_tsa.authority import Authority
from recorderd_tsa.client import stamp
from recorderd_tsa.messages import TimeStampResp, imprint, query
from recorderd_tsa.server import serving
from recorderd_tsa.token import check_token
from tests.support.processes import free_port


async def test_the_client_gets_a_token_of_now_from_our_authority(folder, roots, digest):
    async with serving(folder / "tsa") as url, http_session() as http:
        before = now_ms()
        assert before <= check_token(await stamp(http, url, digest), digest, roots).time_ms <= now_ms()
        async with http.post(url, data=bytes(5000)) as reply:
            assert reply.status == 413


@pytest.mark.parametrize(
    ("fields", "failure"),
    [
        ({"version": 2}, "bad_request"),
        ({"message_imprint": {"hash_algorithm": {"algorithm": "sha1"}, "hashed_message": bytes(20)}}, "bad_alg"),
        ({"message_imprint": {"hash_algorithm": {"algorithm": "sha512"}, "hashed_message": bytes(32)}}, "bad_alg"),
        ({"req_policy": "1.2.3"}, "unaccepted_policy"),
        ({"extensions": [{"extn_id": "1.2.3", "extn_value": b""}]}, "unaccepted_extensions"),
    ],
)
def test_a_request_that_cannot_be_met_is_refused_with_the_reason(authority, digest, fields, failure):
    request = tsp.TimeStampReq({"version": "v1", "message_imprint": imprint(digest), **fields}).dump()
    with pytest.raises(BadData, match=failure):
        check_token(authority.answer(request), digest, None)


@given(at=st.integers(0, 60), junk=st.binary(max_size=8), cut=st.integers(0, 8))
def test_any_request_gets_a_response(authority, at, junk, cut):
    good = query(bytes(32), 5)
    status = TimeStampResp.load(authority.answer(good[:at] + junk + good[at + cut :]))["status"]["status"].native
    assert status in ("granted", "rejection")


def test_the_signers_key_is_private_and_its_loss_is_no_reason_for_a_new_root(authority, folder):
    secret = folder / "tsa/signer.pem"
    assert secret.stat().st_mode & 0o777 == 0o600
    secret.write_text("damaged")
    with pytest.raises(BadData, match="restore it"):
        Authority(folder / "tsa")
    secret.unlink()
    with pytest.raises(BadData, match="is missing"):
        Authority(folder / "tsa")


async def test_the_client_tells_junk_from_try_later(authority, digest):
    replies = [
        (web.Response(body=authority.issue(digest, nonce=1)), BadData, "nonce"),
        (web.Response(body=authority.answer(b"")), BadData, "refusal"),
        (web.Response(text="<html>Log in to the network</html>"), BadData, "not a well-formed"),
        (web.Response(body=bytes(5_000_000)), BadData, "longer than"),
        (web.Response(status=307, headers={"Location": "/elsewhere"}), BadData, "HTTP 307"),
        (web.Response(status=503), Unreachable, "HTTP 503"),
        (web.Response(status=429, headers={"Retry-After": "15"}), Unreachable, "HTTP 429"),
    ]
    answers = iter(replies)

    async def answer(_):
        return next(answers)[0]

    async with RawTestServer(answer) as server, http_session() as http:
        for _, kind, cause in replies:
            with pytest.raises(kind, match=cause) as raised:
                await stamp(http, str(server.make_url("/")), digest)
    assert raised.value.retry_after == 15


async def test_no_answer_is_unreachable_and_shows_no_password(digest):
    async with http_session() as http:
        with pytest.raises(Unreachable) as raised:
            await stamp(http, f"http://user:hunter2@127.0.0.1:{free_port()}/", digest)
        assert "hunter2" not in str(raised.value)
        with pytest.raises(BadData, match="should start with http"):
            await stamp(http, "127.0.0.1/tsa", digest)
