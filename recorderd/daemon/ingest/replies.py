"""Where the answer to a message goes."""

import asyncio
from typing import Any, Protocol

Answer = dict[str, Any]


class Reply(Protocol):
    def answer(self, answer: Answer) -> None: ...

    def waiting(self, wait_ms: int) -> None:
        """The line is on disk, and the answer waits for witnesses."""


class FutureReply(asyncio.Future[Answer]):
    def answer(self, answer: Answer) -> None:
        if not self.done():
            self.set_result(answer)

    def waiting(self, wait_ms: int) -> None:
        pass
