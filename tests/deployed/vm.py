"""A machine under QEMU that has no network device, and takes commands over a serial port."""

import base64
import io
import json
import platform
import shlex
import socket
import subprocess
import tarfile
from contextlib import suppress
from functools import cache

from tests.support import need, run

QEMU = "qemu-system-x86_64"
_BARE = QEMU, "-nodefaults", "-nic", "none", "-display", "none", "-no-reboot", "-m", "2G"
# These spare the emulator a flush at each system call, translating each library again, and a slow clock device.
_CHEAP = "mitigations=off norandmaps tsc=reliable"
_OPTIONS = f"console=ttyS0 quiet panic=-1 {_CHEAP}"
_SECONDS = 600


@cache
def _accelerator(kernel):
    """Some nested hosts open /dev/kvm and then never run the guest, so the kernel is tried: with no disk it panics."""
    kvm = "-accel", "kvm", "-cpu", "host"
    with suppress(subprocess.TimeoutExpired):
        tried = run(*_BARE, *kvm, "-kernel", kernel, "-append", "console=ttyS0 panic=-1", "-serial", "stdio", timeout=5)
        if "Unable to mount root" in tried.stdout:
            return kvm
    return "-accel", "tcg", "-cpu", "Nehalem"


class Guest:
    def __init__(self, processes, system, disk):
        need(QEMU)
        assert platform.machine() == "x86_64"
        self._processes, self._disk = processes, disk
        self._kernel, self._initrd = system / "vmlinuz", system / "initrd"
        self.console = disk.with_name("console.log")
        self.boot()

    def boot(self):
        self._port, theirs = socket.socketpair()
        with theirs:
            self._qemu = self._processes.start(
                *_BARE,
                *_accelerator(self._kernel),
                *("-kernel", self._kernel, "-initrd", self._initrd, "-append", _OPTIONS),
                *("-drive", f"file={self._disk},format=raw,if=virtio"),
                *("-serial", f"file:{self.console}"),
                *("-chardev", f"socket,id=agent,fd={theirs.fileno()}", "-serial", "chardev:agent"),
                pass_fds=[theirs.fileno()],
            )
        self._port.settimeout(_SECONDS)
        self._answers = self._port.makefile("rb")
        assert self._answer() == "ready"

    def reboot(self):
        self._send("systemctl reboot")
        assert self._qemu.wait(_SECONDS) == 0
        self._boot_again()

    def cut_power(self):
        """What the guest had not written to its disk is gone."""
        self._qemu.kill()
        self._qemu.wait()
        self._boot_again()

    def attempt(self, script, user=None):
        """Runs as root, or as the user in its home."""
        become = f"cd ~{user}; HOME=$PWD setpriv --reuid {user} --regid {user} --init-groups bash -ec"
        self._send(f"{become} {shlex.quote(script)}" if user else script)
        return subprocess.CompletedProcess(script, *self._answer())

    def run(self, script, user=None):
        done = self.attempt(script, user)
        assert done.returncode == 0, f"{script}\n{done.stdout}{done.stderr}\n{self.log()}"
        return done.stdout.strip()

    def wait_for(self, condition, seconds=300):
        self.run(f"until {condition}; do [ $SECONDS -lt {seconds} ]; sleep 1; done")

    def log(self):
        return self.attempt("journalctl --no-pager --lines=40 --unit='recorderd*'").stdout

    def fetch(self, folder, names, to):
        """Copies what the shell makes of `names` in that folder."""
        packed = self.run(f"cd {folder}; {{ tar -cz {names} || [ $? = 1 ]; }} | base64")  # 1: a file grew meanwhile
        with tarfile.open(fileobj=io.BytesIO(base64.b64decode(packed))) as archive:
            archive.extraction_filter = getattr(tarfile, "data_filter", None)
            archive.extractall(to)
        return to

    def close(self):
        self._answers.close()
        self._port.close()

    def _boot_again(self):
        self.close()
        self.boot()

    def _send(self, script):
        self._port.sendall(json.dumps(script).encode() + b"\n")

    def _answer(self):
        line = self._answers.readline()
        assert line, self.console.read_text(errors="replace")
        return json.loads(line)
