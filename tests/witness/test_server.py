import asyncio
import json
import os
import resource
import socket
import ssl
import subprocess
import urllib.request
from contextlib import ExitStack, suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from recorderd_format.errors import BadData
from recorderd_format.signing import SigningKey
from recorderd_net.http_client import http_session
from recorderd_witness.client import WitnessClient
from recorderd_witness.server import serving
from tests.support import RECORDERD, need, recorderd, run
from tests.support.processes import free_port
from tests.support.witness import Witness, announced, head_of

SEED = "ab" * 32


def test_one_command_prints_the_key_to_pin_and_keeps_its_secrets_private(witness):
    public = {"format": "hive.agent-action-witness/1", "alg": "Ed25519", "witness_key": witness.key, "memory": True}
    assert witness.ask("/v1/witness/key")[2] == json.loads(witness.key_file.read_text()) == public
    assert witness.ask("/health")[2]["ok"] is True
    assert [path.name for path in witness.folder.iterdir() if path.stat().st_mode & 0o077] == ["witness.json"]


def test_the_references_variables_are_enough_and_it_listens_on_loopback(processes):
    env = {"PORT": (port := free_port()), "WITNESS_ED25519_SEED": SEED}
    said = announced(processes.start(RECORDERD, "witness", "serve", env=env, stdout=subprocess.PIPE, text=True), 2)
    assert said == {"url": f"http://127.0.0.1:{port}/v1/witness", "key": SigningKey(bytes.fromhex(SEED)).public_key}


def test_a_lost_seed_is_no_reason_for_a_new_key(witness):
    witness.stop()
    (witness.folder / "witness.seed").unlink()
    done = recorderd("witness", "serve", "--listen", "0", "--dir", witness.folder)
    assert done.returncode == 2 and f"belongs to the witness key {witness.key}" in done.stderr


@pytest.mark.parametrize(
    ("flags", "env", "cause"),
    [
        (["--listen", "localhost"], {}, "is not HOST:PORT"),
        ([], {"WITNESS_ED25519_SEED": "abc"}, "64 hex characters"),
        (["--token-file", os.devnull], {}, "should hold a token"),
        (["--recorder-key", os.devnull], {}, "one a line"),
        (["--tls-cert", os.devnull], {}, "cannot serve TLS"),
        (["--database", "mysql://user:hunter2@127.0.0.1/x"], {}, "should be like postgresql://"),
    ],
)
def test_a_wrong_setting_is_named(flags, env, cause):
    done = recorderd("witness", "serve", *flags, env={"WITNESS_LISTEN": "0", **env})
    assert done.returncode == 2 and cause in done.stderr and "hunter2" not in done.stderr


def test_reading_where_there_is_no_memory_says_so(folder, store):
    done = recorderd("witness", "sessions", "--dir", folder, *store)
    assert done.returncode == 2 and "holds no witness's memory" in done.stderr


@pytest.mark.parametrize("source", ["made", "file", "variable", "credential"])
def test_listing_sessions_needs_the_token(processes, folder, key, source):
    (folder / "witness.token").write_text("secret\r\n", encoding="utf-8-sig")
    env = {
        "made": {},
        "file": {"WITNESS_TOKEN_FILE": folder / "witness.token"},
        "variable": {"WITNESS_TOKEN": "secret"},
        "credential": {"CREDENTIALS_DIRECTORY": folder},
    }[source]
    witness = Witness(processes, folder / "witness", env=env)
    token = witness.token if source == "made" else "secret"
    statuses = [
        witness.ask("/v1/witness/sessions", headers=headers, recorder_key=key.public_key)[0]
        for headers in [{}, *({"Authorization": f"Bearer {offered}"} for offered in ("", "é", token + "x", token))]
    ]
    assert statuses == [401, 401, 401, 401, 200]


def test_only_listed_recorders_are_served(processes, folder):
    keys = [SigningKey(bytes([n]) * 32) for n in range(4)]
    (folder / "key.json").write_text(json.dumps({"public_key": keys[0].public_key}), encoding="utf-8-sig")
    (folder / "keys").write_text(f"# ours\r\n\r\n {keys[1].public_key}  # staging\r\n")
    listed = {"WITNESS_RECORDER_KEYS": f"{folder}/key.json,{folder}/keys, {keys[2].public_key}"}
    witness = Witness(processes, folder / "witness", env=listed)
    assert [witness.post(head_of(key), key)[0] for key in keys] == [200, 200, 200, 403]
    assert witness.post(head_of(keys[3]))[0] == 403


async def test_past_the_rate_limit_an_address_gets_429_for_a_second(processes, folder, key):
    witness = Witness(processes, folder / "witness", "--rate-limit", "5")
    replies = [witness.post(head_of(key)) for _ in range(40)]
    assert [status for status, _, _ in replies[:5]] == [200] * 5
    assert {headers["Retry-After"] for status, headers, _ in replies if status == 429} == {"1"}
    await asyncio.sleep(1)
    assert witness.post(head_of(key))[0] == 200


