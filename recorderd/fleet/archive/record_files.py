"""A record in the data folder, with its companions, as it was when it was looked at."""

import os
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from recorderd.datadir.archived import Ending, ids_text
from recorderd.datadir.delivery_ids import delivery_ids
from recorderd.datadir.layout import DataFolder, companion
from recorderd_durable.linefile import LineReader
from recorderd_format import names
from recorderd_format.canonical import parse
from recorderd_format.lines import Line, parse_time


class RecordFiles(NamedTuple):
    """Two of these are equal if nothing was written in between."""

    name: str
    found: dict[str, tuple[int, int]]  # by path, the record first: the size, and when it was written

    @classmethod
    def of(cls, folder: DataFolder, name: str) -> "RecordFiles":
        found = {}
        for suffix in (names.RECORD_SUFFIX, *names.COMPANION_SUFFIXES):
            with suppress(FileNotFoundError):
                status = os.lstat(path := companion(f"{folder.records}/{name}", suffix))
                found[path] = status.st_size, status.st_mtime_ns
        return cls(name, found)

    @property
    def size(self) -> int:
        return sum(size for size, _ in self.found.values())

    @property
    def members(self) -> list[tuple[str, Path]]:
        return [(os.path.basename(path), Path(path)) for path in self.found]


def read_ends(folder: DataFolder, name: str) -> tuple[Line, Ending]:
    """Line 0 of a closed record, and its ending. Raises one of `MALFORMED` if it has none."""
    with LineReader(folder.records / name) as record:
        first = parse(next(filter(bytes.strip, record.forwards()), b""))
        seal, end = map(parse, islice(filter(bytes.strip, record.backwards()), 2))
    owner = map(first.get("labels", {}).get, (names.MODE, names.UID, names.SANDBOX_ID))
    closed_by = str(end.get("labels", {}).get(names.CLOSED_BY, "runtime"))
    return first, Ending._make((*owner, seal["seq"] + 1, bytes.fromhex(seal["hash"]), closed_by, parse_time(seal["t"])))


def read_ids(folder: DataFolder, name: str) -> str:
    """The delivery ids, as the ledger keeps them."""
    with LineReader(folder.records / name) as record:
        return ids_text(delivery_ids(record.backwards()))


MALFORMED = (ValueError, KeyError, TypeError, AttributeError)
