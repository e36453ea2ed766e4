"""How one part of the daemon tells others what happened without knowing them."""

from collections.abc import Callable
from typing import Generic, TypeVarTuple

import structlog

log = structlog.get_logger()

Args = TypeVarTuple("Args")


class Signal(list[Callable[[*Args], object]], Generic[*Args]):
    """Calls its subscribers at once, in the order in which they subscribed. One that raises stops no other."""

    def subscribe(self, subscriber: Callable[[*Args], object]) -> None:
        self.append(subscriber)

    def emit(self, *args: *Args) -> None:
        for subscriber in self:
            try:
                subscriber(*args)
            except Exception:
                log.exception("a subscriber failed")
