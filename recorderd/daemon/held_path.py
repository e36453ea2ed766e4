"""Tells whether a path still names the file that it named at the start."""

import os
from pathlib import Path


class HeldPath:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._descriptor = os.open(path, os.O_PATH)  # so that no new file can get its inode's number

    def in_place(self) -> bool:
        try:
            return os.path.samestat(os.stat(self._path), os.fstat(self._descriptor))
        except OSError:
            return False

    def close(self) -> None:
        os.close(self._descriptor)
