"""Without a container engine: each file is checked by its own tool, and its commands run with its users and mounts."""

import json
import os
import re
import shlex
import subprocess
import urllib.request

import kubernetes_validate
import pytest
import yaml

from recorderd_format import limits, names
from tests.deploy.box import Box, as_user, terminate_innermost
from tests.support import ROOT, need, recorderd, run, wait_for
from tests.support.authority import AuthorityServer
from tests.support.daemon import lines_of
from tests.support.host_gateway import canned_model
from tests.support.postgres import Postgres
from tests.support.relays import QUESTION, STREAM
from tests.support.witness import announced

DEPLOY = ROOT / "deploy"


class Image:
    """A stage of the Dockerfile, with the test's installation in place of the one that it builds."""

    def __init__(self, stage, programs, folder):
        text = (DEPLOY / "Dockerfile").read_text().replace("\\\n", " ")
        text = text.partition(f" AS {stage}\n")[2].partition("\nFROM ")[0]

        def said(instruction):
            return re.findall(rf"^{instruction} (.*)$", text, re.M)

        self.env = dict(pair.replace("$PATH", "/usr/bin").split("=") for pair in said("ENV"))
        self.uid, self.gid = map(int, said("USER")[0].split(":"))
        self.entrypoint, self.command = (json.loads((said(name) or ["[]"])[0]) for name in ("ENTRYPOINT", "CMD"))
        made = re.findall(r"install -d -o (\S+) -g \S+ -m (\d+) ([^&\n]+)", text)
        self.folders = {
            path: (int(owner) if owner.isdigit() else self.uid, int(mode, 8))
            for owner, mode, paths in made
            for path in paths.split()
        }
        (bin_ := folder / f"{stage}-bin").mkdir(0o755, exist_ok=True)
        for name, target in [*((p.name, p) for p in programs.glob("recorderd*")), ("python", "/usr/bin/python3")]:
            (bin_ / name).unlink(missing_ok=True)
            (bin_ / name).symlink_to(target)
        (hosts := folder / "hosts").write_text("127.0.0.1 localhost witness postgres recorderd-witness\n")
        self.mounts = [
            (programs.parent, programs.parent, False),
            (bin_, self.env["PATH"].partition(":")[0], False),
            (hosts, "/etc/hosts", False),
        ]
        for source, target in (shlex.split(copy) for copy in said("COPY") if not copy.startswith("--from")):
            (bin_ / os.path.basename(target)).write_bytes((ROOT / source).read_bytes())
            (bin_ / os.path.basename(target)).chmod((ROOT / source).stat().st_mode)

    def words(self, mounts, env, user=None):
        """What goes before a command, to run it in a container of this image."""
        box = Box([*self.mounts, *mounts], {**self.env, **env})
        return [*box.prefix, *as_user(*user or (self.uid, self.gid))]


@pytest.fixture
def postgres(own_network):
    with Postgres(port=5432) as server:
        server.database("witness")
        yield server


def assert_closed_and_strictly_good(records, key_json, witness_key, authority):
    [record] = [path for path in records.glob("sample-*.jsonl") if len(path.suffixes) == 1]
    events = [line["event"] for line in lines_of(record)]
    assert events[1:5] == ["Admission", "SessionStart", "PreToolUse", "PostToolUse"]
    pins = "--key", key_json, "--witness-key", witness_key, "--ca-file", authority.root_pem
    asking = "--ask-witness", "http://127.0.0.1:8787/v1/witness"
    checked = recorderd("verify", "--strict", *pins, *asking, "--admission", DEPLOY / "admission.json", record)
    assert checked.returncode == 0, checked.stdout + checked.stderr
    assert "another user" in checked.stdout


class Compose:
    def __init__(self, files, given, programs, processes, folder):
        need("docker-compose")
        flags = [word for file in files for word in ("-f", DEPLOY / file)]
        config = run("docker-compose", *flags, "config", env={"POSTGRES_PASSWORD": "secret", **given}, check=True)
        self.services = yaml.safe_load(config.stdout.replace("$$", "$"))["services"]
        self._programs, self._processes, self._folder = programs, processes, folder

    def container(self, name):
        service, mounts, folder = self.services[name], [], self._folder
        image = Image(service["build"].get("target", "recorderd"), self._programs, folder)
        for volume in service["volumes"]:
            if isinstance(volume, dict):  # as later versions print it
                volume = f"{volume['source']}:{volume['target']}:{'ro' if volume.get('read_only') else 'rw'}"
            source, target, mode = volume.split(":")
            if not (folder / source).exists():  # a new volume is like the image's folder
                owner, permissions = image.folders[target]
                (folder / source).mkdir(permissions)
                os.chown(folder / source, owner, image.gid)
            mounts.append((folder / source, target, mode == "rw"))
        user = "user" in service and service["user"].split(":")
        command = [*service.get("entrypoint", image.entrypoint), *service.get("command", image.command)]
        return image.words(mounts, service.get("environment", {}), user), command

    def up(self, name):
        words, command = self.container(name)
        process = self._processes.start(*words, *command, stdout=subprocess.PIPE, text=True)
        if check := self.services[name].get("healthcheck"):
            wait_for(lambda: run(*words, *check["test"][1:]).returncode == 0)
        return process


