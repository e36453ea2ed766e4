import http.client
import json
import socket
import stat

import pytest

import recorderd
from recorderd import BadData
from tests.journal.runs import SPEC, THINKING, answer, make_harness, start
from tests.support import need, run

PLAYBOOKS = "playbooks: [{name: triage}, {name: decide, model: large, model_provider: other}]\n"
CALL = {"type": "tool_use", "id": "1", "name": "read", "input": {}}
ASKED = [{"role": "user", "content": "Go."}]


def no_key():
    raise KeyError("NO_API_KEY")


@pytest.fixture
def router(harness):
    with start(make_harness(harness, SPEC + PLAYBOOKS)) as journal:
        yield recorderd.ModelRouter(journal, {"lab": object, "other": object, "keyless": no_key})


def payloads(router, kind):
    return [event["payload"] for event in recorderd.read_events(router.journal.path) if event["type"] == kind]


def post(path, route, body):
    connection = http.client.HTTPConnection("localhost")
    with socket.socket(socket.AF_UNIX) as connection.sock:
        connection.sock.connect(str(path))
        connection.request("POST", route, body if isinstance(body, bytes) else json.dumps(body))
        response = connection.getresponse()
        return response.status, json.loads(response.read())


def test_a_swap_waits_for_the_turn_boundary_and_strips_thinking(router):
    journal, first_client = router.journal, router.client
    journal.model_call(messages=ASKED)
    router.switch_model("large", provider="other", reason="harder")
    messages = [
        *ASKED,
        {"role": "assistant", "content": [THINKING]},
        {"role": "assistant", "content": [THINKING, CALL]},
    ]
    assert router.next_turn(messages).messages == messages
    assert (router.model, router.client) == ("small", first_client)
    result = {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "1", "content": "ok"}]}
    turn = router.next_turn([*messages, result])
    assert turn.messages == [*ASKED, {"role": "assistant", "content": [CALL]}, result]
    assert router.model == "large" and router.client is not first_client and router.client is router.client
    journal.model_call(messages=turn.messages, model=router.model)
    journal.finish()
    swap = {"from": "lab:small", "to": "other:large", "reason": "harder", "source": "operator", "blocks_dropped": 3}
    assert payloads(router, "model_swap") == [{**swap, "turn": 0}]
    sent = recorderd.materialize(journal.path, recorderd.fork_points("run")[-1].seq)
    assert sent.context_faithful and sent.state.messages == turn.messages
    stats = answer("stats")
    assert (stats["versions"][0]["runs"], stats["versions"][0]["swapped_runs"]) == (0, 1)
    assert stats["model_paths"][0]["model_path"] == "lab:small>other:large"
    assert "went to other:large" in recorderd.fork("run").warnings[0]


@pytest.mark.parametrize(("provider", "error"), [("nowhere", "unknown provider"), ("keyless", "NO_API_KEY")])
def test_a_swap_that_fails_leaves_the_run_as_it_was(router, provider, error):
    messages = [*ASKED, {"role": "assistant", "content": [THINKING]}, *ASKED]
    router.switch_model("large", provider=provider)
    assert router.next_turn(messages).messages == messages
    assert (router.provider, router.model) == ("lab", "small")
    [failure] = payloads(router, "model_swap_failed")
    assert error in failure["error"] and payloads(router, "model_swap") == []


def test_a_playbooks_model_holds_until_it_is_left_and_counts_for_its_version(router):
    path = []
    for name in ("triage", "decide", "absent", "triage", "decide", None):
        assert router.switch_playbook(name) == (name != "absent")
        router.next_turn(ASKED)
        path.append(router.model)
    assert path == ["small", "large", "large", "small", "large", "small"]
    router.journal.finish()
    stats = answer("stats")
    assert (stats["versions"][0]["runs"], stats["versions"][0]["swapped_runs"]) == (1, 0)
    used = {row["playbook"]: (row["runs"], row["refusals"]) for row in stats["playbooks"]}
    assert used == {"triage": (1, 0), "decide": (1, 0), "absent": (0, 1)}


def test_the_socket_swaps_steers_and_stops(router, folder):
    with recorderd.ControlSocket(folder / "c.sock", router) as served:
        assert stat.S_IMODE(served.path.stat().st_mode) == 0o600
        queued = (200, {"ok": True, "run_id": "run", "queued_for_next_turn": True})
        assert post(served.path, "/runs/run/model", {"model": "large", "provider": None}) == queued
        assert post(served.path, "/runs/run/messages", {"content": "Only 2026."}) == queued
        assert router.model == "small"
        turn = router.next_turn(ASKED)
        assert (router.model, turn.stop_reason) == ("large", None)
        assert turn.messages[-1]["content"].endswith("Only 2026.")
        assert payloads(router, "user_steer") == [{"content": "Only 2026."}]
        assert post(served.path, "/runs/run/stop", b"")[1]["stopping"]
        assert router.next_turn(turn.messages).stop_reason
        router.journal.finish("stopped")
        assert post(served.path, "/runs/run/stop", b"")[0] == 404
    assert not served.path.exists()


def test_curl_gives_orders_as_the_manual_says(router, folder):
    need("curl")
    with recorderd.ControlSocket(folder / "c.sock") as served:
        served.add(router)
        order = ("http://localhost/runs/run/model", "-d", '{"model": "large"}')
        run("curl", "--noproxy", "*", "--unix-socket", served.path, *order, check=True)
    router.next_turn(ASKED)
    assert router.model == "large"


def test_the_socket_refuses_bad_orders_and_too_many(router, folder):
    with recorderd.ControlSocket(folder / "c.sock", router) as served:
        for body in (b"{", b"[]", b'{"model": "\xff"}', {}, {"model": 1}, {"modle": "x"}, {"model": " "}):
            assert post(served.path, "/runs/run/model", body)[0] == 400
        assert post(served.path, "/runs/run/messages", {"content": ""})[0] == 400
        assert post(served.path, "/runs/other/model", {"model": "x"})[0] == 404
        assert post(served.path, "/runs/run/messages", {"content": "x" * 2**20})[0] == 413
        assert router.control.take_orders() == []
        for _ in range(1000):
            router.control.send_message("more")
        assert post(served.path, "/runs/run/model", {"model": "x"})[0] == 429
        assert post(served.path, "/runs/run/stop", {})[0] == 200


@pytest.mark.parametrize("rest", [b"", b"\r\n{"])
def test_the_socket_drops_a_half_sent_request(router, folder, monkeypatch, rest):
    monkeypatch.setattr("recorderd_format.limits.HTTP_REQUEST_SECONDS", 0.2)
    with recorderd.ControlSocket(folder / "c.sock", router) as served, socket.socket(socket.AF_UNIX) as client:
        client.settimeout(30)
        client.connect(str(served.path))
        client.sendall(b"POST /runs/run/stop HTTP/1.1\r\nHost: x\r\nContent-Length: 2\r\n" + rest)
        assert client.recv(1) == b""


def test_a_socket_takes_over_only_a_path_that_was_abandoned(router, folder):
    with socket.socket(socket.AF_UNIX) as crashed:
        crashed.bind(str(folder / "c.sock"))
    (folder / "file").write_text("mine")
    with recorderd.ControlSocket(folder / "c.sock", router):
        for name in ("c.sock", "file", "x" * 200):
            with pytest.raises(BadData, match="cannot listen"):
                recorderd.ControlSocket(folder / name)
        assert post(folder / "c.sock", "/runs/run/stop", {})[0] == 200
    assert (folder / "file").read_text() == "mine"
