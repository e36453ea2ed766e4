"""What a crash left of a last line is kept under `torn/`, and the record says so."""

import os
from pathlib import Path
from typing import NamedTuple

from recorderd.datadir.layout import DataFolder, companion
from recorderd_durable import files
from recorderd_durable.linefile import LineFile, LineReader
from recorderd_format import names
from recorderd_format.native import sha256

KINDS = {names.STATEMENTS_SUFFIX: "statements", names.TIMESTAMPS_SUFFIX: "timestamps", names.PROOFS_SUFFIX: "proofs"}
FILE_MODE = 0o640  # the mode of the folder says whether a group may read
_UNNOTED = ".unnoted"


class TornTail(NamedTuple):
    kind: str
    size: int
    path: str


def set_aside(folder: DataFolder, name: str, file: LineFile, kind: str) -> None:
    """Copy first, then cut. The copy's name says that the record does not mention it yet, whenever we die."""
    if tail := file.torn_tail():
        start = file.size - len(tail)
        files.make_dir(folder.torn / name)
        files.create(folder.torn / name / f"{kind}.{start}.{sha256(tail).hexdigest()[:12]}{_UNNOTED}", tail)
        file.cut(start)


def open_companion(folder: DataFolder, name: str, suffix: str) -> LineFile:
    """A record's statements, timestamps or proofs, locked and ready for another line."""
    file = LineFile(companion(f"{folder.records}/{name}", suffix), mode=FILE_MODE, wait=2)
    try:
        set_aside(folder, name, file, KINDS[suffix])
    except OSError:
        file.close()
        raise
    return file


def recover_companions(folder: DataFolder, name: str) -> None:
    for suffix in KINDS:
        try:
            with LineReader(companion(f"{folder.records}/{name}", suffix)) as file:
                torn = file.torn_tail()
        except FileNotFoundError:
            continue
        if torn:
            open_companion(folder, name, suffix).close()


def unnoted(folder: DataFolder, name: str) -> list[TornTail]:
    try:
        found = [entry for entry in os.scandir(f"{folder.torn}/{name}") if entry.name.endswith(_UNNOTED)]
    except FileNotFoundError:
        return []
    return sorted(TornTail(entry.name.partition(".")[0], entry.stat().st_size, entry.path) for entry in found)


def noted(tail: TornTail) -> None:
    """If this fails, or a crash undoes it, the record mentions the tail twice."""
    Path(tail.path).rename(tail.path.removesuffix(_UNNOTED))
