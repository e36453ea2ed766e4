"""Codex CLI. It finds a session by the id in the name of a file in its own folder."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from recorderd_format.errors import BadData
from recorderd_journal.fork.sessions.runtimes.base import GO_ON, Row, Said, Start, Transcripts, text_of

_OWN_WORDS = ("<environment_context>", "<turn_aborted>", "<subagent_notification>", "<skill>", "# AGENTS.md ")


class CodexTranscripts(Transcripts):
    program, title, home_variable = "codex", "Codex CLI", "CODEX_HOME"
    switches = frozenset(
        "--json --yolo --full-auto --dangerously-bypass-approvals-and-sandbox --skip-git-repo-check --search --oss"
        " --no-alt-screen --ignore-user-config --ignore-rules --strict-config --approve-for-me"
        " --dangerously-bypass-hook-trust".split()
    )
    session_options = frozenset(("--last", "--all", "-C", "--cd", "--ephemeral"))

    def files_of(self, session_id: str) -> list[Path]:
        places = ("sessions/*/*/*", "archived_sessions")
        return [path for place in places for path in self.folder().glob(f"{place}/rollout-*-{session_id}.jsonl")]

    def said(self, row: Row) -> Said | None:
        match row.get("type"), row.get("payload"):
            case "compacted", _:
                return Said("summary")
            case "response_item", {"type": str(kind), "call_id": str(call)} if kind.endswith("_output"):
                return Said("results", ids=[call])
            case "response_item", {"role": "user", "content": content}:
                return None if (text := text_of(content)).startswith(_OWN_WORDS) else Said("prompt", text)
            case "response_item", {"role": "developer" | "system"}:
                return None
            case "response_item", _:
                return Said("answer")
        return None

    def renamed(self, rows: Sequence[Row], old: str, new: str) -> list[Row]:
        def named(payload: Any) -> Any:
            if not isinstance(payload, dict):
                return payload
            return payload | {name: new for name in ("id", "session_id", "thread_id") if payload.get(name) == old}

        return [{**row, "payload": named(row.get("payload"))} for row in rows]

    def place_for(self, session_id: str, cwd: Path) -> Path:
        """Its index remembers the path, so that is the same each time: a version 7 id begins with its time."""
        made = time.gmtime(int(session_id.replace("-", "")[:12], 16) // 1000)
        return self.folder() / time.strftime(f"sessions/%Y/%m/%d/rollout-%Y-%m-%dT%H-%M-%S-{session_id}.jsonl", made)

    def command(self, words: list[str], start: Start) -> list[str]:
        options, prompt = self.take_prompt(words[1:], start.model)
        first, _, rest = (prompt or "").partition(" ")
        if is_headless := first in ("exec", "e") and first in words:
            place = words.index(first)
            options, prompt = [*words[1:place], first, *options[place - 1 :]], rest
        if (prompt or "").partition(" ")[0] in {"resume", "fork"}.intersection(words):
            raise BadData("leave out `resume` and `fork`: the fork decides which session goes on")
        prompt = prompt or start.prompt or (GO_ON if is_headless else None)
        return [words[0], *options, "resume", start.session_id, *(["--", prompt] if prompt else [])]
