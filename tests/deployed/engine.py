"""A real podman, from which nothing outlives a test. It has a store of its own, and no network but loopback."""

import json
import os
import re
from pathlib import Path
from subprocess import PIPE

import pytest

from tests.support import RECORDERD, need, run, wait_for

ENGINE = Path(os.environ.get("ENGINE", "/var/cache/recorderd-engine"))
# crun refuses a hybrid layout of cgroups, so it is shown a plain one that it cannot write. Process 1 must reap.
_PRIVATE = (
    "mount -t cgroup2 -o ro none /sys/fs/cgroup"
    " && for d in /run /dev/shm /var/lib /var/tmp; do mount -t tmpfs none $d; done"
    " && exec catatonit -- sh -c 'echo ready; exec cat'"
)
_SETTINGS = """
[containers]
cgroups = "disabled"
netns = "host"
default_sysctls = []
default_ulimits = ["nofile=4096:4096", "nproc=4096:4096"]
log_driver = "k8s-file"
pids_limit = 0
seccomp_profile = "{engine}/share/containers/seccomp.json"
env = ["HIVE_TSA_URL=off"]
[engine]
cgroup_manager = "cgroupfs"
events_logger = "file"
pull_policy = "never"
runtime = "crun"
conmon_path = ["{engine}/bin/conmon"]
helper_binaries_dir = ["{engine}/lib/podman", "{engine}/bin", "/usr/bin"]
[engine.runtimes]
crun = ["{folder}/crun"]
[network]
network_config_dir = "/run/networks"
"""
_STORAGE = """
[storage]
driver = "overlay"
graphroot = "{folder}/store"
runroot = "/run/containers/storage"
[storage.options]
additionalimagestores = {images}
"""


class Engine:
    """It can use the images of `builder`, an earlier engine. A builder has a network of its own, and any other engine
    the caller's, which must be loopback alone.
    """

    def __init__(self, processes, folder, builder=None):
        need("unshare", "nsenter", "catatonit", root=True)
        if not (ENGINE / "bin/podman").exists():
            pytest.skip("needs ENGINE, the prefix in which micromamba installed podman and its tools")
        self.folder = folder
        folder.mkdir()
        (folder / "containers.conf").write_text(_SETTINGS.format(engine=ENGINE, folder=folder))
        images = json.dumps([f"{builder.folder}/store"] if builder else [])
        (folder / "storage.conf").write_text(_STORAGE.format(folder=folder, images=images))
        (folder / "crun").write_text(f'#!/bin/sh\nexec {ENGINE}/bin/crun --cgroup-manager=disabled "$@"\n')
        (folder / "crun").chmod(0o755)
        namespaces = "--mount", "--cgroup", "--pid", *(() if builder else ("--net",))
        command = "unshare", *namespaces, "--fork", "--mount-proc", "--kill-child", "sh", "-c", _PRIVATE
        holder = processes.start(*command, stdin=PIPE, stdout=PIPE)
        assert holder.stdout.readline()
        first = Path(f"/proc/{holder.pid}/task/{holder.pid}/children").read_text().strip()
        assert re.findall(r"(\S+):", Path(f"/proc/{first}/net/dev").read_text()) == ["lo"]
        self.prefix = (
            *("nsenter", "--target", first, *namespaces, "env", "--ignore-environment", f"--chdir={folder}"),
            f"PATH={ENGINE}/bin:{RECORDERD.parent}:/usr/bin:/usr/sbin",
            f"HOME={folder}",
            f"CONTAINERS_CONF={folder}/containers.conf",
            f"CONTAINERS_STORAGE_CONF={folder}/storage.conf",
            "BUILDAH_FORMAT=docker",  # as a build through the API has, which can then use the same layers
            "HIVE_TSA_URL=off",
        )

    def run(self, *argv, status=0, **options):
        """A `status` of None takes any."""
        done = run(*self.prefix, *argv, **{"timeout": 800, **options})
        assert status in (None, done.returncode), f"{argv}\n{done.stdout}{done.stderr}"
        return done

    def podman(self, *argv, **options):
        return self.run("podman", *argv, **options)

    def state(self, container):
        return json.loads(self.podman("inspect", "--format", "{{json .State}}", container).stdout)

    def volume(self, name):
        return Path(self.podman("volume", "inspect", "--format={{.Mountpoint}}", name).stdout.strip())

    def logs(self, container):
        done = self.podman("logs", container)
        return done.stdout + done.stderr

    def wait_until(self, container, condition):
        def holds():
            assert self.state(container)["Running"], self.logs(container)
            return condition()

        return wait_for(holds, 90)

    def stop(self, container):
        """Its program must end well, and by itself."""
        self.podman("stop", container)
        assert self.state(container)["ExitCode"] == 0, self.logs(container)
