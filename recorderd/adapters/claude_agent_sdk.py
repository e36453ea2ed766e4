"""The Claude Agent SDK: `ClaudeAgentOptions(hooks=recording_hooks(session))`."""

from typing import get_args

from claude_agent_sdk.types import HookContext, HookEvent, HookInput, HookJSONOutput, HookMatcher

from recorderd.api.async_session import AsyncSession, synchronous
from recorderd.api.session import Session


def recording_hooks(session: Session | AsyncSession) -> dict[HookEvent, list[HookMatcher]]:
    """A hook for every event that the SDK has. It has none for a session's start and end: `session` records those."""
    recording = synchronous(session)

    async def record(payload: HookInput, _tool_use_id: str | None, _context: HookContext) -> HookJSONOutput:
        await recording.worker.run(lambda: recording.report(payload))
        return {}

    return {event: [HookMatcher(hooks=[record])] for literal in get_args(HookEvent) for event in get_args(literal)}
