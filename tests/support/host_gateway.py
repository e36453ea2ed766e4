"""A real `recorderd gateway serve`."""

import socket
import subprocess
import sys

from tests.support import RECORDERD, ROOT
from tests.support.witness import announced


def canned_model(processes):
    """The URL of a process that answers every request with `relays.STREAM`."""
    command = sys.executable, "-m", "bench.peers.bare_relay"
    return announced(processes.start(*command, cwd=ROOT, stdout=subprocess.PIPE, text=True), 1)["url"]


class HostGateway:
    """It listens once this returns, and on the same port after a restart."""

    def __init__(self, processes, folder, daemon, *args, env=None):
        self.folder, self.log = folder / "gateway", folder / "gateway.log"
        self.command = [RECORDERD, "gateway", "serve", "--control", daemon.control, "--dir", self.folder, *args]
        self._processes, self._env = processes, env or {}
        # Bound and never listened on, so that the port stays ours while the gateway is down.
        self._reserved = socket.socket()
        self._reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._reserved.bind(("127.0.0.1", 0))
        self.start()

    def start(self):
        listen = "--listen", str(self._reserved.getsockname()[1])
        with self.log.open("ab") as log:
            self.process = self._processes.start(
                *self.command, *listen, env=self._env, stdout=subprocess.PIPE, stderr=log, text=True
            )
        self.url = announced(self.process, 1)["url"]

    def stop(self):
        self.process.terminate()
        assert self.process.wait(60) == 0, self.log.read_text()

    def kill(self):
        self.process.kill()
        self.process.wait()

    def __del__(self):
        self._reserved.close()
