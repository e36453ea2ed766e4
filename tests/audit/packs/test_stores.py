"""An archive in a real MinIO, and on a real Dask cluster."""

import os
import random
import signal
import socket
import subprocess
import sys
import threading
from contextlib import closing, suppress
from pathlib import Path

import pytest

from recorderd.audit import check_record
from recorderd.audit.packs.stores import open_store
from recorderd.datadir.record_names import file_name
from tests.audit.packs.support import OTHER, archived, objects_of, observed_run
from tests.support import environment, recorderd, wait_for
from tests.support.console import Console
from tests.support.forger import RECORDER, Forger
from tests.support.minio import Minio
from tests.support.processes import accepts, free_port
from tests.support.witness import Witness

PROGRAMS = Path(sys.executable).parent


@pytest.fixture(scope="module")
def minio():
    with Minio() as server:
        yield server


class Line:
    """Passes TCP on to MinIO, counts what comes back, and breaks for good after `budget` bytes."""

    def __init__(self, minio):
        self.bytes, self.budget, self._port = 0, float("inf"), minio.port
        self._server = socket.create_server(("127.0.0.1", 0))
        self.env = {**minio.env, "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self._server.getsockname()[1]}"}
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        self._server.shutdown(socket.SHUT_RDWR)
        self._server.close()

    def _accept(self):
        with suppress(OSError):
            while client := self._server.accept()[0]:
                store = socket.create_connection(("127.0.0.1", self._port))
                for ends in ((client, store, False), (store, client, True)):
                    threading.Thread(target=self._copy, args=ends, daemon=True).start()

    def _copy(self, source, sink, counted):
        with source, suppress(OSError):
            while data := source.recv(1 << 16):
                self.bytes += len(data) * counted
                if self.bytes > self.budget:
                    break
                sink.sendall(data)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)


@pytest.fixture
def upload(minio, monkeypatch):
    for name, value in minio.env.items():
        monkeypatch.setenv(name, value)

    def run(archive):
        store = open_store(url := f"{minio.bucket()}/all hosts")
        for path in (path for path in archive.rglob("*") if path.is_file()):
            assert store.create(str(path.relative_to(archive)), path)
        return url

    return run


def bulky(name):
    """Long for its few signatures, and hard to compress."""
    return Forger(name).call(paths=[random.Random(name).randbytes(100_000).hex()]).close()


def test_forked_checkers_read_a_store_by_ranges_and_one_that_fails_gives_no_verdict(
    minio, upload, folder, cli, processes
):
    for number in range(4):
        archived(folder / "archive", *(bulky(f"s{number}-{each}") for each in range(10)))
    agent, boundary = observed_run(session="Agent")
    archived(folder / "archive", boundary)
    agent.save(folder / "archive/loose", file_name("Agent").removesuffix(".jsonl"))
    url, size = upload(folder / "archive"), sum(path.stat().st_size for path in folder.rglob("*.zip"))
    assert minio.ask("PUT", url.replace(" ", "%20") + "/", "")[0] == 200  # as a console marks a folder
    with closing(Line(minio)) as line:
        in_store = recorderd("verify", url + "/", "--json", env=line.env)
        in_folder = cli("verify", folder / "archive", "--json").stdout.replace(f"{folder}/archive", url)
        assert (in_store.returncode, in_store.stdout) == (3, in_folder)

        whole, line.bytes = line.bytes, 0
        assert "INTACT" in recorderd("show", "s2-5", "--dir", url, env=line.env).stdout
        assert line.bytes < size / 8

        line.bytes, line.budget = 0, whole / 2
        failed = recorderd("verify", url, "--json", env=line.env)
        assert failed.returncode == 2 and "the store failed" in failed.stderr and "Traceback" not in failed.stderr
        assert all(verdict["ok"] and "totals" not in verdict for verdict in objects_of(failed))

    assert check_record(next(one["file"] for one in objects_of(in_store) if "s2-5" in one["file"])).ok
    console = Console(processes, url)  # its worker has listed the store by the time that it forks to index it
    assert "<dd>41</dd>" in console.view("/").text and console.view("/sessions/s2-5/evidence").status == 200
    assert cli("export", url, "-o", folder / "out.zip", "--outside").exit_code == 0
    assert objects_of(cli("verify", folder / "out.zip", "--json"))[-1]["totals"]["intact"] == 2
    wrong = recorderd("verify", url, env={**minio.env, "AWS_SECRET_ACCESS_KEY": "wrong"})
    assert wrong.returncode == 2 and "the store failed" in wrong.stderr
    assert "no record" in cli("verify", url + "/typo").stderr


