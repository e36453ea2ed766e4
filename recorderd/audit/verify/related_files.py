"""Where a record's successors and linked records lie: in a folder or an archive, by session name."""

from collections.abc import Iterator, Mapping
from itertools import count
from typing import Any

from recorderd.audit.verify.storage import Storage
from recorderd.datadir.record_names import file_name, generation
from recorderd_format.lines import Line


def identity(first: Line) -> tuple[str, Mapping[str, Any]]:
    """The session and labels of an unchecked line 0."""
    labels = first.get("labels")
    return str(first.get("session")), labels if isinstance(labels, dict) else {}


def beside(record: str, session: str, storage: Storage) -> str:
    return storage.beside(record, file_name(session))


def generations(record: str, own_session: str, first: str, storage: Storage) -> Iterator[tuple[str, str]]:
    """The session and file of the record of `first` and of each successor, as far as they lie beside `record`."""
    for number in count(1):
        session = generation(first, number)
        file = record if session == own_session else beside(record, session, storage)
        if storage.size(file) is None:
            return
        yield session, file
