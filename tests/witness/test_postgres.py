"""A witness on PostgreSQL as it is run in production: with a standby, behind a pooler, under a narrow role."""

import asyncio
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from recorderd_format import successions
from recorderd_format.signing import SigningKey
from recorderd_format.successions import RecorderIdentity
from recorderd_net.http_client import http_session
from recorderd_witness.client import WitnessClient
from tests.support import need, recorderd, wait_for
from tests.support.postgres import Postgres, sql
from tests.support.processes import accepts, free_port
from tests.support.witness import Witness, head_of
from tests.witness.test_store import race, replicas

CANCEL_WAITING = "SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep'"


def test_no_retry_is_answered_as_remembered_until_the_synchronous_standby_has_it(processes, folder, key):
    with Postgres() as primary, Postgres(standby_of=primary) as standby, ThreadPoolExecutor() as threads:
        url = primary.database()
        sql(url, "ALTER SYSTEM SET synchronous_standby_names = '*'", "ALTER SYSTEM SET synchronous_commit = off")
        sql(url, "SELECT pg_reload_conf()")
        wait_for(lambda: sql(url, "SELECT sync_state FROM pg_stat_replication") == "sync")
        witness = Witness(processes, folder / "witness", "--database", url)
        assert witness.post(head_of(key), key)[0] == 200

        standby.crash()
        head = head_of(key, lines=2)
        assert witness.post(head, key)[0] == 503  # it times out, and the row stays on the primary
        assert sql(url, "SELECT max(lines) FROM recorderd_statements") == "2"
        for asked in (head, head_of(key, lines=3)):  # a wait that someone cancels ends in a commit that succeeds
            answer = threads.submit(witness.post, asked, key)
            wait_for(lambda answer=answer: answer.done() or sql(url, CANCEL_WAITING))
            assert answer.result()[0] == 503

        standby.start()
        status, headers, statement = witness.post(head, key)
        assert (status, headers["x-witness-remembered"]) == (200, "true")
        primary.crash()
        copy = url.replace(f":{primary.port}/", f":{standby.port}/")
        sql(copy, "SELECT pg_promote()")
        assert sql(copy, "SELECT sig FROM recorderd_statements WHERE lines = 2") == statement["sig"]


@pytest.fixture
def pooled(processes, folder, postgres):
    """The URL of a new database behind PgBouncer, which gives each transaction another of two connections."""
    pgbouncer = shutil.which("pgbouncer") or "/usr/sbin/pgbouncer"
    need(pgbouncer)
    direct, port = postgres.database(), free_port()
    (folder / "users").write_text('"witness" ""\n')
    (folder / "pgbouncer.ini").write_text(
        f"[databases]\n* = host=127.0.0.1 port={postgres.port}\n"
        f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
        f"auth_type = trust\nauth_file = {folder}/users\n"
        "pool_mode = transaction\ndefault_pool_size = 2\nserver_round_robin = 1\n"
    )
    for name in ("users", "pgbouncer.ini"):
        (folder / name).chmod(0o644)
    processes.start(pgbouncer, "--quiet", folder / "pgbouncer.ini", **postgres.as_owner)
    wait_for(lambda: accepts(port))
    sql(direct, f"ALTER DATABASE {direct.rpartition('/')[2]} SET default_transaction_isolation = serializable")
    return direct.replace(f":{postgres.port}/", f":{port}/")


async def test_replicas_work_behind_a_transaction_pooler(processes, folder, pooled, key):
    pair = replicas(processes, folder, pooled)
    await race(pair, key, 20)
    async with http_session() as http:
        clients = [WitnessClient(http, witness.url, witness.token) for witness in pair] * 8

        async def sessions_at(client):
            return [session async for session in client.sessions(key.public_key)]

        listed = await asyncio.gather(*map(sessions_at, clients))
    assert {len(sessions) for sessions in listed} == {3}
    assert len(recorderd("witness", "sessions", "--database", pooled, "--json", check=True).stdout.splitlines()) == 3


def test_a_role_that_may_only_read_and_write_serves_once_the_tables_are_made(processes, folder, postgres, key):
    owner = postgres.database()
    narrow = owner.replace("//witness@", "//narrow@")
    sql(owner, "CREATE ROLE narrow LOGIN", "REVOKE CREATE ON SCHEMA public FROM PUBLIC")
    for before in ("SELECT", "DROP TABLE recorderd_successions"):  # a new database, then one of an earlier version
        sql(owner, before)
        refused = recorderd("witness", "serve", "--listen", "0", "--dir", folder / "w", "--database", narrow)
        assert refused.returncode == 2 and "recorderd witness migrate" in refused.stderr
        recorderd("witness", "migrate", "--database", owner, check=True)
    sql(owner, "GRANT SELECT, INSERT, UPDATE ON ALL TABLES IN SCHEMA public TO narrow")

    witness = Witness(processes, folder / "w", "--database", narrow)
    heads = head_of(key), head_of(key), head_of(key, content="rival"), head_of(key, lines=2)
    assert [witness.post(head, key)[0] for head in heads] == [200, 200, 409, 200]
    entry = successions.sign(key, None, RecorderIdentity(SigningKey(bytes(32)).public_key), 0)
    assert witness.ask("/v1/witness/successions", {"successions": [entry]})[2] == {"remembered": 1}
    assert witness.ask("/health")[0] == 200
