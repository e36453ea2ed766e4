"""Archives in a real MinIO."""

import http.client
import http.server
import json
import re
import subprocess
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle

import pytest

from recorderd.audit.packs import objects
from recorderd.audit.packs.stores import open_store
from recorderd_format import limits
from recorderd_format.lines import session_fp
from tests.fleet.archive.archiving import aged, archive, command, contents, traces
from tests.support import RECORDERD, recorderd, wait_for
from tests.support.attested import Attested
from tests.support.daemon import Daemon
from tests.support.forger import Forger
from tests.support.minio import Minio


@pytest.fixture(scope="module")
def server():
    with Minio() as started:
        yield started


@pytest.fixture
def minio(server, monkeypatch):
    for name, value in server.env.items():
        monkeypatch.setenv(name, value)
    return server


class Unreliable(http.server.ThreadingHTTPServer):
    """In front of the store. The next request with `method` meets `fault`; after "down", all later ones do."""

    method = fault = victim = None

    def __init__(self, minio):
        super().__init__(("127.0.0.1", 0), Forwarder)
        self.minio, self.env = minio, {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{self.server_port}"}
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class Forwarder(http.server.BaseHTTPRequestHandler):
    def forward(self):
        server, sent = self.server, self.rfile.read(int(self.headers.get("Content-Length", 0)))
        fault = server.fault if server.method == ("LIST" if "list-type" in self.path else self.command) else None
        server.fault = None if fault and fault != "down" else server.fault
        status, headers, body = (503, [], b"") if fault == "down" else (200, [("ETag", '"0"')], b"")
        if fault not in ("down", "swallowed", "killed before"):
            connection = http.client.HTTPConnection("127.0.0.1", server.minio.port)
            connection.request(self.command, self.path, sent, dict(self.headers))
            reply = connection.getresponse()
            status, headers, body = reply.status, reply.getheaders(), reply.read()
            connection.close()
        if fault in ("killed before", "killed after"):
            wait_for(lambda: server.victim).kill()
        elif fault != "answer lost":
            self.send_response_only(status)
            for name, value in headers:
                if name.lower() != "transfer-encoding":
                    self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body[:50] + bytes([body[50] ^ 1]) + body[51:] if fault == "garbled" else body)

    do_GET = do_HEAD = do_PUT = forward


FAULTS = [
    *((method, fault) for method in ("LIST", "PUT", "HEAD", "GET") for fault in ("killed after", "down")),
    *(("PUT", fault) for fault in ("killed before", "answer lost", "swallowed")),
    *(("GET", fault) for fault in ("answer lost", "garbled")),
]
STATUSES = {"killed before": -9, "killed after": -9, "down": 2, "answer lost": 0, "swallowed": 1, "garbled": 1}


def test_three_daemons_fill_one_bucket_under_kills_and_outages_and_a_deleted_pack_is_missed(minio, processes, folder):
    attested, to = Attested(processes, folder), f"{minio.bucket()}/records"
    daemons = [Daemon(processes, folder, name=name, env={**attested.env, "HIVE_TSA_INTERVAL": 0}) for name in "abc"]
    sessions = []

    def record(daemon, name, *, crash=False):
        daemon.send("SessionStart", name), daemon.send("PreToolUse", name)
        if crash:
            daemon.kill(), daemon.start()
        daemon.send("SessionEnd", name)
        wait_for(lambda: not any(daemon.data.glob("unvouched/*")))
        sessions.append(name)

    with Unreliable(minio) as store:
        for number, (daemon, (method, fault)) in enumerate(zip(cycle(daemons), FAULTS, strict=False)):
            record(daemon, f"s{number}", crash=number == 4)
            if method == "LIST":  # only a run that finds packed records lists the store
                archive(daemon.data, to)
            before = contents(daemon.records)
            store.method, store.fault, store.victim = method, fault, None
            words = RECORDERD, "archive", aged(daemon.data), "--to", to, "--remove"
            store.victim = processes.start(*words, env=store.env, stdout=subprocess.DEVNULL)
            assert store.victim.wait(120) in (STATUSES[fault], 2 if fault == "answer lost" else None), (method, fault)
            if store.victim.returncode:
                assert contents(daemon.records) == before, (method, fault)
            archive(daemon.data, to, remove=True)
            assert traces(daemon.data) == []

    for daemon in daemons:  # one id on three hosts, and a store that is killed
        record(daemon, "same")
    minio.kill()
    command(daemons[0].data, to, "--remove", status=2)
    minio.start()
    with ThreadPoolExecutor() as pool:
        assert [*pool.map(lambda each: command(each.data, to, "--remove"), daemons)] == [{"same.jsonl": "removed"}] * 3

    def verify():
        others = [word for daemon in daemons[1:] for word in ("--key", daemon.key_json)]
        done = attested.strict(to, "--json", "--max-lag", 120, *others, key=daemons[0].key_json)
        return done.returncode, [json.loads(line) for line in done.stdout.splitlines()]

    status, (*verdicts, totals) = verify()
    assert (status, totals["missing"]) == (0, [])
    found, once = Counter(each["summary"]["session"] for each in verdicts), Counter(sessions)
    assert found in (once, once + Counter([f"s{len(FAULTS) - 1}"]))  # a pack that came back garbled may be sent again

    [pack] = [each["file"].rpartition("/")[0] for each in verdicts if each["summary"]["session"] == "s4"]
    assert minio.ask("DELETE", pack)[0] == 204
    status, (*_, totals) = verify()
    assert (status, [each["session_fp"] for each in totals["missing"]]) == (1, [session_fp("s4")])


