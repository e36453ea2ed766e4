"""Many heads at once. The daemon runs in the test's loop, where its work can be counted instead of timed."""

import asyncio
import gc
import socket
from contextlib import ExitStack, aclosing, asynccontextmanager

import uvloop

from bench.load import call, connect
from recorderd.daemon.attest.companions import CompanionLine
from recorderd.daemon.attest.witness import WitnessAttester
from recorderd.daemon.config import Config
from recorderd.daemon.daemon import Daemon
from recorderd.daemon.tenant import Tenant
from recorderd.datadir.layout import DataFolder
from recorderd_format import names
from tests.support import daemon as real


@asynccontextmanager
async def running(data, witness_url):
    config = Config(DataFolder(data), witnesses=(witness_url,))
    daemon = Daemon(config, config.prepare())
    gc.unfreeze()  # this process is not the daemon's own
    async with aclosing(daemon.tracker), asyncio.timeout(120):
        try:
            yield daemon
        finally:
            await daemon.stop_accepting()
            await daemon.release_records()


async def until(holds):
    while not holds():
        await asyncio.sleep(0.001)


def test_a_busy_daemon_gets_old_heads_witnessed_faster_than_it_takes_in_new_ones(folder, monkeypatch):
    old = {f"s{number}.jsonl" for number in range(400)}
    recorded, witnessed, answering = [], {}, asyncio.Event()

    async def attest(_, submissions, heads):
        await answering.wait()
        for _ in range(3):  # the passes of the loop that a request to the quickest of witnesses takes
            await asyncio.sleep(0)
        witnessed.setdefault(submissions[0].record.name, len(recorded))
        return [CompanionLine(names.STATEMENTS_SUFFIX, {"count": heads[0].lines})]

    def send(clients, numbers):
        for number in numbers:
            clients[number % len(clients)].sendall(call(f"s{number % len(old)}", number))

    async def burst(stack):
        async with running(folder / "data", "http://127.0.0.1:1") as daemon:
            daemon.sequencer.on_recorded.subscribe(recorded.append)
            listener = socket.create_server(str(folder / "sock"), family=socket.AF_UNIX)
            daemon.listen(listener, Tenant(daemon.config.folder.fingerprint_key))
            clients = [stack.enter_context(connect(folder / "sock")) for _ in range(40)]
            send(clients, range(400))
            await until(lambda: len(recorded) == len(old))
            await asyncio.sleep(2)
            assert not daemon.pipeline.shares.owed  # a witness that hangs gets no share of the loop
            answering.set()
            while len(witnessed) < 50:  # its requests are in full flow
                await asyncio.sleep(0)
            send(clients, range(400, 1200))
            await until(lambda: old == witnessed.keys() and len(recorded) == 1200)

    monkeypatch.setattr(WitnessAttester, "attest", attest)
    with ExitStack() as stack:
        uvloop.run(burst(stack))
    taken_meanwhile = max(witnessed[name] for name in old) - len(old)
    assert taken_meanwhile < len(old)


def test_records_that_a_crash_left_without_statements_share_the_rounds_that_catch_up(processes, folder, witness, relay):
    way, sessions, rounds = relay(witness), [f"s{number}" for number in range(100)], []
    way.away(600)
    crashed = real.Daemon(processes, folder, env={"HIVE_WITNESS_URL": way.url})
    for session in sessions:
        crashed.send("PreToolUse", session)
    crashed.kill()
    way.away(0)

    def covered(session):
        statements = real.lines_of(crashed.record(session).with_suffix(".witness.jsonl"))
        return statements and statements[-1]["head"] == crashed.lines(session)[-1]["hash"]

    async def restart():
        async with running(crashed.data, way.url) as daemon:
            daemon.committer.on_round.subscribe(rounds.append)
            await until(lambda: not any((crashed.data / "unvouched").iterdir()))

    uvloop.run(restart())
    assert all(map(covered, sessions))
    assert len(rounds) <= len(sessions) / 10
