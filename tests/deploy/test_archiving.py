"""The timer's service, with its user and its view of the files, against a real MinIO."""

import re

import pytest

from tests.deploy.box import Box
from tests.deploy.test_systemd import Machine, assert_within_filter
from tests.fleet.archive.archiving import aged
from tests.support import recorderd, run
from tests.support.forger import Forger
from tests.support.minio import Minio

UNIT, TIMER = "recorderd-archive.service", "recorderd-archive.timer"


@pytest.fixture
def minio(own_network):
    with Minio() as server:
        server.env["SSL_CERT_DIR"] = "/usr/share/ca-certificates/mozilla"  # obstore needs roots, and /etc is bare here
        yield server


def stored(data, session, uid):
    record = Forger(session).close().witnessed().save(data / "records")
    run("chown", "-R", uid, aged(data), check=True)
    return record


def test_the_timers_service_archives_within_its_sandbox(minio, programs, folder):
    machine, to = Machine(folder / "m", programs), minio.bucket()
    machine.change("install")
    assert not list(machine.units.glob(f"*/{TIMER}"))
    done = run("systemd-analyze", "verify", machine.units / TIMER)
    assert (done.returncode, done.stdout + done.stderr) == (0, "")
    done = run("systemd-analyze", "security", "--offline=true", machine.units / UNIT)
    assert float(re.search(r"exposure level for \S+ (\d+\.\d)", done.stdout)[1]) <= 2.0

    settings = machine.root / machine.setting(UNIT, "EnvironmentFile")[0][1:]
    assert settings.stat().st_mode & 0o077 == 0
    env = dict(re.findall(r"^#(\w+)=(.*)$", settings.read_text(), re.M)) | minio.env | {"HIVE_ARCHIVE": to}
    (private := folder / "tmp").mkdir()
    private.chmod(0o1777)
    mounts, env, command = machine.service(UNIT, env, [(private, "/var/tmp", True)])
    record = stored(machine.root / "var/lib/recorderd", "s", machine.id_of("recorderd", "passwd"))
    (machine.root / "var/tmp").mkdir(exist_ok=True)
    done = Box(mounts, env).run("strace", "-f", "-o", "/var/tmp/trace", *command)
    assert (done.returncode, done.stdout.splitlines()[-1:]) == (0, ["Packed 1 record, removed 1"]), done.stderr
    assert_within_filter(machine, UNIT, private / "trace", ("fsync", "connect"))
    assert not record.exists() and "INTACT: 1 record" in recorderd("verify", to, env=minio.env).stdout
