"""`AsyncSession`: a `Session` that never blocks the event loop."""

from collections.abc import Mapping
from types import TracebackType
from typing import Self, Unpack

from recorderd.api.session import NOTHING, Session, SessionOptions, ToolCall


class AsyncSession:
    """Each method is `Session`'s, awaited. `sync` is the same session, for tools that run in threads."""

    def __init__(self, id: str | None = None, **options: Unpack[SessionOptions]) -> None:
        self.sync = Session(id, **options)
        self.id, self.journal = self.sync.id, self.sync.journal

    async def open(self) -> None:
        await self.sync.worker.run(self.sync.open)

    async def prompt(self, prompt: object) -> None:
        await self.sync.worker.run(lambda: self.sync.prompt(prompt))

    def tool(self, name: str, input: object, *, id: str | None = None) -> ToolCall:
        """For an `async with` block around one call."""
        return self.sync.tool(name, input, id=id)

    async def stop(self, message: object = NOTHING) -> None:
        await self.sync.worker.run(lambda: self.sync.stop(message))

    async def event(self, name: str, fields: Mapping[str, object]) -> None:
        await self.sync.worker.run(lambda: self.sync.event(name, fields))

    async def report(self, payload: Mapping[str, object]) -> None:
        await self.sync.worker.run(lambda: self.sync.report(payload))

    async def close(self, output: object = NOTHING, *, status: str = "success", reason: str = "") -> None:
        await self.sync.worker.run(lambda: self.sync.close(output, status=status, reason=reason))

    async def __aenter__(self) -> Self:
        await self.open()
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> None:
        await self.sync.worker.run(lambda: self.sync.__exit__(kind, error, trace))


def synchronous(session: Session | AsyncSession) -> Session:
    return session.sync if isinstance(session, AsyncSession) else session
