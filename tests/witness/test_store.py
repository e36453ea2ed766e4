import asyncio
import json
import os
import resource
import subprocess
from contextlib import suppress

import asyncpg
import pytest

from recorderd_format.errors import Unreachable
from recorderd_format.lines import format_time
from recorderd_format.signing import SigningKey
from recorderd_format.statements import Head, Statement
from recorderd_net.http_client import http_session
from recorderd_witness.client import Conflict, WitnessClient
from tests.support import need, recorderd
from tests.support.witness import Witness, head_of


@pytest.fixture
def witness(processes, folder, store):
    return Witness(processes, folder / "witness", *store)


def read_memory(what, witness, *flags):
    done = recorderd("witness", what, "--dir", witness.folder, "--json", *flags, check=True)
    return [json.loads(line) for line in done.stdout.splitlines()]


def replicas(processes, folder, url):
    seed = {"WITNESS_ED25519_SEED": os.urandom(32).hex(), "DATABASE_URL": url}
    return [Witness(processes, folder / name, env=seed) for name in "ab"]


def test_a_repeat_gets_the_first_statement_also_after_a_restart(witness, key):
    status, headers, first = witness.post(head_of(key), key)
    assert (status, headers["x-witness-remembered"]) == (200, "true")
    assert Statement.checked(first)[:2] == (head_of(key), witness.key)
    assert witness.stop() == 0
    witness.start()
    assert witness.post(head_of(key), key)[2] == first


def test_a_second_head_gets_409_and_is_kept_as_evidence(witness, store, key):
    honest, forged = head_of(key), head_of(key, content="forged")
    first = witness.post(honest, key)[2]
    for _ in range(2):
        status, _, said = witness.post(forged, key)
        assert (status, said["first"], said["req_sig"]) == (409, first, honest.sign(key))
    [evidence] = read_memory("conflicts", witness, *store)
    for side, head in (("first", honest), ("refused", forged)):
        assert Head.read({**evidence, **evidence[side]}) == head
        assert head.requested_by_recorder(evidence[side]["req_sig"])
    assert forged.head in recorderd("witness", "conflicts", "--dir", witness.folder, *store).stdout
    assert read_memory("conflicts", witness, *store, "--until", "2001-01-01") == []


def test_a_stranger_cannot_poison_a_session(witness, key):
    forged = head_of(key, content="forged")
    status, headers, statement = witness.post(forged)
    assert (status, headers["x-witness-remembered"], Statement.checked(statement).head) == (200, "false", forged)
    assert witness.post(forged, SigningKey(bytes(32)))[0] == 400
    assert witness.post(head_of(key), key)[0] == 200


async def test_listings_come_in_pages_and_hold_one_keys_entries(witness, store, key):
    other = SigningKey(bytes(32))
    async with http_session() as http:
        client = WitnessClient(http, witness.url, witness.token)
        heads = [head_of(key, "long", n) for n in range(1, 2102)] + [head_of(key, f"s{n}") for n in range(2050)]
        given = await asyncio.gather(*(client.witness(head, head.sign(key)) for head in heads))
        witness.post(head_of(other, "long"), other)
        assert [one async for one in client.statements(key.public_key, heads[0].session_fp)] == given[:2101]
        sessions = {session.session_fp: session async for session in client.sessions(key.public_key)}
    assert sessions.keys() == {head.session_fp for head in heads}
    times = [statement.at_ms for statement in given[:2101]]
    assert sessions[heads[0].session_fp][1:] == (min(times), max(times), 2101, heads[2100].head)
    page = witness.ask("/v1/witness/statements", recorder_key=key.public_key, session_fp=heads[0].session_fp)[2]
    assert (len(page["statements"]), page["next"], page["witness_key"]) == (2000, "2000", witness.key)
    assert len(read_memory("sessions", witness, *store)) == 2052
    assert len(read_memory("sessions", witness, *store, f"--key={other.public_key}")) == 1


async def test_sessions_are_listed_when_they_overlap_the_span(witness, store, key):
    async with http_session() as http:
        client, times = WitnessClient(http, witness.url, witness.token), []
        for head in (head_of(key, "long", 1), head_of(key, "short"), head_of(key, "long", 2)):
            times.append((await client.witness(head, head.sign(key))).at_ms)
            await asyncio.sleep(0.003)
        spans = [(None, times[0] - 1), (None, times[0]), (times[1], times[1]), (times[2], None), (times[2] + 1, None)]
        assert [len([one async for one in client.sessions(key.public_key, *span)]) for span in spans] == [0, 1, 2, 1, 0]
    assert [s["count"] for s in read_memory("sessions", witness, *store, "--since", format_time(times[2]))] == [2]


async def test_after_kill_9_every_statement_handed_out_is_remembered(witness, key):
    given = {}

    async def keep_asking(client, session):
        with suppress(Unreachable):
            for lines in range(1, 10**6):
                head = head_of(key, session, lines)
                given.setdefault(head.session_fp, []).append(await client.witness(head, head.sign(key)))
                if lines == 20:
                    witness.process.kill()

    async with http_session() as http:
        client = WitnessClient(http, witness.url)
        for turn in range(3):
            await asyncio.gather(*(keep_asking(client, f"{turn} {n}") for n in range(24)))
            witness.process.wait()
            witness.start()
        assert sum(map(len, given.values())) >= 60
        for session_fp, statements in given.items():
            assert ([one async for one in client.statements(key.public_key, session_fp)])[
                : len(statements)
            ] == statements


