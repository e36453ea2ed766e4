"""Opens a fork of a session, after checking it against its parent, and lends its transcript to the runtime."""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from recorderd_durable import files, lock
from recorderd_format.errors import BadData
from recorderd_journal import layout
from recorderd_journal.folder import run_path, run_store
from recorderd_journal.fork.sessions.rewriting import path_rewriter, rewrite_files, rewritten
from recorderd_journal.fork.sessions.runtimes import TRANSCRIPTS
from recorderd_journal.fork.sessions.runtimes.base import Row, Start, as_lines, read_rows
from recorderd_journal.fork.sessions.settings import settings_in
from recorderd_journal.harness.fork_file import ForkFile
from recorderd_journal.hook_events import HOOKS
from recorderd_journal.reader import JournalReader
from recorderd_journal.session_file import SessionFile
from recorderd_journal.shared_file import inherit_secrets

_ADVICE = "Make the fork again"
_REWRITTEN = f"{layout.STATE}/rewritten"  # lists the files in which the project's path was replaced


class OpenFork:
    """`is_checked` is false once the parent's journal is gone."""

    def __init__(self, folder: Path, fork_file: ForkFile) -> None:
        session = fork_file.session
        if not session or session.runtime not in TRANSCRIPTS or not fork_file.parent_journal:
            raise BadData(f"{folder / layout.FORK_FILE} is damaged: it names no session of a known runtime")
        self.folder, self.fork_file, self.session = folder, fork_file, session
        self.transcripts, self.project = TRANSCRIPTS[session.runtime], Path(session.project)
        self.files = layout.inside(folder, layout.FORK_FILES)
        for within in {session.cwd, session.root} - {"."}:
            layout.inside(self.files, within)
        self._parent = Path(fork_file.parent_journal)
        self.trace_dir = self._parent.parent
        self._journal = Path(run_path(self.trace_dir, session.id))
        self._transcript = layout.fork_transcript(folder.resolve(), session.id)
        layout.inside(folder, str(self._transcript.relative_to(folder)))
        self.is_checked = self._parent.is_file()
        if self.is_checked and not self._has_parents_line():
            seq = fork_file.at_seq
            raise BadData(f"{self._parent} does not have the line at seq {seq} that the fork was made from. {_ADVICE}")
        if not self.has_run:
            self._cut()

    def _has_parents_line(self) -> bool:
        reader = JournalReader(self._parent)
        head = next((reader.head for event in reader if event.seq == self.fork_file.at_seq), None)
        return reader.chain.ok and head == self.fork_file.parent_line_hash

    @property
    def has_run(self) -> bool:
        """If so it goes on from where it was left, as its files do. A start that failed does not count."""
        if not self._journal.is_file():
            return self._transcript.is_file()
        return any(
            event.type in ("model_response", "tool_call", "turn_finished") for event in JournalReader(self._journal)
        )

    @property
    def is_rewritten(self) -> bool:
        return (self.folder / _REWRITTEN).exists()

    def settings(self) -> list[str]:
        return settings_in(self.files, Path(self.session.cwd))

    def _cut(self) -> tuple[list[Row], str | None]:
        if not (path := layout.inside(self.folder, layout.CONTEXT_FILE)).is_file():
            raise BadData(f"the fork's conversation, {path}, is missing, or was pruned with its parent. {_ADVICE}")
        if hashlib.sha256(content := path.read_bytes()).hexdigest() != self.session.context_sha256:
            raise BadData(f"the fork's conversation, {path}, has been changed. {_ADVICE}")
        context = json.loads(content)
        return context["transcript"], context["prompt"]

    def hold(self) -> None:
        """Until this process ends."""
        try:
            lock.take(os.open(self.folder / layout.FORK_FILE, os.O_RDONLY))
        except lock.Busy:
            raise BadData(f"{self.folder} is being resumed already; for another arm, make another fork") from None

    def rewrite_files(self) -> list[str]:
        """From now on the fork is used at its own path. Returns the files that changed."""
        changed = rewrite_files(self.project, self.files)
        files.replace(self.folder / _REWRITTEN, (os.fsencode(name) + b"\n" for name in changed))
        return changed

    @contextmanager
    def running(self, command: list[str], top: Path) -> Iterator[list[str]]:
        """Gives the command that goes on with the session. `top` is where the fork's files are seen."""
        self._take_back()  # from a run that was killed
        prompt, is_mid_turn = None, False
        if not self.has_run:
            rows, prompt = self._cut()
            is_mid_turn = prompt is None and bool(rows)
        elif self._transcript.is_file():
            rows = read_rows(self._transcript)
        else:
            raise BadData(f"the fork has run, and its transcript, {self._transcript}, is gone. {_ADVICE}")
        if self.is_rewritten:
            rows, prompt = rewritten([rows, prompt], path_rewriter(self.project, top))
        place = self.transcripts.place_for(self.session.id, top / self.session.cwd)
        model = (self.fork_file.model_override or {}).get("model")
        model = model or (self.fork_file.parent_model or "").partition(":")[2]
        command = self.transcripts.command(command, Start(self.session.id, place, rows, prompt, is_mid_turn, model))
        self._begin_journal(top, model)
        try:
            if rows:
                files.make_dir(place.parent)
                files.replace(place, as_lines(rows))
            yield command
        finally:
            self._take_back()

    def _take_back(self) -> None:
        """Left among the user's sessions, it would be the one that `--continue` resumes in the original folder."""
        if found := sorted(self.transcripts.files_of(self.session.id), key=lambda path: path.stat().st_size):
            files.make_dir(self._transcript.parent)
            files.replace(self._transcript, found[-1].read_bytes())
            for path in found:
                files.remove(path)

    def _begin_journal(self, top: Path, model: str) -> None:
        """Before any hook does, so that it opens with its lineage, and redacts what its parent has learnt to."""
        if self._journal.exists():
            return
        fork_file, session = self.fork_file, self.session
        lineage = {
            "parent_run_id": fork_file.parent_run_id,
            "forked_at_seq": fork_file.at_seq,
            "parent_line_hash": fork_file.parent_line_hash,
            "fork": str(self.folder),
            "after_seq": session.after_seq,
            "rewritten": [session.project, str(top)] if self.is_rewritten else None,
        }
        own = {"input": "", "policy": HOOKS, "model": model, "provider": session.runtime, "resumed": True}
        started = ("run_started", {"project": str(top / session.root)}, {**own, "lineage": lineage})
        inherit_secrets(*(run_store(self.trace_dir, run) for run in (fork_file.parent_run_id, session.id)))
        SessionFile(self.trace_dir, session.id, session.runtime, started).flush(sync=True)
