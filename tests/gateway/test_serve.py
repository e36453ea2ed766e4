"""`gateway serve` beside a real daemon."""

import asyncio
import json
import signal
from asyncio import to_thread
from pathlib import Path

import pytest

from recorderd.control import Control
from recorderd_format import names
from recorderd_format.errors import BadData
from tests.support import recorderd, wait_for
from tests.support.daemon import Daemon, lines_of
from tests.support.host_gateway import HostGateway
from tests.support.relays import CHUNKED, PIECES, QUESTION, STREAM, ask, chunk, read_chunk, read_head, response, send

SESSION = "X-Claude-Code-Session-Id: s1"


@pytest.fixture
def daemon(processes, folder):
    return Daemon(processes, folder)


@pytest.fixture
def control(daemon):
    return Control(daemon.control)


@pytest.fixture
def host(processes, folder, daemon, upstream):
    upstreams = {"HIVE_GATEWAY_UPSTREAMS": f"anthropic={upstream.url} OpenAI={upstream.url}/v1"}
    return HostGateway(processes, folder, daemon, "--socket", folder / "g/gateway.sock", env=upstreams)


def opened(control, name, **terms):
    return control.open(name, gateway=True, **terms)["gateway"]["urls"]["anthropic"]


def calls_and_gaps(closed):
    lines = lines_of(Path(closed["records"][-1]["file"]))
    assert closed["records"][-1]["ok"]
    gaps = [line for line in lines if line.get("labels", {}).get(names.UNSEEN) == "gap"]
    return sum(line["event"] == names.MODEL_CALL for line in lines), len(gaps)


async def test_each_sandbox_has_an_address_that_ends_with_it_and_calls_of_its_own(daemon, control, host, upstream):
    (host.folder / "journals/rules.json").write_text('{"redact": {"patterns": ["llo"]}}')
    printed = recorderd("sandbox", "open", "a", "--journal", "--control", daemon.control, check=True).stdout
    variables = dict(line.split("=", 1) for line in printed.splitlines())
    first, second = variables["ANTHROPIC_BASE_URL"], opened(control, "b")
    addresses = control.sandboxes()[0]["gateway"]
    assert addresses["environment"].items() < variables.items() and first != second

    assert (await ask(first, headers=[SESSION, "x-api-key: SECRET"])).body == STREAM
    assert (await ask(first, "/v1/messages?key=SECRET", headers=[SESSION], unix=addresses["socket"])).body == STREAM
    await ask(variables["OPENAI_BASE_URL"], "/models", b"", method="GET")
    assert upstream.requests[-1].first == "GET /v1/models HTTP/1.1"
    assert (await ask(second)).body == STREAM

    closed = control.close("a")
    assert (await ask(first)).status == 404 and (await ask(second)).status == 200
    assert calls_and_gaps(closed) == calls_and_gaps(other := control.close("b")) == (2, 0)
    assert other["gateway_journal"] is None
    assert [*map(str, host.folder.glob("journals/*-*"))] == [closed["gateway_journal"]] == [addresses["journal"]]
    [journal] = Path(closed["gateway_journal"]).rglob("s1.jsonl")
    assert "He[REDACTED]" in journal.read_text() and recorderd("journal", "trace", "--verify", journal).returncode == 0
    assert host.folder.stat().st_mode & 0o777 == 0o700 and not list((host.folder / "spools").iterdir())

    host.stop()
    files = [host.log, daemon.log, *host.folder.rglob("*"), *daemon.records.iterdir()]
    written = b"".join(path.read_bytes() for path in files if path.is_file())
    assert b"SECRET" not in written and first.split("/")[3].encode() not in written


async def test_restarts_of_either_lose_no_call_and_a_kill_is_a_gap(daemon, control, host, upstream):
    kept, killed, ended = (opened(control, name, journal=True) for name in ("kept", "killed", "ended"))
    daemon.stop()
    assert (await ask(kept)).body == STREAM
    host.stop()
    host.start()  # which must not answer 404 while it cannot know
    waiting = asyncio.create_task(ask(kept))
    await asyncio.sleep(0.05)
    daemon.start()
    assert (await waiting).body == STREAM
    daemon.restart()
    assert (await ask(kept)).body == STREAM
    assert calls_and_gaps(control.close("kept")) == (3, 0)

    clean = opened(control, "clean")
    await ask(clean)
    daemon.restart()
    await ask(clean)
    assert calls_and_gaps(control.close("clean")) == (2, 0)

    host.kill()
    assert calls_and_gaps(control.close("ended"))[1] >= 1
    assert control.health()["warnings"] == ["no gateway is connected, so no model call passes for killed"]
    (host.folder / "journals/rules.json").write_text("a slip, which is for later sandboxes")
    host.start()
    assert (await ask(killed)).body == STREAM and (await ask(ended)).status == 404
    calls, gaps = calls_and_gaps(control.close("killed"))
    assert calls == 1 and gaps >= 1
    assert not list((host.folder / "spools").iterdir())


