"""A real PostgreSQL of one's own, on loopback."""

import itertools
import os
import pwd
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.support import need, run, wait_for
from tests.support.processes import free_port


def sql(url, *commands):
    done = run("psql", "-qAtX", "-v", "ON_ERROR_STOP=1", url, *(f"--command={command}" for command in commands))
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


class Postgres:
    """A context manager. Each `database()` is the URL of a new, empty one."""

    def __init__(self, port=None, standby_of=None):
        servers = sorted(Path("/usr/lib/postgresql").glob("*/bin/postgres")) or [shutil.which("postgres")]
        if not servers[-1]:
            pytest.skip("needs PostgreSQL")
        need(account=True)
        self._bin = Path(servers[-1]).parent
        self._folder = Path(tempfile.mkdtemp(prefix="rd-pg-"))
        self.as_owner = {"cwd": self._folder}
        if os.geteuid() == 0:  # it refuses to run as root
            nobody = pwd.getpwnam("nobody")
            os.chown(self._folder, nobody.pw_uid, nobody.pw_gid)
            self.as_owner |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        self._primary = standby_of
        self._numbers = itertools.count()
        self.port = port or free_port()
        self._client = "-h", "127.0.0.1", "-p", self.port, "-U", "witness"

    def __enter__(self):
        options = "--no-sync", "--auth=trust", "--username=witness", "--no-locale", "--encoding=UTF8"
        command = "initdb", *options, "data"
        if self._primary:
            command = "pg_basebackup", *self._primary._client, "--no-sync", "--checkpoint=fast", "-R", "-D", "data"
        run(self._bin / command[0], *command[1:], check=True, **self.as_owner)
        self.start()
        return self

    def __exit__(self, *_):
        self.crash()
        shutil.rmtree(self._folder)

    def start(self):
        command = [self._bin / "postgres", "-D", "data", "-h", "127.0.0.1", "-p", str(self.port), "-k", ""]
        self.process = subprocess.Popen(command, stderr=subprocess.DEVNULL, **self.as_owner)
        wait_for(lambda: run(self._bin / "pg_isready", *self._client, "-d", "postgres").returncode == 0)

    def crash(self):
        """Stop at once, without a checkpoint."""
        self.process.send_signal(signal.SIGQUIT)
        self.process.wait(30)

    def database(self, name=None):
        name = name or f"memory{next(self._numbers)}"
        run(self._bin / "createdb", *self._client, name, check=True)
        return f"postgresql://witness@127.0.0.1:{self.port}/{name}"
