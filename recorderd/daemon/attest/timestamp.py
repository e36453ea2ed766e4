"""When a head goes to a timestamp authority."""

import base64
import time
from contextlib import suppress
from itertools import islice

from recorderd.daemon.attest.attester import Attester
from recorderd.daemon.attest.submissions import Submission
from recorderd.daemon.store.record import WriteBatch
from recorderd.datadir.layout import DataFolder, companion
from recorderd_durable.linefile import LineReader
from recorderd_format import limits, names
from recorderd_format.canonical import canonical, parse
from recorderd_format.errors import BadData
from recorderd_format.statements import Head
from recorderd_net.urls import without_password
from recorderd_tsa.client import stamp


class TimestampAttester(Attester):
    kind = "timestamp authority"
    suffix = names.TIMESTAMPS_SUFFIX
    concurrency = 4
    max_retry_delay = 60

    def __init__(self, url: str, folder: DataFolder) -> None:
        super().__init__(without_password(url), folder)
        self._address = url

    def lines_durable(self, submission: Submission, batch: WriteBatch) -> None:
        if batch.started or batch.sealed:
            self.schedule(submission, priority=batch.started or batch.closed)

    def still_useful(self, submission: Submission) -> bool:
        """A seal in mid-session that has waited too long is left to the next: its token could only come late."""
        return submission.priority or time.monotonic() < submission.wanted_at + limits.STRICT_LAG_SECONDS - 2

    def resume(self, submission: Submission, *, closed: bool) -> None:
        path = companion(self._folder.records / submission.record.name, self.suffix)
        with suppress(OSError, BadData, KeyError, TypeError), LineReader(path) as tokens:
            ours = (token for token in map(parse, islice(tokens.backwards(), 32)) if token["tsa"] == self.url)
            submission.covered = max((int(token["count"]) for token in ours), default=0)
        if submission.covered < (submission.record.head.lines if closed else 1):
            self.schedule(submission, priority=True)

    async def attest(self, submission: Submission, head: Head) -> bytes:
        token = base64.b64encode(await stamp(self._http, self._address, bytes.fromhex(head.head))).decode()
        fields = {"v": names.TIMESTAMP_VERSION, "count": head.lines, "head": head.head, "tsa": self.url}
        return canonical({**fields, "token": token})
