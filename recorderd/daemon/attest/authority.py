"""When a head goes to a timestamp authority."""

import base64
import time
from collections.abc import Callable
from contextlib import suppress
from itertools import islice

from recorderd.daemon.attest.attester import Party
from recorderd.daemon.attest.submissions import Claim, Errand
from recorderd.daemon.store.record import Batch
from recorderd.datadir.layout import DataFolder, companion
from recorderd_durable.linefile import LineReader
from recorderd_format import limits, names
from recorderd_format.canonical import canonical, parse
from recorderd_format.errors import BadData
from recorderd_format.statements import Head
from recorderd_net.http_client import http_session
from recorderd_net.urls import without_password
from recorderd_tsa.client import stamp


class Authority(Party):
    kind = "timestamp authority"
    suffix = names.TIMESTAMPS_SUFFIX
    at_once = 4
    longest_pause = 60

    def __init__(self, url: str, folder: DataFolder, on_progress: Callable[[Claim], None]) -> None:
        super().__init__(without_password(url), folder, on_progress)
        self._address = url
        self._http = http_session()

    def notice(self, errand: Errand, batch: Batch) -> None:
        if batch.started or batch.sealed:
            self.want(errand, first=batch.started or batch.closed)

    def still_worth(self, errand: Errand) -> bool:
        """A seal in mid-session that has waited too long is left to the next: its token could only come late."""
        return errand.first or time.monotonic() < errand.wanted_at + limits.STRICT_LAG_SECONDS - 2

    def resume(self, errand: Errand, *, closed: bool) -> None:
        path = companion(self._folder.records / errand.claim.name, self.suffix)
        with suppress(OSError, BadData, KeyError, TypeError), LineReader(path) as tokens:
            ours = (token for token in map(parse, islice(tokens.backwards(), 32)) if token["tsa"] == self.url)
            errand.covered = max((int(token["count"]) for token in ours), default=0)
        if errand.covered < (errand.claim.head.lines if closed else 1):
            self.want(errand, first=True)

    async def ask(self, errand: Errand, head: Head) -> bytes:
        token = base64.b64encode(await stamp(self._http, self._address, bytes.fromhex(head.head))).decode()
        return canonical(
            {"v": names.TIMESTAMP_VERSION, "count": head.lines, "head": head.head, "tsa": self.url, "token": token}
        )

    async def close(self) -> None:
        await super().close()
        await self._http.close()
