"""Gemini CLI. It keeps a project's sessions in a folder that a marker file ties to the project's path."""

import hashlib
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from recorderd_durable import files
from recorderd_durable.paths import home
from recorderd_journal.fork.sessions.runtimes.base import GO_ON, Row, Said, Start, Transcripts, blocks, text_of

_HEADLESS, _INTERACTIVE = ("-p", "--prompt"), ("-i", "--prompt-interactive")
_MARKER = ".project_root"


class GeminiTranscripts(Transcripts):
    program, title, home_variable = "gemini", "Gemini CLI", "GEMINI_CLI_HOME"
    switches = frozenset(
        (*"-y --yolo -d --debug -s --sandbox --skip-trust --screen-reader".split(), *_HEADLESS, *_INTERACTIVE)
    )
    session_options = frozenset(("-r", "--resume", "--session-id", "--session-file"))

    def folder(self) -> Path:
        return Path(os.environ.get(self.home_variable) or home(os.environ), ".gemini").absolute()

    def files_of(self, session_id: str) -> list[Path]:
        def is_its(path: Path) -> bool:
            with path.open("rb") as file:
                return session_id.encode() in file.readline()

        return list(filter(is_its, self.folder().glob(f"tmp/*/chats/session-*-{session_id[:8]}.jsonl")))

    def said(self, row: Row) -> Said | None:
        if row.get("type") == "gemini":
            return Said("answer", ids=[str(row.get("id"))])
        if row.get("type") != "user":
            return None
        results = [block.get("functionResponse") for block in blocks(row.get("content"))]
        if ids := [str(result.get("id")) for result in results if isinstance(result, dict)]:
            return Said("results", ids=ids)
        text = text_of(row.get("displayContent") or row.get("content"))
        return None if text.startswith("<session_context>") else Said("prompt", text)

    def renamed(self, rows: Sequence[Row], old: str, new: str) -> list[Row]:
        def named(row: Row) -> Row:
            row = {**row, "$set": named(row["$set"])} if isinstance(row.get("$set"), dict) else row
            return {**row, "sessionId": new} if "sessionId" in row else row

        return list(map(named, rows)) if any(map(self.said, rows)) else []

    def place_for(self, session_id: str, cwd: Path) -> Path:
        markers = sorted(self.folder().glob(f"tmp/*/{_MARKER}"))
        project = next((path.parent for path in markers if path.read_bytes().strip() == os.fsencode(cwd)), None)
        if not project:
            project = self.folder() / "tmp" / f"fork-{hashlib.sha256(os.fsencode(cwd)).hexdigest()[:12]}"
            files.make_dir(project)
            files.replace(project / _MARKER, os.fsencode(cwd))
        return project / "chats" / f"session-fork-{session_id[:8]}.jsonl"

    def command(self, words: list[str], start: Start) -> list[str]:
        modes = (*_HEADLESS, *_INTERACTIVE)
        apart = [part for word in words[1:] for part in (word.split("=", 1) if word.split("=")[0] in modes else [word])]
        options, prompt = self.take_prompt(apart, start.model)
        is_headless = not (set(_HEADLESS).isdisjoint(options) and sys.stdin.isatty())
        prompt = prompt or start.prompt or (GO_ON if is_headless else None)
        own = ["--resume" if start.rows else "--session-id", start.session_id]
        own += [f"{(_HEADLESS if is_headless else _INTERACTIVE)[1]}={prompt}"] if prompt else []
        return [words[0], *(word for word in options if word not in modes), *own]
