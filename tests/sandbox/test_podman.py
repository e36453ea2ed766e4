"""Containers under the real podman and crun, in namespaces that keep them off the machine's network and cgroups."""

import json
import shlex
import shutil
from pathlib import Path
from subprocess import PIPE

import pytest

from tests.sandbox.support import SECRET, job
from tests.support import need, run
from tests.support.users import AGENT_UID

DEFAULT_PROFILE = Path("/usr/share/containers/seccomp.json")
# crun refuses a hybrid layout of cgroups, so it is shown a plain one that it cannot write.
PRIVATE = (
    "mount -t cgroup2 -o ro none /sys/fs/cgroup && for d in /run /dev/shm /var/lib; do mount -t tmpfs none $d; done"
    " && echo ready && exec cat"
)
WITHOUT_CGROUPS = {"crun": ("disabled", "cgroup-manager=disabled"), "runc": ("no-conmon", "rootless=true")}
# runc does without a cgroup only if the container names none, and podman always names one for it.
RUNC_WITHOUT_CGROUP = """#!/bin/sh
for word; do
    test "$last" = --bundle && sed -i 's/"cgroupsPath":"[^"]*"/"cgroupsPath":""/' "$word/config.json"
    last=$word
done
exec {runc} "$@"
"""


class Podman:
    def __init__(self, host, runtime="crun"):
        self.cgroups, without_cgroups = WITHOUT_CGROUPS[Path(runtime).name]
        self.host, self.profile, self.image = host, host.folder / "profile.json", host.folder / "image"
        (self.image / "bin").mkdir(parents=True)
        shutil.copy(shutil.which("busybox"), self.image / "bin")
        for name in ("sh", "cat", "ln", "sleep", "grep", "nc"):
            (self.image / "bin" / name).symlink_to("busybox")
        for name in ("lib", "lib64"):
            (self.image / name).symlink_to(f"usr/{name}")
        holder = host.processes.start("unshare", "-mnC", "sh", "-c", PRIVATE, stdin=PIPE, stdout=PIPE)
        assert holder.stdout.readline()
        self.command = (
            *(
                "nsenter",
                "-m",
                "-n",
                "-C",
                "-t",
                holder.pid,
                "podman",
                "--root",
                "/run/root",
                "--runroot",
                "/run/runroot",
            ),
            *("--storage-driver", "vfs", "--events-backend", "none", "--cgroup-manager", "cgroupfs"),
            *("--runtime", runtime, "--runtime-flag", without_cgroups),
        )
        self.print_profile()

    def print_profile(self, *options):
        printed = self.host.run("profile", "--from", DEFAULT_PROFILE, *options)
        assert (printed.returncode, printed.stderr) == (0, "")
        self.profile.write_text(printed.stdout)

    def listen(self, *options):
        listener = self.host.processes.start(*self.host.command("listen", *options), stderr=PIPE, text=True)
        assert "listening on" in listener.stderr.readline()
        return listener

    def run(self, script, *options, profile=None, overlay=False):
        host, python = self.host, self.host.programs.parent
        mounts = "/usr:/usr:ro", f"{python}:{python}:ro", f"{host.work}:/work", f"{host.vault}:/vault:ro"
        return run(
            *(*self.command, "run", "--pull", "never", "--network", "none", "--cgroups", self.cgroups),
            *("--ulimit", "nofile=1024:1024", "--ulimit", "nproc=1024:1024", "--user", AGENT_UID, "-w", "/work"),
            *(f"--volume={mount}" for mount in (*mounts, f"{host.box['hook_dir']}:/run/hook")),
            *(f"--env={name}={value}" for name, value in host.inside.items()),
            *("--security-opt", f"seccomp={profile or self.profile}", *options),
            *("--rootfs", self.image if not overlay else f"{self.image}:O", "/bin/sh", "-c", script),
        )


@pytest.fixture
def podman(host):
    need("podman", "crun", "busybox", "unshare", "nsenter", root=True)
    engine = Podman(host)
    yield engine
    run(*engine.command, "rm", "--all", "--force", "--time", "0")  # of its own store


@pytest.mark.parametrize("options", [(), ("--security-opt", "no-new-privileges")])
def test_an_honest_job_and_its_hooks_raise_no_alarm_and_the_listener_ends_with_the_sandbox(host, podman, options):
    listener = podman.listen()
    done = podman.run(job("echo made > out; cat /work/out"), *options)
    assert (done.returncode, done.stdout) == (0, "made\n"), done.stderr
    status, said, _ = host.close()
    assert (status, set(host.seen)) == (0, {("out", False)}), said
    assert "PostToolUse" in host.daemon.events("job")
    assert (listener.wait(30), listener.stderr.read()) == (0, "")


def test_a_read_outside_and_a_connection_exit_3_and_are_named(host, podman):
    socket = "--socket", host.folder / "oci.sock"
    podman.print_profile(*socket)
    podman.listen(*socket)
    done = podman.run(job("ln -s /vault door; cat door/secret; nc 127.0.0.1 9") + "; exit 7")
    assert (done.returncode, done.stdout) == (7, "hush\n"), done.stderr
    status, said, outside = host.close()
    assert (status, outside) == (3, [SECRET, "localhost"])
    assert SECRET in said
    assert "127.0.0.1" in said


