"""The manifests under `podman kube play`, and the part of a kubelet's work that podman leaves undone.

podman makes the containers, with their images, commands, users, mounts, Secrets and ConfigMaps. It has
- no sidecars, so they become containers, which are started in order, each once its startup probe passes;
- no `fsGroup`, so that becomes a supplemental group, and volumes get the owner and mode that a kubelet gives;
- no `$(NAME)` in variables, so those are expanded here;
- no CronJob, so its Job is played; and no Service, so that name is an alias of loopback.
Resource limits are left out, since they need cgroups. Each pod is on the test's network, where a server listens on
loopback, and so a Deployment has one replica.
"""

import os
import re

import yaml

from tests.support import ROOT

# kubectl has no cluster here, so podman gets the Secret that it would send.
KUBECTL = """
kubectl() {
    [ "$1" = apply ] && return
    command kubectl "$@" --dry-run=client --output=yaml > secret.yaml && podman kube play secret.yaml
}
"""
WORKLOADS = "Job", "CronJob", "Deployment"
HOSTS = "127.0.0.1 localhost recorderd-witness HOST\n"  # the last is the manual's word for the database's


def documents(name):
    text = (ROOT / "deploy/kubernetes" / name).read_text()
    return list(yaml.safe_load_all(text.replace("0.0.0.0:", "127.0.0.1:")))


def create_secrets(engine, typed):
    engine.run("sh", "-ec", KUBECTL + typed)


def claim(engine, name):
    return engine.folder / "claims" / name


class Pod:
    """`env` replaces the values of variables that the manifest sets, and `agent` the agent's `args`."""

    def __init__(self, engine, manifest, *, env=None, agent=None):
        (workload,) = (one for one in documents(manifest) if one["kind"] in WORKLOADS)
        if workload["kind"] == "CronJob":
            workload |= {"kind": "Job", "spec": workload["spec"]["jobTemplate"]["spec"]}
        self.engine, self.name = engine, f"{workload['metadata']['name']}-pod"
        spec = workload["spec"]["template"]["spec"]
        self.before, self.main = spec.pop("initContainers", []), spec["containers"][0]
        self.sidecars = [one["name"] for one in self.before if one.pop("restartPolicy", None) == "Always"]
        self.main["args"] = agent or self.main["args"]
        spec["containers"] = [*self.before, self.main]
        (hosts := engine.folder / "hosts").write_text(HOSTS)
        spec["volumes"].append({"name": "hosts", "hostPath": {"path": str(hosts), "type": "File"}})
        self._group = spec["securityContext"]["fsGroup"]
        spec["securityContext"]["supplementalGroups"] = [self._group]
        for container in spec["containers"]:
            container.pop("resources", None)
            container["volumeMounts"].append({"name": "hosts", "mountPath": "/etc/hosts", "readOnly": True})
            self._expand(container.get("env", ()), env or {})
        for volume in spec["volumes"]:
            self._make_folder(volume)

        maps = [one for one in documents("sidecar.yaml") if one["kind"] == "ConfigMap"]
        played = yaml.safe_dump_all([*maps, workload])
        engine.podman("kube", "play", "--network=host", "--start=false", "-", input=played)
        for name in (volume["secret"]["secretName"] for volume in spec["volumes"] if "secret" in volume):
            self._project(engine.volume(name))

    def _expand(self, variables, changed):
        known = {"POD_NAME": self.name}
        for variable in filter(lambda variable: "value" in variable, variables):
            value = changed.get(variable["name"], variable["value"])
            variable["value"] = re.sub(r"\$\((\w+)\)", lambda found: known[found[1]], value)

    def _make_folder(self, volume):
        if claimed := volume.pop("persistentVolumeClaim", None):
            path, mode = claim(self.engine, claimed["claimName"]), 0o2775
        elif volume.pop("emptyDir", None) is not None:
            path, mode = self.engine.folder / self.name / volume["name"], 0o2777
        else:
            return
        path.mkdir(parents=True, exist_ok=True)
        os.chown(path, 0, self._group)
        path.chmod(mode)
        volume["hostPath"] = {"path": str(path)}

    def _project(self, folder):
        """A kubelet shows each file of a Secret through two links."""
        files = [path for path in folder.iterdir() if path.is_file() and not path.is_symlink()]
        (folder / "..now").mkdir(exist_ok=True)
        for file in files:
            os.chown(file.rename(folder / "..now" / file.name), 0, self._group)
            file.symlink_to(f"..data/{file.name}")
        if not (folder / "..data").exists():
            (folder / "..data").symlink_to("..now")

    def container(self, name):
        return f"{self.name}-{name}"

    def probe(self, name, kind):
        (spec,) = (one for one in self.before if one["name"] == name)
        return not self.engine.podman(
            "exec", self.container(name), *spec[kind]["exec"]["command"], status=None
        ).returncode

    def start(self):
        """Returns the main container."""
        for spec in self.before:
            name, container = spec["name"], self.container(spec["name"])
            self.engine.podman("start", *(() if name in self.sidecars else ("--attach",)), container)
            if "startupProbe" in spec:
                self.engine.wait_until(container, lambda name=name: self.probe(name, "startupProbe"))
        self.engine.podman("start", main := self.container(self.main["name"]))
        return main

    def finish(self):
        """Waits for the main container and stops the sidecars. Returns the first's status and output."""
        main = self.container(self.main["name"])
        status = int(self.engine.podman("wait", main).stdout)
        for name in reversed(self.sidecars):
            self.engine.stop(self.container(name))
        return status, self.engine.logs(main)
