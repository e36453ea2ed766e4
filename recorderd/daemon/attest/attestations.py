"""Gets records' heads vouched for by every witness and authority, always after the lines are on disk.

A record that may lack a statement or token has an empty file of its name under `unvouched/`, so a daemon that
starts finds what is owed without reading every record.
"""

import asyncio
import os
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress

from recorderd.daemon.attest.attester import Party
from recorderd.daemon.attest.submissions import Claim, Errand
from recorderd.daemon.config import Config
from recorderd.daemon.store.record import Batch, Owner, Record
from recorderd_durable import files
from recorderd_format import limits
from recorderd_format.lines import session_fp
from recorderd_format.statements import Head

_FEW = 8  # records of one owner; when the queues are full, those with more give way first


class Vouching:
    def __init__(self, config: Config, on_dispute: Callable[[str], None]) -> None:
        self._marks = config.folder.unvouched
        self._wait = config.witness_wait_ms / 1000
        self._loop = asyncio.get_running_loop()
        self.claims: dict[str, Claim] = {}  # by file name
        self._held: Counter[Owner] = Counter()
        self.parties: list[Party] = []
        # Imported only if needed: the HTTP library is most of a daemon's start-up.
        if config.witnesses:
            from recorderd.daemon.attest.witness import Witness

            self.parties += [Witness(url, config.folder, self._progress, on_dispute) for url in config.witnesses]
        if config.authorities:
            from recorderd.daemon.attest.authority import Authority

            self.parties += [Authority(url, config.folder, self._progress) for url in config.authorities]
        self._witnesses = len(config.witnesses)
        self._left_on_disk = bool(self.parties)
        if self.parties:
            files.make_dir(self._marks)

    def expect(self, record: Record) -> None:
        """Mark the record before anything is written to it."""
        if not self.parties:
            return
        if claim := self.claims.get(record.name):
            claim.released = False
            return
        head = Head(record.keys.key.public_key, session_fp(record.session), 0, "")
        claim = self.claims[record.name] = Claim(record.name, record.keys.key, head, record.owner)
        self._held[record.owner] += 1
        claim.errands = [Errand(party, claim) for party in self.parties]
        try:
            os.close(os.open(f"{self._marks}/{record.name}", os.O_CREAT | os.O_EXCL, 0o600))
        except FileExistsError:
            claim.inherited = True
        except OSError:
            pass  # without its mark the record is still vouched for, unless we die first

    def durable(self, record: Record, batch: Batch) -> None:
        if not (claim := self.claims.get(record.name)):
            return
        claim.head = Head(claim.head.recorder_key, claim.head.session_fp, batch.count, batch.head)
        claim.source = record.source
        for errand in claim.errands:
            if claim.inherited:
                errand.party.resume(errand, closed=bool(record.closed_by))
            if batch.lines:
                errand.party.notice(errand, batch)
        claim.inherited = False

    def released(self, name: str) -> None:
        if not (claim := self.claims.get(name)):
            return
        claim.released = True
        self._progress(claim)
        crowding = len(self.claims) > limits.AWAITED_RECORDS * (1 if self._held[claim.owner] > _FEW else 2)
        if name in self.claims and (claim.inherited or crowding):
            self._left_on_disk |= not claim.inherited
            self._drop(claim)

    def _drop(self, claim: Claim) -> None:
        del self.claims[claim.name]
        self._held[claim.owner] -= 1
        if not self._held[claim.owner]:
            del self._held[claim.owner]
        for errand in claim.errands:
            errand.party.forget(errand)

    def left_over(self) -> Iterator[str]:
        """The marked records that are in no queue, while there is room for them."""
        if not self._left_on_disk or len(self.claims) > limits.AWAITED_RECORDS / 2:
            return
        self._left_on_disk = False
        with os.scandir(self._marks) as marks:
            for mark in marks:
                if len(self.claims) >= limits.AWAITED_RECORDS:
                    self._left_on_disk = True
                    return
                if mark.name not in self.claims:
                    yield mark.name

    def unmark(self, name: str) -> None:
        with suppress(OSError):
            os.unlink(f"{self._marks}/{name}")

    def when_witnessed(self, name: str, count: int, then: Callable[[], None]) -> None:
        """Call `then` once every witness has covered `count` lines, or the configured wait is up."""
        if not (claim := self.claims.get(name)):
            then()
            return

        def time_up() -> None:
            claim.waiters.remove(waiter)
            then()

        waiter = count, then, self._loop.call_later(self._wait, time_up)
        claim.waiters.append(waiter)
        for errand in claim.errands[: self._witnesses]:
            errand.party.hurry(errand)
        self._progress(claim)

    def _progress(self, claim: Claim) -> None:
        if claim.waiters:
            covered = min(errand.covered for errand in claim.errands[: self._witnesses])
            ready = [waiter for waiter in claim.waiters if waiter[0] <= covered]
            claim.waiters = [waiter for waiter in claim.waiters if waiter[0] > covered]
            for _, then, timer in ready:
                timer.cancel()
                then()
        finished = claim.released and not claim.inherited and all(e.done and not e.refused for e in claim.errands)
        if finished and self.claims.get(claim.name) is claim:
            self._drop(claim)
            self.unmark(claim.name)

    def backlogs(self) -> dict[Party, int]:
        """How many records wait for each party."""
        claims = self.claims.values()
        return {party: sum(not claim.errands[n].done for claim in claims) for n, party in enumerate(self.parties)}

    async def settle(self, seconds: float, only: Collection[str] | None = None) -> list[str]:
        """Wait for what is outstanding, and say what still is when the time is up."""
        claims = [self.claims[name] for name in (self.claims if only is None else only) if name in self.claims]
        errands = [errand for claim in claims for errand in claim.errands]
        deadline = self._loop.time() + seconds
        for party in self.parties:
            party.hurried += 1
        try:
            for errand in errands:
                errand.party.hurry(errand)
            waiting = errands
            while (waiting := [errand for errand in waiting if not errand.done]) and self._loop.time() < deadline:
                await asyncio.sleep(0.005 + len(waiting) / 100_000)
        finally:
            for party in self.parties:
                party.hurried -= 1
        return [_missing(errand) for errand in errands if errand.refused or not errand.done]

    async def close(self) -> None:
        for party in self.parties:
            await party.close()


def _missing(errand: Errand) -> str:
    party = errand.party
    if errand.refused:
        return f"{errand.claim.name}: the {party.kind} {party.url} knows another head of this record"
    lines = f"lines {errand.covered} to {errand.wanted - 1}" if errand.covered else "any line"
    cause = party.trouble or "no answer yet"
    return f"{errand.claim.name}: nothing from the {party.kind} {party.url} for {lines} ({cause})"
