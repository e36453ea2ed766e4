"""When a head goes to a witness."""

import time
from collections.abc import Callable, Sequence

import structlog

from recorderd.daemon.attest.attester import Attester
from recorderd.daemon.attest.companions import CompanionLine
from recorderd.daemon.attest.submissions import Submission
from recorderd.daemon.attest.successions import SuccessionSender
from recorderd.daemon.store.record import WriteBatch
from recorderd.datadir.layout import DataFolder
from recorderd_format import names
from recorderd_format.errors import BadData
from recorderd_format.statements import Head
from recorderd_net.rate_limit import TokenBucket
from recorderd_witness.client import Conflict, WitnessClient

log = structlog.get_logger()

_OTHER_LINES_SECONDS = 0.5  # taken from the lag, which must also hold an outage
# A record gets this many requests at once, and then `_RATE` a second: faster calls share a statement.
_BURST = 32
_RATE = 5


class WitnessAttester(Attester):
    kind = "witness"

    def __init__(self, url: str, folder: DataFolder, on_dispute: Callable[[str], None]) -> None:
        super().__init__(url, folder)
        self._client = WitnessClient(self._http, url)
        self.url, self._on_dispute = self._client.url, on_dispute
        self._successions = SuccessionSender(self._client, folder.key_json)

    async def close(self) -> None:
        await self._successions.close()
        await super().close()

    def lines_durable(self, submission: Submission, batch: WriteBatch) -> None:
        if batch.started or batch.call or batch.sealed:
            self.schedule(submission, submission.rate_limit.delay(time.monotonic()) if submission.rate_limit else 0)
        else:
            self.schedule(submission, _OTHER_LINES_SECONDS)

    def resume(self, submission: Submission, *, closed: bool) -> None:
        self.schedule(submission)

    def sending(self, submission: Submission, now: float) -> None:
        """Charged at once: a round of lines may come before the request's task starts."""
        super().sending(submission, now)
        submission.rate_limit = submission.rate_limit or TokenBucket(_RATE, _BURST, max_debt=1)
        submission.rate_limit.charge(1, now)

    async def attest(self, submissions: Sequence[Submission], heads: Sequence[Head]) -> list[CompanionLine | None]:
        [submission], [head] = submissions, heads
        try:
            statement = await self._successions.witness(head, head.sign(submission.record.key))
        except Conflict as conflict:
            if not conflict.proven:
                raise BadData(str(conflict)) from None
            log.error("the record differs from what was witnessed", record=submission.record.name, cause=str(conflict))
            self._on_dispute(submission.record.name)
            return [None]
        return [CompanionLine(names.STATEMENTS_SUFFIX, statement.fields)]
