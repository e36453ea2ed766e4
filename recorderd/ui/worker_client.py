"""The server's side of its worker: one question at a time, and a new process if the last one died."""

import asyncio
import os
import pickle
import signal
import sys
from asyncio.subprocess import PIPE, Process
from contextlib import suppress

from recorderd.ui.protocol import LENGTH, Page, Progress, Question, Settings, framed

# -P, or a `recorderd` folder in the project that the user is in would be imported.
_COMMAND = (sys.executable, "-P", "-m", "recorderd.ui.worker")


class WorkerDied(Exception):
    pass


class WorkerClient:
    def __init__(self, settings: Settings) -> None:
        self.progress: Progress | None = None  # of the question in hand
        self._settings = settings
        self._process: Process | None = None
        self._turn = asyncio.Lock()

    async def ask(self, question: Question) -> Page:
        """A question that is cancelled while it waits is never asked. Once asked, its answer is read to the end."""
        await self._turn.acquire()
        exchange = asyncio.create_task(self._exchange(question))
        exchange.add_done_callback(lambda _: self._turn.release())
        if page := await asyncio.shield(exchange):
            return page
        raise WorkerDied

    async def stop(self) -> None:
        if process := self._process:
            self._process = None
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)  # with the checker's processes; the index outlives a kill
            await process.wait()

    async def _exchange(self, question: Question) -> Page | None:
        try:
            process = await self._running()
            assert process.stdin
            assert process.stdout
            process.stdin.write(framed(question))
            while True:
                (length,) = LENGTH.unpack(await process.stdout.readexactly(LENGTH.size))
                if isinstance(message := pickle.loads(await process.stdout.readexactly(length)), Page):
                    return message
                self.progress = message
        except (asyncio.IncompleteReadError, OSError):
            await self.stop()
            return None
        finally:
            self.progress = None

    async def _running(self) -> Process:
        if not self._process or self._process.returncode is not None:
            self._process = await asyncio.create_subprocess_exec(
                *_COMMAND, stdin=PIPE, stdout=PIPE, start_new_session=True
            )
            assert self._process.stdin
            self._process.stdin.write(framed(self._settings))
        return self._process