@pytest.mark.parametrize("gateway_restarts", [False, True])
async def test_a_close_that_comes_before_the_gateway_is_back_gets_every_call(
    daemon, control, host, upstream, gateway_restarts
):
    url = opened(control, "a", journal=True)
    daemon.stop()
    assert (await ask(url)).body == STREAM
    if gateway_restarts:  # the call is then in its spool alone
        host.stop()
        host.start()
    host.process.send_signal(signal.SIGSTOP)
    try:
        daemon.start()
        closing = asyncio.create_task(to_thread(control.close, "a"))
        await asyncio.sleep(0.2)
    finally:
        host.process.send_signal(signal.SIGCONT)
    assert calls_and_gaps(await closing) == (1, 0)
    assert (await ask(url)).status == 404 and not list((host.folder / "spools").iterdir())


async def test_a_stop_lets_an_answer_in_flight_finish_and_is_no_gap(control, host, upstream):
    go = asyncio.Event()

    async def slowly(_, writer):
        writer.write(CHUNKED + chunk(PIECES[0]))
        await go.wait()
        writer.write(chunk(b"".join(PIECES[1:])) + chunk(b""))

    url, upstream.answer = opened(control, "a"), slowly
    reader, writer = await send(url)
    await read_head(reader)
    host.process.send_signal(signal.SIGTERM)
    await asyncio.sleep(0.3)
    go.set()
    assert await read_chunk(reader) + await read_chunk(reader) == STREAM
    writer.close()
    assert await to_thread(host.process.wait, 60) == 0

    host.start()
    upstream.answer = response()
    await ask(url)
    assert calls_and_gaps(control.close("a")) == (2, 0)


async def test_journals_stop_at_the_sandbox_s_quota_and_an_expired_sandbox_loses_its_address(control, host):
    url = opened(control, "a", journal=True, max_bytes=100_000)
    for number in range(12):
        messages = [{"role": "user", "content": f"{number} word " * 5000}]
        assert (await ask(url, body=json.dumps({**QUESTION, "messages": messages}).encode())).body == STREAM
    closed = control.close("a")
    calls, gaps = calls_and_gaps(closed)
    assert calls == 12 and gaps
    assert 100_000 < sum(path.stat().st_size for path in Path(closed["gateway_journal"]).rglob("*.jsonl")) < 200_000

    url = opened(control, "brief", ttl=0.01)
    wait_for(lambda: not control.sandboxes())
    assert (await ask(url)).status == 404


def test_a_sandbox_is_not_opened_without_its_gateway_nor_served_by_two(processes, folder, daemon, control, host):
    opened(control, "a")
    (folder / "2").mkdir()
    second = HostGateway(processes, folder / "2", daemon, "--upstream", "anthropic=http://127.0.0.1:1")
    wait_for(lambda: "another gateway serves" in second.log.read_text())
    second.stop()
    (host.folder / "journals/rules.json").write_text('{"redcat": {}}')
    with pytest.raises(BadData, match=r"the gateway failed: .*rules.json.*redcat"):
        opened(control, "b", journal=True)
    assert [sandbox["name"] for sandbox in control.sandboxes()] == ["a"]


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ([], "--upstream"),
        (["--upstream", "https://SECRET@a.test"], "NAME=URL"),
        (["--upstream", "a=https://me:SECRET@a.test"], "has a user"),
        (["--upstream", "a=http://127.0.0.1:1", "--upstream", "A=http://127.0.0.1:2"], "given twice"),
        (["--upstream", "a=http://127.0.0.1:1", "--listen", "192.0.2.1:0"], "only on loopback"),
    ],
)
def test_bad_settings_are_refused_at_the_start(folder, arguments, said):
    done = recorderd("gateway", "serve", "--dir", folder, "--control", folder / "none.sock", *arguments)
    assert done.returncode == 2 and said in done.stderr and "SECRET" not in done.stderr
