import socket
import subprocess

from tests.support import environment


class Processes:
    """Starts processes, and ends those that are left."""

    def __init__(self):
        self._started = []

    def start(self, *argv, env=None, **options):
        return self.adopt(subprocess.Popen([str(word) for word in argv], env=environment(env), **options))

    def adopt(self, process):
        self._started.append(process)
        return process

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in reversed(self._started):
            with process:
                process.kill()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def accepts(address):
    """Whether something listens on a loopback port or a Unix socket."""
    family, where = (
        (socket.AF_INET, ("127.0.0.1", address)) if isinstance(address, int) else (socket.AF_UNIX, str(address))
    )
    with socket.socket(family) as probe:
        return probe.connect_ex(where) == 0