@pytest.mark.parametrize(
    ("url", "cause"),
    [("memory://x", "no kind of store"), ("s3://", "no bucket"), ("s3://me:secret@bucket", "in the environment")],
)
def test_a_url_that_is_no_stores_is_refused(url, cause, cli):
    done = cli("verify", url)
    assert done.exit_code == 2 and cause in done.stderr and "secret" not in done.stderr


class Cluster:
    def __init__(self, processes, folder, env):
        port, on_loopback = free_port(), ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")
        self.address, self._folder = f"tcp://127.0.0.1:{port}", folder
        options = {"cwd": "/", "stderr": subprocess.DEVNULL, "env": {**env, "DASK_TEMPORARY_DIRECTORY": folder}}
        processes.start(PROGRAMS / "dask", "scheduler", "--port", str(port), *on_loopback, **options)
        worker = PROGRAMS / "dask", "worker", self.address, "--nthreads", "1", "--no-nanny", *on_loopback
        self.workers = [processes.start(*worker, **options) for _ in range(2)]
        wait_for(lambda: accepts(port), 120)

    def client(self):
        from distributed import Client

        return Client(self.address, set_as_default=False)


def test_a_cluster_gives_the_json_of_one_process_even_if_a_worker_dies(minio, upload, processes, folder, authority):
    cluster, witness = Cluster(processes, folder, minio.env), Witness(processes, folder / "witness")
    agent, boundary = observed_run()
    forgers = [agent, boundary, *(Forger(f"t{number}").work().stamped(authority) for number in range(6))]
    forgers += [Forger("t0", key=OTHER).work(), Forger("t1").work().call(), forgers[4], edited := Forger("bad").work()]
    edited.raws[4] = edited.raws[4].replace(b"Read", b"Reed")
    for forger in forgers:
        if forger not in (edited, forgers[9]):
            assert witness.post(forger.head(len(forger.raws)), forger.key)[0] == 200
        archived(folder / "archive", forger)
    Forger("loose").work().save(folder / "archive")
    (folder / "archive/torn.zip").write_bytes(b"PK")
    withheld = Forger("withheld").work()
    assert witness.post(withheld.head(13), RECORDER)[0] == 200
    (folder / "roots.pem").write_bytes(authority.root_pem.read_bytes())
    asking = "--witness-key", witness.key, "--ask-witness", witness.url, "--witness-token", witness.token
    flags = "--json", "--ca-file", "roots.pem", *asking

    alone = recorderd("verify", "archive", *flags, cwd=folder)
    totals = objects_of(alone)[-1]["totals"]
    assert [totals[name] for name in ("records", "contradictions", "missing", "unread")] == [12, 2, 1, 1]
    with cluster.client() as client:
        client.wait_for_workers(2, timeout=120)
        spread = recorderd("verify", "archive", *flags, "--cluster", cluster.address, cwd=folder)
        assert (spread.returncode, spread.stdout, spread.stderr) == (1, alone.stdout, "")

        url, victim = upload(folder / "archive"), cluster.workers[0].pid
        (address,) = (address for address, pid in client.run(os.getpid).items() if pid == victim)
        os.kill(victim, signal.SIGSTOP)  # so that it still has its packs when it dies
        command = PROGRAMS / "recorderd", "verify", url, *flags, "--cluster", cluster.address
        with subprocess.Popen(
            command, env=environment(minio.env), cwd=folder, stdout=subprocess.PIPE, text=True
        ) as check:
            wait_for(lambda: client.processing()[address], 120)
            os.kill(victim, signal.SIGKILL)
            said = check.communicate()[0]
    assert (check.returncode, said) == (1, alone.stdout.replace("archive/", f"{url}/"))
