"""Requests that arrive while one commit is under way share the next."""

import asyncio

import structlog

from recorderd_format import limits
from recorderd_format.errors import Unreachable
from recorderd_witness.memory import Entry, Memory
from recorderd_witness.metrics import Metrics

log = structlog.get_logger()


class Commits:
    def __init__(self, memory: Memory, metrics: Metrics) -> None:
        self._memory = memory
        self._metrics = metrics
        self._waiting: list[tuple[Entry, asyncio.Future[Entry]]] = []
        self._task: asyncio.Task[None] | None = None
        self._failing = False

    def remember(self, entry: Entry) -> asyncio.Future[Entry]:
        """Gives the entry that is on disk for this count, or raises `Unreachable`."""
        if len(self._waiting) >= limits.WITNESS_WAITING:
            raise Unreachable("too many requests are waiting")
        done: asyncio.Future[Entry] = asyncio.get_running_loop().create_future()
        self._waiting.append((entry, done))
        self._task = self._task or asyncio.create_task(self._commit_all())
        return done

    async def finish(self) -> None:
        if self._task:
            await self._task

    async def _commit_all(self) -> None:
        while self._waiting:
            batch, self._waiting = self._waiting, []
            try:
                with self._metrics.commit_seconds.time():
                    firsts = await self._memory.remember([entry for entry, _ in batch])
            except Exception as error:  # whatever it was, no request may be left waiting
                # The batch may be on disk even so. Its statements were not handed out, and a retry finds them.
                if not self._failing:
                    log.error("cannot remember, so signed requests get 503", error=str(error))
                self._failing = True
                for _, done in batch:
                    if not done.cancelled():
                        done.set_exception(Unreachable(str(error)))
                continue
            if self._failing:
                log.info("remembering again")
            self._failing = False
            for (_, done), first in zip(batch, firsts, strict=True):
                if not done.cancelled():
                    done.set_result(first)
        self._task = None
