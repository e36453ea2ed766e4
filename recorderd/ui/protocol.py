"""What the server and its worker process send each other: pickles, each after its length."""

import pickle
import struct
from pathlib import Path
from typing import NamedTuple

from recorderd.audit.verify.demands import Demands

LENGTH = struct.Struct("!Q")


class Settings(NamedTuple):
    source: str  # a folder, a pack or a store
    data_dir: Path  # where the fingerprint keys are
    journal: Path
    fingerprint_key: Path | None
    demands: Demands
    demand_flags: list[str]  # the same as they were typed, for the commands to copy


class Question(NamedTuple):
    url: str  # of a view: its path and query, still escaped
    is_poll: bool


class Page(NamedTuple):
    status: int
    html: str
    poll_seconds: float  # when the browser should ask again


class Progress(NamedTuple):
    done: int
    total: int
    work: str


def framed(message: object) -> bytes:
    data = pickle.dumps(message)
    return LENGTH.pack(len(data)) + data