def test_metrics_count_each_outcome(witness, key):
    for head, signer in [(head_of(key), key), (head_of(key, content="other"), key), (head_of(key), None)]:
        witness.post(head, signer)
    witness.post(head_of(key), key)
    witness.ask("/nowhere")
    lines = witness.ask("/metrics")[2].splitlines()
    for outcome in ("remembered", "repeated", "unsigned", "conflicting"):
        assert f'recorderd_witness_heads_total{{outcome="{outcome}"}} 1.0' in lines
    assert 'recorderd_witness_refusals_total{status="404"} 1.0' in lines


def test_it_serves_tls(processes, folder):
    need("openssl")
    name = "-subj", "/CN=witness", "-addext", "subjectAltName=IP:127.0.0.1"
    run("openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", *name, "-keyout", "k", "-out", "c", cwd=folder)
    witness = Witness(processes, folder / "witness", "--tls-cert", folder / "c", "--tls-key", folder / "k")
    https = urllib.request.HTTPSHandler(context=ssl.create_default_context(cafile=folder / "c"))
    with urllib.request.build_opener(https, urllib.request.ProxyHandler({})).open(f"{witness.url}/key") as reply:
        assert witness.url.startswith("https://") and json.load(reply)["witness_key"] == witness.key


def test_bad_requests_are_refused_with_the_cause_and_leave_no_trace(processes, folder, key):
    witness = Witness(processes, folder / "witness", stderr=subprocess.PIPE)
    good = head_of(key).fields()
    for body, status, cause in [
        (b"\xff{", 400, "JSON object"),
        (b"[" * 4000, 400, "JSON object"),
        (b" " * 5000, 413, "4,096 bytes"),
        ({**good, "prompt": "x"}, 400, "JSON object"),
        *(({**good, "count": count}, 400, "count") for count in (0, True, 1.5, "1", 2**64)),
        ({**good, "head": good["head"].upper()}, 400, "head"),
        ({**good, "recorder_key": key.public_key + "="}, 400, "recorder_key"),
        *(({**good, "req_sig": req_sig}, 400, "req_sig") for req_sig in (None, "", "é")),
    ]:
        reply = witness.ask("/v1/witness", body)
        assert reply[0] == status and cause in reply[2]["error"], body
    assert witness.ask("/v1/witness")[0] == 405
    post = b"POST /v1/witness HTTP/1.1\r\nHost: x\r\n"
    for raw in [
        os.urandom(2000),
        b"GET /" + b"a" * 100_000,
        b"GET //[ HTTP/1.1\r\nHost: x\r\n\r\n",
        b"GET /v1/witness/statements?%ff=%00 HTTP/1.1\r\nHost: \xff\r\n\r\n",
        post + b"Content-Length: 100\r\n\r\n{",
        post + b"Content-Length: 99999999999\r\n\r\n" + bytes(100_000),
        post + b"Transfer-Encoding: chunked\r\n\r\n1\r\n{\r\nzz\r\n",
        post + b"Content-Encoding: gzip\r\nContent-Length: 2\r\n\r\n{}",
    ]:
        with socket.create_connection(("127.0.0.1", witness.port), timeout=0.1) as connection, suppress(OSError):
            connection.sendall(raw)
            connection.recv(100)
    assert witness.post(head_of(key), key)[0] == 200
    assert (witness.stop(), witness.process.stderr.read()) == (0, "")


@settings(max_examples=150)
@given(
    path=st.sampled_from(["statements", "sessions"]),
    query=st.dictionaries(
        st.sampled_from(["after", "limit", "from", "to"]),
        st.text() | st.integers().map(str) | st.datetimes().map(str) | st.just("0001-01-01T00:00+23:59"),
    ),
)
def test_any_listing_query_is_answered_or_refused(witness, key, path, query):
    about = {"recorder_key": key.public_key, "session_fp": "0" * 64}
    status, _, _ = witness.ask(
        f"/v1/witness/{path}", None, {"Authorization": f"Bearer {witness.token}"}, **about, **query
    )
    assert status in (200, 400)


def test_idle_connections_cannot_keep_a_recorder_out(processes, folder, key):
    def few_descriptors():
        resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))

    witness = Witness(processes, folder / "witness", preexec_fn=few_descriptors)
    with ExitStack() as held:
        for _ in range(300):
            connection = held.enter_context(socket.create_connection(("127.0.0.1", witness.port)))
            with suppress(ConnectionError):
                connection.sendall(b"POST /v1/witness HTTP/1.1\r\nHost: x\r\nContent-Length: 9\r\n\r\n")
        assert witness.post(head_of(key), key)[0] == 200
        assert witness.stop() == 0


async def test_two_witnesses_can_share_an_event_loop(folder, key):
    async with serving(folder / "a") as first, serving(folder / "b") as second, http_session() as http:
        clients = [WitnessClient(http, url) for url in (first, second)]
        statements = [await client.witness(head_of(key), head_of(key).sign(key)) for client in clients]
        assert statements[0].witness_key == await clients[0].key() != statements[1].witness_key
        with pytest.raises(BadData, match="needs this witness's token"):
            await anext(clients[0].sessions(key.public_key))
