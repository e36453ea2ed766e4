"""A run's own notes. Each change is an event with the content, so a fork can rebuild them as of any point."""

import re
import threading
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from recorderd_durable import files
from recorderd_format import limits
from recorderd_format.errors import BadData
from recorderd_journal.folder import INHERITED_NOTES
from recorderd_journal.harness.sidecar_files import Emit, Redact, read_verified, size_and_digest, to_bytes

NAME = re.compile("[a-z0-9][a-z0-9_-]{0,63}")


class Notes:
    """A note is redacted as it is written. A wrong call raises `BadData`."""

    def __init__(self, folder: Path, emit: Emit, redact: Redact, lock: "threading.RLock") -> None:
        self._folder, self._emit, self._redact, self._lock = folder, emit, redact, lock
        self._held: dict[str, str] = {}

    @property
    def names(self) -> list[str]:
        return sorted(self._held)

    def inherit(self, manifests: Iterable[Mapping[str, Any]]) -> None:
        """Grant what a fork holds, where it matches its manifest."""
        notes, missing = [], []
        for manifest in manifests:
            if NAME.fullmatch(name := str(manifest.get("name"))):
                try:
                    data = read_verified(self._folder.parents[1] / INHERITED_NOTES / f"{name}.txt", manifest)
                except BadData:
                    missing.append(name)
                    continue
                self._held[name] = content = self._redact(data.decode(errors="replace"))
                notes.append({"name": name, **size_and_digest(to_bytes(content)), "content": content})
        if notes or missing:
            granted = {"names": self.names, "notes": notes}
            self._emit("notes_inherited", {}, {**granted, "missing": missing} if missing else granted)

    def write(self, name: str, content: str) -> None:
        if not NAME.fullmatch(name):
            raise BadData("a note's name is up to 64 of a-z, 0-9, _ and -, a letter or digit first")
        with self._lock:
            data = to_bytes(self._redact(content))
            if len(data) > limits.JOURNAL_NOTE_BYTES:
                raise BadData(f"a note holds at most {limits.JOURNAL_NOTE_BYTES:,} bytes")
            replaced = name in self._held
            if not replaced and len(self._held) >= limits.JOURNAL_NOTES:
                raise BadData(f"a run holds at most {limits.JOURNAL_NOTES} notes; delete one first")
            files.make_dir(self._folder)
            files.replace(self._folder / f"{name}.txt", data)
            self._held[name] = content = data.decode()
            self._emit(
                "note_written", {}, {"name": name, **size_and_digest(data), "replaced": replaced, "content": content}
            )

    def read(self, name: str) -> str:
        if (content := self._held.get(name)) is None:
            raise BadData(f"there is no note named {name!r}")
        return content

    def delete(self, name: str) -> None:
        """An inherited note's file stays, for the fork's next resume."""
        with self._lock:
            self.read(name)
            del self._held[name]
            if (path := self._folder / f"{name}.txt").exists():
                files.remove(path)
            self._emit("note_deleted", {}, {"name": name})

    def run(self, action: str, name: str = "", content: str = "") -> str:
        """Serve a call of the `notes` tool."""
        if action == "read":
            return self.read(name)
        if action == "write":
            self.write(name, content)
        elif action == "delete":
            self.delete(name)
        elif action != "list":
            raise BadData("action is write, read, delete or list")
        return f"notes: {', '.join(self.names) or 'none'}"
