"""The folders whose code the user has agreed to run."""

import hashlib
import os
from pathlib import Path

from recorderd_durable import files
from recorderd_journal.layout import FORK_FILE


class TrustStore:
    """One file for each trusted folder, kept outside all of them, so that none can arrive already trusted."""

    def __init__(self, store: Path) -> None:
        self._store = store

    def _marker(self, folder: Path) -> Path:
        # With `fork.yaml` in the name, a later fork at the same path starts untrusted.
        fork_file = folder / FORK_FILE
        identity = os.fsencode(folder.resolve()) + b"\0" + (fork_file.read_bytes() if fork_file.is_file() else b"")
        return self._store / hashlib.sha256(identity).hexdigest()

    def __contains__(self, folder: Path) -> bool:
        return self._marker(folder).exists()

    def add(self, folder: Path) -> None:
        files.make_dir(self._store)
        files.replace(self._marker(folder), os.fsencode(folder.resolve()) + b"\n")

    def discard(self, folder: Path) -> None:
        if folder in self:
            files.remove(self._marker(folder))