def test_the_compose_file_is_valid_and_its_services_make_a_strictly_good_record(postgres, programs, processes, folder):
    authority = AuthorityServer(processes, folder / "tsa")
    compose = Compose(["compose.yaml"], {"HIVE_TSA_URL": authority.url}, programs, processes, folder)
    witness, recorder = compose.up("witness"), compose.up("recorder")
    words, command = compose.container("agent")
    run(*words, *command, check=True)
    assert run(*words, "ls", "/var/lib", "/run/recorderd/control.sock").stdout.split() == ["/var/lib:", "hook"]
    terminate_innermost(recorder)
    assert recorder.wait(60) == 0
    data = folder / "records"
    assert_closed_and_strictly_good(data / "records", data / "keys/key.json", announced(witness, 2)["key"], authority)


ASK_THE_MODEL = 'curl -sS -d "$0" "$ANTHROPIC_BASE_URL/v1/messages"', json.dumps(QUESTION)


def assert_relayed(records, journals):
    [boundary] = [path for path in records.glob(f"{names.BOUNDARY_PREFIX}*.jsonl") if len(path.suffixes) == 1]
    assert [line["event"] for line in lines_of(boundary)].count(names.MODEL_CALL) == 1
    assert names.UNSEEN not in boundary.read_text()
    assert recorderd("verify", *records.glob("sample-*[0-9].jsonl")).returncode == 0
    assert any("Hello" in path.read_text() for path in journals.rglob("*.jsonl"))


def test_the_compose_file_with_a_gateway_relays_the_agent_s_calls(own_network, programs, processes, folder):
    given = {"HIVE_TSA_URL": "off", "HIVE_GATEWAY_UPSTREAMS": f"anthropic={canned_model(processes)}"}
    compose = Compose(["compose.yaml", "compose.gateway.yaml"], given, programs, processes, folder)
    del compose.services["recorder"]["environment"]["HIVE_WITNESS_URL"]
    agent = compose.services["agent"]
    assert agent["network_mode"] == "service:gateway" and "networks" not in agent
    running = compose.up("recorder"), compose.up("gateway")
    for name in ("open", "agent"):
        words, command = compose.container(name)
        run(*words, *command, check=True)
    assert run(*words, *command[:-1], "sh", "-c", *ASK_THE_MODEL).stdout == STREAM.decode()
    assert run(*words, "ls", "/var/lib").stdout.split() == ["hook", "sandboxes"]
    for process in running:
        terminate_innermost(process)
        assert process.wait(60) == 0
    assert_relayed(folder / "records/records", folder / "gateway")


def manifests():
    paths = [*sorted(DEPLOY.glob("kubernetes/*.yaml")), DEPLOY / "kubernetes/gateway/job.yaml"]
    return [one for path in paths for one in yaml.safe_load_all(path.read_text())]


@pytest.mark.parametrize("version", ["1.29", "1.37"])
def test_the_manifests_fit_kubernetes_schemas(version):
    assert [kubernetes_validate.validate(one, version, strict=True) for one in manifests()] == [version] * 9
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate({**manifests()[0], "spec": {"misspelt": 1}}, version, strict=True)


class Pod:
    """Its volumes as the kubelet makes them."""

    def __init__(self, kind, name, secrets, programs, folder):
        chosen = next(one for one in manifests() if kind in (one["kind"], one["metadata"]["name"]))
        self.spec = chosen["spec"].get("jobTemplate", chosen)["spec"]["template"]["spec"]
        self.name, self.folder, self._secrets, self._programs = name, folder / name, secrets, programs
        self._group = self.spec["securityContext"]["fsGroup"]
        maps = {one["metadata"]["name"]: one["data"] for one in manifests() if one["kind"] == "ConfigMap"}
        for volume in self.spec["volumes"]:
            (path := self.folder / volume["name"]).mkdir(parents=True)
            os.chown(path, 0, self._group)
            path.chmod(0o2775 if "persistentVolumeClaim" in volume else 0o2777)
            held = secrets[volume["secret"]["secretName"]] if "secret" in volume else {}
            for file, text in (maps[volume["configMap"]["name"]] if "configMap" in volume else held).items():
                (path / file).write_text(text)
                (path / file).chmod(volume.get("secret", {}).get("defaultMode", 0o644))

    def container(self, spec, **changed):
        image = Image(spec["image"].removesuffix(":latest").removeprefix("recorderd-"), self._programs, self.folder)
        env = {}
        for variable in spec.get("env", ()):
            if secret := variable.get("valueFrom", {}).get("secretKeyRef"):
                env[variable["name"]] = self._secrets[secret["name"]][secret["key"]]
            else:
                env[variable["name"]] = re.sub(r"\$\((\w+)\)", lambda m: env[m[1]], variable.get("value", self.name))
        mounts = [
            (self.folder / mount["name"] / mount.get("subPath", ""), mount["mountPath"], not mount.get("readOnly"))
            for mount in spec["volumeMounts"]
        ]
        user = spec["securityContext"]["runAsUser"], spec["securityContext"]["runAsGroup"], self._group
        return image.words(mounts, {**env, **changed}, user), [
            *spec.get("command", image.entrypoint),
            *spec.get("args", image.command),
        ]


