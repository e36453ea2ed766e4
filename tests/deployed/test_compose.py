"""The Compose files under the real Docker Compose, which drives podman's API. `Compose` names what is adapted."""

import shutil
from subprocess import DEVNULL

import pytest
import yaml

from tests.deployed import manual
from tests.deployed.outcomes import ASKING_AGENT, assert_relayed, assert_strictly_good, records_of, witness_key
from tests.support import need, wait_for
from tests.support.host_gateway import canned_model
from tests.support.relays import STREAM

# In place of PostgreSQL's image: this machine's server, which asks for the password as that one does.
POSTGRES = """
PATH=$(ls -d /usr/lib/postgresql/*/bin | tail -n 1):$PATH
cd /var/lib/postgresql/data
if [ ! -d made ]; then
    echo "$POSTGRES_PASSWORD" | initdb --no-sync --auth=scram-sha-256 -U "$POSTGRES_USER" --pwfile=/dev/stdin made
    echo "CREATE DATABASE $POSTGRES_USER" | postgres --single -D made postgres
fi
exec postgres -D made -h 127.0.0.1 -k ''
"""
# podman leaves the timing of health checks to systemd. Compose waits only for a container's first good one.
HEALTH_TIMER = """
while sleep 1; do podman ps -q -f health=starting -f health=unhealthy | xargs -rn1 podman healthcheck run; done
"""


class Compose:
    """A copy of the checkout, in whose Compose files every service is on loopback. So their networks are not run."""

    def __init__(self, engine, builder, processes):
        need("pg_isready")
        self.engine, self.checkout = engine, engine.folder / "checkout"
        shutil.copytree(builder.folder / "checkout", self.checkout)
        self.env = {"DOCKER_HOST": "unix:///run/podman.sock", "DOCKER_BUILDKIT": 0, "POSTGRES_PASSWORD": "secret"}
        processes.start(*engine.prefix, "podman", "system", "service", "--time=0", self.env["DOCKER_HOST"])
        processes.start(*engine.prefix, "sh", "-c", HEALTH_TIMER, stdout=DEVNULL, stderr=DEVNULL)
        wait_for(lambda: not engine.run("test", "-S", "/run/podman.sock", status=None).returncode)

        path = self.checkout / "deploy/compose.yaml"
        file = yaml.safe_load(path.read_text().replace("0.0.0.0:", "127.0.0.1:"))
        del file["networks"]
        for name, service in file["services"].items():
            service.pop("ports", None)
            service["network_mode"] = "host" if service.pop("networks", None) else "none"
            service["extra_hosts"] = ["witness:127.0.0.1", "postgres:127.0.0.1"] * (name != "agent")
            if service.get("read_only"):  # podman would add what Docker does not
                service["tmpfs"] = ["/tmp:ro", "/var/tmp:ro"]
        engine.podman("volume", "create", "--opt=o=uid=65534", "deploy_postgres")
        database = file["services"]["postgres"]
        database |= {"image": "debian", "user": "nobody", "command": ["sh", "-ec", POSTGRES.replace("$", "$$")]}
        database["volumes"].append("/usr:/usr:ro")
        path.write_text(yaml.safe_dump(file))

    def add_gateway(self, upstream):
        path = self.checkout / "deploy/compose.gateway.yaml"
        file = yaml.safe_load(path.read_text())
        file["services"]["gateway"] |= {"network_mode": "host", "tmpfs": ["/tmp:ro", "/var/tmp:ro"]}
        file["services"]["agent"]["command"] = ASKING_AGENT
        path.write_text(yaml.safe_dump(file))
        self.env["HIVE_GATEWAY_UPSTREAMS"] = f"anthropic={upstream}"

    def use_built_images(self):
        for path in self.checkout.glob("deploy/compose*.yaml"):
            file = yaml.safe_load(path.read_text())
            for name, service in file["services"].items():
                if service.pop("build", None):
                    service["image"] = "localhost/recorderd-agent" if name == "agent" else "localhost/recorderd"
            path.write_text(yaml.safe_dump(file))

    def shell(self, script):
        settings = (f"{name}={value}" for name, value in self.env.items())
        docker = 'docker() { shift; docker-compose "$@"; }; cd checkout\n'
        return self.engine.run("env", *settings, "sh", "-ec", docker + script)


@pytest.fixture
def compose(engine, builder, authority, processes):
    made = Compose(engine, builder, processes)
    made.env["HIVE_TSA_URL"] = authority.url
    return made


def test_the_manual_s_commands_leave_a_strictly_good_record(compose, engine, authority):
    typed = manual.commands("deploy/compose.yaml up").replace("--detach\n", "--detach\npodman wait deploy-agent-1\n")
    said = compose.shell(typed).stdout
    assert (engine.state("deploy-recorder-1")["ExitCode"], engine.logs("deploy-agent-1")) == (0, "")
    (record,) = records_of(compose.checkout / "records")
    assert_strictly_good(record, compose.checkout / "key.json", witness_key(said), authority)


def test_with_the_gateway_each_of_two_runs_is_relayed_and_strictly_good(compose, engine, authority, processes):
    compose.add_gateway(canned_model(processes))
    compose.use_built_images()
    both = "docker compose -f deploy/compose.yaml -f deploy/compose.gateway.yaml"
    for between in ("down", "stop gateway recorder"):
        compose.shell(f"{both} up --detach")
        assert engine.podman("wait", "deploy-agent-1").stdout == "0\n", engine.logs("deploy-agent-1")
        assert engine.logs("deploy-agent-1") == STREAM.decode()
        compose.shell(f"{both} {between}")
    assert [engine.state(f"deploy-{name}-1")["ExitCode"] for name in ("gateway", "recorder")] == [0, 0]
    data, witness = engine.volume("deploy_records"), witness_key(engine.logs("deploy-witness-1"))
    assert_relayed(data / "records", engine.volume("deploy_gateway"), runs=2)
    first, second = records_of(data / "records")
    for record in (first, second):
        assert_strictly_good(record, data / "keys/key.json", witness, authority)
