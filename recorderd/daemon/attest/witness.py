"""When a head goes to a witness."""

import time
from collections.abc import Callable

import structlog

from recorderd.daemon.attest.attester import Party
from recorderd.daemon.attest.submissions import Claim, Errand
from recorderd.daemon.store.record import Batch
from recorderd.datadir.layout import DataFolder
from recorderd_format import names
from recorderd_format.canonical import canonical
from recorderd_format.errors import BadData
from recorderd_format.statements import Head
from recorderd_net.http_client import http_session
from recorderd_witness.client import Conflict, WitnessClient

log = structlog.get_logger()

_OTHER_LINES_SECONDS = 1.0
# A record gets this many requests at once, and then one each interval: faster calls share a statement.
_BURST = 32
_INTERVAL = 0.2


class Witness(Party):
    kind = "witness"
    suffix = names.STATEMENTS_SUFFIX
    at_once = 16
    longest_pause = 4

    def __init__(
        self, url: str, folder: DataFolder, on_progress: Callable[[Claim], None], on_dispute: Callable[[str], None]
    ) -> None:
        self._http = http_session()
        self._client = WitnessClient(self._http, url)
        self._on_dispute = on_dispute
        super().__init__(self._client.url, folder, on_progress)

    def notice(self, errand: Errand, batch: Batch) -> None:
        if batch.started or batch.call or batch.sealed:
            self.want(errand, errand.paced_until - _BURST * _INTERVAL - time.monotonic())
        else:
            self.want(errand, _OTHER_LINES_SECONDS)

    def resume(self, errand: Errand, *, closed: bool) -> None:
        self.want(errand)

    async def ask(self, errand: Errand, head: Head) -> bytes | None:
        now = time.monotonic()
        errand.paced_until = min(max(errand.paced_until, now) + _INTERVAL, now + (_BURST + 1) * _INTERVAL)
        try:
            statement = await self._client.witness(head, head.sign(errand.claim.key))
        except Conflict as conflict:
            if not conflict.proven:
                raise BadData(str(conflict)) from None
            log.error("the record differs from what was witnessed", record=errand.claim.name, cause=str(conflict))
            self._on_dispute(errand.claim.name)
            return None
        return canonical(statement.fields)

    async def close(self) -> None:
        await super().close()
        await self._http.close()
