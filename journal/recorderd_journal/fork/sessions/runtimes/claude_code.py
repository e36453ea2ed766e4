"""Claude Code. It resumes from a file that it is given, and goes on writing there."""

import re
import sys
from collections.abc import Sequence
from pathlib import Path

from recorderd_journal.fork.sessions.runtimes.base import GO_ON, Row, Said, Start, Transcripts, blocks, text_of

_FORKS = "forks"
_LISTS = frozenset(
    "--add-dir --allowedTools --allowed-tools --betas --disallowedTools --disallowed-tools --file --mcp-config"
    " --tools".split()
)


class ClaudeTranscripts(Transcripts):
    program, title, home_variable = "claude", "Claude Code", "CLAUDE_CONFIG_DIR"
    switches = frozenset(
        "-p --print --verbose --dangerously-skip-permissions --allow-dangerously-skip-permissions --ide --chrome"
        " --no-chrome --strict-mcp-config --include-partial-messages --include-hook-events --replay-user-messages"
        " --disable-slash-commands --brief --bare --safe-mode".split()
    )
    session_options = frozenset(
        "-r --resume -c --continue --session-id --fork-session --from-pr --no-session-persistence".split()
    )

    def files_of(self, session_id: str) -> list[Path]:
        return [
            path
            for place in ("*", f"*/{_FORKS}")
            for path in self.folder().glob(f"projects/{place}/{session_id}.jsonl")
        ]

    def said(self, row: Row) -> Said | None:
        message = row.get("message")
        if row.get("isSidechain") or "uuid" not in row or not isinstance(message, dict):
            return None
        if row.get("type") == "assistant":
            return Said("answer", ids=[str(message.get("id"))])
        if ids := [str(block["tool_use_id"]) for block in blocks(message.get("content")) if "tool_use_id" in block]:
            return Said("results", ids=ids)
        if row.get("isCompactSummary"):
            return Said("summary")
        return Said("note") if row.get("isMeta") else Said("prompt", text_of(message.get("content")))

    def renamed(self, rows: Sequence[Row], old: str, new: str) -> list[Row]:
        """Rows without a `uuid` are out of order, and one would bring a later call back as interrupted."""
        kept = [{**row, "sessionId": new} for row in rows if "uuid" in row and not row.get("isSidechain")]
        return kept if any("message" in row for row in kept) else []

    def place_for(self, session_id: str, cwd: Path) -> Path:
        """With the project's transcripts, which a policy admits, but a level down, where `--continue` does not look."""
        return self.folder() / "projects" / re.sub("[^A-Za-z0-9]", "-", str(cwd))[:200] / _FORKS / f"{session_id}.jsonl"

    def takes_many(self, options: list[str]) -> bool:
        return next(word for word in reversed(options) if word.startswith("-")) in _LISTS

    def command(self, words: list[str], start: Start) -> list[str]:
        options, prompt = self.take_prompt(words[1:], start.model)
        is_headless = not ({"-p", "--print"}.isdisjoint(options) and sys.stdout.isatty())
        prompt = prompt or start.prompt or (GO_ON if is_headless else None)
        own = ["--resume", str(start.transcript)] if start.rows else ["--session-id", start.session_id]
        if start.is_mid_turn and is_headless:  # or it makes up an answer to the tools' results
            own += ["--resume-session-at", str(start.rows[-1]["uuid"])]
        elif start.is_mid_turn and not prompt:
            own.append("--reply-on-resume")
        return [words[0], *own, *options, *(["--", prompt] if prompt else [])]
