"""Where records and their companions are kept. The checker reads them through a `Storage` and in no other way."""

import os
from collections.abc import Iterator
from typing import IO, Protocol

from recorderd_format import names

_DATA_FOLDERS = ("keys", "closed", "unvouched", "journal")  # an owner who copies a data folder leaves `keys/` out


class Storage(Protocol):
    """Files with names like paths. Forked processes use it at once, so they must share no connection or file offset."""

    def files(self, folder: str) -> Iterator[str]:
        """The records and companions at any depth, in order of name."""

    def size(self, name: str) -> int | None:
        """None if the file is absent, or cannot be read twice, like a pipe."""

    def open(self, name: str) -> IO[bytes]:
        """Raises `OSError`, and `FileNotFoundError` if the file is absent."""


class FolderStorage:
    def files(self, folder: str) -> Iterator[str]:
        """Of a data folder's folders, only `records/` is entered."""
        records = os.path.join(folder, "records")
        is_data_folder = os.path.isdir(records) and any(os.path.isdir(f"{folder}/{part}") for part in _DATA_FOLDERS)
        if is_data_folder:
            yield from self.files(records)
            if not os.access(folder, os.R_OK):  # a service lets readers pass through, and no more
                return
        with os.scandir(folder) as listing:
            entries = sorted(
                (entry for entry in listing if not entry.name.startswith(".")), key=lambda entry: entry.name
            )
        for entry in entries:
            if entry.is_dir(follow_symlinks=False) and not is_data_folder:
                yield from self.files(entry.path)
            elif entry.name.endswith((names.RECORD_SUFFIX, *names.COMPANION_SUFFIXES)) and entry.is_file():
                yield entry.path

    def size(self, name: str) -> int | None:
        return os.path.getsize(name) if os.path.isfile(name) else None

    def open(self, name: str) -> IO[bytes]:
        return open(name, "rb", buffering=0)


FOLDERS = FolderStorage()