def test_object_lock_keeps_a_pack_which_a_plain_delete_still_hides(minio, folder, monkeypatch):
    to = minio.bucket(object_lock=True)
    rule = "<Rule><DefaultRetention><Mode>COMPLIANCE</Mode><Days>1</Days></DefaultRetention></Rule>"
    body = f"<ObjectLockConfiguration><ObjectLockEnabled>Enabled</ObjectLockEnabled>{rule}</ObjectLockConfiguration>"
    assert minio.ask("PUT", f"{to}?object-lock=", body)[0] == 200
    Forger().close().save(folder / "data/records")
    monkeypatch.setenv("AWS_CHECKSUM_ALGORITHM", "sha256")
    assert archive(folder / "data", to, remove=True) == {"s1.jsonl": "removed"}
    [(name, _)] = open_store(to).list()

    def versions(kind):
        return re.findall(rf"<{kind}>.*?<VersionId>(.*?)<", minio.ask("GET", f"{to}?versions=")[1])

    assert "WORM protected" in minio.ask("DELETE", f"{to}/{name}?versionId={versions('Version')[0]}")[1]
    assert minio.ask("DELETE", f"{to}/{name}")[0] == 204
    assert list(open_store(to).list()) == []
    assert minio.ask("DELETE", f"{to}/{name}?versionId={versions('DeleteMarker')[0]}")[0] == 204
    assert recorderd("verify", to).returncode == 0


@pytest.mark.parametrize("in_parts", [False, True])
def test_a_pack_is_never_written_over(minio, folder, monkeypatch, in_parts):
    monkeypatch.setattr(limits, "PACKED_BYTES", limits.MIB)
    if in_parts:
        monkeypatch.setattr(limits, "STORE_REQUEST_BYTES", limits.MIB)
    else:  # as if another writer came just after a look
        monkeypatch.setattr(objects, "_info", lambda *_: None)
    store = open_store(minio.bucket())
    for size, made in ((6 * limits.MIB, True), (7 * limits.MIB, False)):
        (folder / "pack").write_bytes(bytes(size))
        assert store.create("a.zip", folder / "pack") is made
    assert list(store.list()) == [("a.zip", 6 * limits.MIB)]


def test_a_store_that_refuses_is_named_with_its_cause_and_costs_no_record(minio, folder):
    record, bucket = Forger().close().save(folder / "data/records"), minio.bucket()
    for to, env, cause in [
        (bucket, {"AWS_SECRET_ACCESS_KEY": "mistyped"}, "SignatureDoesNotMatch"),
        ("s3://no-such-bucket", {}, "NoSuchBucket"),
        (bucket, {"AWS_ALLOW_HTTP": "false"}, "AWS_ALLOW_HTTP"),
    ]:
        done = recorderd("archive", aged(folder / "data"), "--to", to, "--remove", env=env)
        assert (done.returncode, cause in done.stderr, record.exists()) == (2, True, True), done.stderr
        assert "mistyped" not in done.stderr
