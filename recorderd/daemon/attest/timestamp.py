"""When a head goes to a timestamp authority: by itself while the authority keeps up, and else in a batch."""

import asyncio
import base64
import time
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from math import inf

from recorderd.daemon.attest.attester import Attester
from recorderd.daemon.attest.companions import CompanionLine
from recorderd.daemon.attest.submissions import Submission
from recorderd.daemon.store.record import WriteBatch
from recorderd.datadir.layout import DataFolder, companion
from recorderd_durable.linefile import LineReader
from recorderd_format import limits, merkle, names
from recorderd_format.canonical import parse
from recorderd_format.errors import BadData, RecorderdError
from recorderd_format.statements import Head
from recorderd_net.rate_limit import TokenBucket
from recorderd_net.urls import without_password
from recorderd_tsa.client import stamp

_BURST = 20  # tokens, and then one a second, unless an interval is set
_PLAIN_AT_ONCE = 4
_BEHIND_SECONDS = 1.0  # a head that has waited this long shares its token with all that wait


class TimestampAttester(Attester):
    kind = "timestamp authority"

    def __init__(self, url: str, folder: DataFolder, interval: float | None) -> None:
        super().__init__(without_password(url), folder)
        self._address = url
        self._interval = interval
        self._pace = TokenBucket(1 / interval, 1) if interval else TokenBucket(1, _BURST if interval is None else inf)
        self._wake: asyncio.TimerHandle | None = None

    def lines_durable(self, submission: Submission, batch: WriteBatch) -> None:
        if batch.started or batch.sealed:
            self.schedule(submission)

    def resume(self, submission: Submission, *, closed: bool) -> None:
        for suffix in (names.TIMESTAMPS_SUFFIX, names.PROOFS_SUFFIX):
            path = companion(self._folder.records / submission.record.name, suffix)
            with suppress(OSError, BadData, KeyError, TypeError), LineReader(path) as tokens:
                ours = (token for token in map(parse, islice(tokens.backwards(), 32)) if token["tsa"] == self.url)
                submission.covered = max([submission.covered, *(int(token["count"]) for token in ours)])
        submission.answered = submission.covered
        if submission.covered < (submission.record.head.lines if closed else 1):
            self.schedule(submission)

    def request_size(self) -> int:
        now, waiting = time.monotonic(), len(self._ready)
        allowed = self._pace.tokens(now)
        behind = waiting > allowed or now > self._ready.first().wanted_since + _BEHIND_SECONDS
        if allowed >= 1 and (behind or len(self._active) < _PLAIN_AT_ONCE):
            self._pace.charge(1, now)
            return min(waiting, limits.TSA_BATCH_HEADS) if behind else 1
        if not self._wake:
            delay = (1 - allowed) * (self._interval or 1) if allowed < 1 else _BEHIND_SECONDS / 4
            self._wake = self._loop.call_later(max(delay, 0.001), self._woken)
        return 0

    def _woken(self) -> None:
        self._wake = None
        self._dispatch()

    async def attest(self, submissions: Sequence[Submission], heads: Sequence[Head]) -> list[CompanionLine]:
        digests = [bytes.fromhex(head.head) for head in heads]
        tree = merkle.MerkleTree(digests) if len(heads) > 1 else None
        try:
            token = await stamp(self._http, self._address, merkle.batch_imprint(tree.root) if tree else digests[0])
        except RecorderdError:
            if self._interval is None:  # the backoff paces failures, and they must not use up the plain tokens
                self._pace.charge(-1, time.monotonic())
            raise
        shared = {"tsa": self.url, "token": base64.b64encode(token).decode()}
        lines = [{"count": head.lines, "head": head.head, **shared} for head in heads]
        if not tree:
            return [CompanionLine(names.TIMESTAMPS_SUFFIX, {"v": names.TIMESTAMP_VERSION, **lines[0]})]
        return [
            CompanionLine(names.PROOFS_SUFFIX, {"v": names.PROOF_VERSION, **line, **tree.proof(index)})
            for index, line in enumerate(lines)
        ]
