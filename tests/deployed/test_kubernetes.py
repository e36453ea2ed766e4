"""Each manifest under `podman kube play`, with the Secrets that the manual makes. pods.py names what is adapted."""

import os
import urllib.request

import pytest

from tests.deployed import manual
from tests.deployed.outcomes import ASKING_AGENT, assert_relayed, assert_strictly_good, records_of, witness_key
from tests.deployed.pods import Pod, claim, create_secrets
from tests.fleet.archive.archiving import aged
from tests.support import recorderd, run
from tests.support.forger import Forger
from tests.support.host_gateway import canned_model
from tests.support.minio import Minio
from tests.support.postgres import Postgres
from tests.support.relays import STREAM

# It runs until it is told to stop, and its last event cannot reach the recorder.
LASTING_AGENT = """
last_words() { echo '{"session_id": "cut-off", "hook_event_name": "Stop"}' | recorderd-hook --socket /nowhere; exit; }
trap last_words TERM
sample-agent
rm -f /run/recorderd/recorderd.sock 2>&1 | grep -o Read-only
while :; do sleep 0.1; done
"""


@pytest.fixture
def witness(engine):
    """The key of the witness, whose pod runs and passes its probes."""
    create_secrets(engine, manual.commands("secret generic recorderd-keys"))
    with Postgres(port=5432) as postgres:
        postgres.database("witness")
        pod = Pod(engine, "witness.yaml")
        container = pod.start()
        key = engine.wait_until(container, lambda: witness_key(engine.logs(container)))
        for probe in ("readinessProbe", "livenessProbe"):
            url = f"http://127.0.0.1:{pod.main['ports'][0]['containerPort']}{pod.main[probe]['httpGet']['path']}"
            urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url).close()
        yield key
        engine.stop(container)


def test_the_sidecar_closes_its_records_when_the_pod_is_stopped(engine, witness, authority):
    pod = Pod(engine, "sidecar.yaml", env={"HIVE_TSA_URL": authority.url}, agent=["sh", "-c", LASTING_AGENT.strip()])
    agent = pod.start()
    assert engine.wait_until(agent, lambda: engine.logs(agent)) == "Read-only\n"
    assert pod.probe("recorder", "readinessProbe")
    engine.podman("stop", agent)
    assert pod.finish()[0] == 0

    data, secrets = claim(engine, "recorderd-records") / pod.name, engine.folder / "secrets"
    assert '"recorderd.late":true' in (data / "records/cut-off.jsonl").read_text()
    (record,) = records_of(data / "records")
    assert_strictly_good(record, secrets / "keys/key.json", witness, authority)
    assert not list(data.rglob("*.pem"))


def test_the_job_with_a_gateway_relays_the_agent_s_call(engine, witness, authority, processes):
    env = {"HIVE_TSA_URL": authority.url, "HIVE_GATEWAY_UPSTREAMS": f"anthropic={canned_model(processes)}"}
    pod = Pod(engine, "gateway/job.yaml", env=env, agent=ASKING_AGENT)
    pod.start()
    assert pod.finish() == (0, STREAM.decode())
    records = claim(engine, "recorderd-records") / pod.name / "records"
    assert_relayed(records, claim(engine, "recorderd-journals"))
    (record,) = records_of(records)
    assert_strictly_good(record, engine.folder / "secrets/keys/key.json", witness, authority)


def test_the_cron_job_archives_each_pod_s_folder_and_fails_for_a_damaged_one(engine):
    folder = claim(engine, "recorderd-records")
    damaged, sound = (Forger(name).close().witnessed().save(folder / name / "records") for name in ("a", "b"))
    damaged.write_bytes(damaged.read_bytes().replace(b"Read", b"Edit"))
    run("chown", "-R", 10001, aged(folder / "a"), aged(folder / "b"), check=True)
    os.makedirs(folder / "lost+found", 0o700), os.makedirs(folder / "c/records")
    with Minio() as minio:
        to = minio.bucket()
        settings = (f"--from-literal={name}={value}" for name, value in {"HIVE_ARCHIVE": to, **minio.env}.items())
        create_secrets(engine, f"kubectl create secret generic recorderd-archive {' '.join(settings)}")
        pod = Pod(engine, "archive.yaml")
        pod.start()
        status, said = pod.finish()
        assert (status, damaged.exists(), sound.exists()) == (1, True, False), said
        damaged.unlink(), damaged.with_suffix(".witness.jsonl").unlink()
        pod.start()
        assert pod.finish()[0] == 0
        assert "INTACT: 1 record" in recorderd("verify", to, env=minio.env).stdout
