"""Journals the model calls that a framework reports, through the codec of the API whose form it uses."""

from collections.abc import Callable

from recorderd.api.session import Session
from recorderd_journal.failsafe import never_raises
from recorderd_journal.providers.apis import read_request
from recorderd_journal.providers.calls import Json
from recorderd_journal.providers.codec import Codec
from recorderd_journal.providers.exchange import Exchange
from recorderd_journal.providers.priced import note_priced
from recorderd_journal.values import encode, plain


def wants_model_calls(session: Session) -> bool:
    """A wrapped client journals its calls itself, and exactly."""
    return session.journal is not None and not session.journal.has_wrapped


@never_raises
def journal_request(session: Session, codec: type[Codec], body: Json, provider: str = "") -> Exchange | None:
    request = read_request(codec, plain(body))
    request.omitted, request.provider = "reported", provider or request.provider
    return session.journal.exchange(request) if session.journal else None


@never_raises
def journal_answer(exchange: Exchange, body: Callable[[], Json]) -> None:
    try:
        exchange.feed(encode(plain(body())))
    finally:
        exchange.end()
    if (answer := exchange.codec.answer()).usage:
        note_priced(exchange.trace_dir, answer.usage, answer.text)
