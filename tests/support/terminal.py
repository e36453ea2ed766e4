"""Runs a command on a real terminal."""

import os
import pty
import re
import select
import subprocess
import termios
from contextlib import suppress

from tests.support import environment


class Terminal:
    def __init__(self, *argv, columns=80, env=None, **options):
        self._screen, inner = pty.openpty()
        termios.tcsetwinsize(inner, (24, columns))
        env = environment({"TERM": "xterm", "COLUMNS": columns, **(env or {})})
        ends = dict.fromkeys(("stdin", "stdout", "stderr"), inner)
        self._process = subprocess.Popen(["setsid", "--ctty", *map(str, argv)], env=env, **(ends | options))
        os.close(inner)
        self.raw = b""

    @property
    def text(self):
        """Without escape sequences."""
        return re.sub(r"\x1b\[[0-9;?]*[A-Za-z]|\r", "", self.raw.decode(errors="replace"))

    def type(self, keys):
        os.write(self._screen, keys.encode())

    def read(self, until=None):
        """To the end, or until this text has come."""
        with suppress(OSError):
            while not (until and until in self.text):
                assert select.select([self._screen], [], [], 60)[0], self.text
                self.raw += os.read(self._screen, 65536)
        assert not until or until in self.text, self.text
        return self.text

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()
        os.close(self._screen)


def on_terminal(*argv, **options):
    with Terminal(*argv, **options) as terminal:
        return terminal.read()