def test_an_agent_that_ignores_sigterm_leaves_the_sidecar_its_closing_time(processes):
    pod = next(one for one in manifests() if one["kind"] == "Job")["spec"]["template"]["spec"]
    command = " ".join(pod["containers"][0]["command"])
    agents_seconds = int(re.search(r"--kill-after=(\d+)", command)[1])
    assert pod["terminationGracePeriodSeconds"] - agents_seconds >= 2 * limits.STRICT_LAG_SECONDS
    stubborn = "trap 'echo told' TERM; echo ready; while :; do sleep 0.05; done"
    hurried = command.replace(f"={agents_seconds}", "=1").split()
    agent = processes.start(*hurried, "sh", "-c", stubborn, stdout=subprocess.PIPE, text=True)
    assert agent.stdout.readline() == "ready\n"
    agent.terminate()
    assert (agent.wait(30), agent.stdout.read()) == (137, "told\n")


def test_the_sidecar_closes_its_records_when_the_pod_stops(postgres, programs, processes, folder):
    authority = AuthorityServer(processes, folder / "tsa")
    recorderd("keys", "init", "--dir", folder / "made", check=True)
    keys = folder / "made/keys"
    secrets = {
        "recorderd-keys": {name: (keys / name).read_text() for name in ("recorder-ed25519.pem", "key.json")},
        "recorderd-fingerprint": {"fingerprint.key": "11" * 32},
        "recorderd-witness": {"witness.seed": "22" * 32, "database-url": "postgresql://witness@postgres/witness"},
    }
    replica = Pod("Deployment", "witness-0", secrets, programs, folder)
    [spec] = replica.spec["containers"]
    words, command = replica.container(spec)
    witness_key = announced(processes.start(*words, *command, stdout=subprocess.PIPE, text=True), 2)["key"]
    for probe in ("readinessProbe", "livenessProbe"):
        url = f"http://127.0.0.1:{spec['ports'][0]['containerPort']}{spec[probe]['httpGet']['path']}"
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url).close()

    pod = Pod("Job", "agent-x7k2p", secrets, programs, folder)
    [sidecar], [agent] = pod.spec["initContainers"], pod.spec["containers"]
    assert sidecar["restartPolicy"] == "Always"
    assert {mount["name"] for mount in agent["volumeMounts"]}.isdisjoint({"keys", "records", "control"})
    inside, command = pod.container(sidecar, HIVE_TSA_URL=authority.url)
    recorder = processes.start(*inside, *command)
    wait_for(lambda: run(*inside, *sidecar["startupProbe"]["exec"]["command"]).returncode == 0)
    words, command = pod.container(agent)
    run(*words, *command, check=True)
    assert "Read-only" in run(*words, "rm", "-f", "/run/recorderd/recorderd.sock").stderr
    spooled = '{"session_id": "cut-off", "hook_event_name": "Stop"}'
    run(*words, "recorderd-hook", "--socket", "/nowhere", input=spooled, check=True)
    terminate_innermost(recorder)
    assert recorder.wait(60) == 0
    data = pod.folder / "records" / pod.name
    assert '"recorderd.late":true' in (data / "records/cut-off.jsonl").read_text()
    assert_closed_and_strictly_good(data / "records", keys / "key.json", witness_key, authority)
    assert not list(data.rglob("*.pem"))


def test_the_job_with_a_gateway_relays_the_agent_s_calls(own_network, programs, processes, folder):
    recorderd("keys", "init", "--dir", folder / "made", check=True)
    keys = {name: (folder / "made/keys" / name).read_text() for name in ("recorder-ed25519.pem", "key.json")}
    pod = Pod("relayed-agent", "agent-x7k2p", {"recorderd-keys": keys}, programs, folder)
    [recorder, gateway, opener], [agent] = pod.spec["initContainers"], pod.spec["containers"]
    assert {mount["name"] for mount in gateway["volumeMounts"]} == {"control", "journals"}
    assert [mount["name"] for mount in agent["volumeMounts"]] == ["sandboxes"]

    inside, command = pod.container(recorder, HIVE_TSA_URL="off", HIVE_WITNESS_URL="")
    running = [processes.start(*inside, *command)]
    wait_for(lambda: run(*inside, *recorder["startupProbe"]["exec"]["command"]).returncode == 0)
    inside, command = pod.container(gateway, HIVE_GATEWAY_UPSTREAMS=f"anthropic={canned_model(processes)}")
    running.append(processes.start(*inside, *command))
    for spec in (opener, agent):
        words, command = pod.container(spec)
        run(*words, *command, check=True)
    assert run(*words, *command[:-1], "sh", "-c", *ASK_THE_MODEL).stdout == STREAM.decode()
    for process in reversed(running):
        terminate_innermost(process)
        assert process.wait(60) == 0
    assert_relayed(pod.folder / "records" / pod.name / "records", pod.folder / "journals")
