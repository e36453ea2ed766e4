"""Moves records out of the data folder once nothing more will be written to them or to their companions."""

import errno
import filecmp
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from enum import StrEnum
from functools import partial
from itertools import islice
from pathlib import Path

from recorderd.datadir.archived import ids_text
from recorderd.datadir.delivery_ids import delivery_ids
from recorderd.datadir.layout import DataFolder, companion, is_record
from recorderd.datadir.record_names import boundary_id
from recorderd_durable import files
from recorderd_durable.linefile import LineFile, LineReader
from recorderd_durable.lock import Busy
from recorderd_format import limits, names
from recorderd_format.canonical import parse
from recorderd_format.errors import BadData


class State(StrEnum):
    COMPLETE = "complete"
    OPEN = "open"
    AWAITING = "awaiting"  # closed, and a statement or token is still to come
    RECENT = "recent"  # complete, unless a straggler comes
    LINKED = "linked"  # complete, but another record of its observed run or sandbox is not
    TAKEN = "taken"  # the destination has another file of its name


def state_of(folder: DataFolder, name: str, min_age: float = 0) -> State:
    """The lines are read before the mark, which a daemon makes before it writes and removes last of all."""
    with LineReader(folder.records / name) as record:
        if not _is_closed(record):
            return State.OPEN
        if files.is_there(folder.unvouched / name):
            return State.AWAITING
        return State.RECENT if min_age and record.status().st_mtime > time.time() - min_age else State.COMPLETE


def move_complete(folder: DataFolder, to: Path, min_age: float, *, dry_run: bool) -> Iterator[tuple[str, State]]:
    """Each record's name and state. Those that are complete have been moved."""
    if not folder.records.is_dir():
        raise BadData(f"{folder.root} has no records/; name the data folder with --dir")
    if to.exists() and to.samefile(folder.records):
        raise BadData(f"the records are in {to} already")
    if not dry_run:
        files.make_dir(to, 0o750)
        _forget_old_ids(folder)
    for group in linked_groups(folder):
        states = {}
        for name in group:
            with suppress(FileNotFoundError):
                states[name] = state_of(folder, name, min_age)
        ready = set(states.values()) == {State.COMPLETE}
        for name, state in states.items():
            with suppress(FileNotFoundError):
                if ready and not dry_run:
                    yield name, _move(folder, name, to, min_age)
                else:
                    yield name, State.LINKED if state is State.COMPLETE and not ready else state


def linked_groups(folder: DataFolder) -> list[list[str]]:
    """All records' names. A boundary record and its sessions are one group, since none verifies without the others."""
    groups: dict[str, list[str]] = {}
    for name in sorted(filter(is_record, os.listdir(folder.records))):
        groups.setdefault(_boundary_of(folder, name) or name, []).append(name)
    return list(groups.values())


def _boundary_of(folder: DataFolder, name: str) -> str | None:
    with suppress(OSError, BadData, KeyError, TypeError, AttributeError), LineReader(folder.records / name) as record:
        first = parse(next(record.forwards(), b""))
        return boundary_id(first["session"], first["labels"])
    return None


def _is_closed(record: LineReader) -> bool:
    with suppress(BadData, KeyError, TypeError):
        events = [parse(line)["event"] for line in islice(filter(bytes.strip, record.backwards()), 2)]
        return events == [names.SEAL, names.SESSION_END] and not record.torn_tail()
    return False


def _move(folder: DataFolder, name: str, to: Path, min_age: float) -> State:
    """All is safe in its new place before anything is removed, and the record goes last: a second run finishes it."""
    try:
        locked = LineFile(folder.records / name, create=False)
    except Busy:
        return State.OPEN
    with locked:
        if (state := state_of(folder, name, min_age)) is not State.COMPLETE:
            return state
        paths = (Path(companion(locked.path, suffix)) for suffix in (*names.COMPANION_SUFFIXES, names.RECORD_SUFFIX))
        moves = {path: to / path.name for path in paths if path.exists()}
        if any(os.path.lexists(target) and not _is_copy(target, path) for path, target in moves.items()):
            return State.TAKEN
        for path, target in moves.items():
            if not target.exists():
                _link_or_copy(path, target)
        files.sync_path(to)
        files.make_dir(folder.closed)
        (folder.closed / name).touch(0o600)  # so that the session's id is not used again
        _keep_ids(folder, name, locked)
        for path in moves:
            path.unlink()
    return State.COMPLETE


def _keep_ids(folder: DataFolder, name: str, record: LineReader) -> None:
    """A spool may still repeat one of its events. Line 0 comes first, and tells a daemon whose they are."""
    if ids := ids_text(delivery_ids(record.backwards())):
        files.make_dir(folder.moved)
        files.replace(folder.moved / name, [next(filter(bytes.strip, record.forwards())), b"\n", ids.encode(), b"\n"])


def _forget_old_ids(folder: DataFolder) -> None:
    expired = time.time() - limits.ARCHIVED_IDS_DAYS * 86_400
    for path in folder.moved.glob("*"):
        with suppress(FileNotFoundError):
            if path.stat().st_mtime < expired:
                path.unlink()


def moved_seq(kept_ids: str, delivery: str) -> int | None:
    """Of the line that a moved record has for this delivery id, by its file under `moved/`."""
    with LineReader(kept_ids) as file:
        seq = next(file.backwards(), b"").partition(f" {delivery}:".encode())[2].partition(b" ")[0]
    return int(seq) if seq.isdigit() else None


def _is_copy(target: Path, original: Path) -> bool:
    return not target.is_symlink() and filecmp.cmp(target, original, shallow=False)


def _link_or_copy(path: Path, target: Path) -> None:
    try:
        os.link(path, target)
    except OSError as error:
        if error.errno not in (errno.EXDEV, errno.EPERM, errno.EOPNOTSUPP):
            raise
        with path.open("rb") as file:
            files.replace(target, iter(partial(file.read, limits.MIB), b""), path.stat().st_mode & 0o777)
