"""`recorderd run` around a stand-in for Claude Code, whose hooks the caller sends."""

import json
import socket
import subprocess
from pathlib import Path
from urllib.parse import urlsplit

from recorderd_boundary import procfs
from tests.support import RECORDERD

# Names its settings, and then runs each line of its input.
_STAND_IN = '#!/bin/bash\necho "$2"\nwhile read -r line; do eval "$line"; done\nexit 0\n'


def stand_in(folder, version="2.1.358"):
    """Laid out as Claude Code's own installer does it."""
    (program := folder / "claude-code/versions" / version).parent.mkdir(parents=True, exist_ok=True)
    program.write_text(_STAND_IN)
    program.chmod(0o755)
    (link := folder / "claude-code/claude").symlink_to(program)
    return link


class ResidentRun:
    def __init__(self, processes, program, *flags, programs=RECORDERD.parent, **options):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        command = programs / "recorderd", "run", "--no-gateway", *flags, "--", program
        self.process = processes.start(*command, text=True, **pipes, **options)
        self.settings = Path(self.process.stdout.readline().strip())
        self.url = urlsplit(json.loads(self.settings.read_text())["hooks"]["PreToolUse"][0]["hooks"][0]["url"])

    def connect(self):
        return socket.create_connection((self.url.hostname, self.url.port), 60)

    def request(self, payload, *more, path=None, host=None):
        body = payload if isinstance(payload, bytes) else json.dumps(payload).encode()
        lines = f"POST {path or self.url.path} HTTP/1.1", f"Host: {host or self.url.netloc}", *more
        return "\r\n".join([*lines, f"Content-Length: {len(body)}", "", ""]).encode() + body

    def send(self, request):
        """On a connection of its own. Returns the answer."""
        with self.connect() as connection:
            connection.sendall(request)
            return connection.recv(4096)

    def shell(self, line):
        """In the stand-in. Returns the first line of output."""
        print(line, file=self.process.stdin, flush=True)
        return self.process.stdout.readline().strip()

    def residents(self):
        """The dispatcher first."""
        return [pid for pid, name in procfs.descendants(self.process.pid).items() if name == "recorderd-hooks"]

    def end(self):
        """Returns what `run` has said."""
        said = self.process.communicate(timeout=90)[1]
        assert self.process.returncode == 0, said
        return said
