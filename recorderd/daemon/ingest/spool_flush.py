"""Has an on-demand daemon's spool delivered: a session's last hook may have spooled while the daemon was starting."""

import asyncio
import os
import subprocess
import sys
from contextlib import suppress

from recorderd.datadir.layout import DataFolder
from recorderd_durable.linefile import LineReader
from recorderd_durable.paths import LOSSES_NAME, SPOOL_NAME
from recorderd_format import limits

# `recorderd-hook --flush`, in a process of its own: the agent's side never runs in the one that holds the keys.
_FLUSH = [sys.executable, "-E", "-P", "-c", "from recorderd_hook.main import main; main()", "--flush"]


class SpoolFlusher:
    def __init__(self, folder: DataFolder) -> None:
        self._hook_dir = folder.hook_dir
        self._command = [*_FLUSH, f"--socket={folder.socket}", f"--hook-dir={folder.hook_dir}"]
        self._losses = b""  # those of no session stay in their file, and must not start a process each time

    async def flush(self) -> None:
        before, self._losses = self._losses, b""
        with suppress(OSError):
            with LineReader(self._hook_dir / LOSSES_NAME) as file:
                self._losses = file.read(0, min(file.size, limits.SPOOL_BYTES))
        if os.path.exists(self._hook_dir / SPOOL_NAME) or self._losses not in (b"", before):
            with suppress(OSError):
                hook = subprocess.Popen(self._command, stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
                while hook.poll() is None:
                    await asyncio.sleep(0.01)
