"""A real `recorderd tsa serve` on loopback."""

import subprocess
from pathlib import Path

from tests.support import RECORDERD
from tests.support.witness import announced


class AuthorityServer:
    """`url` suits HIVE_TSA_URL, and `root_pem` suits --ca-file. `start` again keeps the port."""

    def __init__(self, processes, folder, *, port=0, **options):
        self.folder, self.port = Path(folder), port
        self.root_pem = self.folder / "root.pem"
        self._processes, self._options = processes, options
        self.start()

    def start(self):
        command = RECORDERD, "tsa", "serve", "--listen", f"127.0.0.1:{self.port}", "--dir", self.folder
        self.process = self._processes.start(*command, stdout=subprocess.PIPE, text=True, **self._options)
        self.url = announced(self.process, 1)["url"]
        self.port = int(self.url.rstrip("/").rpartition(":")[2])

    def stop(self):
        self.process.terminate()
        return self.process.wait(30)
