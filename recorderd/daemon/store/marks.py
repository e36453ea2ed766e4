"""A file under `open/` or `closed/` for each record, which outlasts the record itself.

Witnesses remember a session, so a second chain under its id would look like a forgery, also when the first has been
moved away or deleted. A mark is not synced: without it, the witness's refusal still starts a successor.
An archived record has a row in the ledger instead, which is written before its mark goes and so is looked at last.
"""

import os
from collections.abc import Iterator
from contextlib import suppress

import structlog

from recorderd.datadir.archived import ArchivedRecords, Ending
from recorderd.datadir.layout import DataFolder
from recorderd_durable import files
from recorderd_durable.files import is_there
from recorderd_format.errors import BadData

log = structlog.get_logger()


class Marks:
    def __init__(self, folder: DataFolder, holder: bytes) -> None:
        """An open record's mark holds the `holder` of the daemon that wrote its latest event."""
        self._open, self._closed, self._holder = str(folder.open), str(folder.closed), holder
        self._archived, self._complained = ArchivedRecords(folder), False
        files.make_dir(self._open)
        files.make_dir(self._closed)

    def __contains__(self, name: str) -> bool:
        return self.is_open(name) or self.was_closed(name)

    def is_open(self, name: str) -> bool:
        return is_there(f"{self._open}/{name}")

    def was_closed(self, name: str) -> bool:
        return is_there(f"{self._closed}/{name}") or bool(self.archived(name))

    def archived(self, name: str) -> Ending | None:
        try:
            return self._archived.ending(name)
        except BadData as error:  # recording comes first
            if not self._complained:
                log.error("the ledger is damaged, so an archived session's id may be used again", cause=str(error))
            self._complained = True
            return None

    def archived_seq(self, name: str, delivery: str) -> int | None:
        with suppress(BadData):
            return self._archived.seq_of(name, delivery)
        return None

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
