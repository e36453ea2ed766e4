"""Which project each record is of. The list stays with the owner, since a folder's name can say much."""

import json
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

import msgspec

from recorderd_durable.linefile import LineReader
from recorderd_durable.paths import home

LAST = "last"  # in place of an id: this project's latest session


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


def repository_here() -> str | None:
    """The git repository that the current folder is in. One of the home folder's dotfiles is no project."""
    here = Path.cwd()
    found = (folder for folder in (here, *here.parents) if os.path.lexists(folder / ".git"))
    return next((os.fspath(folder) for folder in found if not _is_too_wide(folder)), None)


def this_project() -> Callable[[str], bool]:
    """Tells whether a session that started in some folder is of the project that the user stands in."""
    if repository := repository_here():
        return lambda folder: Path(folder).is_relative_to(repository)
    here = Path.cwd()
    return lambda folder: (
        Path(folder).is_relative_to(here) or (here.is_relative_to(folder) and not _is_too_wide(Path(folder)))
    )


def _is_too_wide(folder: Path) -> bool:
    return Path(os.path.realpath(home(os.environ))).is_relative_to(folder)


def is_last(name: str) -> bool:
    """A file or folder of that name stands for itself."""
    return name.strip().lower() == LAST and not os.path.lexists(name)
