"""How each runtime keeps a conversation, and how it is told to go on from one."""

from recorderd_journal.fork.sessions.runtimes.base import Transcripts
from recorderd_journal.fork.sessions.runtimes.claude_code import ClaudeTranscripts
from recorderd_journal.fork.sessions.runtimes.codex import CodexTranscripts
from recorderd_journal.fork.sessions.runtimes.gemini import GeminiTranscripts

TRANSCRIPTS: dict[str, Transcripts] = {
    "claude-code": ClaudeTranscripts(),
    "codex": CodexTranscripts(),
    "gemini": GeminiTranscripts(),
}