async def race(witnesses, key, counts):
    """Sends each witness two heads of its own for every count, all at once."""
    async with http_session() as http:
        clients = [WitnessClient(http, witness.url) for witness in witnesses] * 2
        for session in range(3):
            asked = [
                (client, head_of(key, f"s{(session + lines) % 3}", lines + session * counts, f"rival {n}"))
                for lines in range(1, counts + 1)
                for n, client in enumerate(clients)
            ]
            answers = await asyncio.gather(*(c.witness(h, h.sign(key)) for c, h in asked), return_exceptions=True)
            signed = [answer for answer in answers if isinstance(answer, Statement)]
            assert len(signed) == len({statement.head[:3] for statement in signed}) == counts
            assert all(isinstance(a, Statement) or (isinstance(a, Conflict) and a.proven) for a in answers)


async def test_of_heads_that_share_a_commit_exactly_one_is_signed(witness, key):
    await race([witness], key, 40)


async def test_of_heads_raced_on_two_replicas_exactly_one_is_signed(processes, folder, postgres, key):
    url = postgres.database()
    pair = replicas(processes, folder, url)
    assert (pair[0].key, pair[0].token) == (pair[1].key, pair[1].token)
    await race(pair, key, 100)
    assert len(read_memory("conflicts", pair[0], "--database", url)) == 3 * 100 * 3


async def test_a_replica_stalled_inside_its_commit_still_wins(processes, folder, postgres, key):
    url = postgres.database()
    pair, heads = replicas(processes, folder, url), [head_of(key), head_of(key, content="rival")]
    stall, watch = await asyncpg.connect(url), await asyncpg.connect(url)
    async with http_session() as http:
        # With the session's row held, the first replica stops after adding its statement and before committing it.
        await stall.execute("BEGIN")
        await stall.execute("INSERT INTO recorderd_sessions VALUES ($1, $2, 0, 0, 0)", *heads[0][:2])
        asking = []
        for witness, head in zip(pair, heads, strict=True):
            asking.append(asyncio.create_task(WitnessClient(http, witness.url).witness(head, head.sign(key))))
            while await watch.fetchval("SELECT count(*) FROM pg_locks WHERE NOT granted") < len(asking):
                await asyncio.sleep(0.01)
        assert not any(task.done() for task in asking)
        await stall.close()
        assert (await asking[0]).head == heads[0]
        with pytest.raises(Conflict):
            await asking[1]
    await watch.close()


def test_a_replica_with_another_key_or_none_is_refused(processes, folder, postgres):
    url = postgres.database()
    first = Witness(processes, folder / "a", "--database", url)
    for env in ({}, {"WITNESS_ED25519_SEED": "11" * 32}):
        done = recorderd("witness", "serve", "--listen", "0", "--dir", folder / "b", "--database", url, env=env)
        assert done.returncode == 2 and first.key in done.stderr
    assert (
        Witness(processes, folder / "b", "--database", url, "--seed-file", folder / "a/witness.seed").key == first.key
    )


def test_while_postgresql_is_down_nothing_is_signed_and_nothing_is_lost(processes, folder, postgres, key):
    witness = Witness(processes, folder / "witness", "--database", postgres.database(), stderr=subprocess.PIPE)
    first = witness.post(head_of(key), key)[2]
    postgres.crash()
    try:
        status, headers, _ = witness.post(head_of(key, lines=2), key)
        assert (status, headers["Retry-After"], witness.ask("/health")[0]) == (503, "1", 503)
    finally:
        postgres.start()
    assert witness.post(head_of(key), key)[2] == first
    assert (witness.ask("/health")[0], witness.stop()) == (200, 0)
    failed, recovered = witness.process.stderr.read().splitlines()
    assert "cannot remember" in failed and "remembering again" in recovered


def test_while_sqlite_cannot_write_nothing_is_signed(processes, folder, key):
    witness = Witness(processes, folder / "witness")
    resource.prlimit(witness.process.pid, resource.RLIMIT_FSIZE, (0, resource.RLIM_INFINITY))
    assert (witness.post(head_of(key), key)[0], witness.ask("/health")[0]) == (503, 503)
    resource.prlimit(witness.process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    assert (witness.post(head_of(key, content="other"), key)[0], witness.ask("/health")[0]) == (200, 200)


def test_a_statement_is_not_handed_out_when_its_sync_fails(processes, folder, key):
    need("strace")
    witness = Witness(processes, folder / "witness")
    injection = "-e", "trace=fsync,fdatasync", "-e", "inject=fsync,fdatasync:error=EIO", "-o", os.devnull
    tracer = processes.start("strace", "-f", *injection, "-p", witness.process.pid, stderr=subprocess.PIPE, text=True)
    assert "attached" in tracer.stderr.readline()
    assert [witness.post(head_of(key), key)[0] for _ in range(2)] == [503, 503]
    tracer.terminate()
    tracer.wait()
    assert witness.post(head_of(key), key)[0] == 200
