"""The agent's changes as one patch."""

import os
import re
from collections.abc import Iterator, Sequence

from recorderd_journal.snapshots.changes import TreeChange
from recorderd_journal.snapshots.line_history import Hunk, LineHistory
from recorderd_journal.snapshots.objects import LINK_MODE, Objects, TreeEntry

_HUNK = re.compile(rb"^@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@", re.MULTILINE)
_FILE_START = re.compile(rb"(?<=\n)(?=diff --git )")
# C0 and C1 controls, but for a tab, a form feed and the end of a line
_CONTROL = re.compile(rb"[\x00-\x08\x0b\x0e-\x1f\x7f]|\r(?!\n)|\xc2[\x80-\x9f]")

_Version = tuple[TreeEntry | None, TreeEntry | None, bool]  # before, after, and whether the agent made it so


class Patch:
    """It starts from each file as the agent found it before first changing it."""

    def __init__(self, changes: Sequence[TreeChange], objects: Objects) -> None:
        self._objects = objects
        self.left_out: dict[str, str] = {}  # files whose change is only that they came into the snapshots, or left them
        self.inseparable: list[str] = []  # files whose patch holds others' changes too
        self._listings: dict[str, dict[str, str]] = {}
        versions: dict[bytes, list[_Version]] = {}
        for change in changes:
            for path, (old, new) in change.delta.items():
                is_agents = change.is_agents and (bool(old and new) or not self._was_left_out(path, change, old))
                if is_agents or path in versions:
                    versions.setdefault(path, []).append((old, new, is_agents))
        before = {path: history[0][0] for path, history in versions.items()}
        after = {path: self._result(path, history) for path, history in versions.items()}
        self.trees = self._tree(before), self._tree(after)
        objects.git("rev-list", "--objects", "--verify-objects", "--quiet", *self.trees)

    def text(self) -> bytes:
        return self._diff("--binary")

    def text_without_controls(self) -> bytes:
        """A file whose patch would hold a terminal's control characters is given in git's binary form."""
        if not _CONTROL.search(text := self.text()):
            return text
        binary = self._diff("--binary", before=("-c", "diff.default.binary=true"))
        both = zip(_FILE_START.split(text), _FILE_START.split(binary), strict=True)
        return b"".join(encoded if _CONTROL.search(plain) else plain for plain, encoded in both)

    def stat(self, width: int) -> bytes:
        return self._diff(f"--stat={width}")

    def _diff(self, form: str, before: Sequence[str] = ()) -> bytes:
        return self._objects.git(*before, "diff-tree", "-r", "--find-renames", form, *self.trees)

    def _was_left_out(self, path: bytes, change: TreeChange, old: TreeEntry | None) -> bool:
        """Whether a file that one of two snapshots lacks was there all the same."""
        lacking, name = change.after if old else change.before, os.fsdecode(path)
        if lacking.left_out not in self._listings:
            self._listings[lacking.left_out] = self._objects.left_out(lacking)
        listed, folders = self._listings[lacking.left_out], (name[: m.end()] for m in re.finditer("/", name))
        if why := next(filter(None, map(listed.get, (name, *folders))), None):
            self.left_out[name] = why
        return bool(why)

    def _result(self, path: bytes, history: list[_Version]) -> TreeEntry | None:
        while not history[-1][2]:
            history = history[:-1]
        first, last = history[0][0], history[-1][1]
        if not last or all(is_agents for _, _, is_agents in history):
            return last
        modes = [new.mode for old, new, is_agents in history if is_agents and new and (not old or old.mode != new.mode)]
        mode = modes[-1] if modes or not first else first.mode
        edits = [(old, new, is_agents) for old, new, is_agents in history if (old and old.blob) != (new and new.blob)]
        if all(is_agents for _, _, is_agents in edits):
            return TreeEntry(mode, last.blob)
        lines = LineHistory(self._content(first))
        for old, new, is_agents in edits:
            content = self._content(new)
            if b"\0" in content or any(entry and entry.mode == LINK_MODE for entry in (old, new)):
                self.inseparable.append(os.fsdecode(path))
                return last
            lines.change(content, self._hunks(old, new), is_agents=is_agents)
        return TreeEntry(mode, self._write(lines.result()))

    def _hunks(self, old: TreeEntry | None, new: TreeEntry | None) -> Iterator[Hunk]:
        blobs = (entry.blob if entry else self._write(b"") for entry in (old, new))
        for found in _HUNK.finditer(self._objects.git("diff", "--text", "--unified=0", *blobs)):
            start, count, new_start, new_count = map(int, found.groups(b"1"))
            start, new_start = start - bool(count), new_start - bool(new_count)  # an empty range names the line before
            yield start, start + count, new_start, new_start + new_count

    def _content(self, entry: TreeEntry | None) -> bytes:
        return self._objects.read(entry.blob) if entry else b""

    def _write(self, content: bytes) -> str:
        return self._objects.git.line("hash-object", "-w", "--stdin", given=content)

    def _tree(self, entries: dict[bytes, TreeEntry | None]) -> str:
        git = self._objects.git
        lines = (f"{entry.mode} {entry.blob}\t".encode() + path + b"\0" for path, entry in entries.items() if entry)
        git("read-tree", "--empty")
        git("update-index", "-z", "--index-info", given=b"".join(lines))
        return git.line("write-tree")
