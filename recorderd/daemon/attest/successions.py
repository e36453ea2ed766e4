"""Tells a witness which keys led to the one that it hears from, so that an auditor who pinned one finds the rest."""

import asyncio
import time
from dataclasses import dataclass
from pathlib import Path

import structlog

from recorderd.datadir.keys import read_public
from recorderd_format.errors import RecorderdError, Unreachable
from recorderd_format.statements import Head, Statement
from recorderd_witness.client import NotServed, WitnessClient

log = structlog.get_logger()

_WAIT_SECONDS = 2  # how long a statement is held back, so that a short-lived daemon does not leave before it has told
_TRIES = 3  # in a row, for a witness that answers heads and fails at this
_AFTER_FAILURE_SECONDS = 60  # it may be upgraded
_AFTER_SUCCESS_SECONDS = 3600  # it may be restored from a backup


@dataclass
class _Offer:
    task: asyncio.Task[None] | None = None
    started: float = 0
    due: float = 0
    failures: int = 0


class SuccessionSender:
    """Successions travel with heads, so they reach a witness that was away or is new, and need no queue."""

    def __init__(self, client: WitnessClient, key_json: Path) -> None:
        self._client = client
        self._key_json = key_json
        self._offers: dict[str, _Offer] = {}  # by the key of a head

    async def witness(self, head: Head, req_sig: str) -> Statement:
        """`WitnessClient.witness`. A witness that takes no successions still gets every head."""
        offer = self._offers.setdefault(head.recorder_key, _Offer())
        try:
            statement = await self._client.witness(head, req_sig)
        except NotServed:  # it may serve a key that this one follows
            await asyncio.wait([self._sending(offer)])
            return await self._client.witness(head, req_sig)
        if time.monotonic() >= offer.due:
            task = self._sending(offer)
            await asyncio.wait([task], timeout=max(0, offer.started + _WAIT_SECONDS - time.monotonic()))
        return statement

    async def close(self) -> None:
        tasks = [offer.task for offer in self._offers.values() if offer.task and offer.task.cancel()]
        await asyncio.gather(*tasks, return_exceptions=True)

    def _sending(self, offer: _Offer) -> asyncio.Task[None]:
        if not offer.task or offer.task.done():
            offer.task, offer.started = asyncio.create_task(self._send(offer)), time.monotonic()
        return offer.task

    async def _send(self, offer: _Offer) -> None:
        try:
            await self._client.send_successions(read_public(self._key_json).successions)
        except (RecorderdError, OSError) as error:
            if not offer.failures:
                log.warning("the witness has not learnt of a key rotation", url=self._client.url, cause=str(error))
            offer.failures += 1
            if offer.failures >= _TRIES or not isinstance(error, Unreachable):
                offer.due = time.monotonic() + _AFTER_FAILURE_SECONDS
        else:
            offer.failures, offer.due = 0, time.monotonic() + _AFTER_SUCCESS_SECONDS
