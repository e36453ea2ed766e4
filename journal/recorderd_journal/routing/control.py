"""Orders for a run, given from any thread and carried out at its next turn boundary."""

import threading
from typing import NamedTuple

from recorderd_format import limits
from recorderd_format.errors import BadData, RecorderdError


class Swap(NamedTuple):
    """An empty `model` or `provider` stays as it is."""

    model: str
    provider: str
    reason: str
    source: str


class TooManyOrders(RecorderdError):
    pass


class RunControl:
    def __init__(self) -> None:
        self.stop_reason: str | None = None
        self._orders: list[Swap | str] = []
        self._lock = threading.Lock()

    def request_stop(self, reason: str = "") -> None:
        self.stop_reason = reason or "an operator stopped the run"

    def send_message(self, content: str) -> None:
        """Steer: the model is given this as a message from the user."""
        if not content.strip():
            raise BadData("a steering message needs some content")
        self.queue(content.strip())

    def switch_model(self, model: str = "", *, provider: str = "", reason: str = "") -> None:
        if not (model.strip() or provider.strip()):
            raise BadData("name a model, a provider or both")
        self.queue(Swap(model.strip(), provider.strip(), reason, "operator"))

    def queue(self, order: Swap | str) -> None:
        with self._lock:
            if len(self._orders) >= limits.CONTROL_QUEUED_ORDERS:
                raise TooManyOrders(f"{len(self._orders):,} orders already wait for the run's next turn")
            self._orders.append(order)

    def take_orders(self) -> list[Swap | str]:
        """In the order given. A text is a steering message."""
        with self._lock:
            orders, self._orders = self._orders, []
        return orders
