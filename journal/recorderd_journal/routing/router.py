"""`ModelRouter`: which model a run is on, and the client that serves it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from recorderd_format.errors import BadData
from recorderd_journal.fold import strip_internal
from recorderd_journal.harness.models import check_model
from recorderd_journal.routing.control import RunControl, Swap
from recorderd_journal.values import plain
from recorderd_journal.writer import Journal

Client = TypeVar("Client")


@dataclass(frozen=True)
class Turn:
    """Go on with `messages`, unless there is a `stop_reason`."""

    messages: list[Any]
    stop_reason: str | None


class ModelRouter(Generic[Client]):
    """Starts on the journal's provider and model. `providers` makes each provider's client, when it is first needed.

    Call `next_turn` before every request: nothing else changes the model.
    """

    def __init__(
        self, journal: Journal, providers: Mapping[str, Callable[[], Client]], control: RunControl | None = None
    ) -> None:
        if not journal.model or journal.provider not in providers:
            raise BadData(
                f"the run starts on '{journal.provider}:{journal.model}'; give its journal a model, and one of the "
                f"providers {', '.join(providers)}"
            )
        self.journal = journal
        self.control = control or RunControl()
        self.provider, self.model = journal.provider, journal.model
        self.playbook: str | None = None
        self._makers = providers
        self._clients: dict[str, Client] = {}
        self._default = Swap(self.model, self.provider, "", "playbook")
        declared = journal.harness.settings.get("playbooks")
        self._playbooks = {book.get("name"): book for book in declared or () if isinstance(book, Mapping)}
        self._on_playbook_model = False

    @property
    def client(self) -> Client:
        return self._client_of(self.provider)

    def _client_of(self, provider: str) -> Client:
        if provider not in self._makers:
            raise BadData(f"unknown provider '{provider}'; this run knows {', '.join(self._makers)}")
        if provider not in self._clients:
            self._clients[provider] = self._makers[provider]()
        return self._clients[provider]

    def switch_model(self, model: str = "", *, provider: str = "", reason: str = "") -> None:
        """From the next turn on. Safe to call from any thread."""
        self.control.switch_model(model, provider=provider, reason=reason)

    def switch_playbook(self, name: str | None, reason: str = "") -> bool:
        """Enter one of the harness's playbooks, or leave with None. False if it has none of that name.

        The playbook's `model` holds from the next turn on, and the harness's own comes back when it is left.
        """
        known = name is None or name in self._playbooks
        self.journal.event("playbook_switch", {"to": name, "from": self.playbook, "ok": known, "reason": reason})
        if not known:
            return False
        book = self._playbooks.get(name, {}) if name else {}
        model, provider = str(book.get("model") or ""), str(book.get("model_provider") or "")
        if model or provider or self._on_playbook_model:
            why = f"playbook {name}" if model or provider else f"left playbook {self.playbook}"
            self.control.queue(Swap(model or self._default.model, provider or self._default.provider, why, "playbook"))
        self.playbook, self._on_playbook_model = name, bool(model or provider)
        return True

    def next_turn(self, messages: Sequence[Any]) -> Turn:
        """Carry out the orders that wait. While a tool call is unanswered this is no boundary, and they wait on."""
        messages = list(messages)
        if _awaits_tool(messages):
            return Turn(messages, None)
        if stop_reason := self.control.stop_reason:
            return Turn(messages, stop_reason)
        for order in self.control.take_orders():
            if isinstance(order, Swap):
                messages = self._swap(order, messages)
            else:
                self.journal.event("user_steer", {"content": order})
                messages.append({"role": "user", "content": f"[From the operator, while you worked]\n{order}"})
        return Turn(messages, None)

    def _swap(self, order: Swap, messages: list[Any]) -> list[Any]:
        provider, model = order.provider or self.provider, order.model or self.model
        if (provider, model) == (self.provider, self.model):
            return messages
        try:
            self._client_of(provider)
            if order.source != "playbook":  # which is the spec's own word
                check_model(self.journal.harness.settings, provider, model)
        except Exception as error:  # the user's own code made the client, and the run must outlive a bad order
            failure = {"requested_model": order.model, "requested_provider": order.provider, "source": order.source}
            self.journal.event("model_swap_failed", {**failure, "error": f"{type(error).__name__}: {error}"})
            return messages
        self.provider, self.model = provider, model
        self.journal.model_swap(model, provider=provider, reason=order.reason, source=order.source, messages=messages)
        return strip_internal([plain(message) for message in messages], self.journal.api)[0]


def _awaits_tool(messages: list[Any]) -> bool:
    content = plain(messages[-1]).get("content") if messages else None
    return isinstance(content, list) and any(isinstance(b, dict) and b.get("type") == "tool_use" for b in content)