def test_a_read_of_any_size_is_allowed_and_no_signal_interrupts_a_call_that_the_observer_has_taken(host, podman):
    podman.print_profile("--runtime", "crun")
    podman.listen()
    # The observer takes long over a path of many parts, so nearly all signals come while it has the call.
    code = """
import ctypes, os, signal
zero = os.open("/dev/zero", 0)
print(all(len(os.read(zero, size)) == size for size in (*range(2100), 4098, 66768)))
signals, chmod = [], ctypes.CDLL(None).chmod
signal.signal(signal.SIGALRM, lambda *_: signals.append(0))
signal.setitimer(signal.ITIMER_REAL, 0.02, 0.02)
failed = 0
while len(signals) < 50:
    failed -= chmod(b"/proc/self/cwd/" + b"./" * 500, 0o755)
signal.setitimer(signal.ITIMER_REAL, 0)
print(failed)
"""
    done = podman.run(f"python -I -c {shlex.quote(code)}")
    assert done.stdout.split()[:1] == ["True"], done.stderr
    assert int(done.stdout.split()[1]) < 25


def test_on_an_overlay_no_way_through_proc_hides_a_file(host, podman):
    (podman.image / "baked").write_text("in\n")
    (podman.image / "alias").symlink_to("/baked")
    podman.listen()
    script = f"cat /alias /proc/1/root{SECRET}; cat /proc/self/environ /proc/1/environ > /dev/null; true"
    done = podman.run(script, overlay=True)
    assert done.stdout == "in\nhush\n", done.stderr
    assert host.close()[2] == ["/baked", SECRET, "/proc/1/environ"]


def test_an_exec_is_observed_even_while_the_daemon_is_away_and_observers_outlive_the_listener(host, podman):
    listener = podman.listen()
    assert podman.run("while [ ! -e go ]; do sleep 0.1; done; : > last", "--detach", "--name", "c").returncode == 0
    assert run(*podman.command, "exec", "c", "sh", "-c", job(": > first")).returncode == 0
    host.daemon.stop()
    assert run(*podman.command, "exec", "c", "cat", SECRET).stdout == "hush\n"
    host.start_daemon()
    listener.terminate()
    assert listener.wait(30) == 0
    (host.work / "go").touch()
    assert run(*podman.command, "wait", "c").stdout == "0\n"
    status, _, _ = host.close()
    assert (status, set(host.seen)) == (3, {("first", False), ("last", False), (SECRET, True)})


def test_a_container_does_not_run_without_its_listener_or_with_another_sandboxs_profile(host, podman):
    assert podman.run(": > ran").returncode != 0
    listener = podman.listen()
    podman.profile.write_text(json.dumps(json.loads(podman.profile.read_text()) | {"listenerMetadata": "other"}))
    assert podman.run(": > ran").returncode != 0
    assert "another sandbox" in listener.stderr.readline()
    assert not (host.work / "ran").exists()


def test_a_container_without_the_profile_beside_one_that_has_it_shows_by_its_hooks(host, podman):
    podman.listen()
    assert podman.run("while [ ! -e go ]; do sleep 0.1; done", "--detach", "--name", "c").returncode == 0
    assert podman.run(job(f"cat {SECRET}; : > go"), profile=DEFAULT_PROFILE).stdout == "hush\n"
    assert run(*podman.command, "wait", "c").stdout == "0\n"
    status, said, outside = host.close()
    assert (status, outside) == (3, ["unwatched"])
    assert "no sensor watched it" in said


def test_what_the_engine_refuses_stays_refused_and_a_container_without_the_profile_is_not_taken_for_quiet(host, podman):
    podman.listen()
    # open_by_handle_at, which is watched, and vmsplice, which is not; then io_uring_setup
    calls = "c = ctypes.CDLL(None, use_errno=True); c.open_by_handle_at(-1, 0, 0); print(ctypes.get_errno()); "
    calls += "c.vmsplice(-1, 0, 0, 0); print(ctypes.get_errno()); c.syscall(425, 0, 0); print(ctypes.get_errno())"
    script = f"python -I -c 'import ctypes; {calls}'"
    assert podman.run(script, profile=DEFAULT_PROFILE).stdout.split() == ["1", "1", "38"]
    assert host.close()[2] == ["uncovered"]
    host.open()
    podman.print_profile()
    podman.listen()
    assert podman.run(script).stdout.split() == ["1", "1", "38"]


def test_under_runc_a_job_and_an_exec_are_observed_and_its_set_up_is_not(host):
    need("podman", "runc", "busybox", "unshare", "nsenter", root=True)
    (runc := host.folder / "runc").write_text(RUNC_WITHOUT_CGROUP.format(runc=shutil.which("runc")))
    runc.chmod(0o755)
    podman = Podman(host, runc)
    podman.listen()
    try:
        started = podman.run(
            f"{job(': > first')}; : > ready; while [ ! -e go ]; do sleep 0.1; done", "-d", "--name=c", "--pids-limit=-1"
        )
        assert started.returncode == 0, started.stderr
        done = run(*podman.command, "exec", "c", "sh", "-c", f"cat {SECRET}; : > go")
        assert done.stdout == "hush\n", done.stderr
        assert run(*podman.command, "wait", "c").stdout == "0\n"
    finally:
        run(*podman.command, "rm", "--all", "--force", "--time", "0")
    assert host.close()[::2] == (3, [SECRET])
