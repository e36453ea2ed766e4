"""One model call on its way, from its request to its answer or failure. Nothing here raises."""

from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from recorderd_journal.failsafe import never_raises
from recorderd_journal.providers.answers import AnswerReader
from recorderd_journal.providers.calls import Json, Request
from recorderd_journal.providers.codec import Codec

Piece = TypeVar("Piece", bytes, Json)


class Exchange:
    """`on_end` is called when the answer is over. It may be called again."""

    def __init__(self, codec: type[Codec], on_end: Callable[["Exchange"], object]) -> None:
        self.codec = codec()
        self.request_id: str | None = None
        self.error: BaseException | None = None
        self.abandoned = False
        self.trace_dir = ""  # where the call is journaled
        self._reader, self._on_end = AnswerReader(self.codec), on_end

    @never_raises
    def feed(self, piece: bytes | Json) -> None:
        """Some bytes of the response's body, or one event of its stream."""
        if isinstance(piece, dict):
            self.codec.read_event(piece)
        else:
            self._reader.feed(piece)
        if self.codec.ended:
            self._on_end(self)

    def end(self) -> None:
        if not self.codec.ended:
            never_raises(self._reader.end)()
        self._on_end(self)

    def fail(self, error: BaseException) -> None:
        self.error = error
        self._on_end(self)
        self.error = None  # its traceback would keep the response alive

    def abandon(self) -> None:
        """The caller reads no further. This only leaves a mark: the garbage collector may call it during a write."""
        self.abandoned = True

    def tee(self, pieces: Iterator[Piece]) -> Iterator[Piece]:
        """Read the answer as the caller does, so that streaming stays streaming."""
        try:
            with self._reading():
                for piece in pieces:
                    self.feed(piece)
                    yield piece
        finally:
            if close := getattr(pieces, "close", None):
                close()

    async def tee_async(self, pieces: AsyncIterator[Piece]) -> AsyncIterator[Piece]:
        try:
            with self._reading():
                async for piece in pieces:
                    self.feed(piece)
                    yield piece
        finally:
            if close := getattr(pieces, "aclose", None):
                await close()

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
            self.end()
        except Exception as error:
            self.fail(error)
            raise
        finally:
            self.abandon()


# Journals a request, and gives its exchange; or None, if it could not.
Begin = Callable[[Request], Exchange | None]
