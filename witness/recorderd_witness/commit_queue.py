"""Group commit: requests that arrive while one commit is under way share the next."""

import asyncio

import structlog

from recorderd_format import limits
from recorderd_format.errors import Unreachable
from recorderd_witness.metrics import WitnessMetrics
from recorderd_witness.store import StatementRow, WitnessStore

log = structlog.get_logger()


class CommitQueue:
    def __init__(self, store: WitnessStore, metrics: WitnessMetrics) -> None:
        self._store = store
        self._metrics = metrics
        self._waiting: list[tuple[StatementRow, asyncio.Future[StatementRow]]] = []
        self._task: asyncio.Task[None] | None = None
        self._failing = False

    def remember(self, row: StatementRow) -> asyncio.Future[StatementRow]:
        """Resolves to the row that is on disk for this count, or raises `Unreachable`."""
        if len(self._waiting) >= limits.WITNESS_WAITING:
            raise Unreachable("too many requests are waiting")
        done: asyncio.Future[StatementRow] = asyncio.get_running_loop().create_future()
        self._waiting.append((row, done))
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
                    firsts = await self._store.remember([row for row, _ in batch])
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
