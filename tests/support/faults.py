"""Faults for real processes: strace fails or kills them at a chosen syscall, and a disk fills up or loses power."""

import fcntl
import gc
import os
import re
import shutil
import socket
import struct
import subprocess
import sys
import traceback
from collections import Counter
from contextlib import contextmanager, suppress
from typing import NamedTuple

from tests.support import environment, need, run
from tests.support.daemon import Daemon

FAULTS = {"EIO": "error=EIO", "ENOSPC": "error=ENOSPC", "kill": "signal=KILL"}
SYSCALLS = (
    "openat newfstatat flock pread64 write fdatasync fsync ftruncate link linkat unlink rename mkdir fchmod".split()
)

_GROWING = ("write", "pwrite64", "link", "linkat", "rename", "mkdir")
_PAGE = os.sysconf("SC_PAGE_SIZE")
_EXT4_IOC_SHUTDOWN, _WITHOUT_FLUSHING = 0x8004587D, struct.pack("I", 2)


class Call(NamedTuple):
    name: str
    nth: int  # among the calls of that name in its thread, from 1
    arguments: str

    def can_meet(self, fault):
        """Only some calls need room, and a kill at one that changes nothing leaves what one at the next change does."""
        grows = self.name in _GROWING or "O_CREAT" in self.arguments
        others = {"ENOSPC": ("fsync", "fdatasync"), "kill": ("unlink", "ftruncate")}
        return fault == "EIO" or grows or self.name in others[fault]

    def injecting(self, fault):
        return "-e", f"inject={self.name}:{FAULTS[fault]}:when={self.nth}"


class Strace:
    """Traces one thread at a time, since strace counts each thread's calls apart."""

    def __init__(self, processes, folder, calls=SYSCALLS):
        need("strace", root=True)
        self._processes, self._file, self._calls = processes, folder / "trace", calls

    def command(self, *tampering):
        self._file.write_text("")
        return [shutil.which("strace"), "-y", "-o", str(self._file), "-e", f"trace={','.join(self._calls)}", *tampering]

    @contextmanager
    def attached(self, thread, *tampering):
        with self._processes.start(*self.command(*tampering), "-p", thread, stderr=subprocess.PIPE) as tracer:
            try:
                assert b"attached" in (said := tracer.stderr.readline()), said
                yield
            finally:
                tracer.terminate()

    def play(self, work, *tampering):
        """Does `work` in a fork, and returns its exit status."""
        waiting, go = socket.socketpair()  # strace may or may not see the wait, so it must be no call that it counts
        with waiting, go, Fork(lambda: waiting.recv(1) and work()) as child, self.attached(child.pid, *tampering):
            go.send(b"!")
            return child.wait()

    @property
    def trace(self):
        return self._file.read_text()

    @property
    def struck(self):
        return "(INJECTED)" in self.trace or "killed by SIGKILL" in self.trace

    def calls_on(self, folder):
        seen, calls = Counter(), []
        for name, rest in re.findall(r"^(\w+)\((.*)$", self.trace, re.MULTILINE):
            seen[name] += 1
            if str(folder) in (arguments := rest.partition(") =")[0]):
                calls.append(Call(name, seen[name], arguments))
        return calls


class Fork:
    """As much of a `Popen` as the tests use, for a child that is spared the imports."""

    def __init__(self, work):
        self.returncode, self.pid = None, os.fork()
        if not self.pid:
            status = 1
            try:
                gc.freeze()
                work()
                status = 0
            except SystemExit as exit:
                status = exit.code or 0
            except BaseException:
                traceback.print_exc()
            finally:
                os._exit(status)

    def poll(self):
        return self.wait(options=os.WNOHANG)

    def wait(self, _seconds=None, options=0):
        if self.returncode is None and (ended := os.waitpid(self.pid, options))[0]:
            self.returncode = os.waitstatus_to_exitcode(ended[1])
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def kill(self):
        self.send_signal(9)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
        self.wait()


class ForkedDaemon(Daemon):
    """The real command in a fork, since a daemon that is killed at each step would spend its time on imports."""

    def spawn(self):
        import recorderd.cli.serve
        import recorderd.daemon.attest.timestamp
        import recorderd.daemon.attest.witness
        import recorderd.daemon.service  # noqa: F401
        from recorderd.cli.main import main

        def serve():
            os.environ.update(environment(self.env))
            sys.stderr = self.log.open("a", buffering=1)
            main([str(word) for word in self.command[1:]])

        self.process = self._processes.adopt(Fork(serve))

    def try_to_ask(self, message):
        """As a hook sees it: one that has died may be asked again."""
        with suppress(OSError, ValueError):
            return self.ask(message)
        return {"ok": False, "retry": True}

    def is_alive(self):
        return self.try_to_ask({"ping": True})["ok"]

    def start_if_killed(self):
        if killed := not self.is_alive():
            assert self.process.wait() == -9, self.log.read_text()
            self.start()
        return killed


class SmallDisk:
    """A write that does not fit is cut short, and the next one fails."""

    def __init__(self, path):
        need("mount", root=True)
        self.path = path

    def __enter__(self):
        self.path.mkdir(exist_ok=True)
        run("mount", "-t", "tmpfs", "-o", "size=4m,huge=never", "tmpfs", self.path, check=True)
        return self

    def __exit__(self, *_):
        run("umount", "--lazy", self.path)

    @contextmanager
    def with_room_for(self, pages):
        with (filler := self.path / "filler").open("wb") as file:
            os.posix_fallocate(file.fileno(), 0, (os.statvfs(self.path).f_bavail - pages) * _PAGE)
        yield
        filler.unlink()


class Disk:
    """ext4 can be told to stop at once and drop all that it has not written, as a power cut does."""

    def __init__(self, path):
        need("mkfs.ext4", "mount", root=True)
        self.path, self._image = path, path.with_name("image")

    def __enter__(self):
        self.path.mkdir(exist_ok=True)
        run("mkfs.ext4", "-q", self._image, "64M", check=True)
        run("mount", "-o", "loop", self._image, self.path, check=True)
        return self

    def __exit__(self, *_):
        run("umount", "--lazy", self.path)

    def cut_power(self):
        (self.path / "unsynced").write_text("this much is lost")
        descriptor = os.open(self.path, os.O_RDONLY)
        fcntl.ioctl(descriptor, _EXT4_IOC_SHUTDOWN, _WITHOUT_FLUSHING)
        os.close(descriptor)

    def restore_power(self):
        run("umount", "--lazy", self.path, check=True)
        # A copy, since another test's mount namespace may keep the stopped file system alive.
        stopped, self._image = self._image, self._image.with_name(f"{self._image.name}+")
        run("cp", "--sparse=always", stopped, self._image, check=True)
        stopped.unlink()
        run("mount", "-o", "loop", self._image, self.path, check=True)
        assert not (lost := self.path / "unsynced").exists() or not lost.read_text().strip("\0")
