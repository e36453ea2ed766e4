"""A file under `open/` or `closed/` for each record, which outlasts the record itself.

Witnesses remember a session, so a second chain under its id would look like a forgery, also when the first has been
moved away or deleted. A mark is not synced: without it, the witness's refusal still starts a successor.
"""

import os
from collections.abc import Iterator
from contextlib import suppress

from recorderd.datadir.layout import DataFolder
from recorderd_durable import files


class Marks:
    def __init__(self, folder: DataFolder, holder: bytes) -> None:
        """An open record's mark holds the `holder` of the daemon that wrote its latest event."""
        self._open, self._closed, self._holder = str(folder.open), str(folder.closed), holder
        files.make_dir(self._open)
        files.make_dir(self._closed)

    def __contains__(self, name: str) -> bool:
        return is_there(f"{self._open}/{name}") or is_there(f"{self._closed}/{name}")

    def mark_open(self, name: str) -> None:
        with suppress(OSError):
            mark = os.open(f"{self._open}/{name}", os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
            try:
                if self._holder:
                    os.write(mark, self._holder)
            finally:
                os.close(mark)

    def mark_closed(self, name: str) -> None:
        with suppress(OSError):
            os.close(os.open(f"{self._closed}/{name}", os.O_CREAT, 0o600))
            os.unlink(f"{self._open}/{name}")

    def held(self) -> Iterator[str]:
        """The open records of this daemon, and of those before it with the same `holder`."""
        for name in os.listdir(self._open):
            with suppress(FileNotFoundError):
                with open(f"{self._open}/{name}", "rb") as mark:
                    holder = mark.read()
                if holder == self._holder:
                    yield name


def is_there(path: str) -> bool:
    try:
        os.lstat(path)
    except FileNotFoundError:  # any other error must not pass for absence
        return False
    return True
