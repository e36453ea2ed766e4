"""Commands under the observer alone, and what it saw."""

import json
import os
import shutil
import sys
from pathlib import Path

from recorderd_format.observations import read_batch
from tests.support import run
from tests.support.users import AGENT_UID, as_user

PYTHON = ("/usr/bin/python3", "-I", "-S", "-c")


class Watcher:
    """`project` is the root, and `secret` a file outside it. With `programs`, all runs as an ordinary user."""

    def __init__(self, folder, programs=None):
        self.folder, self.project, self.secret = folder, folder / "project", folder / "outside/secret"
        self.spool = folder / "spool"
        self._script = shutil.copy(Path(__file__).with_name("watch.py"), folder)
        self._python = programs / "python" if programs else sys.executable
        self.options = {**(as_user(AGENT_UID) if programs else {}), "cwd": self.project}
        self.project.mkdir()
        self.secret.parent.mkdir()
        self.secret.write_text("s3cret\n")
        for path in (folder, self.project, self.secret.parent, self.secret) if programs else ():
            os.chown(path, AGENT_UID, AGENT_UID)

    def command(self, *argv, **setup):
        return [self._python, self._script, self.spool, json.dumps({"root": str(self.project), **setup}), *argv]

    def run(self, *argv, status=0, env=None, **setup):
        self.done = run(*self.command(*argv, **setup), env=env, **self.options)
        assert self.done.returncode == status, self.done.stderr
        assert "Traceback" not in self.done.stderr
        return self.observations()

    def batches(self):
        return [read_batch(line) for line in self.spool.read_bytes().splitlines()]

    def observations(self):
        return [seen for batch in self.batches() for seen in batch.observations]

    def files(self):
        """Each as `KIND PATH`, of those in the test's folder."""
        outside = f"{self.folder}/"
        return {
            f"{seen.kind} {seen.path.replace(outside, '../')}"
            for seen in self.observations()
            if seen.path and not seen.unseen and (seen.path[0] != "/" or seen.path.startswith(outside))
        }

    def unseen(self):
        return {(seen.unseen, seen.path) for seen in self.observations() if seen.unseen}
