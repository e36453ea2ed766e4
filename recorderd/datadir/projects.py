"""Which project each record is of. The list stays with the owner, since a folder's name can say much."""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import msgspec

from recorderd_durable.linefile import LineReader


class Note(msgspec.Struct):
    session: str
    key: str
    project: str


def note_project(file: Path, note: Note) -> None:
    """One write and no sync: daemons share the file without a lock, and a lost note costs only a name in a list."""
    with suppress(OSError):
        descriptor = os.open(file, os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600)
        try:
            os.write(descriptor, json.dumps(msgspec.structs.asdict(note)).encode() + b"\n")
        finally:
            os.close(descriptor)


def notes_in(file: LineReader, start: int) -> Iterator[Note]:
    for line in file.forwards(start):
        with suppress(ValueError, msgspec.ValidationError, RecursionError):  # before it may stand part of a torn one
            yield msgspec.convert(json.loads(line[max(0, line.rfind(b'{"session"')) :]), Note)
