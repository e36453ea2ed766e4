"""Appends statements, tokens and proofs to records' companions, off the event loop."""

import asyncio
import os
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

import structlog

from recorderd.daemon.attest.submissions import Submission
from recorderd.daemon.store import torn_tail
from recorderd.datadir.layout import DataFolder, companion
from recorderd_format import limits
from recorderd_format.canonical import canonical

log = structlog.get_logger()

_THREADS = 4  # a disk takes several syncs at once
_LINES_A_TURN = 32


class CompanionLine(NamedTuple):
    """A checked line for the companion with that suffix."""

    suffix: str
    fields: dict[str, Any]


class CompanionWriter:
    """`on_done` gets the submission, the lines that were attested, and the bytes written or the error."""

    def __init__(self, folder: DataFolder, on_done: Callable[[Submission, int, int | Exception], None]) -> None:
        self._folder = folder
        self._on_done = on_done
        self._waiting: deque[tuple[Submission, CompanionLine]] = deque()
        self._workers: set[asyncio.Task[None]] = set()

    @property
    def congested(self) -> bool:
        return len(self._waiting) > limits.UNSTORED_ATTESTATIONS

    def add(self, submission: Submission, attestation: CompanionLine) -> None:
        self._waiting.append((submission, attestation))
        if len(self._workers) < _THREADS:
            self._workers.add(asyncio.create_task(self._work()))

    async def finish(self) -> None:
        await asyncio.gather(*self._workers)

    async def _work(self) -> None:
        try:
            while self._waiting:
                share = min(_LINES_A_TURN, -(-len(self._waiting) // _THREADS))
                taken = [self._waiting.popleft() for _ in range(share)]
                results = await asyncio.to_thread(self._store_each, taken)
                for (submission, attestation), result in zip(taken, results, strict=True):
                    self._on_done(submission, attestation.fields["count"], result)
        finally:
            self._workers.discard(asyncio.current_task())

    def _store_each(self, taken: list[tuple[Submission, CompanionLine]]) -> list[int | Exception]:
        results: list[int | Exception] = []
        for submission, attestation in taken:
            try:
                results.append(self._store(submission.record.name, attestation))
            except Exception as error:  # one record's trouble must not cost the others their lines
                results.append(error)
        return results

    def _store(self, name: str, attestation: CompanionLine) -> int:
        line = canonical(attestation.fields) + b"\n"
        with torn_tail.open_companion(self._folder, name, attestation.suffix) as file:
            if line not in file.read(max(0, file.size - 4096), 4096):  # a witness answers a repeat as before
                file.append(line)
            file.sync()
        if not os.path.lexists(record := f"{self._folder.records}/{name}"):
            advice = "a record was moved before it was complete; append this file to the one that was moved with it"
            log.warning(advice, file=companion(record, attestation.suffix))
        return len(line)
