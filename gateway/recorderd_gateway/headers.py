"""Which headers pass, and the few that are read."""

from contextlib import suppress

from multidict import CIMultiDict, MultiMapping

from recorderd_format import limits
from recorderd_gateway.runtimes import CLAUDE_CODE, CODEX, GEMINI
from recorderd_gateway.sinks import Origin
from recorderd_journal.providers import kept
from recorderd_journal.providers.calls import AUXILIARY
from recorderd_journal.reader import loads

# These describe one connection (RFC 9110, 7.6.1), so each side has its own.
_ONE_HOP = frozenset(
    "connection expect host keep-alive proxy-authenticate proxy-authorization proxy-connection te trailer "
    "transfer-encoding upgrade".split()
)
_CREDENTIALS = ("auth", "key", "token", "secret", "cookie")


def end_to_end(headers: MultiMapping[str]) -> CIMultiDict[str]:
    named = {name.strip().lower() for value in headers.getall("Connection", ()) for name in value.split(",")}
    dropped = _ONE_HOP | (named - {"content-length"})  # without its length, a body could pass for a second request
    kept = CIMultiDict[str]()
    spelling: dict[str, str] = {}  # aiohttp's client loses a repeated header whose name differs in case
    for name, value in headers.items():
        if (lower := name.lower()) not in dropped:
            kept.add(spelling.setdefault(lower, name), value)
    return kept


def origin_of(headers: MultiMapping[str]) -> Origin:
    if session := headers.get("x-claude-code-session-id"):
        agent, kind = headers.get("x-claude-code-agent-id"), headers.get("x-claude-code-request-class")
    else:  # Codex CLI, whose main thread has the session's id
        session, thread, kind = headers.get("session-id"), headers.get("thread-id"), None
        agent = thread if thread != session else None
        with suppress(ValueError, RecursionError, AttributeError):
            turn = loads(headers.get("x-codex-turn-metadata", "{}").encode())
            kind = turn.get("request_kind")
            if turn.get("thread_source") == "thread_title":  # under an id of its own, for which no hook ever runs
                session, agent, kind = None, None, AUXILIARY
    journaled_in = identifier(headers.get(kept.HEADER))
    return Origin(identifier(session), identifier(agent), identifier(kind), _runtime(headers), journaled_in)


def _runtime(headers: MultiMapping[str]) -> str:
    client = headers.get("user-agent", "")
    if "x-claude-code-session-id" in headers or client.startswith("claude-cli/"):
        return CLAUDE_CODE
    if "x-codex-turn-metadata" in headers or client.startswith("codex_"):
        return CODEX
    return GEMINI if client.startswith("GeminiCLI") else ""


def quotes_credential(text: bytes, headers: MultiMapping[str]) -> bool:
    """Whether `text` has the end of a key, which is what a provider shows of one that it masks."""
    named = (value for name, value in headers.items() if any(map(name.lower().__contains__, _CREDENTIALS)))
    return any(value[-4:].encode(errors="replace") in text for value in named if value)


def identifier(value: object) -> str:
    """Empty for what is too long or not printable."""
    return value if isinstance(value, str) and len(value) <= limits.GATEWAY_ID_CHARS and value.isprintable() else ""
