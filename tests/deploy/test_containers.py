"""What can be read off the Compose files and the manifests. tests/deployed runs them."""

import re
import subprocess

import kubernetes_validate
import pytest
import yaml

from recorderd_format import limits
from tests.support import ROOT, need, run

DEPLOY = ROOT / "deploy"


def services(*files):
    need("docker-compose")
    flags = [word for file in files for word in ("-f", DEPLOY / file)]
    config = run("docker-compose", *flags, "config", env={"POSTGRES_PASSWORD": "secret"}, check=True)
    return yaml.safe_load(config.stdout)["services"]


def volumes(service):
    """Later versions of Compose print each as a mapping."""
    return {one["source"] if isinstance(one, dict) else one.partition(":")[0] for one in service["volumes"]}


@pytest.mark.parametrize("more", [(), ("compose.gateway.yaml",)])
def test_compose_keeps_the_agent_from_the_networks_and_the_files_of_those_who_vouch(more):
    found = services("compose.yaml", *more)
    networks = {name: set(service.get("networks") or ["default"]) for name, service in found.items()}
    assert networks["recorder"] & networks["witness"] and networks["witness"] & networks["postgres"]
    assert networks["gateway" if more else "agent"] == {"default"}
    assert "default" not in networks["recorder"] | networks["witness"] | networks["postgres"]
    assert found["agent"].get("network_mode") == ("service:gateway" if more else None)
    assert volumes(found["agent"]) - {"sandboxes"} == {"socket", "hook"}


def manifests():
    paths = [*sorted(DEPLOY.glob("kubernetes/*.yaml")), DEPLOY / "kubernetes/gateway/job.yaml"]
    return [one for path in paths for one in yaml.safe_load_all(path.read_text())]


@pytest.mark.parametrize("version", ["1.29", "1.37"])
def test_the_manifests_fit_kubernetes_schemas(version):
    assert [kubernetes_validate.validate(one, version, strict=True) for one in manifests()] == [version] * 9
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate({**manifests()[0], "spec": {"misspelt": 1}}, version, strict=True)


def test_no_job_gives_its_agent_or_its_gateway_the_keys_or_the_records():
    plain, relayed = (one["spec"]["template"]["spec"] for one in manifests() if one["kind"] == "Job")

    def mounted(container):
        return {mount["name"] for mount in container["volumeMounts"]}

    assert mounted(plain["containers"][0]) == {"socket", "hook", "fingerprint"}
    assert mounted(relayed["containers"][0]) == {"sandboxes"}
    assert mounted(relayed["initContainers"][1]) == {"control", "journals"}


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
